"""The Docker backend: one image for each variant."""
