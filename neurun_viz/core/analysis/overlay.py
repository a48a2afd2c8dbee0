"""A metric for each operation, by which the graph is colored."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from neurun_viz.core.ir import OperationRef


@dataclass(frozen=True, slots=True)
class OverlayValue:
    level: float
    """The color intensity, from 0 to 1."""
    text: str


@dataclass(frozen=True, eq=False)
class Overlay:
    title: str
    operation_values: Mapping[OperationRef, OverlayValue]

    @classmethod
    def from_metrics(
        cls, title: str, metrics: Mapping[OperationRef, float], describe: Callable[[float], str]
    ) -> Overlay:
        """Scale `metrics` by the largest finite one. The square root keeps intermediate levels visible."""
        return cls(title, _ScaledValues(dict(metrics), describe))


class _ScaledValues(Mapping[OperationRef, OverlayValue]):
    """Computed lazily: each step creates an overlay, of which the screen shows a few dozen values."""

    def __init__(self, metrics: dict[OperationRef, float], describe: Callable[[float], str]) -> None:
        self._metrics, self._describe = metrics, describe
        self._max_metric = max(filter(math.isfinite, metrics.values()), default=0.0) or 1.0

    def __getitem__(self, ref: OperationRef) -> OverlayValue:
        metric = self._metrics[ref]
        level = math.sqrt(metric / self._max_metric) if math.isfinite(metric) else 1.0
        return OverlayValue(level, self._describe(metric))

    def __iter__(self) -> Iterator[OperationRef]:
        return iter(self._metrics)

    def __len__(self) -> int:
        return len(self._metrics)
