"""Rearranges blocks between the spatial axes and the batch or channel axis."""

import math
from collections.abc import Sequence

from neurun_viz.core.kernels.rearrange import transpose
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError


def depth_to_space(x: Array, block: int, layout: str, depth_order: str) -> Array:
    """`layout` is NHWC or NCHW. `depth_order` orders the block row (y), block column (x) and channel (C)."""
    sizes = _get_axis_sizes(x, block, layout)
    if sizes["C"] % (block * block):
        raise KernelError(f"channel count {sizes['C']} is not divisible by block size {block}×{block}")
    sizes["C"] //= block * block
    return _rearrange_factors(x, sizes, _get_depth_axes(layout, depth_order), _get_space_axes(layout))


def space_to_depth(x: Array, block: int, layout: str, depth_order: str) -> Array:
    """The inverse of `depth_to_space`."""
    sizes = _get_axis_sizes(x, block, layout)
    if sizes["H"] % block or sizes["W"] % block:
        raise KernelError(f"image size {sizes['H']}×{sizes['W']} is not divisible by block size {block}")
    sizes["H"] //= block
    sizes["W"] //= block
    return _rearrange_factors(x, sizes, _get_space_axes(layout), _get_depth_axes(layout, depth_order))


def space_to_batch(x: Array, block: Sequence[int]) -> Array:
    """The spatial axes follow the batch axis, one for each entry of `block`."""
    spatial_rank = _get_spatial_rank(x, block)
    if any(size % step for size, step in zip(x.shape[1:], block, strict=False)):
        raise KernelError(f"padded shape {list(x.shape)} is not divisible by block shape {list(block)}")
    outer = [size // step for size, step in zip(x.shape[1:], block, strict=False)]
    rest = x.shape[spatial_rank + 1 :]
    factored = x.reshape(len(x), *_interleave(outer, block), *rest)
    last = 2 * spatial_rank + 1
    order = (*range(2, last, 2), 0, *range(1, last, 2), *range(last, factored.ndim))
    return factored.transpose(order).reshape(len(x) * math.prod(block), *outer, *rest)


def batch_to_space(x: Array, block: Sequence[int]) -> Array:
    rank = _get_spatial_rank(x, block)
    batch, remainder = divmod(len(x), math.prod(block))
    if remainder:
        raise KernelError(f"batch size {len(x)} is not divisible by block shape {list(block)}")
    factored = x.reshape(*block, batch, *x.shape[1:])
    last = 2 * rank + 1
    order = (rank, *_interleave(range(rank + 1, last), range(rank)), *range(last, factored.ndim))
    spatial = [size * step for size, step in zip(x.shape[1:], block, strict=False)]
    return factored.transpose(order).reshape(batch, *spatial, *x.shape[rank + 1 :])


def _get_spatial_rank(x: Array, block: Sequence[int]) -> int:
    if len(block) >= x.ndim or min(block, default=1) < 1:
        raise KernelError(f"invalid block shape {list(block)} for input shape {list(x.shape)}")
    return len(block)


def _interleave(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [item for pair in zip(first, second, strict=True) for item in pair]


def _get_axis_sizes(x: Array, block: int, layout: str) -> dict[str, int]:
    if x.ndim != 4 or block < 1:
        raise KernelError(f"expected rank 4 and a positive block size, got {x.ndim} and {block}")
    return dict(zip(layout, x.shape, strict=True), y=block, x=block)


def _get_depth_axes(layout: str, depth_order: str) -> list[str]:
    return [depth_order if axis == "C" else axis for axis in layout]


def _get_space_axes(layout: str) -> list[str]:
    return [{"H": "Hy", "W": "Wx"}.get(axis, axis) for axis in layout]


def _rearrange_factors(x: Array, sizes: dict[str, int], source: list[str], target: list[str]) -> Array:
    """Each axis of `source` and `target` is a string of keys of `sizes`, whose product is its size."""
    factors = "".join(source)
    factored = x.reshape([sizes[factor] for factor in factors])
    transposed = transpose(factored, [factors.index(factor) for factor in "".join(target)])
    return transposed.reshape([math.prod(sizes[factor] for factor in axis) for axis in target])
