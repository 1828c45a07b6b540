"""Runs the suite on built variants, in blocks of fresh processes."""
