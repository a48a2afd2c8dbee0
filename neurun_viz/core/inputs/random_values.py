"""Seeded values for inputs that were not provided, chosen to be valid for typical models."""

import math
from collections.abc import Mapping

import numpy as np

from neurun_viz.core.inputs.assumed_shapes import AssumedShapes, is_kv_cache, is_state, split_name
from neurun_viz.core.inputs.conversion import get_valid_quantization
from neurun_viz.core.inputs.input_spec import ConvertedInput, InputSpec
from neurun_viz.core.ir import DataType, Graph, Model, NodeShape, Operand
from neurun_viz.core.ops.registry import MICROSOFT, get_traits
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import escape_unprintable, format_dims

_DEFAULT_SAMPLE_RATE, _MAX_ID_COUNT = 16_000, 100
_SAMPLE_STRINGS = ("the", "cat", "sat", "on", "a", "mat", "and", "slept")


class RandomInputGenerator:
    """Generates a model's missing inputs, with shapes consistent with the provided inputs and each other."""

    def __init__(self, model: Model, shapes: Mapping[int, NodeShape], provided: Mapping[int, ConvertedInput]) -> None:
        self._model = model
        self._sample_rate = next(filter(None, (converted.sample_rate for converted in provided.values())), None)
        self._shapes = AssumedShapes(model, shapes, {index: converted.dims for index, converted in provided.items()})
        self._dims = self._shapes.dims
        self._has_cache = any(is_kv_cache(model.graph.operands[index]) for index in shapes)

    def generate_input(self, spec: InputSpec) -> ConvertedInput:
        operand, seed = spec.operand, spec.options.seed
        if operand.constant is not None:
            return ConvertedInput(operand.constant.value, ["no value provided, using the model's default"])
        if operand.dtype is DataType.SEQUENCE:
            return ConvertedInput(np.empty(0, object), ["no value provided, using an empty sequence"])
        if operand.dtype is DataType.OPTIONAL:
            return ConvertedInput(np.array(None, object), ["no value provided, using an empty optional"])
        dims = self._dims[operand.index]
        if not operand.dtype.bits and operand.dtype is not DataType.STRING:
            raise InputError(f"{spec.label}: cannot generate a value of dtype {operand.dtype}")
        spec.limits.check("run_bytes", 8 * math.prod(dims), f"bytes to generate {spec.label}")
        if control_input := self._make_control_input(operand, dims):
            values, description = control_input
        else:
            rng = np.random.default_rng([seed, operand.index])
            values, description = _generate_values(self._model.graph, operand, dims, rng)
            description = f"random {description} (seed {seed})"
        values = np.asarray(values, operand.dtype.numpy if operand.dtype.bits else None)
        notes = [f"no value provided, using {description}", f"{operand.dtype} {format_dims(dims)}"]
        if spec.shape.static_dims is None and operand.shape.static_dims is None:
            options = f"{format_option('dims')} or {format_option('shapes')}"
            notes[-1] += f" for {escape_unprintable(spec.shape.dims_text)} (assumed; {options} changes it)"
        return ConvertedInput(spec.convert_values(values, dims, "stored")[0], notes)

    def _make_control_input(self, operand: Operand, dims: Dims) -> tuple[Array, str] | None:
        """Return values and a description for a control input, where random values would be invalid."""
        if not operand.dtype.bits:
            return None
        quantization, name_tokens = get_valid_quantization(operand), split_name(operand)
        if is_state(operand) and len(self._dims) > 1:
            zero = quantization.broadcast_parameters(dims)[1] if quantization else 0
            return np.full(dims, zero), "an empty cache" if 0 in dims else "zeros (initial state)"
        if quantization is not None:
            return None
        if self._has_cache and (values := self._make_decoder_input(operand, dims)):
            return values
        if "mask" in name_tokens and (not operand.dtype.is_float or len(dims) == 2):
            return np.ones(dims), "ones (nothing masked)"
        if operand.dtype.is_float and name_tokens & {"speed", "scale", "scales", "temperature"} and len(dims) <= 1:
            return np.ones(dims), "ones (neutral factor)"
        if operand.dtype is DataType.BOOL and dims in ((), (1,)):
            return np.ones(dims), "true"
        if not operand.dtype.is_integer or operand.dtype.bits < 32:
            return None
        if name_tokens & {"sr", "samplerate"} or ("rate" in name_tokens and name_tokens & {"sample", "sampling"}):
            rate = self._sample_rate or _DEFAULT_SAMPLE_RATE
            return np.full(dims, rate), f"{rate}, the {'audio' if self._sample_rate else 'default'} sample rate"
        if name_tokens & {"segment", "type"}:
            return np.zeros(dims), "zeros (single segment)"
        if name_tokens & {"position", "positions", "pos"} and dims:
            start = self._shapes.past_length
            return np.broadcast_to(np.arange(dims[-1]) + start, dims), f"positions starting at {start}"
        lengths = [input_dims[1] for index in self._model.graph.inputs if len(input_dims := self._dims[index]) > 1]
        if name_tokens & {"length", "lengths", "len", "lens"} and lengths and len(dims) <= 1:
            return np.full(dims, lengths[0]), f"{lengths[0]}, the length of the first sequence"
        for operation_index, slot in operand.uses:
            operation = self._model.graph.operations[operation_index]
            result = next(iter(operation.outputs), None)
            if get_traits(operation).shape_slot == slot and result is not None:
                declared = self._model.graph.operands[result].shape.static_dims
                if declared is not None and dims == (len(declared),):
                    return np.array(declared), f"the shape that {operation} declares"
        return None

    def _make_decoder_input(self, operand: Operand, dims: Dims) -> tuple[Array, str] | None:
        """Return the value of an input that must agree with the KV cache."""
        name_tokens, past_length, dtype = split_name(operand), self._shapes.past_length, operand.dtype
        if "mask" in name_tokens and len(dims) > 2:
            visible = np.broadcast_to(np.tri(dims[-2], dims[-1], past_length, dtype=bool), dims)
            # A float mask is added to the attention scores.
            return np.where(visible, 0, -np.inf) if dtype.is_float else visible, "a causal mask"
        if dtype is DataType.BOOL and "cache" in name_tokens:
            return np.full(dims, past_length > 0), f"{past_length > 0}, as the cache has {past_length} tokens"
        if dtype.is_integer and len(dims) <= 1 and name_tokens & {"length", "len", "seqlens"}:
            total_length = past_length + self._shapes.token_count
            # GroupQueryAttention's seqlens_k is the total length minus 1.
            lengths = {"past": past_length, "total": total_length, "seqlens": total_length - 1}
            if token := next((token for token in lengths if token in name_tokens), None):
                return np.full(dims, lengths[token]), f"{lengths[token]}, from the number of tokens"
        return None


