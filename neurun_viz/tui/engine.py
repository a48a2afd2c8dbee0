"""The thread that owns the Session. It executes jobs from the UI thread and posts the results."""

import queue
import threading
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace

from textual.message import Message

from neurun_viz.core.compiler import Plan
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.console.session import COMMANDS, Session
from neurun_viz.core.console.status_text import format_comparison_notes
from neurun_viz.core.inputs import InputOptions
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.gc_control import defer_gc
from neurun_viz.tui.content import ScreenContent, build_content

Job = Callable[[Session], Reply | None]

_FIRST_PAINT_TIMEOUT = 0.5


@dataclass
class PlanCompiled(Message):
    """The Plan can be drawn, but the Session is not ready yet."""

    plan: Plan


@dataclass
class CommandCompleted(Message):
    content: ScreenContent | None
    reply: Reply | None
    is_brief: bool = False
    """The reply repeats what the panes show, so it may be truncated to one row."""


@dataclass
class CommandFailed(Message):
    error: BaseException


class Engine:
    def __init__(self, post: Callable[[Message], object], first_paint: threading.Event) -> None:
        self.session: Session | None = None
        """The UI thread may only pause it and read its progress."""
        self.config: LaunchConfig | None = None
        """The configuration that `session` was opened from."""
        self._post, self._first_paint = post, first_paint
        self._queue: queue.Queue[Callable[[], None] | None] = queue.Queue()
        # A daemon, since a kernel cannot be interrupted and must not delay quitting.
        self._thread = threading.Thread(target=self._process_queue, name="engine", daemon=True, context=copy_context())
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return self._queue.unfinished_tasks > 0

    def open_session(self, source: LaunchConfig | Session) -> None:
        self._queue.put(lambda: self._open_session(source))

    def reopen_session(self, input_options: InputOptions) -> None:
        """Prepare the inputs again, for a session that has none."""
        self._queue.put(lambda: self._reopen_session(input_options))

    def submit_job(self, job: Job, *, is_brief: bool = False, repaints: bool = True) -> None:
        def run_job() -> None:
            if self.session is not None:
                reply = job(self.session)
                self._post(CommandCompleted(build_content(self.session) if repaints else None, reply, is_brief))

        self._queue.put(run_job)

    def pause(self) -> None:
        if self.session is not None:
            self.session.debugger.pause()

    def stop(self) -> None:
        while not self._queue.empty():
            self._queue.get_nowait()
        self.pause()
        self._queue.put(None)
        # The timeout lets a file write in progress finish.
        self._thread.join(timeout=1)

    # Freezing keeps the model out of later collections, which would stall a repaint.
    @defer_gc(freeze=True)
    def _open_session(self, source: LaunchConfig | Session) -> None:
        if isinstance(source, Session):
            return self._show_session(source, None)
        plan = source.load_plan()
        if self.session is None:
            self._post(PlanCompiled(plan))
            # Opening the session would compete with the first paint for the GIL.
            self._first_paint.wait(_FIRST_PAINT_TIMEOUT)
        return self._show_session(source.open_session(plan, defer_input_error=True), source)

    def _reopen_session(self, input_options: InputOptions) -> None:
        """Keep the Plan, and the breakpoints, edits and watches that were added without inputs."""
        assert self.config is not None and self.session is not None
        previous, config = self.session, replace(self.config, input_options=input_options)
        session = replace(config, breakpoints=()).open_session(previous.plan, defer_input_error=True)
        for entry in previous.debugger.breakpoints.values():
            session.debugger.add_breakpoint(entry)
        for edit in previous.debugger.edits[len(session.debugger.edits) :]:
            session.debugger.edits.add(session.timeline, edit)
        session.watches, session.display = previous.watches, previous.display
        # A plan for other shapes may lack the operation at the cursor.
        if session.plan is previous.plan:
            session.selection, session.view = previous.selection, previous.view
        self._show_session(session, config)

    def _show_session(self, session: Session, config: LaunchConfig | None) -> None:
        self.config, self.session, debugger = config, session, session.debugger
        notes = [f"{config.example.description}."] if config and config.example else []
        notes += [f"fault: {fault.message}" for fault in debugger.plan.model.faults[:3]]
        notes += [*debugger.plan.notes, *debugger.notes, *format_comparison_notes(session)]
        if session.comparison is not None:
            jump_key, report_key = (COMMANDS.get_command(name).key_label for name in ("divergence", "compare"))
            destination = "it" if session.comparison.comparison.first_divergence else "the largest error"
            notes[-1] += f" ({jump_key} goes to {destination}, {report_key} shows the report)"
        self._post(CommandCompleted(build_content(session), Reply(notes)))
        if debugger.input_error is not None:
            self._post(CommandFailed(debugger.input_error))

    def _process_queue(self) -> None:
        while (task := self._queue.get()) is not None:
            try:
                task()
            except MemoryError:
                self._post(CommandFailed(NeurunError("out of memory")))
            except Exception as error:
                self._post(CommandFailed(error))
            finally:
                self._queue.task_done()
