"""Finds the operation at which a run diverges from a reference."""
