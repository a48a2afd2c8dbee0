"""The pane that shows one value."""
