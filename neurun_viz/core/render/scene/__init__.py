"""The scene description, independent of the output format."""
