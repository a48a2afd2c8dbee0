"""The top bar, with the state switcher, and the bottom bar, with the main keys."""

from neurun_viz.core.console.session import COMMANDS
from neurun_viz.core.support.text import escape_unprintable, format_bytes, truncate_start
from neurun_viz.tui.content import ScreenContent
from neurun_viz.tui.styled_text import Row, Span, measure_row

# When the footer is too narrow, commands are dropped from the end of this list.
_FOOTER_RANK = ("help", "next", "back", "continue", "quit", "console", "into", "next-state", "toggle", "find")
_SHORT_STATES = {"LOWERED": "LOW", "LINEARIZED": "LIN", "COMPILED": "COMP", "NOT_COMPILED": "NOT_COMP"}


def build_header(content: ScreenContent, width: int) -> Row:
    """Drop details, least important first, until the row fits in `width`."""
    plan = content.plan
    target = [Span(f"  {escape_unprintable(plan.target.name)}", "link", "target")]
    planner = [Span(f"  {plan.planner}", "link", "planner")]
    arena = [Span(f"  arena {format_bytes(plan.arena_bytes)}", "muted", "memory")] if plan.reason is None else []
    position = Span(f"  {content.position}", "strong")
    name = escape_unprintable(plan.model.name)
    for name_width, is_short, extras in (
        (60, False, [*target, *planner, *arena]),
        (24, False, [*target, *arena]),
        (24, False, target),
        (14, False, target),
        (14, True, target),
        (8, True, []),
    ):
        title = Span(f" {truncate_start(name, name_width)}  ", "strong", "info")
        row = [title, *_build_state_spans(content, is_short), *extras, position]
        if measure_row(row) <= width:
            break
    return row


def build_footer(width: int) -> Row:
    entries = {
        command.name: [
            Span(f" {command.key_label}", "key", command.name),
            Span(f" {command.footer} ", "", command.name),
        ]
        for command in COMMANDS
        if command.footer
    }
    ranking = list(dict.fromkeys([*_FOOTER_RANK, *entries]))
    while ranking and sum(map(measure_row, entries.values())) > width:
        del entries[ranking.pop()]
    return [span for spans in entries.values() for span in spans]


def _build_state_spans(content: ScreenContent, is_short: bool) -> list[Span]:
    snapshot, spans = content.snapshot, []
    for state in content.plan.states:
        name = _SHORT_STATES.get(state.name, state.name) if is_short else state.name
        text, style = (f"[{state.name}]", "accent") if state is snapshot.state else (name, "muted")
        spans += [Span(" ▸ ", "muted"), Span(text, style, f"state {state.value}")]
    return spans[1:]
