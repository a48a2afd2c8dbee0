"""Commands that report on values, operations and the model."""

import re

import numpy as np

from neurun_viz.core.analysis.explain import explain_element
from neurun_viz.core.analysis.series import compute_frame_series, format_series_plot
from neurun_viz.core.console.arguments import list_operands, parse_count, resolve_value, split_path
from neurun_viz.core.console.command_table import Reply
from neurun_viz.core.console.displays import format_operation, format_slice_title, get_displayed_element
from neurun_viz.core.console.session import COMMANDS, Session
from neurun_viz.core.replay.timeline import NoValueError
from neurun_viz.core.reports.info import build_info_report, format_info
from neurun_viz.core.reports.plan import build_plan_report, format_plan
from neurun_viz.core.reports.predictions import predict_classes, predict_detections
from neurun_viz.core.reports.results import RunResults
from neurun_viz.core.reports.run import format_elements, format_outputs
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.files import write_atomically
from neurun_viz.core.support.text import format_dims, format_table
from neurun_viz.core.tensors.slicing import format_index, parse_element
from neurun_viz.core.tensors.statistics import compute_statistics
from neurun_viz.core.tensors.values import describe_type, format_element


@COMMANDS.register("print [EXPRESSION]", keys=".", aliases=["p"], prompts=True, choices=list_operands)
def _print_expression(session: Session, text: str) -> Reply:
    """Evaluate a numpy expression over operands: %40, `a/name`, out, in0, real(%40)[C=3].max()."""
    tensor, index = resolve_value(session, text)
    value = np.asarray(tensor.value[index])
    is_unsliced_operand = tensor.ref is not None and index is ...
    title = [f"{tensor.name}: {describe_type(tensor.operand, value)}"] if is_unsliced_operand else []
    return Reply((*title, *format_elements(tensor.operand, tensor.value, index)), value)


@COMMANDS.register("stats [EXPRESSION]", keys="S", choices=list_operands)
def _show_statistics(session: Session, text: str) -> Reply:
    """Show a value's range, mean, standard deviation, zero, NaN and Inf counts, and quantization levels."""
    tensor, index = resolve_value(session, text)
    summary = compute_statistics(tensor.operand, tensor.value, index)
    if summary is None:
        raise NeurunError(f"{tensor.name} contains no numeric data")
    return Reply((format_slice_title(tensor, index), *summary.format_lines()), summary)


@COMMANDS.register("explain [ELEMENT]", keys="x", footer="explain", choices=list_operands)
def _explain_element(session: Session, text: str) -> list[str]:
    """Show how one output element is computed: the selected one, 0,3,4,7, or %40[H=3,W=4,C=7]."""
    name, bracket, coordinates = text.rpartition("[") if "[" in text else ("", "", text)
    if not bracket and not re.fullmatch(r"[-\d\s,]*|.*=.*", text):
        name, coordinates = text, ""
    if name.strip():
        tensor = resolve_value(session, name.strip())[0]
    elif session.selection.stage is None and session.selection.operand is not None:
        tensor = session.get_selected_value()
    else:
        tensor = resolve_value(session, "out0")[0]
    definition = tensor.operand.definition
    if tensor.ref is None or definition is None:
        raise NeurunError(f"no operation computes {tensor.name}")
    operation = tensor.ref[0], definition
    slot = session.names.get_operation(operation).outputs.index(tensor.ref[1])
    if not tensor.value.size:
        raise NeurunError(f"{tensor.name} has no elements")
    dims = tensor.value.shape
    element = get_displayed_element(session.selection, tensor)
    if coordinates:
        element = parse_element(coordinates, dims, tensor.axes)
    value = format_element(tensor.operand, tensor.value, element)
    label = session.names.format_operation(operation)
    title = f"{tensor.name}{format_index(element)} = {value}, from {label}"
    return [title, *explain_element(session.timeline, operation, element, slot)]


