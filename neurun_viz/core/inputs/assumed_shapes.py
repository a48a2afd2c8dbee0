"""The sizes that all commands assume for a model's dynamic dimensions."""

import re
from collections.abc import Mapping

from neurun_viz.core.inputs.options import DEFAULT_OPTIONS, InputOptions
from neurun_viz.core.inputs.shapes import find_dynamic_axes, get_accepted_shapes
from neurun_viz.core.ir import Model, NodeShape, Operand
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import escape_unprintable, format_dims

_SEQUENCE_LENGTH, _SAMPLE_COUNT, _IMAGE_SIDE = 16, 512, 224
_MAX_LISTED_INPUTS = 4
_RECURRENT_STATE_NAME = re.compile(r"[hc][0x]?(_in)?|initial_[hc]")


def bind_assumed_shapes(model: Model, options: InputOptions = DEFAULT_OPTIONS) -> Model:
    """Return the model with the input shapes that a run without input files would have."""
    operands = model.graph.operands
    shapes = AssumedShapes(model, get_accepted_shapes(model, options), {}).dims
    # A sequence has no shape, and an unknown rank gives nothing to assume.
    return model.bind({i: dims for i, dims in shapes.items() if operands[i].shape.dims and operands[i].dtype.bits})


def describe_assumed_shapes(shapes: Mapping[str, Dims]) -> list[str]:
    """Return one line that lists `shapes`, or none if `shapes` is empty."""
    entries = [f"{key} {format_dims(dims)}" for key, dims in shapes.items()]
    if len(entries) > _MAX_LISTED_INPUTS:
        entries[_MAX_LISTED_INPUTS:] = [f"and {len(entries) - _MAX_LISTED_INPUTS:,} more"]
    hint = f"{format_option('dims')} or {format_option('shapes')} changes them"
    return [escape_unprintable(f"assumed shapes: {', '.join(entries)} ({hint})")] if entries else []


def split_name(operand: Operand) -> set[str]:
    """Return the lower-case words of an operand's name."""
    return set(re.split("[^a-z]+", operand.name.lower()))


def is_kv_cache(operand: Operand) -> bool:
    words = split_name(operand)
    has_cache_name = bool(words & {"past", "cache", "kv"}) and "mask" not in words
    return has_cache_name and (operand.shape.rank or 0) >= 3


def is_state(operand: Operand) -> bool:
    """Whether the input is state from earlier invocations. An encoder's hidden_states is not."""
    words = split_name(operand)
    is_named = bool(words & {"cache", "state"}) and not words & {"hidden", "mask", "position", "use"}
    return is_kv_cache(operand) or is_named or bool(_RECURRENT_STATE_NAME.fullmatch(operand.name.lower()))


class AssumedShapes:
    """Sizes for all inputs that agree with the provided inputs and with each other."""

    def __init__(self, model: Model, shapes: Mapping[int, NodeShape], provided: Mapping[int, Dims]) -> None:
        """`shapes` has each input's accepted shape, and `provided` the dims of those with a value."""
        operands = model.graph.operands
        self.dims = dict(provided)
        self.past_length = 0
        """The number of tokens in the KV cache."""
        self._named_sizes: dict[str, int] = {}
        self._token_dims: Dims | None = None
        for index, shape in shapes.items():
            sizes = zip(operands[index].shape.dims or (), provided.get(index) or shape.dims or (), strict=False)
            for axis, (name, size) in enumerate(sizes):
                if isinstance(size, int) and _is_cache_length(operands[index], axis):
                    self.past_length = size
                elif isinstance(name, str) and isinstance(size, int):
                    self._named_sizes[name] = size
        # Token ids come first, since masks and positions follow their length.
        for index in sorted(shapes, key=lambda index: not _is_token_ids(operands[index])):
            if index not in provided:
                self.dims[index] = self._choose_dims(operands[index], shapes[index])
            if self._token_dims is None and _is_token_ids(operands[index]) and self.dims[index]:
                self._token_dims = self.dims[index]

    @property
    def token_count(self) -> int:
        """The number of new tokens."""
        if self._token_dims is not None:
            return self._token_dims[-1]
        lengths = (size for name, size in self._named_sizes.items() if re.match("seq", name, re.I))
        return next(lengths, _SEQUENCE_LENGTH)

    def _choose_dims(self, operand: Operand, shape: NodeShape) -> Dims:
        if shape.dims is None:
            return (1,)
        dims = []
        for axis, size in enumerate(shape.dims):
            default = (operand.shape.dims or shape.dims)[axis]
            if isinstance(size, int):
                dims.append(size)
            elif (token_size := self._get_token_size(operand, axis)) is not None:
                dims.append(token_size)
            elif isinstance(size, str):
                dims.append(self._named_sizes.setdefault(size, self._get_default_size(operand, axis, size)))
            else:
                dims.append(default if isinstance(default, int) else self._get_default_size(operand, axis, ""))
        return tuple(dims)

    def _get_token_size(self, operand: Operand, axis: int) -> int | None:
        """Return the size of an axis that counts tokens. Exporters name these inconsistently."""
        if _is_cache_length(operand, axis):
            return self.past_length
        dims, words = operand.shape.dims or (), split_name(operand)
        name = dims[axis] if axis < len(dims) else None
        if self._token_dims is None or (name in self._named_sizes and "mask" not in words):
            return None
        if axis == 0 and len(self._token_dims) > 1 and len(dims) > 1:
            return self._token_dims[0] if words & {"mask", "position", "type"} or is_kv_cache(operand) else None
        if axis != len(dims) - 1 or "encoder" in words:
            return None
        if "mask" in words and (self.past_length or name not in self._named_sizes):
            return self.past_length + self.token_count
        return self.token_count if words & {"position", "positions", "pos", "type", "segment"} else None

    def _get_default_size(self, operand: Operand, axis: int, name: str) -> int:
        rank, letter, name = operand.shape.rank, operand.shape.axes[axis : axis + 1], name.lower()
        if "total" in name or "+" in name:
            return self.past_length + self.token_count
        if "batch" in name or (axis == 0 and not re.search("seq|len|time|sample", name)) or is_state(operand):
            return 1
        if letter == "C" or "channel" in name:
            return 3 if rank == 4 else 1
        if rank == 4 and (letter or re.search("height|width", name) or not name):
            return _IMAGE_SIDE
        return _SAMPLE_COUNT if operand.dtype.is_float and rank in (1, 2) else _SEQUENCE_LENGTH


def _is_token_ids(operand: Operand) -> bool:
    words = split_name(operand)
    is_named = bool(words & {"ids", "tokens"}) and not words & {"position", "type", "segment"}
    return is_named and operand.dtype.is_integer


def _is_cache_length(operand: Operand, axis: int) -> bool:
    """Whether this is the axis along which a KV cache grows: its last dynamic axis, except the batch."""
    dims = operand.shape.dims or ()
    dynamic_axes = find_dynamic_axes(dims)
    name = str(dims[axis]).lower() if axis in dynamic_axes else "batch"
    if "batch" in name or re.search(r"total|\+", name) or not is_kv_cache(operand):
        return False
    if any("past" in str(size).lower() for size in dims):
        return "past" in name
    named_axes = [index for index in dynamic_axes if re.search("seq|len", str(dims[index]), re.I)]
    # In 2×batch×heads×length×size, a single dynamic axis 1 is the batch.
    return axis == (named_axes or dynamic_axes)[-1] and (bool(named_axes) or (axis > len(dims) - 4 and axis > 0))
