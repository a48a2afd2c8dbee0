"""Writes diagrams to SVG, PNG, PDF and DOT files."""

import math
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from neurun_viz.core.compiler.plan import Plan, State
from neurun_viz.core.render.layout.dot_layout import has_fonts, render_xdot
from neurun_viz.core.render.layout.worker import call_layout_worker
from neurun_viz.core.render.scene.view import DEFAULT_VIEW, NO_MARKS, Marks, View
from neurun_viz.core.render.vector.figure import Figure
from neurun_viz.core.render.vector.page import draw_page
from neurun_viz.core.render.vector.transitions import draw_transitions
from neurun_viz.core.render.vector.writers import to_svg, to_xdot
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.files import StrPath, check_writable, write_atomically
from neurun_viz.core.support.gc_control import defer_gc
from neurun_viz.core.support.output_formats import OutputFormat

_FORMATS: tuple[OutputFormat, ...] = ("svg", "png", "pdf", "dot")

_MAX_PNG_SIDE = 32_000
"""Pixels. Graphviz silently scales a larger PNG down until it is unreadable."""
_MAX_PNG_PIXELS = 80_000_000
_MAX_PNG_SCALE, _MIN_PNG_SCALE = 2.0, 1.0


@defer_gc()
def render_svg(plan: Plan, view: View = DEFAULT_VIEW, marks: Marks = NO_MARKS) -> str:
    return to_svg(draw_page(plan, view, marks))


def check_destination(path: StrPath, *, is_directory: bool = False) -> None:
    """Raise NeurunError if `path` is not writable. Call it before rendering, to fail early."""
    path = Path(path)
    if is_directory:
        existing = next(ancestor for ancestor in (path, *path.parents) if os.path.lexists(ancestor))
        if not (os.path.isdir(existing) and os.access(existing, os.W_OK)):  # noqa: PTH112
            raise NeurunError(f"cannot write to {path}: {existing} is not a writable directory")
        if existing == path:
            for stem in (*(state.value for state in State), "transitions"):
                check_writable(path / f"{stem}.svg", "svg")
    else:
        check_writable(path, _get_output_format(path))


def export(plan: Plan, path: StrPath, view: View = DEFAULT_VIEW, marks: Marks = NO_MARKS) -> list[Path]:
    """Write the diagram in the format given by the extension of `path`. Returns the written paths."""
    path = Path(path)
    check_destination(path)
    return _write_files({path: _render_bytes(plan, view, marks, _get_output_format(path))})


def export_all(plan: Plan, output_directory: StrPath, view: View = DEFAULT_VIEW, marks: Marks = NO_MARKS) -> list[Path]:
    """Atomically write one SVG for each state that `plan` reached, and transitions.svg."""
    output_directory = Path(output_directory)
    check_destination(output_directory, is_directory=True)
    contents = {}
    for state, last_snapshot in {snapshot.state: snapshot for snapshot in plan.snapshots}.items():
        timeline = view.timeline and any(graph.lifetimes for graph in last_snapshot.graphs)
        state_view = replace(view, state=state, timeline=timeline)
        contents[output_directory / f"{state.value}.svg"] = _render_bytes(plan, state_view, marks, "svg")
    contents[output_directory / "transitions.svg"] = _encode(draw_transitions(plan), "svg")
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NeurunError(f"cannot create directory {output_directory}: {error.strerror}") from error
    return _write_files(contents)


def get_export_warnings(paths: list[Path]) -> list[str]:
    if any(path.suffix.lower() in (".png", ".pdf") for path in paths) and not call_layout_worker(has_fonts):
        return ["warning: no font is installed, so the text is unreadable. Install one, or export .svg."]
    return []


@defer_gc()
def _render_bytes(plan: Plan, view: View, marks: Marks, format: str) -> bytes:
    if format == "dot":
        from neurun_viz.core.render.dot import build_dot_source

        return build_dot_source(plan, view, marks).encode()
    return _encode(draw_page(plan, view, marks), format)


def _get_output_format(path: Path) -> OutputFormat:
    for format in _FORMATS:
        if path.suffix.lower() == f".{format}":
            return format
    raise NeurunError(f"unsupported file extension: {path}", hint="Use .svg, .png, .pdf or .dot.")


def _encode(page: Figure, format: str) -> bytes:
    if format == "svg":
        return to_svg(page).encode()
    scale = _compute_png_scale(page) if format == "png" else 1.0
    return call_layout_worker(render_xdot, to_xdot(page), (page.width, page.height), format, scale)


def _compute_png_scale(page: Figure) -> float:
    side, area = max(page.width, page.height), page.width * page.height
    scale = min(_MAX_PNG_SCALE, _MAX_PNG_SIDE / side, math.sqrt(_MAX_PNG_PIXELS / area))
    if scale < _MIN_PNG_SCALE:
        raise NeurunError(
            f"a readable PNG of this diagram requires {page.width:,.0f}×{page.height:,.0f} pixels",
            hint="Export an .svg or a .pdf, or choose a range, a neighborhood or a fold depth.",
        )
    return scale


def _write_files(contents: dict[Path, bytes]) -> list[Path]:
    """Replace the destination files only after every write has succeeded."""
    with ExitStack() as files:
        for path, content in contents.items():
            stream = files.enter_context(write_atomically(path, _get_output_format(path)))
            stream.write(content)
            stream.flush()
    return list(contents)