def _generate_values(graph: Graph, operand: Operand, dims: Dims, rng: np.random.Generator) -> tuple[Array, str]:
    dtype = operand.dtype
    if dtype is DataType.STRING:
        return np.asarray(rng.choice(_SAMPLE_STRINGS, dims)), "words"
    if dtype is DataType.BOOL:
        return rng.integers(0, 2, dims, np.int8), "bool values"
    if not dtype.is_integer:
        return rng.random(dims, np.float32), "values from 0 to 1"
    low, high = dtype.value_range
    if row_count := _find_min_table_size(graph, operand):
        low, high = 0, min(row_count - 1, _MAX_ID_COUNT - 1, high)
    elif dtype.bits > 16 and get_valid_quantization(operand) is None:
        # A scalar is often a count or a divisor; an array often contains indices with an unknown bound.
        low, high = (1, 3) if dims in ((), (1,)) else (0, 1)
    sample_dtype = np.uint64 if dtype is DataType.UINT64 else np.int64
    return rng.integers(low, high, dims, sample_dtype, endpoint=True), f"integers from {low} to {high}"


def _find_min_table_size(graph: Graph, operand: Operand) -> int | None:
    """Return the smallest table size that `operand` indexes, directly or after a reshape or cast."""
    uses, counts = list(operand.uses), []
    for operation_index, slot in operand.uses:
        operation = graph.operations[operation_index]
        if slot == 0 and get_traits(operation).reshapes_or_casts and operation.dialect != MICROSOFT.name:
            uses += [use for index in operation.outputs if index is not None for use in graph.operands[index].uses]
    for operation_index, slot in uses:
        operation = graph.operations[operation_index]
        table_slot, index_slot = get_traits(operation).lookup_slots or (0, None)
        table = dict(enumerate(operation.inputs)).get(table_slot) if slot == index_slot else None
        dims = () if table is None else graph.operands[table].shape.dims or ()
        axis = operation.attributes.get("axis", 0)
        if isinstance(axis, int) and -len(dims) <= axis < len(dims) and isinstance(row_count := dims[axis], int):
            counts.append(row_count)
    return min(counts, default=None)
