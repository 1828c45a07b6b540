"""Takes over the `benchmark` fixture, and times, profiles or surveys the call that it is given."""
