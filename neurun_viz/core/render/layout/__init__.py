"""Ranks, Graphviz calls and their worker process."""
