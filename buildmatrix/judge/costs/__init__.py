"""What a build costs: its size, its time and its memory."""
