"""Errors, diagnostics, limits, files, text and worker processes. Imports nothing else from the package."""
