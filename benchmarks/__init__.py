"""Benchmarks of neurun-viz and its peers. `python -m benchmarks --help` lists the sections."""
