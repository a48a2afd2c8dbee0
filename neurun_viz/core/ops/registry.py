"""Registration and lookup of operation definitions.

    @ONNX.kernel("Softmax", Kind.NORMALIZATION, since=13, types=FLOATS)
    def softmax(x: Array, *, axis: int = -1) -> Array: ...

Positional parameters are input slots and keyword-only parameters are attributes. An attribute that is
neither a parameter nor listed in `ignores` stops execution. A kernel may also declare the keywords
`site` and `state`. `tree` and `control` functions take the Site and the attributes, and return an
expression tree or a Control; they run for `info` too, so they must not decode weights.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from neurun_viz.core.ir import DataType, Operation
from neurun_viz.core.ir.expression import Expr
from neurun_viz.core.ops.control import Control, FunctionCall
from neurun_viz.core.ops.definition import LINEAR, Definition, Kind, MacCounter
from neurun_viz.core.ops.roles import Role
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import LookupSlots, QuantizedSlots, WeightSlots
from neurun_viz.core.ops.type_rules import TypeRule
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import NeurunError, UnsupportedError, convert_kernel_error

FLOATS = (DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT32, DataType.FLOAT64)
BYTES = (DataType.INT8, DataType.UINT8)

_definitions: dict[tuple[str, str], list[Definition]] = {}


class OperationTraits(TypedDict, total=False):
    """The optional fields of a Definition."""

    since: int
    types: tuple[DataType, ...] | None
    typed_slot: int
    ignores: tuple[str, ...]
    input_roles: tuple[Role | None, ...]
    output_roles: tuple[Role | None, ...]
    keeps_axes: bool
    macs: MacCounter | None
    stateful: bool
    uses_onnx_reference: bool
    caveat: Callable[[Site], str | None] | None
    family: str
    weight_slots: WeightSlots
    lookup_slots: LookupSlots
    quantized_slots: QuantizedSlots
    shape_slot: int
    size_slots: tuple[int, ...]
    dynamic_shape: bool
    reads_only_shape: bool
    reshapes_or_casts: bool
    foldable: bool
    type_rule: TypeRule
    is_random: bool
    variable_access: Literal["handle", "read", "write"]


def normalize_type_name(type: str) -> str:
    return type.lower().replace("_", "").removeprefix("qlinear").removesuffix("2d")


@dataclass(frozen=True)
class Dialect:
    name: str
    package: str | None
    """The subpackage of `ops` whose modules define its operations."""
    ignores: tuple[str, ...] = ()
    """Attributes that have no effect on any of them."""

    def kernel[F: Callable[..., Any]](
        self, type: str, kind: Kind, **traits: Unpack[OperationTraits]
    ) -> Callable[[F], F]:
        return self._make_decorator(type, "kernel", kind, traits)

    def tree[F: Callable[..., Any]](self, type: str, kind: Kind, **traits: Unpack[OperationTraits]) -> Callable[[F], F]:
        return self._make_decorator(type, "tree", kind, traits)

    def control[F: Callable[..., Any]](self, type: str, **traits: Unpack[OperationTraits]) -> Callable[[F], F]:
        return self._make_decorator(type, "control", Kind.CONTROL, traits)

    def _make_decorator[F: Callable[..., Any]](
        self, type: str, form: Literal["kernel", "tree", "control"], kind: Kind, traits: OperationTraits
    ) -> Callable[[F], F]:
        def register(function: F) -> F:
            traits["ignores"] = (*traits.get("ignores", ()), *self.ignores)
            default_family = "linear" if kind in LINEAR else normalize_type_name(type)
            traits["family"] = traits.get("family") or default_family
            definition = Definition(self.name, type, form, function, kind, **traits)
            versions = _definitions.setdefault((self.name, type), [])
            if any(other.since == definition.since for other in versions):
                raise ValueError(f"{self.name} {type} is defined twice")
            versions.append(definition)
            versions.sort(key=lambda version: -version.since)
            return function

        return register


TFLITE = Dialect("tflite", "tflite")
TFLITE_CUSTOM = Dialect("tflite.custom", "tflite")
ONNX = Dialect("ai.onnx", "onnx", ignores=("consumed_inputs",))
ML = Dialect("ai.onnx.ml", "ml")
MICROSOFT = Dialect("com.microsoft", "microsoft")
NEURUN = Dialect("neurun", None)

_PACKAGES = {dialect.name: dialect.package for dialect in (TFLITE, TFLITE_CUSTOM, ONNX, ML, MICROSOFT)}
_FUNCTION = Definition(
    NEURUN.name,
    "function",
    "control",
    lambda site, **_: FunctionCall(site.operation.subgraphs["function"]),
    Kind.CONTROL,
)
_UNKNOWN = Definition(NEURUN.name, "unknown", "kernel", lambda: None, Kind.UNKNOWN)


@NEURUN.kernel("Permute", Kind.MOVEMENT, keeps_axes=True, family="identity")
def _permute(x: Array, **_: Any) -> Array:
    # Arrays keep the file's axis order; the bytes are permuted when the output is written to its storage.
    return x


def find_definition(operation: Operation) -> Definition | None:
    """Return the latest definition whose `since` does not exceed the operation's opset version."""
    if "function" in operation.subgraphs:
        return _FUNCTION
    return lookup(operation.dialect, operation.type, operation.version)


