"""Spreads an experiment over machines that share nothing but run folders."""
