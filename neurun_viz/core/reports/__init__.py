"""The reports of `info`, `plan`, `run` and `compare`, as JSON data and as text."""
