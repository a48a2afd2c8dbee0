"""Compiler passes. Each maps a GraphPlan to a new one, and clones the graph before modifying it."""
