"""Comparison results. Their size is independent of the number of frames and samples."""

import math
from dataclasses import dataclass, field

from neurun_viz.core.analysis.overlay import Overlay, OverlayValue
from neurun_viz.core.compare.base.metrics import ErrorMetrics, to_decibels
from neurun_viz.core.compare.diff.differences import Difference
from neurun_viz.core.compare.pairing.pair import Pair
from neurun_viz.core.ir import Model, Operation

# The color scale extends to the largest relative error, but at least to this value.
_MIN_COLOR_SCALE = 0.05


@dataclass(frozen=True)
class SampleId:
    frame: int | None = None
    """None unless the input is a sequence."""
    sample: str | None = None

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.sample, None if self.frame is None else f"frame {self.frame}"]))


@dataclass
class ErrorAccumulator:
    """Accumulates one error metric over all frames and samples."""

    worst: ErrorMetrics | None = None
    worst_sample_id: SampleId = SampleId()
    count: int = 0
    _sum: float = 0.0

    def add(self, error: ErrorMetrics, sample_id: SampleId) -> None:
        if self.worst is None or error.relative_error > self.worst.relative_error:
            self.worst, self.worst_sample_id = error, sample_id
        self.count += 1
        self._sum += error.relative_error

    @property
    def mean(self) -> float:
        """The mean of the RMS error relative to the reference's RMS."""
        return self._sum / (self.count or 1)


@dataclass(frozen=True)
class Divergence:
    graph: int
    operation: int
    type: str
    operand: str
    """The key of the divergent output."""
    index: int
    reason: str
    sample_id: SampleId

    def __str__(self) -> str:
        description = f"#{self.operation} {self.type}: {self.reason}"
        return f"{self.sample_id}: {description}" if str(self.sample_id) else description


@dataclass
class PairResult:
    """The errors of one tensor pair, and the operations that produce it in each model."""

    pair: Pair
    key: str
    reference_key: str
    operation: Operation
    """The operation of `group` to which the error is attributed."""
    group: tuple[Operation, ...]
    reference_group: tuple[Operation, ...] = ()
    total: ErrorAccumulator = field(default_factory=ErrorAccumulator)
    local: ErrorAccumulator = field(default_factory=ErrorAccumulator)
    inherited: ErrorAccumulator = field(default_factory=ErrorAccumulator)
    harm: ErrorAccumulator = field(default_factory=ErrorAccumulator)
    divergence: Divergence | None = None
    """The first divergence of this pair."""
    evidence: list[str] | None = None
    skip_reason: str | None = None
    """The reason why the local error was not computed."""


@dataclass
class Top1Agreement:
    """Top-1 agreement with the reference: `same` of `count` predictions match."""

    same: int = 0
    count: int = 0


@dataclass(repr=False)
class Comparison:
    model: Model
    reference: str
    kind: str
    """model, dump or runtime."""
    inputs: list[tuple[Pair, str]] = field(default_factory=list)
    """Each input pair, with the reference's key."""
    rows: list[PairResult] = field(default_factory=list)
    unpaired: list[str] = field(default_factory=list)
    unpaired_in_reference: list[str] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    first_divergence: Divergence | None = None
    agreement: dict[str, Top1Agreement] = field(default_factory=dict)
    samples: int = 0
    frames: int = 0
    """The total over all samples."""
    notes: list[str] = field(default_factory=list)
    incomplete: str | None = None
    """The reason why part of the model could not be compared."""

    @property
    def pairs(self) -> list[Pair]:
        """The input pairs, then the pairs of computed tensors."""
        return [pair for pair, _ in self.inputs] + [row.pair for row in self.rows]

    @property
    def ranking(self) -> list[PairResult]:
        """The rows with a nonzero local error, in descending order."""
        return sorted((row for row in self.rows if row.local.mean), key=lambda row: -row.local.mean)

    @property
    def harm_ranking(self) -> list[PairResult]:
        return sorted((row for row in self.rows if row.harm.count), key=lambda row: -row.harm.mean)

    def overlay(self, metric: str = "local") -> Overlay:
        """`metric` is local, inherited, total or harm (sensitivity)."""
        overlay_values: dict[tuple[int, int], OverlayValue] = {}
        errors = (getattr(row, metric).mean for row in self.rows if metric != "local" or not row.divergence)
        max_error = max(_MIN_COLOR_SCALE, *filter(math.isfinite, errors), 0.0)
        for row in self.rows:
            accumulator: ErrorAccumulator = getattr(row, metric)
            is_divergent = metric == "local" and row.divergence is not None
            if accumulator.count or is_divergent:
                overlay_value = _make_overlay_value(accumulator, is_divergent, max_error)
                ref = (self.model.main, row.operation.index)
                if ref not in overlay_values or overlay_value.level > overlay_values[ref].level:
                    overlay_values[ref] = overlay_value
        return Overlay("output SQNR" if metric == "harm" else f"{metric} SQNR", overlay_values)

    def __repr__(self) -> str:
        summary = self.first_divergence or self.incomplete or "no divergence"
        return f"<Comparison of {self.model.name!r} with {self.reference!r}: {summary}>"


def format_decibels(relative_error: float) -> str:
    return f"{to_decibels(relative_error):.1f} dB" if relative_error else "exact"


def _make_overlay_value(accumulator: ErrorAccumulator, is_divergent: bool, max_error: float) -> OverlayValue:
    """The level is monotonic in the error, and highest for a divergence, so it is also a sort key."""
    error = min(accumulator.mean, 1e9)
    text = format_decibels(accumulator.mean) if accumulator.count else "shape"
    if is_divergent:
        return OverlayValue(0.9 + 0.1 * error / (1 + error), f"✗ {text}")
    return OverlayValue(0.85 * min(1.0, error / max_error) ** 0.75, text)
