"""Builds a variant or reuses its build, and checks that it is what was asked for."""
