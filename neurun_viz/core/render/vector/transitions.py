"""Draws the Plan's state machine, with the executed transitions and the changes of each pass."""

from itertools import pairwise

from neurun_viz.core.compiler.plan import Plan, Snapshot, State
from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import wrap_label
from neurun_viz.core.render.scene.graph_selection import format_change_counts
from neurun_viz.core.render.vector.figure import Figure, Pen, Point, Rect, Stroke, Text, build_arrowhead
from neurun_viz.core.render.vector.page import add_changes, compose_page, draw_title_block

_MAIN_PATH = State.NONE, State.LOWERED, State.LINEARIZED, State.COMPILED
_STATE_WIDTH, _STATE_HEIGHT = 140, 34
_CARD_WIDTH = 620
_MAX_CHANGES = 4
_ACTIVE_PEN = Pen(palette.BACKENDS[0], 2.2)
_INACTIVE_PEN = Pen(palette.LINE, 1.2, dashed=True)


def draw_transitions(plan: Plan) -> Figure:
    """The executed path is drawn beside its passes, and the alternative path to its left."""
    failed = plan.state is State.NOT_COMPILED
    fallback = State.NONE, State.NOT_COMPILED
    executed_path, alternative_path = (fallback, _MAIN_PATH) if failed else (_MAIN_PATH, fallback)
    body, left = Figure(), _STATE_WIDTH + 40
    center, y = left + _STATE_WIDTH / 2, 0.0
    for state in executed_path:
        if state is not State.NONE:
            start, y = y, y + 12
            for snapshot in (snapshot for snapshot in plan.snapshots if snapshot.state is state):
                card = _draw_pass_card(snapshot)
                body.add_parts(Stroke([(center, y + 18), (center + 40, y + 18)], Pen(_ACTIVE_PEN.color)))
                body.add_parts(Rect(center - 4.5, y + 13.5, 9, 9, _ACTIVE_PEN.color, None, 4.5))
                body.add_child(card, center + 40, y)
                y += card.height + 8
            y += 10
            _add_arrow(body, [(center, start), (center, y)], _ACTIVE_PEN)
        body.add_child(_draw_state(state, plan), left, y)
        y += _STATE_HEIGHT
    body.add_parts(Text(center + _STATE_WIDTH / 2 + 12, 21, plan.snapshots[0].summary, 11, palette.MUTED))

    center = _STATE_WIDTH / 2
    tops = [90 + 80 * step for step in range(len(alternative_path) - 1)]
    _add_arrow(body, [(left, _STATE_HEIGHT / 2), (center, _STATE_HEIGHT / 2), (center, tops[0])], _INACTIVE_PEN)
    body.add_parts(Text(center + 8, 60, "not taken", 10, palette.MUTED))
    for above, below in pairwise(tops):
        _add_arrow(body, [(center, above + _STATE_HEIGHT), (center, below)], _INACTIVE_PEN)
    for state, top in zip(alternative_path[1:], tops, strict=True):
        body.add_child(_draw_state(state, plan), 0, top)
    return compose_page(draw_title_block(plan, " → ".join(state.name for state in executed_path)), body)


def _draw_state(state: State, plan: Plan) -> Figure:
    figure = Figure(_STATE_WIDTH, _STATE_HEIGHT)
    is_reached = state in plan.states
    color = palette.ERROR if state is State.NOT_COMPILED else _ACTIVE_PEN.color
    fill, pen = (color, None) if is_reached else (palette.BACKGROUND, _INACTIVE_PEN)
    box = Rect(0, 0, _STATE_WIDTH, _STATE_HEIGHT, fill, pen, _STATE_HEIGHT / 2)
    figure.add_parts(box)
    if state is plan.state:
        figure.add_parts(box.expand(3.5, None, Pen(color, 1.5)))
    text_color = palette.BACKGROUND if is_reached else palette.MUTED
    figure.add_parts(Text(_STATE_WIDTH / 2, 21.5, state.name, 12.5, text_color, True, "middle"))
    return figure


def _draw_pass_card(snapshot: Snapshot) -> Figure:
    content = Figure()
    end = content.add_text(Text(0, 12, snapshot.name, 12, bold=True))
    content.add_text(Text(end + 10, 12, format_change_counts(snapshot.changes), 10.5, palette.MUTED))
    for line in wrap_label(snapshot.summary, 104, 6):
        content.add_text(Text(0, content.height + 12, line, 11, palette.FOLD))
    add_changes(content, snapshot.changes, _CARD_WIDTH - 24, _MAX_CHANGES)
    card = Figure(max(_CARD_WIDTH, content.width + 24), content.height + 20)
    card.add_parts(Rect(0, 0, card.width, card.height, palette.PANEL, Pen(palette.DIVIDER), 8))
    card.add_child(content, 12, 10)
    return card


def _add_arrow(figure: Figure, points: list[Point], pen: Pen) -> None:
    x, y = points[-1]
    figure.parts += [Stroke([*points[:-1], (x, y - 10)], pen), build_arrowhead(x, y - 4, pen.color)]
