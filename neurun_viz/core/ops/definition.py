"""The definition of an operation type: its attributes, implementation and traits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from inspect import Parameter, signature
from typing import Any, Literal

from neurun_viz.core.ir import DataType
from neurun_viz.core.ir.expression import Apply, Expr
from neurun_viz.core.ops.control import Control
from neurun_viz.core.ops.roles import Role
from neurun_viz.core.ops.site import Site
from neurun_viz.core.ops.slots import LookupSlots, QuantizedSlots, WeightSlots
from neurun_viz.core.ops.type_rules import TypeRule
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError


class Kind(Enum):
    """The category of an operation, which determines its color."""

    CONVOLUTION = "convolution"
    DENSE = "dense"
    RECURRENT = "recurrent"
    ATTENTION = "attention"
    POOLING = "pooling"
    REDUCTION = "reduction"
    NORMALIZATION = "normalization"
    ACTIVATION = "activation"
    ELEMENTWISE = "elementwise"
    QUANTIZATION = "quantization"
    MOVEMENT = "data movement"
    CONTROL = "control flow"
    STATE = "state"
    OTHER = "other"
    UNKNOWN = "unknown"


LINEAR = (Kind.CONVOLUTION, Kind.DENSE)
_ELEMENTWISE_KINDS = (Kind.ACTIVATION, Kind.ELEMENTWISE, Kind.QUANTIZATION)

MacCounter = Callable[[Site, Sequence[Dims], Sequence[Dims]], int]
"""Counts multiply-accumulates from the input and output shapes by slot; an omitted operand has shape ()."""


@dataclass(frozen=True)
class Definition:
    dialect: str
    type: str
    form: Literal["kernel", "tree", "control"]
    function: Callable[..., Any]
    kind: Kind
    since: int = 1
    """The first opset version that it implements; valid until the next definition of the same type."""
    types: tuple[DataType, ...] | None = None
    """The supported types of the input in `typed_slot`; None accepts any type."""
    typed_slot: int = 0
    ignores: tuple[str, ...] = ()
    """Attributes that have no effect on the result."""
    input_roles: tuple[Role | None, ...] = ()
    output_roles: tuple[Role | None, ...] = ()
    keeps_axes: bool = False
    """The output has the layout of the inputs, as in padding. Implied for elementwise kinds."""
    macs: MacCounter | None = None
    stateful: bool = False
    """The tree accesses variables or random numbers. Implied for a kernel with a `state` parameter."""
    uses_onnx_reference: bool = False
    caveat: Callable[[Site], str | None] | None = None
    """Returns a warning if the reference runtime's result, which is reproduced, is unexpected."""
    family: str = ""
    """Shared by equivalent operations of all formats. Defaults to "linear" or the normalized type name."""
    weight_slots: WeightSlots | None = None
    lookup_slots: LookupSlots | None = None
    quantized_slots: QuantizedSlots | None = None
    shape_slot: int | None = None
    """The input whose value is the output shape."""
    size_slots: tuple[int, ...] | None = None
    """TFLite: set if axes after the first can grow. The inputs whose values determine their sizes."""
    dynamic_shape: bool = False
    """TFLite: even the first output axis may differ from 1 when all dynamic input axes are 1."""
    reads_only_shape: bool = False
    reshapes_or_casts: bool = False
    """The output has the elements of input 0 in the same order, in another shape or dtype."""
    foldable: bool = False
    """ONNX: shape inference evaluates it on small constant inputs."""
    type_rule: TypeRule | None = None
    """ONNX: infers the output types if onnx has no schema for it."""
    is_random: bool = False
    variable_access: Literal["handle", "read", "write"] | None = None

    @property
    def propagates_domain(self) -> bool:
        return self.keeps_axes or self.kind in _ELEMENTWISE_KINDS

    @property
    def is_pure(self) -> bool:
        """Deterministic and free of side effects."""
        return self.form != "control" and not self.stateful and "state" not in self._keywords

    def build(self, site: Site) -> Expr | Control:
        """Build the unfused tree or the Control. Raises KernelError if the operation cannot run."""
        self._check_type(site)
        keywords = self._bind_attributes(site)
        if self.form != "kernel":
            return self.function(site, **keywords)
        if "site" in self._keywords:
            keywords["site"] = site
        self._check_input_count(site)
        return Apply(
            self.type,
            partial(self.function, **keywords) if keywords else self.function,
            *site.make_loads(),
            elementwise=self.kind in _ELEMENTWISE_KINDS,
            stateful="state" in self._keywords,
        )

    @cached_property
    def _parameters(self) -> list[Parameter]:
        return list(signature(self.function).parameters.values())

    @cached_property
    def _keywords(self) -> dict[str, Parameter]:
        return {p.name: p for p in self._parameters if p.kind is Parameter.KEYWORD_ONLY}

    def _check_type(self, site: Site) -> None:
        if self.types is not None and site.has_input(self.typed_slot):
            dtype = site.get_input(self.typed_slot).dtype
            if dtype not in self.types and dtype is not DataType.UNKNOWN:
                supported = ", ".join(map(str, self.types))
                raise UnsupportedError(f"unsupported input type {dtype} (supported: {supported})")

    def _check_input_count(self, site: Site) -> None:
        positional = [p for p in self._parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        for slot, parameter in enumerate(positional):
            if parameter.default is Parameter.empty and not site.has_input(slot):
                raise KernelError(f"input {slot} ({parameter.name}) is missing")
        count = len(site.operation.inputs)
        if count > len(positional) and all(p.kind is not Parameter.VAR_POSITIONAL for p in self._parameters):
            raise UnsupportedError(f"expected at most {len(positional)} inputs, got {count}")
        # Variadic inputs that may be omitted are annotated `Array | None`.
        if any(p.kind is Parameter.VAR_POSITIONAL and p.annotation is Array for p in self._parameters):
            site.require_inputs(*range(len(positional), count))

    def _bind_attributes(self, site: Site) -> dict[str, Any]:
        provided = {name: v for name, v in site.operation.attributes.items() if name not in self.ignores}
        accepts_any = any(p.kind is Parameter.VAR_KEYWORD for p in self._parameters)
        for name in provided:
            if name in ("site", "state") or not (accepts_any or name in self._keywords):
                raise UnsupportedError(f"unsupported attribute {name!r}")
        for name, parameter in self._keywords.items():
            if parameter.default is Parameter.empty and name not in (*provided, "site", "state"):
                raise KernelError(f"required attribute {name!r} is missing")
        return provided
