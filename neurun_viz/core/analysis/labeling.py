"""Chooses the class names for an operand, from the user's labels and from the model's metadata."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurun_viz.core.ir import Detector, Model, OperandRef
from neurun_viz.core.replay.timeline import NamedValue
from neurun_viz.core.support.options import format_option
from neurun_viz.core.tensors.classification import get_label, is_score_vector, to_class_indices

_BACKGROUND_NAMES = ("", "???", "background", "__background__")


@dataclass(frozen=True)
class LabelChoice:
    names: Sequence[str] = ()
    """Empty unless the count matches: a list that is off by one would mislead."""
    mismatch: str | None = None
    """Why a list of labels was not used."""


@dataclass(frozen=True)
class Labeler:
    model: Model
    override: Sequence[str] = ()
    """The user's labels, which replace the metadata's for each output of that class count."""

    def is_class_scores(self, named: NamedValue) -> bool:
        return is_score_vector(named.operand, named.value) and self.model.can_contain_class_scores(named.ref)

    def find_axis_labels(self, ref: OperandRef | None, class_count: int) -> LabelChoice:
        """An intermediate operand, such as the logits, takes the labels of the output that it feeds."""
        if not self.model.can_contain_class_scores(ref):
            return LabelChoice()
        if len(self.override) == class_count:
            return LabelChoice(self.override)
        labels_by_output = {
            output: labels.names
            for output, labels in self.model.labels.items()
            if labels.kind == "axis" and (output == ref or len(labels.names) == class_count)
        }
        if ref is not None and labels_by_output:
            outputs = self._find_dependent_outputs(ref)
            labels_by_output = {key: names for key, names in labels_by_output.items() if key in outputs}
        candidates = set(labels_by_output.values())
        names = candidates.pop() if len(candidates) == 1 else ()
        if names and len(names) != class_count:
            mismatch = self._describe_mismatch(class_count) or _describe_count(names, class_count)
            return LabelChoice((), mismatch)
        return LabelChoice(names, self._describe_mismatch(class_count))

    def find_value_labels(self, ref: OperandRef | None) -> LabelChoice:
        """Return the names of the class indices that the operand contains, if any."""
        if detector := next((candidate for candidate in self.model.detectors if candidate.classes == ref), None):
            return self._find_detector_labels(detector)
        labels = self.model.labels.get(ref) if ref else None
        if labels is None or labels.kind != "value":
            return LabelChoice()
        if len(self.override) == len(labels.names):
            return LabelChoice(self.override)
        return LabelChoice(labels.names, self._describe_mismatch(len(labels.names)))

    def label_elements(self, named: NamedValue) -> Sequence[str]:
        """Return one label for each element of a vector, or none."""
        size = named.value.size
        if size != max(named.value.shape, default=1):
            return ()
        if names := self.find_value_labels(named.ref).names:
            indices = to_class_indices(named.operand, named.value)
            return [get_label(names, index) or "" for index in np.ravel(indices).tolist()]
        return self.find_axis_labels(named.ref, size).names

    def _find_detector_labels(self, detector: Detector) -> LabelChoice:
        # Metadata may attach the label file to the scores, or list the outputs in the wrong order.
        refs = (detector.classes, *detector.operands)
        embedded = next((self.model.labels[ref].names for ref in refs if ref in self.model.labels), ())
        override, class_count = self.override, detector.class_count or len(embedded)
        if not override:
            return LabelChoice(embedded)
        if class_count in (0, len(override)):
            return LabelChoice(override)
        starts_with_background = detector.has_background_class or override[0].lower() in _BACKGROUND_NAMES
        if len(override) == class_count + 1 and starts_with_background:
            return LabelChoice(override[1:])
        # A list with gaps came from explicit indices, so it may end early. A dense list may be renumbered.
        if len(override) < class_count and "" in override:
            return LabelChoice(override)
        return LabelChoice(embedded, _describe_count(override, class_count, format_option("labels")))

    def _describe_mismatch(self, class_count: int) -> str | None:
        """Return None if `override` matches the class count of any output."""
        graph = self.model.graph
        class_counts = {size for i in graph.outputs for size in (graph.operands[i].shape.dims or ())[-1:]}
        class_counts |= {len(labels.names) for labels in self.model.labels.values()}
        if not self.override or len(self.override) in class_counts:
            return None
        return _describe_count(self.override, class_count, format_option("labels"))

    def _find_dependent_outputs(self, ref: OperandRef) -> set[OperandRef]:
        graph = self.model.graphs[ref[0]]
        if ref[1] in graph.outputs:
            return {ref}
        if ref[1] not in graph.operands:
            # The compiler added the operand, so the file's graph has no path from it.
            return set(self.model.labels)
        visited, pending = {ref[1]}, [ref[1]]
        while pending:
            for use in graph.operands[pending.pop()].uses:
                results = {i for i in graph.operations[use.operation].outputs if i is not None} - visited
                visited |= results
                pending += results
        return {(graph.index, index) for index in visited.intersection(graph.outputs)}


def _describe_count(names: Sequence[str], class_count: int, source: str = "the metadata") -> str:
    return f"labels not used: {source} has {len(names):,} labels for {class_count:,} classes"
