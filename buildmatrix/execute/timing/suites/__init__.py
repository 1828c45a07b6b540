"""The suite that all variants share: its files and its settings."""
