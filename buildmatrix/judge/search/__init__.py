"""The logic of `bisect`, over a function that measures, and what it finds."""
