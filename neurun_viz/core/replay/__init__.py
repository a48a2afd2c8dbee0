"""The recorded history of a run, a position in it, and name lookup."""
