"""Finds what a build wrote, and checks that it loads."""
