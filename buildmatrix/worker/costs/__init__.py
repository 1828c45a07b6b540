"""Runs a finished build's compiler commands again, to time them beside another build's or to trace them."""
