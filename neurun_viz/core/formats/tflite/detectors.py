"""Finds the outputs that contain detections, from the graph or from the metadata."""

import math
import re
from collections.abc import Iterator, Sequence

from neurun_viz.core.formats.tflite.metadata import Metadata
from neurun_viz.core.ir import BoxFormat, Detector, Graph, Operation
from neurun_viz.core.ops.registry import get_traits

_POST_PROCESS_TYPE = "TFLite_Detection_PostProcess"
_POST_PROCESS_BOX_FORMAT = BoxFormat("corners", (1, 0, 3, 2))
_CLASSES_NAME = re.compile("categor|class|label", re.IGNORECASE)
_SCORES_NAME = re.compile("score|confidence|probabilit", re.IGNORECASE)
_COUNT_NAME = re.compile("num|count", re.IGNORECASE)


def find_detectors(graphs: Sequence[Graph], metadata: Metadata) -> tuple[Detector, ...]:
    """The graph takes precedence, since metadata often lists a detector's outputs in the wrong order."""
    detectors = [
        detector
        for graph in graphs
        for operation in graph.operations.values()
        if operation.type == _POST_PROCESS_TYPE and (detector := _describe_post_process(graph, operation, metadata))
    ]
    known_operands = {ref for detector in detectors for ref in detector.operands}
    detectors += [
        detector
        for boxes in metadata.box_formats
        if (0, boxes) not in known_operands and (detector := _describe_group(graphs[0], boxes, metadata))
    ]
    return tuple(detectors)


def _describe_post_process(graph: Graph, operation: Operation, metadata: Metadata) -> Detector | None:
    if len(operation.outputs) != 4 or len(operation.inputs) != 3:
        return None
    boxes, classes, scores, count = (_find_graph_output(graph, index) for index in operation.outputs)
    count = operation.outputs[3] if count is None else count
    if boxes is None or classes is None or scores is None or count is None:
        return None
    attributes = operation.attributes
    class_count, rows_per_box = attributes.get("num_classes"), attributes.get("max_classes_per_detection", 1)
    if not all(isinstance(n, int | float) and 1 <= n < math.inf for n in (class_count, rows_per_box)):
        return None
    class_count = int(attributes["num_classes"])
    predictions = operation.inputs[1]
    prediction_dims = () if predictions is None else graph.operands[predictions].shape.dims or ()
    box_formats = metadata.box_formats if graph.index == 0 else {}
    return Detector(
        (graph.index, boxes),
        (graph.index, classes),
        (graph.index, scores),
        (graph.index, count),
        box_formats.get(boxes, _POST_PROCESS_BOX_FORMAT),
        class_count,
        has_background_class=prediction_dims[-1:] == (class_count + 1,),
        rows_per_box=1 if attributes.get("use_regular_nms") else int(rows_per_box),
    )


def _find_graph_output(graph: Graph, index: int | None) -> int | None:
    """Return the graph output with the values of operand `index`, possibly in another type."""
    if index is None:
        return None
    return next((output for output in graph.outputs if index in _trace_sources(graph, output)), None)


def _trace_sources(graph: Graph, output: int) -> Iterator[int]:
    index: int | None = output
    # The iteration limit ends the trace in an invalid graph that has a cycle.
    for _ in graph.operands:
        if index is None or index not in graph.operands:
            return
        yield index
        definition = graph.operands[index].definition
        if definition is None or not _preserves_values(graph.operations[definition]):
            return
        index = next(iter(graph.operations[definition].inputs), None)


def _preserves_values(operation: Operation) -> bool:
    traits = get_traits(operation)
    if traits.reshapes_or_casts:
        return traits.family != "expanddims"
    return traits.family in ("quantize", "dequantize")


def _describe_group(graph: Graph, boxes: int, metadata: Metadata) -> Detector | None:
    """Without a classes output the boxes are offsets from anchors, not decoded detections."""
    names = {index: name for index, name in metadata.output_names.items() if index not in metadata.box_formats}
    group = next((group for group in metadata.output_groups if metadata.output_names[boxes] in group), None)
    # The schema excludes the count from the group.
    counts = [index for index in names if _COUNT_NAME.search(names[index])]
    members = [index for index in names if index not in counts and (group is None or names[index] in group)]
    classes = _get_single(
        [index for index in members if index in metadata.labels and metadata.labels[index].kind == "value"],
        [i for i in members if _CLASSES_NAME.search(names[i]) and not _SCORES_NAME.search(names[i])],
    )
    members = [index for index in members if index != classes]
    scalars = [index for index in names if graph.operands[index].shape.element_count == 1]
    vectors = [index for index in members if index not in scalars]
    scores = _get_single([index for index in members if _SCORES_NAME.search(names[index])], vectors)
    if classes is None or scores is None:
        return None
    scalars = [index for index in scalars if index not in (classes, scores)]
    if len(metadata.box_formats) > 1 and (counts or scalars):
        # Nothing in the metadata associates a count with one of several groups.
        return None
    count = _get_single(counts, scalars)
    count_ref = None if count is None else (0, count)
    return Detector((0, boxes), (0, classes), (0, scores), count_ref, metadata.box_formats[boxes])


def _get_single(*candidate_lists: list[int]) -> int | None:
    """Return the element of the first list that has exactly one."""
    return next((candidates[0] for candidates in candidate_lists if len(candidates) == 1), None)
