"""A model: its graphs and the file's metadata."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from neurun_viz.core.ir.graph import Graph
from neurun_viz.core.ir.operand import Constant, OperandRef
from neurun_viz.core.ir.semantics import AudioFormat, Detector, Labels
from neurun_viz.core.ir.shape import NodeShape
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import UnknownNameError
from neurun_viz.core.support.limits import DEFAULT_LIMITS, Limits


@dataclass(frozen=True)
class Fault:
    """A recoverable error in the model file. The model loads, and execution stops at the fault."""

    message: str
    graph: int = 0
    operation: int | None = None
    operand: int | None = None


@dataclass(frozen=True)
class Signature:
    """A named entry point, with its own names for the inputs and outputs of its graph."""

    graph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True)
class Normalization:
    """An input's normalization from the metadata: (pixel − mean) / stddev, per tensor or per channel."""

    mean: tuple[float, ...]
    stddev: tuple[float, ...]


@dataclass(frozen=True)
class InitializerInput:
    default: Constant
    shape: NodeShape
    """The shape declared for the input, which may be more general than that of `default`."""
    is_overridable: bool
    """False before IR version 4, where a file had to list every initializer as an input."""


type Binder = Callable[[Model, Mapping[int, Dims]], Model]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    graphs: tuple[Graph, ...]
    format: str
    """One of tflite, circle, onnx and nnapi."""
    name: str = "model"
    path: Path | None = None
    main: int = 0
    """The index of the entry graph, which unqualified names such as #12 and %40 refer to."""
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    properties: Mapping[str, str] = field(default_factory=dict)
    """Descriptive text from the file: producer, opsets, description."""
    normalizations: Mapping[int, Normalization] = field(default_factory=dict)
    """By input operand of graph 0."""
    audio_formats: Mapping[OperandRef, AudioFormat] = field(default_factory=dict)
    """By input."""
    labels: Mapping[OperandRef, Labels] = field(default_factory=dict)
    """By output: the class labels embedded in the file."""
    detectors: tuple[Detector, ...] = ()
    config: Mapping[str, str] = field(default_factory=dict)
    """An nnpackage's settings, such as BACKENDS."""
    faults: tuple[Fault, ...] = ()
    notes: tuple[str, ...] = ()
    """Irregularities in the file that the reader resolved."""
    resizable_axes: Mapping[OperandRef, tuple[int, ...]] = field(default_factory=dict)
    """By graph and input operand: axes that have a default size in the file but accept any other."""
    binder: Binder | None = None
    """The format's function that propagates input shapes through the graphs."""
    limits: Limits = DEFAULT_LIMITS
    source_paths: set[Path] = field(default_factory=set)
    """The files read for this model, inputs included, which `save` and `export` never overwrite."""
    initializer_inputs: Mapping[int, InitializerInput] = field(default_factory=dict)
    """By operand of graph 0: the ONNX initializers that are also inputs, which `bind` can promote."""

    @property
    def graph(self) -> Graph:
        return self.graphs[self.main]

    def with_signature(self, name: str) -> Model:
        if name not in self.signatures:
            raise UnknownNameError("signature", name, self.signatures)
        return replace(self, main=self.signatures[name].graph)

    def bind(self, shapes: Mapping[int, Dims]) -> Model:
        """Return the model with `shapes` for the main graph's inputs, or `self` if it already has them."""
        operands = self.graph.operands
        is_bound = all(
            operands[index].shape.dims == dims
            and not (index in self.initializer_inputs and operands[index].is_constant)
            for index, dims in shapes.items()
        )
        return self if is_bound or self.binder is None else self.binder(self, shapes)

    def can_contain_class_scores(self, ref: OperandRef | None) -> bool:
        """False for a detector's outputs, and for an output that contains class indices."""
        contains_indices = ref is not None and ref in self.labels and self.labels[ref].kind == "value"
        return not contains_indices and all(ref not in detector.operands for detector in self.detectors)

    def get_graph_prefix(self, graph: int) -> str:
        """Return the qualifier of #12 or %40 in `graph`, such as "g2"."""
        return "" if graph == self.main else f"g{graph}"

    def __repr__(self) -> str:
        return f"<Model {self.name!r}: {self.format}, {len(self.graph.operations)} operations>"