def lookup(dialect: str, type: str, version: int) -> Definition | None:
    _import_definitions(_PACKAGES.get(dialect))
    for definition in _definitions.get((dialect, type), ()):
        if definition.since <= max(version, 1):
            return definition
    return None


def iter_definitions() -> Iterator[Definition]:
    for package in _PACKAGES.values():
        _import_definitions(package)
    for versions in _definitions.values():
        yield from reversed(versions)


def get_traits(operation: Operation) -> Definition:
    """Return the operation's definition, or one with default traits if it has none."""
    return find_definition(operation) or _UNKNOWN


def get_kind(operation: Operation) -> Kind:
    return get_traits(operation).kind


def build(site: Site) -> Expr | Control:
    """Build the unfused tree or the Control. Raises NeurunError if the operation cannot run."""
    definition = find_definition(site.operation)
    if definition is None:
        raise UnsupportedError(_describe_undefined(site.operation))
    try:
        # A corrupt scale can overflow here, and `info` calls this outside the executor's errstate.
        with np.errstate(all="ignore"):
            built = definition.build(site)
    except NeurunError, MemoryError:
        raise
    except Exception as error:
        raise convert_kernel_error(error) from error
    if isinstance(built, Expr):
        built.attach(site.operation)
    return built


def build_subtree(site: Site, **changes: Any) -> Expr:
    """Build the tree of the operation with the fields in `changes` replaced, for use as a subtree."""
    operation = replace(site.operation, **changes)
    definition = find_definition(operation)
    tree = definition and definition.build(Site(site.graph, operation))
    if not isinstance(tree, Expr):
        raise UnsupportedError(f"unsupported nested operation {operation.type!r}")
    return tree


def get_unsupported_reason(site: Site) -> str | None:
    """Return why the operation cannot run, as far as static checks can tell, or None."""
    try:
        build(site)
    except NeurunError as error:
        return str(error)
    return None


def get_caveat(site: Site) -> str | None:
    caveat = get_traits(site.operation).caveat
    return caveat(site) if caveat and get_unsupported_reason(site) is None else None


def _describe_undefined(operation: Operation) -> str:
    if operation.dialect == TFLITE_CUSTOM.name:
        if operation.type.startswith("Flex"):
            return "a Flex operation, which requires the TensorFlow runtime"
        if device := {"edgetpu-custom-op": "Edge TPU", "ethos-u": "Ethos-U"}.get(operation.type):
            return f"machine code for the {device}"
        return "a custom operation, which the file does not define"
    if operation.dialect == "com.microsoft.nchwc":
        return "a hardware-specific ONNX Runtime operation; save the model with ORT_ENABLE_EXTENDED instead"
    if operation.dialect not in _PACKAGES:
        return f"a custom operation of the domain {operation.dialect}"
    if (operation.dialect, operation.type) in _definitions:
        return f"no kernel is registered for opset {operation.version} of this operation"
    return "no kernel is registered for this operation"


@cache
def _import_definitions(package: str | None) -> None:
    if package is not None:
        root = importlib.import_module(f"neurun_viz.core.ops.{package}")
        for module in pkgutil.iter_modules(root.__path__):
            importlib.import_module(f"{root.__name__}.{module.name}")
