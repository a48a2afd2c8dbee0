"""Translates an NNAPI operation's positional inputs to a TFLite operation with attributes."""

from typing import Any

from neurun_viz.core.formats.nnapi.codes import FuseCode, NnapiError, PaddingCode, parse_code
from neurun_viz.core.formats.nnapi.operands import DraftOperand
from neurun_viz.core.formats.nnapi.signatures import SIGNATURES, TFLITE_NAMES, DraftOperation
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.text import format_plural

_EXPLICIT_PADDING = [f"{side}:size" for side in ("left", "right", "top", "bottom")]
_INTEGERS = (DataType.INT32, DataType.UINT32)
_SCALAR_TYPES = {"float": (DataType.FLOAT32,), "bool": (DataType.BOOL, *_INTEGERS)}
_MIN_VALUES = {"positive": 1, "size": 0}


def translate_operation(name: str, inputs: list[DraftOperand], outputs: list[DraftOperand]) -> DraftOperation:
    """Does not modify `inputs` or `outputs`."""
    type = name.removesuffix("_EX")
    if (signature := SIGNATURES.get(type)) is None:
        raise NnapiError(f"{name} is not implemented: TFLite has no such operation")
    operation = DraftOperation(TFLITE_NAMES.get(type, type), [], outputs)
    attributes = operation.attributes
    try:
        for parameter, operand in zip(_expand_parameters(signature.parameters, len(inputs)), inputs, strict=True):
            label, _, kind = parameter.partition(":")
            if kind:
                attributes[label] = _read_scalar(label, kind, operand)
            else:
                operation.inputs.append(operand)
        if "left" in attributes:
            sides = tuple(attributes.pop(side) for side in ("top", "bottom", "left", "right"))
            attributes |= {"padding": "EXPLICIT", "explicit_padding": sides}
        count = attributes[signature.outputs] if isinstance(signature.outputs, str) else signature.outputs
        if len(outputs) != count:
            raise NnapiError(f"expected {format_plural(count, 'output')}, got {len(outputs)}")
        if signature.adapt:
            signature.adapt(operation)
        for operand in operation.boolean_operands:
            if operand.dtype not in (DataType.BOOL, DataType.UINT8):
                raise NnapiError(f"%{operand.index} must be TENSOR_BOOL8 or TENSOR_QUANT8_ASYMM")
    except NnapiError as error:
        raise NnapiError(f"{name}: {error.reason}") from None
    return operation


def _expand_parameters(parameters: str, count: int) -> list[str]:
    """Return one parameter per input. `count` selects implicit or explicit padding."""
    declared = parameters.split()
    overloads = [declared]
    if "padding:window" in declared:
        padding_index = declared.index("padding:window")
        overloads.append(declared[:padding_index] + _EXPLICIT_PADDING + declared[padding_index + 1 :])
    elif declared[-1].endswith("?"):
        overloads.insert(0, declared[:-1])
    elif declared[0].endswith("..."):
        overloads.append(declared[:1] * (count - len(declared)) + declared)
    for overload in overloads:
        if len(overload) == count:
            return overload
    counts = " or ".join(dict.fromkeys(str(len(overload)) for overload in overloads))
    labels = ", ".join(parameter.partition(":")[0] for parameter in declared)
    raise NnapiError(f"expected {counts} inputs ({labels}), got {count}")


def _read_scalar(label: str, kind: str, operand: DraftOperand) -> Any:
    location, types = f"{label} (%{operand.index})", _SCALAR_TYPES.get(kind, _INTEGERS)
    if operand.value is None:
        raise NnapiError(f"{location} has no value; call set_operand_value first")
    if operand.value.size != 1 or operand.dtype not in types:
        raise NnapiError(f"{location}: expected one {types[0]}, got {operand.shape} {operand.dtype}")
    value = operand.value.item()
    if value < _MIN_VALUES.get(kind, value):
        raise NnapiError(f"{location} must be at least {_MIN_VALUES[kind]}, got {value}")
    if kind == "fuse":
        return parse_code(FuseCode, value).name.replace("RELU1", "RELU_N1_TO_1")
    if kind in ("padding", "window"):
        return parse_code(PaddingCode, value).name
    return bool(value) if kind == "bool" else value
