"""Searches commits or settings for the cause of a change."""
