"""One Reference each for a model, a dump and a runner."""
