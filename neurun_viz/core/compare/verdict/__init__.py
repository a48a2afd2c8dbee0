"""Local error, its thresholds, and each layer's sensitivity."""
