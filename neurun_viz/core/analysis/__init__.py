"""Read-only queries on a run: the origin of a NaN, element explanations and overlays."""
