"""Looks after this machine: what it can do, and what the cache takes."""
