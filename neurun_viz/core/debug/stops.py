"""The reason why a run stopped before its end."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from neurun_viz.core.analysis.findings import Finding
from neurun_viz.core.replay.names import NameResolver
from neurun_viz.core.replay.timeline import Timeline
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import escape_unprintable


@dataclass(frozen=True)
class Stop:
    kind: Literal["breakpoint", "failure"]
    graph: int
    operation: int
    type: str
    operand: str | None
    """The key of the faulty operand, or else of the operation's first output."""
    frame: int
    message: str
    element: Dims | None = None
    details: tuple[str, ...] = ()
    error: NeurunError | None = field(default=None, compare=False, repr=False)
    """The cause of a failure."""

    @classmethod
    def from_findings(
        cls, kind: Literal["breakpoint", "failure"], timeline: Timeline, finding: Finding, *others: Finding
    ) -> Stop:
        graph, operation_index = finding.operation
        operation, frame = timeline.names.get_operation(finding.operation), timeline.step_id.invocation
        operand = finding.operand or next(((graph, i) for i in operation.outputs if i is not None), None)
        locations = [f"frame {frame}"] if len(timeline.invocations) > 1 else []
        locations += [
            f"iteration {inner.iteration}"
            for outer, inner in pairwise(timeline.step_id.stack)
            if outer.operation is not None
            and "body" in timeline.names.get_operation((outer.graph, outer.operation)).subgraphs
        ]
        message = f"{', '.join(locations)}: {finding.message}" if locations else finding.message
        other_messages = dict.fromkeys(f"also: {other.message}" for other in others if other.message != finding.message)
        key = operand and timeline.names.get_key(operand)
        details = (*finding.details, *other_messages)
        return cls(kind, graph, operation_index, operation.type, key, frame, message, finding.element, details)

    def get_output_labels(self, names: NameResolver) -> list[str]:
        """Return the labels of the operation's outputs."""
        indices = names.get_operation((self.graph, self.operation)).outputs
        return [names.format_operand((self.graph, index)) for index in indices if index is not None]

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "error"}

    def __str__(self) -> str:
        return "\n".join(map(escape_unprintable, (self.message, *(f"  {line}" for line in self.details))))
