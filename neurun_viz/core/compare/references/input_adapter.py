"""Converts one model's inputs to another model's layout and precision."""

import numpy as np

from neurun_viz.core.compare.base.tensor import ComparedTensor, Permutation, infer_permutation_from_axes
from neurun_viz.core.compare.pairing.pair import Pair, PairingMethod
from neurun_viz.core.inputs import convert_inputs
from neurun_viz.core.inputs.options import DEFAULT_OPTIONS
from neurun_viz.core.inputs.shapes import get_accepted_shapes, get_input_names, match_unit_axes
from neurun_viz.core.inputs.value_label import ValueLabel
from neurun_viz.core.ir import Model
from neurun_viz.core.ir.initializers import promote_initializers, promote_named_initializers
from neurun_viz.core.replay.invocations import Frame
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.diagnostics import Diagnostic, Note, attach_location, make_warning
from neurun_viz.core.support.errors import NeurunError
from neurun_viz.core.support.text import format_dims


class InputAdapter:
    def __init__(self, source: Model, target: Model, first_frame: Frame) -> None:
        source = promote_initializers(source, first_frame)
        target = promote_named_initializers(target, (source.graph.operands[index].name for index in first_frame))
        self._source, self._target = source, target
        self._shapes = get_accepted_shapes(target, DEFAULT_OPTIONS)
        self._routes: dict[int, tuple[int, PairingMethod, Permutation, Dims]] = {}
        """By target input index: the source input index, pairing method, axis order and shape."""
        names = {name: index for name, index in get_input_names(source).items() if not name.startswith("%")}
        named = {
            index: names[name] for name, index in get_input_names(target).items() if names.get(name) in first_frame
        }
        for index, source_index in named.items():
            if not (layout := self._find_layout(index, source_index, first_frame)):
                raise self._make_shape_error(index, first_frame[source_index].shape)
            self._routes[index] = source_index, "name", *layout
        for index in (index for index in target.graph.inputs if index not in named):
            unpaired = [source_index for source_index in first_frame if source_index not in self.target_indices]
            if layouts := [(i, layout) for i in unpaired if (layout := self._find_layout(index, i, first_frame))]:
                source_index, layout = layouts[0]
                self._routes[index] = source_index, "shape" if len(layouts) == 1 else "order", *layout
            elif target.graph.operands[index].constant is None:
                raise self._make_shape_error(index, *(first_frame[source_index].shape for source_index in unpaired))
        if unused := (source.initializer_inputs.keys() & first_frame) - self.target_indices.keys():
            key = source.graph.keys[min(unused)]
            raise NeurunError(f"{key} is provided, but {target.name} has no such input")
        missing = len(self._routes) < len(target.graph.inputs)
        self._defaults = convert_inputs(target, {}).frames[0] if missing else {}

    @property
    def target_indices(self) -> dict[int, int]:
        return {route[0]: index for index, route in self._routes.items()}

    def convert_inputs(self, frame: Frame) -> dict[int, Array]:
        return {**self._defaults, **{index: self._convert_input(index, frame)[1].stored for index in self._routes}}

    def round_source_inputs(self, frame: Frame) -> dict[int, Array]:
        """Return `frame` with each input rounded to the target's precision, if that is lower."""
        values = dict(frame)
        for index, (source_index, _, order, _) in self._routes.items():
            source, target = self._convert_input(index, frame)
            if target.coarseness > source.coarseness:
                rounded = target.to_reference_layout(order, source.stored.shape)
                values[source_index] = rounded.convert_for_operand(source.operand)
        return values

    def get_pairs(self) -> list[Pair]:
        return [
            Pair(source_index, index, method, order and tuple(np.argsort(order).tolist()))
            for index, (source_index, method, order, _) in self._routes.items()
        ]

    def describe_conversions(self, frame: Frame) -> list[Diagnostic]:
        diagnostics = []
        for index, (_, method, order, _) in self._routes.items():
            source, target = self._convert_input(index, frame)
            notes: list[Note] = [] if order is None else [f"transposed by {order}"]
            if not source.has_same_encoding(target):
                notes.append(f"converted to {target.operand.dtype}")
            if method == "order":
                notes.append("paired by position among inputs of the same shape")
            if target.max_scale:
                low, high = target.real_range
                is_clipped = (source.real < low - target.max_scale) | (source.real > high + target.max_scale)
                if count := np.count_nonzero(is_clipped):
                    notes.append(make_warning(f"{count:,} clipped to the range {low:.4g} to {high:.4g}"))
            if notes:
                location = f"{self._target.graph.keys[index]} of {self._target.name}"
                diagnostics += attach_location(["the same real values", *notes], location)
        return diagnostics

    def _convert_input(self, index: int, frame: Frame) -> tuple[ComparedTensor, ComparedTensor]:
        """Return the source tensor for target input `index`, and its converted value."""
        (source_index, _, order, dims), operand = self._routes[index], self._target.graph.operands[index]
        source = ComparedTensor(self._source.graph.operands[source_index], frame[source_index])
        return source, ComparedTensor(operand, source.to_layout(order, dims).convert_for_operand(operand))

    def _find_layout(self, index: int, source_index: int, frame: Frame) -> tuple[Permutation, Dims] | None:
        source, target = self._source.graph.operands[source_index], self._target.graph.operands[index]
        if bool(source.dtype.bits) != bool(target.dtype.bits):
            return None
        dims, rank = frame[source_index].shape, frame[source_index].ndim
        swaps = [(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))] if rank > 2 else []
        for order in (infer_permutation_from_axes(source, target), None, *swaps):
            transposed = dims if order is None or len(order) != rank else tuple(dims[axis] for axis in order)
            if (matched_dims := match_unit_axes(transposed, self._shapes[index])) is not None:
                return order, matched_dims
        return None

    def _make_shape_error(self, index: int, *available_dims: Dims) -> NeurunError:
        key = self._target.graph.keys[index]
        label = ValueLabel(f"input {key!r} of {self._target.name}", self._source.name)
        actual = ", ".join(map(format_dims, available_dims)) or "no unpaired input"
        return label.make_error(f"shape {self._shapes[index].dims_text}", actual)
