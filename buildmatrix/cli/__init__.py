"""Arguments in, exit code out. Commands import their stages late, so that --help stays quick."""
