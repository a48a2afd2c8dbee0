"""Determines which operand of the reference corresponds to which of the model."""
