"""Checks for inputs that the runtimes reject, but numpy would broadcast or wrap."""

from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.text import format_dims


def require_shape(name: str, value: Array | None, dims: Dims) -> None:
    if value is not None and value.shape != dims:
        raise KernelError(f"{name}: expected shape {format_dims(dims)}, got {format_dims(value.shape)}")


def require_rank(name: str, value: Array, *ranks: int) -> None:
    if value.ndim not in ranks:
        raise KernelError(f"{name}: expected rank {' or '.join(map(str, ranks))}, got {value.ndim}")


def require_range(name: str, values: Array, low: int, high: int) -> None:
    if values.size and not low <= values.min() <= values.max() <= high:
        out_of_range = values[(values < low) | (values > high)]
        raise KernelError(f"{name}: value {out_of_range[0]} is out of range [{low}, {high}]")
