"""Operation definitions, built from kernels. `registry` maps an operation to its definition."""
