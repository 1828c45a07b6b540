"""Documents, and each format's way to write and escape them."""
