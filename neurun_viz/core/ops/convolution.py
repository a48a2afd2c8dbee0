"""Expression nodes for convolutions of any format and rank."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.kernels.convolution import Convolution, FilterBank, count_groups
from neurun_viz.core.kernels.transposed_convolution import convolve_transposed
from neurun_viz.core.kernels.window import Window, WindowGeometry, compute_geometry, get_spatial_shape
from neurun_viz.core.ops.contraction import Contraction, IntegerParams, Operator, stack_coordinates
from neurun_viz.core.ops.definition import MacCounter
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError

GeometryResolver = Callable[..., WindowGeometry]
"""A function of the input's spatial shape, the kernel shape and the node's remaining arguments."""


class ConvBase(Contraction):
    """`order` permutes the weights to OI<spatial> (IO<spatial> if transposed); None is the identity."""

    def __init__(
        self,
        name: str,
        *args: Expr,
        order: Dims | None = None,
        channels_last: bool = False,
        groups: int | None = None,
        integer_params: IntegerParams | None = None,
    ) -> None:
        super().__init__(*args, integer_params=integer_params)
        self.name, self.order, self.channels_last, self.groups = name, order, channels_last, groups

    def permute_weights(self, weights: Array) -> Array:
        if weights.ndim < 3 or (self.order and len(self.order) != weights.ndim):
            raise KernelError(f"weights: shape {list(weights.shape)} has an invalid rank for {self.name}")
        return weights.transpose(self.order) if self.order else weights

    def _split_index(self, index: Dims) -> tuple[int, int, Dims]:
        return index[0], index[-1 if self.channels_last else 1], get_spatial_shape(index, self.channels_last)

    def _to_storage_coordinates(
        self, batch: int, channels: Array, sources: Array, weights: Array
    ) -> tuple[Array, Array]:
        """Return input and weight coordinates in storage layout, for each input position and channel."""
        columns = [column[:, None] for column in sources.T]
        inputs = (*columns, channels) if self.channels_last else (channels, *columns)
        return stack_coordinates(batch, *inputs), weights[:, np.argsort(self.order)] if self.order else weights


class Conv(ConvBase):
    """If `groups` is None, it is derived from the channel counts of the input and the weights."""

    def __init__(self, name: str, x: Expr, weights: Expr, window: Window, **options: Any) -> None:
        super().__init__(name, x, weights, **options)
        self.window = window

    def bind_weights(self, weights: Array) -> Convolution:
        permuted = self.permute_weights(weights)
        uses_filter_bank = not self.integer_params and FilterBank.is_applicable(permuted.shape, self.groups)
        kernel_class = FilterBank if uses_filter_bank else Convolution
        return kernel_class(permuted, self.window, self.groups, self.channels_last)

    def sum_channels(self, weights: Array) -> Array:
        return self.permute_weights(weights).sum(tuple(range(1, weights.ndim)))

    def get_term_coordinates(self, index: Dims, *values: Array) -> tuple[Array, Array]:
        shape = self.permute_weights(values[1]).shape
        batch, output, position = self._split_index(index)
        _, channels, sizes = self._split_index(values[0].shape)
        geometry = compute_geometry(self.window, sizes, shape[2:])
        sources, in_bounds = geometry.get_input_coordinates(position, geometry.list_taps())
        group = output // (shape[0] // count_groups(channels, shape, self.groups))
        depth = np.arange(shape[1])
        weights = stack_coordinates(output, depth, *geometry.list_taps()[in_bounds].T[..., None])
        return self._to_storage_coordinates(batch, group * shape[1] + depth, sources[in_bounds], weights)


class TransposeConv(ConvBase):
    def __init__(
        self, name: str, *args: Expr, resolve_geometry: GeometryResolver, groups: int = 1, **options: Any
    ) -> None:
        super().__init__(name, *args, groups=groups, **options)
        self._resolve_geometry, self._group_count = resolve_geometry, groups

    def bind_weights(self, weights: Array) -> Operator:
        permuted = np.ascontiguousarray(self.permute_weights(weights))

        def convolve(x: Array, *args: Array) -> Array:
            geometry = self._resolve_geometry(get_spatial_shape(x.shape, self.channels_last), permuted.shape[2:], *args)
            channels_first = np.moveaxis(x, -1, 1) if self.channels_last else x
            result = convolve_transposed(channels_first, permuted, geometry, self._group_count)
            return np.ascontiguousarray(np.moveaxis(result, 1, -1) if self.channels_last else result)

        return convolve

    def sum_channels(self, weights: Array) -> Array:
        return self.permute_weights(weights).sum((0, *range(2, weights.ndim)))

    def get_term_coordinates(self, index: Dims, *values: Array) -> tuple[Array, Array]:
        shape = self.permute_weights(values[1]).shape
        batch, output, position = self._split_index(index)
        sizes = get_spatial_shape(values[0].shape, self.channels_last)
        geometry = self._resolve_geometry(sizes, shape[2:], *values[2:])
        taps = geometry.list_taps()
        offsets = np.add(position, geometry.pads_begin) - taps * geometry.dilations
        sources, remainders = np.divmod(offsets, geometry.strides)
        in_bounds = ((remainders == 0) & (sources >= 0) & (sources < geometry.output_shape)).all(1)
        group, group_channel = divmod(output, shape[1])
        channels = np.arange(shape[0]).reshape(self._group_count, -1)[group]
        weights = stack_coordinates(channels, group_channel, *taps[in_bounds].T[..., None])
        return self._to_storage_coordinates(batch, channels, sources[in_bounds], weights)


def make_weight_counter(slot: int, axis: int, input_slot: int | None = None) -> MacCounter:
    """Count one weight slice along `axis` per output element, or per element of input `input_slot`."""

    def count_macs(site: Site, inputs: Sequence[Dims], outputs: Sequence[Dims]) -> int:
        weights, elements = inputs[slot], outputs[0] if input_slot is None else inputs[input_slot]
        return math.prod(elements) * math.prod(weights) // max(weights[axis], 1) if len(weights) > 1 else 0

    return count_macs
