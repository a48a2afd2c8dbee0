"""Statistics and histograms of a tensor's real (dequantized) values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neurun_viz.core.ir import Domain, Operand
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.tensors.values import format_number, get_real_values, is_numeric, is_quantized

# Small enough to fit the CPU cache, and to release the GIL often.
_BLOCK_SIZE = 1 << 17


@dataclass(frozen=True)
class LevelUsage:
    """A quantized tensor's usage of its integer range."""

    used: int
    available: int
    fraction_at_lowest: float
    fraction_at_highest: float
    lowest_is_zero: bool

    @property
    def saturation(self) -> float:
        """The fraction at either limit. A lowest level that represents zero is ReLU output, not clipping."""
        return self.fraction_at_highest + (0.0 if self.lowest_is_zero else self.fraction_at_lowest)


class StatisticField(NamedTuple):
    name: str
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Statistics:
    """Minimum, maximum, mean and deviation are those of the finite elements; NaN if there are none."""

    count: int
    minimum: float
    maximum: float
    mean: float
    deviation: float
    zeros: int
    nans: int
    infinities: int
    levels: LevelUsage | None = None

    def format_fields(self) -> list[list[StatisticField]]:
        """Return the fields in groups: range and moments, special values, then any quantization levels."""
        if not self.count:
            return [[StatisticField("no elements", "")]]
        metrics = {"min": self.minimum, "max": self.maximum, "mean": self.mean, "std": self.deviation}
        groups = [
            [StatisticField(name, format_number(metric, 4)) for name, metric in metrics.items()],
            [
                StatisticField("zeros", format_percentage(self.zeros / self.count)),
                StatisticField("NaN", f"{self.nans:,}", self.nans > 0),
                StatisticField("Inf", f"{self.infinities:,}", self.infinities > 0),
            ],
        ]
        if (levels := self.levels) is not None:
            lowest = format_percentage(levels.fraction_at_lowest) + (" (zero)" if levels.lowest_is_zero else "")
            highest = format_percentage(levels.fraction_at_highest)
            groups.append([StatisticField("levels", f"{levels.used:,} of {levels.available:,}")])
            groups.append([StatisticField("at lowest", lowest), StatisticField("at highest", highest)])
        return groups

    def format_lines(self) -> list[str]:
        return ["  ".join(f"{f.name} {f.text}".rstrip() for f in group) for group in self.format_fields()]


@dataclass(frozen=True)
class Histogram:
    counts: Array
    edges: Array


def format_percentage(fraction: float) -> str:
    if 0 < fraction < 0.001 or 0.999 < fraction < 1:
        return "<0.1%" if fraction < 0.5 else ">99.9%"
    return f"{100 * fraction:.1f}%".replace(".0%", "%")


def compute_statistics(operand: Operand, stored: Array, index: Any = ...) -> Statistics | None:
    """Summarize `stored[index]`; None if it is not numeric. Complex values count by magnitude."""
    if not is_numeric(stored):
        return None
    count = zeros = nans = infinities = finite_count = 0
    low, high, mean, square_sum = math.inf, -math.inf, 0.0, 0.0
    for block in _iter_real_blocks(operand, stored, index):
        count += block.size
        zeros += int(np.count_nonzero(block == 0))
        finite = _filter_finite(block)
        if finite.size < block.size:
            new_nans = int(np.count_nonzero(np.isnan(block)))
            nans += new_nans
            infinities += block.size - finite.size - new_nans
        if finite.size:
            low, high = min(low, finite.min().item()), max(high, finite.max().item())
            with np.errstate(over="ignore", invalid="ignore"):
                centered = finite.astype(np.float64)
                block_mean = float(centered.mean())
                centered -= block_mean
                # Chan's update: a plain sum of squares loses a small deviation around a large mean.
                shift, weight = block_mean - mean, finite.size / (finite_count + finite.size)
                square_sum += float(np.einsum("i,i->", centered, centered)) + shift * shift * finite_count * weight
            mean += shift * weight
            finite_count += finite.size
    if not finite_count:
        return Statistics(count, math.nan, math.nan, math.nan, math.nan, zeros, nans, infinities)
    deviation = math.sqrt(square_sum / finite_count)
    usage = compute_level_usage(operand, stored[index])
    return Statistics(count, low, high, mean, deviation, zeros, nans, infinities, usage)


