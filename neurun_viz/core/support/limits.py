"""Resource limits, which reject a malicious model before it exhausts memory or CPU time."""

import math
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from neurun_viz.core.support.errors import LimitError
from neurun_viz.core.support.options import format_option

type LimitName = Literal[
    "operations", "graphs", "nesting", "run_bytes", "iterations", "nested_iterations", "steps", "macs", "unpacked_bytes"
]


@dataclass(frozen=True)
class Limits:
    """Each default is well above what real models need."""

    operations: int = 1_000_000
    """Operations in all graphs of a model."""
    graphs: int = 50_000
    """Subgraphs; each function call counts as one."""
    nesting: int = 64
    """Depth of subgraphs and function calls."""
    run_bytes: int = 8 << 30
    """Bytes of one run's arenas and live dynamic arrays, and of any single array."""
    iterations: int = 100_000
    """Iterations of one loop."""
    nested_iterations: int = 20_000
    """Iterations of all the inner loops of one nest, unless it is forecast to end within `steps`."""
    steps: int = 2_000_000
    """Steps inside all loops and calls of one frame, at any nesting depth."""
    macs: int = 1 << 41
    """Multiply-accumulates of one operation."""
    unpacked_bytes: int = 4 << 30
    """Bytes of a decompressed archive member or a densified sparse constant."""
    seconds: int = 1800
    """CPU time for one frame, in non-interactive commands."""
    memory: int | None = None
    """Bytes for the CLI process; None means 75% of physical memory."""

    def check(self, name: LimitName, value: int, description: str) -> None:
        limit = getattr(self, name)
        if value > limit:
            raise LimitError(
                f"{description}: {value:,} is over the {name} limit of {limit:,}",
                hint=f"Raise it with {format_option(f'limits.{name}', ...)}.",
            )


DEFAULT_LIMITS = Limits()

# Set by the executor, so that kernels need no extra parameter.
active_limits: ContextVar[Limits] = ContextVar("active_limits", default=DEFAULT_LIMITS)


def check_allocation_limit(shape: Iterable[int], itemsize: int) -> None:
    """Call before allocating an array whose size comes from a model's values or attributes."""
    dims = [*map(int, shape)]
    limits, value = active_limits.get(), math.prod(dims) * itemsize
    if value > limits.run_bytes:
        limits.check("run_bytes", value, f"bytes of an array of shape {dims}")


def check_mac_limit(count: int) -> None:
    """Call before a computation whose cost can far exceed its input and output sizes."""
    active_limits.get().check("macs", count, "multiply-accumulates of one operation")
