"""Model readers: `load` for files, `load_bytes` for bytes, and the builder in `nnapi`."""

from neurun_viz.core.formats.loading import load, load_bytes

__all__ = ["load", "load_bytes"]
