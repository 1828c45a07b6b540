"""Judges what the suite measured: deltas, what is still open, references, and where the time goes."""
