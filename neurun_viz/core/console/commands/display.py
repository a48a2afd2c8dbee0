"""Commands that select a display mode or a slice. The full text of their replies is the display."""

from dataclasses import replace
from functools import partial
from typing import Any

from neurun_viz.core.console.arguments import get_next_cyclic, list_operands, resolve_value
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.displays import (
    format_display,
    format_slice_title,
    get_displayed_index,
    get_selected_element,
    get_selected_index,
)
from neurun_viz.core.console.session import COMMANDS, DisplayMode, Selection, Session
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.tensors.slicing import Index, SelectedSlice, format_index, parse_index
from neurun_viz.core.tensors.statistics import find_channel_axis, require_channel_axis
from neurun_viz.core.tensors.values import is_numeric

_BY_CHANNEL = ("sheet", "channels")


@COMMANDS.register("display [NAME]", keys="v", footer="view", choices=lambda session: session.displays)
def _switch_display(session: Session, name: str) -> Reply:
    """Switch among values, heatmap, sheet, histogram and channels."""
    if name and name.lower() not in session.displays:
        raise NeurunError(f"unknown display {name!r}", hint=f"Choose from {', '.join(session.displays)}.")
    return session.execute(name or get_next_cyclic(session.displays, session.display), summary_only=True)


def _register_display_command(display: DisplayMode, key: str, summary: str) -> None:
    def format_lines(tensor: NamedValue, index: Any) -> list[str]:
        title_index = ... if index is None or display in _BY_CHANNEL else index
        return [format_slice_title(tensor, title_index), *format_display(display, tensor, index)]

    def format_selection(session: Session) -> list[str]:
        tensor = session.get_selected_value()
        return format_lines(tensor, get_selected_index(session.selection, tensor))

    @COMMANDS.register(f"{display} [EXPRESSION]", summary, keys=key, choices=list_operands)
    def show_display(session: Session, text: str) -> Reply:
        session.display = display
        if not text:
            return Reply(format_full_text=partial(format_selection, session))
        tensor, index = resolve_value(session, text)
        format_argument = partial(format_lines, tensor, None if index is ... else index)
        if _select_value(session, tensor, index):
            return Reply(format_full_text=format_argument)
        return Reply(format_argument())


_register_display_command("values", "1", "Show the elements of a slice, stored integers beside real values.")
_register_display_command("heatmap", "2", "Show a slice of a feature map or weight as a heatmap.")
_register_display_command("sheet", "3", "Show a contact sheet: a small heatmap of each channel.")
_register_display_command("histogram", "4", "Show a histogram of the values.")
_register_display_command("channels", "5", "Show the statistics of each channel.")


@COMMANDS.register("slice [INDEX]", keys="\\", prompts=True)
def _select_slice(session: Session, text: str) -> Reply:
    """Select a slice, as 0,:,:,3 or by named axes as C=3, H=0:4. Without an index, the default plane."""
    tensor, index = session.get_selected_value(), None
    if text:
        dims = tensor.value.shape
        # Fix axes of size 1, which would only add a column of zeros to the row labels.
        entries = zip(parse_index(text, dims, tensor.axes), dims, strict=True)
        index = tuple(0 if size == 1 and entry == slice(None) else entry for entry, size in entries)
    _set_slice(session, tensor, index)
    return _report_slice(session)


@COMMANDS.register("channel NUMBER", is_required=True, keys="*")
def _select_channel(session: Session, number: str) -> Reply:
    """Show one channel of the value."""
    tensor = session.get_selected_value()
    axis = require_channel_axis(tensor.operand, tensor.value.ndim)
    if session.display in _BY_CHANNEL:
        session.display = "heatmap"
    return _select_slice(session, f"{axis}={number}")


@COMMANDS.register("next-channel", keys=">")
def _select_next_channel(session: Session, _: str) -> Reply:
    """Show the same slice of the next channel."""
    return _shift_channel(session, 1)


@COMMANDS.register("previous-channel", keys="<")
def _select_previous_channel(session: Session, _: str) -> Reply:
    """Show the same slice of the previous channel."""
    return _shift_channel(session, -1)


def _select_value(session: Session, tensor: NamedValue, index: Any) -> bool:
    """Select an operand or a variable. Return False for a value that only an expression can compute."""
    if tensor.ref is not None:
        session.select_operand(tensor.ref)
    elif session.timeline.is_resource(tensor.name):
        session.select(Selection(session.selection.operation, variable=tensor.name))
    else:
        return False
    entries = index if isinstance(index, tuple) else (index,)
    if index is not ... and all(entry is ... or type(entry) in (int, slice) for entry in entries):
        _set_slice(session, tensor, parse_index(format_index(index), tensor.value.shape))
    return index is ... or session.selection.slice is not None


def _set_slice(session: Session, tensor: NamedValue, index: Index | None, element: Dims | None = None) -> None:
    selected = None if index is None else SelectedSlice(index, tensor.name, tensor.value.shape)
    session.selection = replace(session.selection, slice=selected, element=element)


def _shift_channel(session: Session, offset: int) -> Reply:
    tensor = session.get_selected_value()
    index, dims = list(get_displayed_index(session.selection, tensor)), tensor.value.shape
    fixed_axes = [axis for axis, entry in enumerate(index) if isinstance(entry, int) and dims[axis] > 1]
    if not fixed_axes or not is_numeric(tensor.value):
        raise NeurunError(f"the slice of {tensor.name} has no fixed axis to step along")
    axis = channel if (channel := find_channel_axis(tensor.operand, len(dims))) in fixed_axes else fixed_axes[-1]
    entry = index[axis]
    assert isinstance(entry, int)
    index[axis] = new_coordinate = (entry + offset) % dims[axis]
    element = get_selected_element(session.selection, tensor)
    element = element and (*element[:axis], new_coordinate, *element[axis + 1 :])
    _set_slice(session, tensor, tuple(index), element)
    return _report_slice(session)


def _report_slice(session: Session) -> Reply:
    tensor = session.get_selected_value()
    index = get_displayed_index(session.selection, tensor)
    title = format_slice_title(tensor, index)
    if session.display == "difference":
        return Reply([title], None, lambda: session.execute("difference").lines)
    return Reply([title], None, lambda: [title, *format_display(session.display, tensor, index)])
