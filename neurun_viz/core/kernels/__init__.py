"""numpy kernels, independent of the IR and of file formats."""
