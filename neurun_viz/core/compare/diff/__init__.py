"""Static differences between two models: attributes, weights and scales."""
