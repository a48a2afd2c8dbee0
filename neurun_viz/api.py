"""The functions of the Python API that accept a path, a Model, a Plan or a Debugger."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neurun_viz.core import render
from neurun_viz.core.compiler import Plan, State, compile_model
from neurun_viz.core.console.session import Session
from neurun_viz.core.debug.debugger import Debugger
from neurun_viz.core.formats import load
from neurun_viz.core.inputs.assumed_shapes import bind_assumed_shapes
from neurun_viz.core.ir import Model
from neurun_viz.core.render.scene.view import Marks, View
from neurun_viz.core.replay.invocations import Inputs, convert_frames
from neurun_viz.core.support.errors import InputError, parse_choice
from neurun_viz.core.support.files import StrPath, open_protection_scope

if TYPE_CHECKING:
    from neurun_viz.core.compare.results import Comparison

Viewable = StrPath | Model | Plan | Debugger | Session


@dataclass(frozen=True)
class Diagram:
    """An SVG that notebooks display inline."""

    svg: str = field(repr=False)

    def _repr_svg_(self) -> str:
        return self.svg


def export(subject: Viewable, path: StrPath, state: State | str | None = None, **view: Any) -> list[Path]:
    """Write a .svg, .png, .pdf or .dot; with state="all", each state and transitions.svg into a directory.

    `view` takes graph, span, around, radius, fold and zoom. A Debugger is drawn at its current step.
    """
    plan, marks = _get_diagram_plan(subject), _get_marks(subject)
    with open_protection_scope(plan.model.source_paths):
        if state == "all":
            return render.export_all(plan, Path(path), _build_view(None, **view), marks)
        return render.export(plan, Path(path), _build_view(state, **view), marks)


def diagram(subject: Viewable, state: State | str | None = None, **view: Any) -> Diagram:
    """Like `export`, but return the SVG for display in a notebook."""
    return Diagram(render.render_svg(_get_diagram_plan(subject), _build_view(state, **view), _get_marks(subject)))


def compare(
    subject: Viewable,
    reference: StrPath | Model | Plan,
    inputs: Inputs | Sequence[Inputs] | None = None,
    *,
    samples: Iterable[Inputs] | None = None,
    feedback: Mapping[str, str] | None = None,
    tolerance: float = 1.0,
    harm: bool = False,
    seed: int = 0,
) -> Comparison:
    """`reference` is another model, a dump (an .npz or a directory), "litert" or "onnxruntime".

    `inputs` maps keys to values, and a list of mappings is a sequence of frames; `samples` are independent.
    A Debugger provides its own inputs and edits.
    """
    from neurun_viz.core.compare.driver import Sample, compare_samples, open_reference

    debugger = _get_session(subject).debugger if isinstance(subject, Debugger | Session) else None
    if sum(argument is not None for argument in (debugger, inputs, samples)) > 1:
        raise InputError("pass only one of a Debugger, inputs and samples")
    plan = _get_plan(subject)
    with open_protection_scope(plan.model.source_paths):
        opened_reference = open_reference(reference, plan.model)

    def iter_samples() -> Iterator[Sample]:
        for index, sample in enumerate([inputs] if samples is None else samples):
            prepared = opened_reference.prepare_inputs(plan.model, partial(convert_frames, inputs=sample, seed=seed))
            yield None if samples is None else f"sample {index}", Debugger(plan, prepared, feedback=feedback, seed=seed)

    debuggers = iter_samples() if debugger is None else [(None, debugger)]
    return compare_samples(opened_reference, debuggers, tolerance=tolerance, with_sensitivity=harm)


def view(subject: Viewable) -> None:
    """Open the TUI. With no terminal, print the graph as text."""
    from neurun_viz.tui import has_terminal, run_app

    if not has_terminal():
        print(render.render_text(_get_diagram_plan(subject), View()))
        return
    from neurun_viz.tui.app import DebuggerApp

    debugger_or_session = subject if isinstance(subject, Debugger | Session) else Debugger(_get_plan(subject))
    run_app(DebuggerApp(_get_session(debugger_or_session)))


def _build_view(state: State | str | None, zoom: str | None = None, **fields: Any) -> View:
    names = [level.name.lower() for level in render.Zoom]
    return View(state, zoom=render.Zoom[parse_choice(zoom, "zoom", names).upper()] if zoom else None, **fields)


def _get_session(subject: Debugger | Session) -> Session:
    return subject if isinstance(subject, Session) else Session(subject)


def _get_plan(subject: Viewable) -> Plan:
    if isinstance(subject, Debugger | Session):
        return _get_session(subject).plan
    if isinstance(subject, Plan):
        return subject
    return compile_model(subject if isinstance(subject, Model) else load(subject))


def _get_diagram_plan(subject: Viewable) -> Plan:
    """A file or a Model is drawn with the same assumed shapes as on the command line."""
    if isinstance(subject, Plan | Debugger | Session):
        return _get_plan(subject)
    return compile_model(bind_assumed_shapes(subject if isinstance(subject, Model) else load(subject)))


def _get_marks(subject: Viewable) -> Marks:
    return _get_session(subject).get_marks() if isinstance(subject, Debugger | Session) else Marks()
