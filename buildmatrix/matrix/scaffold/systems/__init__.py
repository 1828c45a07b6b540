"""A reader for each kind of build file."""