@COMMANDS.register("top [COUNT]", keys="^")
def _list_top_classes(session: Session, count: str) -> list[str]:
    """List the top-scoring classes of the selected value, or else of the model's output."""
    results, labeler, row_count = _collect_results(session), session.labeler, parse_count(count, 5)
    tensors = results.get_reported_frame()[1]
    try:
        selected = [] if results.is_end_of_audio else [session.get_selected_value()]
    except NoValueError:
        selected = []
    # At the end of an audio input, the selected value is from the padded frame.
    for tensor in (*selected, *tensors.values()):
        for detector in labeler.model.detectors:
            if tensor.ref in detector.operands and (table := predict_detections(detector, tensors, labeler, row_count)):
                return [table.title, *table.lines]
        if prediction := predict_classes(tensor, labeler, results, row_count):
            is_plain_ranking = labeler.is_class_scores(tensor) and not results.is_end_of_audio
            return [tensor.name if is_plain_ranking else f"{tensor.name}, {prediction.title}", *prediction.lines]
    if session.timeline.step_id.is_end:
        raise NeurunError("no output is a score vector", hint="Rank a row with print argsort(out[0,-1]).")
    raise NeurunError("no scores have been computed yet", hint="Continue to the end first.")


@COMMANDS.register("outputs", keys="Y")
def _list_outputs(session: Session, _: str) -> list[str]:
    """Summarize the model's outputs."""
    return format_outputs(_collect_results(session), session.labeler) or ["no output has been computed yet"]


def _collect_results(session: Session) -> RunResults:
    results = RunResults(session.debugger)
    results.record_history()
    return results


@COMMANDS.register("variables", keys="V")
def _list_variables(session: Session, _: str) -> Reply:
    """List the variables that persist across frames."""
    variables, rows = session.debugger.variables(), []
    for name, value in variables.items():
        operand = session.timeline.get_named_value(name).operand
        summary = compute_statistics(operand, value)
        rows.append((name, describe_type(operand, value), summary.format_lines()[0] if summary else ""))
    return Reply(format_table(rows) or ["no variable has a value"], variables)


@COMMANDS.register("plot [EXPRESSION]", keys="G", prompts=True, choices=list_operands)
def _plot_frames(session: Session, text: str) -> Reply:
    """Plot a value, or its minimum, mean and maximum, over the executed frames."""
    series = compute_frame_series(session.timeline, lambda: resolve_value(session, text))
    return Reply((text or session.get_selected_value().name, *format_series_plot(series)), series)


@COMMANDS.register("save FILE [EXPRESSION]", is_required=True, is_path=True, keys=["ctrl+s"], choices=list_operands)
def _save_value(session: Session, text: str) -> str:
    """Write a value to a .npy file, in its stored dtype."""
    path, rest = split_path(text)
    tensor, index = resolve_value(session, rest)
    value = np.asarray(tensor.value[index])
    if path.suffix.lower() != ".npy":
        raise NeurunError(f"expected a .npy file, got {path.name!r}", hint="For example: save out.npy %40")
    if value.dtype.hasobject:
        raise NeurunError(f"cannot save {tensor.name}: .npy stores dtype object only by pickling")
    with write_atomically(path, "npy") as stream:
        np.save(stream, value, allow_pickle=False)
    return f"wrote {tensor.name} ({value.dtype} {format_dims(value.shape)}) to {path}"


@COMMANDS.register("operation [OPERATION]", keys="@", aliases=["op"])
def _describe_operation(session: Session, text: str) -> list[str]:
    """Describe an operation: attributes, placement, inputs and outputs."""
    return format_operation(session, session.names.find_operation(text) if text else session.cursor)


@COMMANDS.register("info", keys="I")
def _describe_model(session: Session, _: str) -> Reply:
    """Describe the model and the preprocessing of its inputs."""
    info = build_info_report(session.plan.model)
    return Reply((*format_info(session.plan.model, info), "", *session.debugger.inputs.notes), info)


@COMMANDS.register("plan", keys="R")
def _describe_plan(session: Session, _: str) -> Reply:
    """Report the compiler's passes, placements and memory plan."""
    info = build_plan_report(session.plan)
    return Reply(format_plan(session.plan, info), info)
