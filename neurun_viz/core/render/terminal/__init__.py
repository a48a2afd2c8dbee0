"""Renders diagrams in terminal cells."""
