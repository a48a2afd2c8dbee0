"""IF, WHILE and CALL_ONCE."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurun_viz.core.ops.control import Branch, Call, Control, ControlResult, read_condition
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.state import HIDDEN_PREFIX, RunState
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError


@dataclass(frozen=True)
class While(Control):
    """A call of the condition graph carries the loop variables; a call of the body carries None."""

    condition: int
    body: int

    def start(self, inputs: Sequence[Any], state: RunState) -> ControlResult:
        return self._call_condition(inputs, 0)

    def resume(self, call: Call, results: Sequence[Array], inputs: Sequence[Any], state: RunState) -> ControlResult:
        if call.carried is None:
            return self._call_condition(results, call.iteration + 1)
        if len(results) != 1:
            raise KernelError(f"condition subgraph: expected 1 output, got {len(results)}")
        return Call(self.body, call.carried, call.iteration) if read_condition(results[0]) else call.carried

    def _call_condition(self, values: Sequence[Array], iteration: int) -> Call:
        return Call(self.condition, values, iteration, carried=tuple(values))


@dataclass(frozen=True)
class CallOnce(Control):
    graph: int

    def start(self, inputs: Sequence[Any], state: RunState) -> ControlResult:
        return Call(self.graph, ()) if state.read(self._state_key) is None else ()

    def resume(self, call: Call, results: Sequence[Array], inputs: Sequence[Any], state: RunState) -> ControlResult:
        state.write(self._state_key, np.array(True))
        return ()

    @property
    def _state_key(self) -> str:
        # Keyed by graph, because several signatures can share one initialization subgraph.
        return f"{HIDDEN_PREFIX}called g{self.graph}"


@TFLITE.control("IF")
def if_(site: Site) -> Control:
    return Branch(site.get_subgraph("then"), site.get_subgraph("else"))


@TFLITE.control("WHILE")
def while_(site: Site) -> Control:
    return While(site.get_subgraph("cond"), site.get_subgraph("body"))


@TFLITE.control("CALL_ONCE")
def call_once(site: Site) -> Control:
    return CallOnce(site.get_subgraph("init"))