def compute_level_usage(operand: Operand, stored: Array) -> LevelUsage | None:
    """Return None unless `operand` is quantized to at most 16 bits and `stored` has elements."""
    quantization = operand.quantization if is_quantized(operand) else None
    if quantization is None or operand.dtype.bits > 16 or not stored.size:
        return None
    lowest, highest = operand.dtype.value_range
    counts = np.zeros(highest - lowest + 1, np.int64)
    for block in _iter_blocks(np.asarray(stored)):
        counts += np.bincount(block.astype(np.intp) - lowest, minlength=counts.size)
    return LevelUsage(
        int(np.count_nonzero(counts)),
        counts.size,
        int(counts[0]) / stored.size,
        int(counts[-1]) / stored.size,
        bool(np.all(quantization.zero_points == lowest)),
    )


def compute_histogram(
    operand: Operand, stored: Array, summary: Statistics, bin_count: int, index: Any = ...
) -> Histogram:
    """Count the finite real values, between the minimum and maximum in `summary`."""
    low, high = float(summary.minimum), float(summary.maximum)
    if math.isnan(low):
        return Histogram(np.zeros(0, np.int64), np.zeros(1))
    quantization = operand.quantization if is_quantized(operand) else None
    if low == high:
        bin_count = 1
    elif operand.dtype.is_integer and (quantization is None or quantization.is_per_tensor):
        # Each bin spans the same number of levels; otherwise the counts would show aliasing.
        scale = 1.0 if quantization is None else quantization.scale
        span = round((high - low) / scale) + 1
        levels_in_bin = -(-span // bin_count)
        bin_count = -(-span // levels_in_bin)
        low, high = low - scale / 2, low + (bin_count * levels_in_bin - 0.5) * scale
    width = high / bin_count - low / bin_count or 1.0
    counts = np.zeros(bin_count, np.int64)
    for block in _iter_real_blocks(operand, stored, index):
        positions = _filter_finite(block).astype(np.float64) / width - low / width
        counts += np.bincount(positions.astype(np.intp).clip(0, bin_count - 1), minlength=bin_count)
    return Histogram(counts, low + width * np.arange(bin_count + 1) if low < high else np.array([low, high]))


def find_channel_axis(operand: Operand, rank: int) -> int | None:
    """Return the quantization axis, the named channel axis or the last axis; None for a scalar."""
    quantization, axes = operand.quantization, operand.shape.axes
    if quantization is not None and not quantization.is_per_tensor and not quantization.block_size:
        return quantization.axis
    if len(axes) == rank and ("C" in axes or "O" in axes):
        return axes.index("O" if operand.shape.domain is Domain.FILTER else "C")
    return rank - 1 if rank else None


def require_channel_axis(operand: Operand, rank: int) -> int:
    axis = find_channel_axis(operand, rank)
    if axis is None:
        raise NeurunError("a scalar has no channels")
    return axis


def compute_channel_statistics(operand: Operand, stored: Array, axis: int) -> Iterator[Statistics]:
    for channel in range(stored.shape[axis]):
        if (summary := compute_statistics(operand, stored, (*[slice(None)] * axis, channel))) is not None:
            yield summary


def _iter_real_blocks(operand: Operand, stored: Array, index: Any) -> Iterator[Array]:
    if operand.quantization is None or operand.quantization.is_per_tensor:
        blocks = (get_real_values(operand, block) for block in _iter_blocks(np.asarray(stored[index])))
    else:
        blocks = _iter_blocks(np.asarray(get_real_values(operand, stored, index)))  # type: ignore[assignment]
    for block in blocks:
        yield np.abs(block) if block.dtype.kind == "c" else upcast_to_native(block)


def _iter_blocks(value: Array) -> Iterator[Array]:
    flat = value.reshape(-1)
    return (flat[start : start + _BLOCK_SIZE] for start in range(0, flat.size, _BLOCK_SIZE))


def _filter_finite(block: Array) -> Array:
    if block.dtype.kind != "f":
        return block
    mask = np.isfinite(block)
    return block if mask.all() else block[mask]
