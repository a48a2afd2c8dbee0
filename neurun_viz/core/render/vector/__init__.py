"""Renders diagrams as vector graphics: SVG, PNG and PDF."""
