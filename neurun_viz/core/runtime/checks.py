"""Checks that no single kernel can make: broadcast shapes and the total size of live arrays."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np

from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import Limits, check_allocation_limit
from neurun_viz.core.support.text import format_dims


def check_broadcastable(inputs: Sequence[Array | None]) -> None:
    shapes = [value.shape for value in inputs if value is not None]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise KernelError(f"cannot broadcast input shapes {', '.join(map(format_dims, shapes))}") from error


def check_broadcast_size(inputs: Sequence[Array | None]) -> None:
    """Broadcasting a small column against a small row can exceed the allocation limit."""
    max_element_count = 1
    for value in inputs:
        if value is not None:
            max_element_count *= value.size
    if max_element_count > 1 << 16:
        arrays = [value for value in inputs if value is not None]
        if len(shapes := {value.shape[::-1] for value in arrays}) > 1:
            dims = [max(sizes) for sizes in zip_longest(*shapes, fillvalue=1)]
            if math.prod(dims) > max(value.size for value in arrays):
                check_allocation_limit(dims[::-1], max(value.itemsize for value in arrays))


def check_live_bytes(limits: Limits, arrays: Iterable[Array]) -> None:
    """Check the total size of `arrays` against `limits.run_bytes`. Views of one array count once."""
    owners, pending = {}, list(arrays)
    while pending:
        value = pending.pop()
        if value.dtype.hasobject:
            pending += (item for item in value.flat if item is not None)
        owner = value.base if isinstance(value.base, type(value)) else value
        owners[id(owner)] = owner.nbytes
    limits.check("run_bytes", sum(owners.values()), "bytes of this run's live values")
