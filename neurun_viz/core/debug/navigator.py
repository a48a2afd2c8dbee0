"""Forward and backward execution, with breakpoints."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from neurun_viz.core.analysis.findings import Finding
from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.debug.stops import Stop
from neurun_viz.core.ir import OperationRef
from neurun_viz.core.replay.names import NameResolver
from neurun_viz.core.replay.timeline import Timeline
from neurun_viz.core.runtime import Location, Step, StepId, StopError, configure_execution
from neurun_viz.core.support.errors import NeurunError

if TYPE_CHECKING:
    from neurun_viz.core.debug.breakpoints import Breakpoint


class Navigator:
    """Navigation methods return the Stop that ended them early, or None, and store it in `stopped`."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.breakpoints: dict[int, Breakpoint] = {}
        self.stopped: Stop | None = None
        self.on_step: Callable[[Step], None] | None = None
        """Called after each step forward."""
        self.is_paused = False
        self.input_error: NeurunError | None = None
        """Why the inputs could not be prepared. Every forward move raises it."""
        self._breakpoint_count = 0

    @property
    def plan(self) -> Plan:
        return self.timeline.plan

    @property
    def names(self) -> NameResolver:
        return self.timeline.names

    @property
    def position(self) -> int:
        """The number of executed steps."""
        return self.timeline.time - 1

    @property
    def frame(self) -> int:
        return self.timeline.step_id.invocation

    @property
    def stack(self) -> tuple[Location, ...]:
        return self.timeline.step_id.stack

    @property
    def finished(self) -> bool:
        return self.timeline.finished

    @property
    def last_operation(self) -> OperationRef | None:
        """The operation that the latest step completed."""
        step = self.timeline.last_step
        return None if step.operation is None else (step.graph, step.operation.index)

    def step(self, *, into: bool = False) -> Stop | None:
        """Run the next operation, with all its subgraphs unless `into`."""
        depth = len(self.stack)
        return self._run_forward(lambda: into or len(self.stack) <= depth)

    def step_out(self) -> Stop | None:
        """Run until the operation that called this subgraph is complete, or to the end of the frame."""
        depth = len(self.stack)
        return self._run_forward(lambda: len(self.stack) < depth or self.timeline.step_id.is_end)

    def run(self) -> Stop | None:
        """Continue to a breakpoint, an operation that cannot run, or the end of the last frame."""
        self.require_inputs()
        if self.position == 0 and self.stopped is None and self._check_breakpoints():
            return self.stopped
        return self._run_forward(None)

    def run_to(self, operation: str | OperationRef) -> Stop | None:
        """Continue until `operation` has run."""
        ref = self.names.find_operation(operation) if isinstance(operation, str) else operation
        return self._run_forward(lambda: self.last_operation == ref)

    def back(self) -> Stop | None:
        """Step backward over one operation, with all its subgraphs."""
        depth = len(self.stack)
        return self._run_backward(lambda: len(self.stack) <= depth)

    def run_back(self) -> Stop | None:
        """Run backward to a breakpoint, or to the start."""
        return self._run_backward(lambda: False)

    def goto(self, position: int) -> Stop | None:
        """Go to `position`, a count of executed steps, ignoring breakpoints."""
        if position < 0:
            raise NeurunError(f"position must be at least 0, got {position}")
        self._prepare_move()
        self.timeline.time = min(position + 1, len(self.timeline.history.steps))
        return self._run_forward_unless(lambda: self.position == position)

    def goto_frame(self, frame: int) -> Stop | None:
        """Go to the end of `frame`, ignoring breakpoints."""
        frame_count = len(self.timeline.invocations)
        if not 0 <= frame < frame_count:
            raise NeurunError(f"frame {frame} not found: expected 0 to {frame_count - 1}")
        self.goto(self.timeline.history.find_invocation_start(frame + 1) - 1)
        return self._run_forward_unless(lambda: self.frame == frame and self.timeline.step_id.is_end)

    def restart(self) -> None:
        """Return to the start. Breakpoints and edits are retained."""
        self.goto(0)

    def pause(self) -> None:
        """Stop after the current step. Can be called from another thread."""
        self.is_paused = True

    def add_breakpoint(self, condition: str | Breakpoint) -> int:
        """`condition` has the syntax of the `break` command. Returns the breakpoint's number."""
        from neurun_viz.core.debug.breakpoints import parse_breakpoint

        parsed = parse_breakpoint(condition, self.names) if isinstance(condition, str) else condition
        self._breakpoint_count += 1
        self.breakpoints[self._breakpoint_count] = parsed
        return self._breakpoint_count

    def require_inputs(self) -> None:
        if self.input_error is not None:
            raise self.input_error.with_traceback(None)

    def _prepare_move(self) -> None:
        self.stopped, self.is_paused = None, False
        if self.timeline.interventions.get_new_functions():
            step_id = self.timeline.step_id
            self.timeline.apply_registered_functions()
            self._run_to_step(step_id)

    def _run_forward(self, is_at_target: Callable[[], bool] | None, breakpoints: bool = True) -> Stop | None:
        self.require_inputs()
        self._prepare_move()
        timeline = self.timeline
        with configure_execution(self.plan.model.limits):
            while not timeline.finished:
                try:
                    timeline.advance()
                except StopError as error:
                    finding = Finding((error.graph, error.operation.index), error.message)
                    self.stopped = replace(Stop.from_findings("failure", timeline, finding), error=error.error)
                    break
                if self.on_step is not None:
                    self.on_step(timeline.last_step)
                if breakpoints and self.breakpoints and self._check_breakpoints():
                    break
                if self.is_paused or (is_at_target and is_at_target()):
                    break
        return self.stopped

    def _run_forward_unless(self, is_at_target: Callable[[], bool]) -> Stop | None:
        return None if self.timeline.time and is_at_target() else self._run_forward(is_at_target, False)

    def _run_backward(self, is_at_target: Callable[[], bool]) -> Stop | None:
        self._prepare_move()
        with configure_execution(self.plan.model.limits):
            while self.position > 0 and not self.is_paused:
                self.timeline.time -= 1
                if self._check_breakpoints() or is_at_target():
                    break
        return self.stopped

    def _check_breakpoints(self) -> Stop | None:
        """Report all breakpoints that are hit, with findings about a value first."""
        findings = [result for entry in self.breakpoints.values() if (result := entry.check(self.timeline))]
        if findings:
            findings.sort(key=lambda finding: finding.operand is None)
            self.stopped = Stop.from_findings("breakpoint", self.timeline, *findings)
        return self.stopped

    def _run_to_step(self, step_id: StepId) -> None:
        """Run to `step_id` again or, if control flow now skips it, to the first step after it."""
        positions = self.timeline.positions

        def get_position(step_id: StepId) -> tuple[int, int]:
            graph, operation_index, _ = step_id.stack[0]
            return step_id.invocation, positions[graph][operation_index]

        def is_at_target() -> bool:
            return (current := self.timeline.step_id) == step_id or get_position(current) > target_position

        self.stopped, target_position = None, get_position(step_id)
        self._run_forward_unless(is_at_target)
