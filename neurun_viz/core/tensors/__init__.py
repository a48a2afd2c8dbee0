"""Functions of one array: real values, statistics, slices, heatmaps and class scores."""
