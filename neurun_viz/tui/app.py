"""The application: it lays out the panes, sends commands to the engine and paints the results."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal, Vertical
from textual.content import Content as Title
from textual.filter import ANSIToTruecolor, LineFilter
from textual.widget import Widget
from textual.widgets import Label

from neurun_viz.core.console.arguments import parse_path
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.commands.interface import THEMES
from neurun_viz.core.console.completion import complete_line
from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.console.session import COMMANDS, Selection, Session
from neurun_viz.core.debug.stops import Stop
from neurun_viz.core.inputs.normalization import AmbiguousNormalizationError, NormalizationCandidate
from neurun_viz.core.render import View
from neurun_viz.core.support.errors import NeurunError, parse_choice
from neurun_viz.core.support.text import escape_unprintable
from neurun_viz.tui.content import ScreenContent
from neurun_viz.tui.engine import CommandCompleted, CommandFailed, Engine, PlanCompiled
from neurun_viz.tui.graph.widget import GraphView
from neurun_viz.tui.inspector.grid import Grid
from neurun_viz.tui.inspector.pane import ValuePane
from neurun_viz.tui.styled_text import CommandRequested, Row, Span, TextPane, to_rows
from neurun_viz.tui.widgets.bars import build_footer, build_header
from neurun_viz.tui.widgets.console import ConsoleInput
from neurun_viz.tui.widgets.operations import OperationList

if TYPE_CHECKING:
    from neurun_viz.tui.screens.normalization_dialog import NormalizationDialog, NormalizationTrials

_TICK_SECONDS = 0.25
_MAX_COMPLETIONS = 40


class DebuggerApp(App[BaseException | None]):
    """The return value is the error that prevented the first model from opening, or None."""

    CSS_PATH = "app.tcss"
    TITLE = "neurun-viz"
    AUTO_FOCUS = "#operations, Input, TextPane"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (32, "-medium"), (44, "-tall")]  # noqa: RUF012
    ALLOW_IN_MAXIMIZED_VIEW = "#top, #bottom"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "interrupt", priority=True), ("escape", "dismiss")]

    def __init__(self, source: LaunchConfig | Session) -> None:
        super().__init__()
        self.animation_level = "none"
        self.content: ScreenContent | None = None
        self.header, self.footer = TextPane(id="top", focusable=False), TextPane(id="keys", focusable=False)
        self.operations, self.context = OperationList(id="operations"), TextPane(id="context")
        self.graph, self.value = GraphView(id="graph"), ValuePane(id="value")
        self.operation = TextPane(id="operation")
        self.message, self.command_line = TextPane(id="message", focusable=False), ConsoleInput(id="console")
        self._source = source
        self._prompt = Horizontal(Label(":"), self.command_line, id="prompt")
        self._key_commands = {key: command for command in COMMANDS for key in command.keys}
        self._busy_ticks = 0
        self._previous_focus: Widget | None = None
        self._trials: NormalizationTrials | None = None
        self._normalization_dialog: NormalizationDialog | None = None

    def compose(self) -> ComposeResult:
        yield self.header
        with Horizontal(id="panes"):
            yield Container(Vertical(self.operations, self.context, id="lists"), self.graph, id="left")
            yield Vertical(self.operation, self.value, id="right")
        yield Vertical(self.message, self._prompt, self.footer, id="bottom")

    def get_line_filters(self) -> list[LineFilter]:
        # No pane uses ANSI colors, and this filter would copy every line of every repaint.
        return [filter for filter in super().get_line_filters() if not isinstance(filter, ANSIToTruecolor)]

    def on_load(self) -> None:
        self.engine = Engine(self.post_message, self.graph.has_painted)
        self.engine.open_session(self._source)

    def on_mount(self) -> None:
        self.operations.border_title, self.context.border_title = "Operations", "Stack and watches"
        self.graph.border_title = "Graph"
        self.set_interval(_TICK_SECONDS, self._show_progress)
        self._paint_bars()

    def on_unmount(self) -> None:
        self._cancel_trials()
        self.engine.stop()

    def on_resize(self) -> None:
        self.call_after_refresh(self._paint_bars)

    async def on_event(self, event: events.Event) -> None:
        """Handle command keys on arrival: with normal bubbling, a burst of keys would miss the console."""
        is_new_input = isinstance(event, events.Key | events.Paste) and not event.is_forwarded
        if not is_new_input or len(self.screen_stack) != 1:
            await super().on_event(event)
        elif self._prompt.display:
            await self._handle_console_event(event)
        elif isinstance(event, events.Key) and (
            command := self._key_commands.get(event.key) or self._key_commands.get(event.character or "")
        ):
            self._request_command(command.name)
        else:
            await super().on_event(event)

    def on_command_requested(self, message: CommandRequested) -> None:
        self._request_command(message.line)

    def on_console_input_completion_requested(self, message: ConsoleInput.CompletionRequested) -> None:
        def find_completions(session: Session) -> Reply:
            lines = complete_line(session, message.line)
            self.call_from_thread(self.command_line.apply_completions, message.line, lines)
            words = [line.rpartition(" ")[2] for line in lines[:_MAX_COMPLETIONS]]
            ellipsis = "  …" if len(lines) > len(words) else ""
            return Reply(["  ".join(words) + ellipsis] if len(lines) > 1 else [])

        self.engine.submit_job(find_completions, repaints=False)

    def on_plan_compiled(self, message: PlanCompiled) -> None:
        self.graph.show_plan(message.plan, View())

    def on_command_completed(self, message: CommandCompleted) -> None:
        if message.content is not None:
            self._paint_content(message.content)
        if message.reply is not None:
            lines = message.reply.summary
            style = "warning" if isinstance(message.reply.value, Stop) else ""
            rows = [*to_rows(lines[:1], style), *to_rows(lines[1:])]
            self._show_message(rows, wraps=not (message.is_brief and len(lines) == 1 and not style))

    def on_command_failed(self, message: CommandFailed) -> None:
        if not isinstance(message.error, NeurunError) or self.engine.session is None:
            self.exit(message.error)
        elif isinstance(message.error, AmbiguousNormalizationError) and self.engine.config is not None:
            self._show_normalization_dialog(self.engine.config, message.error)
        else:
            self._show_error(message.error)

    def on_trial_finished(self) -> None:
        if self._normalization_dialog is not None:
            self._normalization_dialog.update_rows()

    def on_grid_moved(self, message: Grid.Moved) -> None:
        def select_element(session: Session) -> None:
            # A command that was queued earlier may have selected another value.
            with suppress(NeurunError):
                if session.get_selected_value().name == message.tensor.name:
                    session.selection = replace(session.selection, element=message.element)

        self.engine.submit_job(select_element, repaints=False)

    def on_graph_view_operand_clicked(self, message: GraphView.OperandClicked) -> None:
        if message.stub_target is None:
            self.execute_command(f"select g{message.graph}%{message.operand}")
        else:
            stub_target = Selection((message.graph, message.stub_target), (message.graph, message.operand))
            self.engine.submit_job(lambda session: session.jump_to(stub_target))

    def on_graph_view_fold_clicked(self, message: GraphView.FoldClicked) -> None:
        self.engine.submit_job(lambda session: setattr(session, "view", session.view.toggle_fold(message.fold)))

    def action_interrupt(self) -> None:
        session = self.engine.session
        if self.engine.is_busy and session is not None and not session.debugger.is_paused:
            self.engine.pause()
        else:
            self.exit()

    def action_command_palette(self) -> None:
        from neurun_viz.tui.screens.command_palette import CommandPaletteScreen

        if len(self.screen_stack) == 1:
            self.push_screen(CommandPaletteScreen())

    def action_dismiss(self) -> None:
        """Clear the message and close the console."""
        self._show_message([])
        if self._prompt.display:
            self._prompt.display, self.footer.display = False, True
            self.set_focus(self._previous_focus)

    def execute_command(self, line: str) -> None:
        try:
            command, argument = COMMANDS.parse_line(line)
            if command.name == "pause":
                self.engine.pause()
            elif command.group == "interface" and not (command.name == "help" and argument):
                self._execute_interface_command(command.name, argument)
            else:
                zoom = self.graph.zoom

                def run_command(session: Session) -> Reply:
                    session.default_zoom = zoom
                    return session.execute(line, summary_only=True)

                self.engine.submit_job(run_command, is_brief=command.group in ("running", "selection"))
        except NeurunError as error:
            self._show_error(error)

    async def _handle_console_event(self, event: events.Event) -> None:
        if not (isinstance(event, events.Key) and event.key == "enter"):
            await self.command_line.handle_input(event)
            return
        line = self.command_line.finish_line()
        self.action_dismiss()
        if line:
            self.execute_command(line)

    def _request_command(self, line: str) -> None:
        """Execute `line` for a key or a click, or open the console if the command needs an argument."""
        command, argument = COMMANDS.parse_line(line)
        if (command.prompts or command.is_required) and not argument:
            self._open_console(f"{command.name} ")
            usage = Span(f"{command.name} {command.usage}  ", "strong")
            self._show_message([[usage, Span(command.summary, "muted")]])
        else:
            self.execute_command(line)

    def _execute_interface_command(self, name: str, argument: str) -> None:
        if name == "quit":
            self.exit()
        elif name == "console":
            self._open_console("")
        elif name == "theme":
            other = "light" if self.current_theme.dark else "dark"
            self.theme = f"textual-{parse_choice(argument or other, 'theme', THEMES)}"
        elif name == "maximize":
            self._toggle_maximized()
        elif name == "help":
            from neurun_viz.tui.screens.help import HelpScreen

            self.push_screen(HelpScreen(), lambda line: self._request_command(line) if line else None)
        elif argument:
            self._open_model(str(parse_path(argument)))
        else:
            from neurun_viz.tui.screens.open_dialog import OpenDialog

            self.push_screen(OpenDialog(Path.cwd()), self._open_model)

    def _toggle_maximized(self) -> None:
        if self.screen.maximized is not None:
            self.screen.minimize()
        elif self.focused is not None:
            self.screen.maximize(self.value if self.value.has_focus_within else self.focused, container=False)

    def _open_console(self, text: str) -> None:
        if not self._prompt.display:
            self._previous_focus = self.focused
            # The prompt replaces the footer, so that no pane is resized.
            self._prompt.display, self.footer.display = True, False
        self.command_line.start_line(text)
        self.set_focus(self.command_line)

    def _open_model(self, model: str | None) -> None:
        """Only the target, the limits and the history budget carry over from the previous model."""
        if model:
            old = self._source if isinstance(self._source, LaunchConfig) else LaunchConfig(model)
            config = LaunchConfig(model, limits=old.limits, target=old.target, history_bytes=old.history_bytes)
            self._cancel_trials()
            self.engine.open_session(config)

    def _show_normalization_dialog(self, config: LaunchConfig, error: AmbiguousNormalizationError) -> None:
        from neurun_viz.tui.screens.normalization_dialog import NormalizationDialog, NormalizationTrials

        def apply_choice(candidate: NormalizationCandidate | None) -> None:
            self._normalization_dialog = None
            if candidate is not None:
                self._cancel_trials()
                self.engine.reopen_session(candidate.apply(config.input_options))

        key = COMMANDS.get_command("next").key_label
        self._show_status(f"no inputs: the image's normalization is unknown. Press {key} to choose it.")
        if self._normalization_dialog is None:
            self._trials = self._trials or NormalizationTrials(config, error.candidates, self.post_message)
            self._normalization_dialog = NormalizationDialog(self._trials)
            self.push_screen(self._normalization_dialog, apply_choice)

    def _cancel_trials(self) -> None:
        if self._trials is not None:
            self._trials.cancel()
            self._trials = None

    def _paint_content(self, content: ScreenContent) -> None:
        previous, self.content = self.content, content
        self.graph.show_plan(content.plan, content.view)
        self.graph.set_marks(content.marks)
        self.operations.update(content)
        self.operation.set_rows(content.operation, wraps=True)
        self.value.update(content)
        self.context.set_rows(content.context, wraps=True)
        if self.context.display != bool(content.context):
            self.context.display = bool(content.context)
        if previous is None or previous.operation_title != content.operation_title:
            self.operation.border_title = Title(content.operation_title)
            self.operation.scroll_to_row(0)
        if (title := _format_graph_title(content)) != (previous and _format_graph_title(previous)):
            self.graph.border_title = Title(title)
        self._paint_bars()

    def _paint_bars(self) -> None:
        header = build_header(self.content, self.size.width) if self.content else [Span(" neurun-viz", "strong")]
        self.header.set_rows([header])
        self.footer.set_rows([build_footer(self.size.width)])

    def _show_message(self, rows: list[Row], wraps: bool = True) -> None:
        self._busy_ticks = 0
        self.message.set_rows([[Span(" "), *row] for row in rows], wraps=wraps)
        height = max(1, min(len(self.message.rows), self.size.height * 3 // 5))
        if height != self.message.size.height:
            self.message.styles.height = height
        self.message.can_focus = len(self.message.rows) > height
        self.message.scroll_to_row(0)
        # Not `self.screen`, which may be a dialog that must keep its own focus.
        screen = self.message.screen
        if self.message.can_focus and not self._prompt.display:
            self._previous_focus = self._previous_focus if screen.focused is self.message else screen.focused
            screen.set_focus(self.message)
        elif screen.focused is self.message:
            screen.set_focus(self._previous_focus)

    def _show_status(self, text: str, style: str = "warning") -> None:
        self._show_message([[Span(text, style)]])

    def _show_error(self, error: BaseException) -> None:
        self._show_status(f"✗ {escape_unprintable(str(error))}", "error")

    def _show_progress(self) -> None:
        ticks = self._busy_ticks + 1 if self.engine.is_busy else 0
        if ticks > 1 or (ticks and self.content is None):
            activity = "loading"
            if (session := self.engine.session) is not None:
                key = COMMANDS.get_command("pause").key_label
                activity = f"running, at step {session.debugger.position:,}; {key} pauses"
            self._show_status(f"{'◐◓◑◒'[ticks % 4]} {activity} ({ticks * _TICK_SECONDS:.0f} s)")
        self._busy_ticks = ticks


def _format_graph_title(content: ScreenContent) -> str:
    parts = [
        f"g{content.graph}" if content.view.graph is not None else "",
        f"after {content.snapshot.name}" if isinstance(content.view.state, str) else "",
        content.marks.overlay.title if content.marks.overlay else "",
    ]
    return " · ".join(["Graph", *filter(None, parts)])
