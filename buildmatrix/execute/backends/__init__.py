"""The places where a variant is built and run: this machine, or a Docker engine."""
