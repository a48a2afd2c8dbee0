"""Types that every part of a comparison uses: tensors, metrics, runs and graph structure."""
