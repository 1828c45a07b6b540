"""Picks from a finished comparison what is worth telling. Nothing here changes a verdict."""
