"""An nnpackage of several models as one Model, whose main graph calls each of them as a subgraph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from neurun_viz.core.formats.connections import Connections, Port, Stage, sort_stages
from neurun_viz.core.formats.merging import merge_graphs
from neurun_viz.core.formats.tflite.shapes import Resizer, erase_axes
from neurun_viz.core.ir import DataType, Detector, Graph, Model, NodeShape, Operand, OperandRef, Operation
from neurun_viz.core.support.errors import ModelError

_DIALECT = "nnpackage"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PipelineModel(Model):
    stages: Mapping[int, tuple[Model, int]]
    """By operation of the main graph: the model that it calls, and the subgraph of that model."""


class PipelineBuilder:
    def __init__(self, models: Sequence[Model], names: Sequence[str], connections: Connections) -> None:
        for model in models:
            if model.format == "onnx":
                raise ModelError(f"{model.name} is an ONNX model, but only TFLite and Circle can be connected")
        self._models, self._names, self._connections = models, names, connections
        self._graph = Graph(0, "pipeline")
        self._merged = merge_graphs(self._graph, models, names)
        self._dynamic_axes: dict[int, tuple[int, ...]] = {}
        self._merged.dynamic_axes[0] = self._dynamic_axes
        self._origins: dict[int, OperandRef] = {}
        """By operand of the main graph: the model's input or output that it represents."""
        self._inputs: dict[Port, int] = {}
        self._outputs: dict[Port, int] = {}
        self._stages: dict[int, tuple[Model, int]] = {}
        self._notes = [f"{name}: {note}" for name, m in zip(names, models, strict=True) for note in m.notes]

    def build(self) -> Model:
        graph, merged, connections = self._graph, self._merged, self._connections
        stages = sort_stages(connections, self._models)
        self._inputs = {port: self._add_operand(self._get_input(port)) for port in connections.inputs}
        for stage in stages:
            self._add_stage(stage)
        graph.inputs = tuple(self._inputs.values())
        graph.outputs = tuple(self._outputs[port] for port in connections.outputs)
        self._qualify_duplicate_names()
        graphs = tuple(merged.graphs)
        normalizations = self._collect_metadata(
            [{(0, i): n for i, n in m.normalizations.items()} for m in self._models]
        )
        return PipelineModel(
            graphs,
            "tflite" if all(model.format == "tflite" for model in self._models) else "circle",
            properties={"models": ", ".join(f"{n} (g{g})" for n, g in zip(self._names, merged.offsets, strict=True))},
            normalizations={index: value for (graph_index, index), value in normalizations.items() if not graph_index},
            audio_formats=self._collect_metadata([model.audio_formats for model in self._models]),
            labels=self._collect_metadata([model.labels for model in self._models]),
            detectors=self._collect_detectors(),
            faults=tuple(merged.faults),
            notes=tuple(self._notes),
            resizable_axes={(0, i): self._dynamic_axes[i] for i in graph.inputs if i in self._dynamic_axes},
            binder=Resizer(graphs, merged.dynamic_axes),
            limits=self._models[0].limits,
            stages=self._stages,
        )

    def _add_stage(self, stage: Stage) -> None:
        callee = self._get_graph(stage)
        ports = [Port(*stage, position) for position in range(len(callee.inputs))]
        inputs = tuple(self._inputs[port] if port in self._inputs else self._connect_port(port) for port in ports)
        outputs = tuple(self._add_operand((callee.index, index)) for index in callee.outputs)
        self._outputs |= {Port(*stage, position): index for position, index in enumerate(outputs)}
        index, subgraphs = self._graph.next_operation_index, {"function": callee.index}
        call = Operation(index, "MODEL", inputs, outputs, dialect=_DIALECT, name=callee.name, subgraphs=subgraphs)
        self._stages[self._graph.add_operation(call)] = self._models[stage[0]], stage[1]

    def _connect_port(self, port: Port) -> int:
        """Return the operand that feeds `port`, after any conversion of its shape and type."""
        source_port, ref = self._connections.sources[port], self._get_input(port)
        source, target = self._graph.operands[self._outputs[source_port]], self._get_operand(ref)
        label = (
            f"output {source_port} ({_format_operand_type(source)}) to input {port} ({_format_operand_type(target)})"
        )
        dynamic_axes = self._merged.dynamic_axes[ref[0]].get(ref[1], ())
        if not _are_shapes_compatible(source.shape, erase_axes(target.shape, dynamic_axes)):
            if source.shape.element_count is None or source.shape.element_count != target.shape.element_count:
                raise self._connections.make_error(f"cannot connect {label}: shape mismatch")
            source = self._add_conversion("RESHAPE", source, shape=target.shape)
            self._notes.append(f"from {label}: reshaped to the input's shape, in row-major order")
        elif source.shape.dims != target.shape.dims:
            self._make_resizable_axes_dynamic(port.model)
        if source.dtype is target.dtype and (
            source.quantization == target.quantization or not (source.quantization and target.quantization)
        ):
            return source.index
        if not all(map(_has_real_values, (source, target))):
            raise self._connections.make_error(f"cannot connect {label}: dtype mismatch")
        if source.quantization and target.quantization:
            behavior = "passes the stored integers unchanged" if source.dtype is target.dtype else "does not"
            self._notes.append(f"from {label}: the real values are requantized; onert {behavior}")
        if source.quantization:
            source = self._add_conversion("DEQUANTIZE", source, dtype=DataType.FLOAT32, quantization=None)
        if target.quantization:
            source = self._add_conversion("QUANTIZE", source, dtype=target.dtype, quantization=target.quantization)
        return source.index

    def _add_conversion(self, type: str, source: Operand, **changes: Any) -> Operand:
        graph = self._graph
        name = f"{source.name}/{type.lower()}"
        index = graph.add_operand(replace(source, index=graph.next_operand_index, name=name, **changes))
        if source.index in self._dynamic_axes and "shape" not in changes:
            self._dynamic_axes[index] = self._dynamic_axes[source.index]
        graph.add_operation(Operation(graph.next_operation_index, type, (source.index,), (index,)))
        return graph.operands[index]

    def _add_operand(self, ref: OperandRef) -> int:
        origin, index = self._get_operand(ref), self._graph.next_operand_index
        self._graph.add_operand(Operand(index, origin.name, origin.dtype, origin.shape, origin.quantization))
        self._origins[index] = ref
        if axes := self._merged.dynamic_axes[ref[0]].get(ref[1]):
            self._dynamic_axes[index] = axes
        return index

    def _make_resizable_axes_dynamic(self, model: int) -> None:
        """Make the model's resizable axes dynamic: their declared sizes apply only to its default inputs."""
        offset = self._merged.offsets[model]
        for graph in self._merged.graphs[offset : offset + len(self._models[model].graphs)]:
            for index, axes in self._merged.dynamic_axes[graph.index].items():
                graph.update_operand(index, shape=erase_axes(graph.operands[index].shape, axes))

    def _qualify_duplicate_names(self) -> None:
        """The package's inputs and outputs keep their names, unless they collide with each other."""
        graph = self._graph
        boundary = {*graph.inputs, *graph.outputs}
        counts = Counter(graph.operands[index].name for index in self._origins)
        boundary_counts = Counter(graph.operands[index].name for index in boundary)
        for index, (graph_index, _) in self._origins.items():
            name = graph.operands[index].name
            if name and (boundary_counts if index in boundary else counts)[name] > 1:
                graph.update_operand(index, name=f"{self._merged.graphs[graph_index].name}/{name}")

    def _collect_metadata[T](self, by_model: Sequence[Mapping[OperandRef, T]]) -> dict[OperandRef, T]:
        """Renumber the models' metadata, and repeat it for the operands of the main graph."""
        collected = {
            (graph + offset, index): value
            for offset, entries in zip(self._merged.offsets, by_model, strict=True)
            for (graph, index), value in entries.items()
        }
        return collected | {(0, i): collected[ref] for i, ref in self._origins.items() if ref in collected}

    def _collect_detectors(self) -> tuple[Detector, ...]:
        """Return the detectors whose operands are outputs of the package."""
        outputs = {self._origins[index]: (0, index) for index in self._graph.outputs}
        detectors = []
        for offset, model in zip(self._merged.offsets, self._models, strict=True):
            for detector in model.detectors:
                refs = [(graph + offset, index) for graph, index in detector.operands]
                if all(ref in outputs for ref in refs[:3]):
                    boxes, classes, scores, *count = (outputs.get(ref, ref) for ref in refs)
                    count_ref = next(iter(count), None)
                    detectors.append(replace(detector, boxes=boxes, classes=classes, scores=scores, count=count_ref))
        return tuple(detectors)

    def _get_graph(self, stage: Stage) -> Graph:
        return self._merged.graphs[self._merged.offsets[stage[0]] + stage[1]]

    def _get_input(self, port: Port) -> OperandRef:
        graph = self._get_graph(port.stage)
        return graph.index, graph.inputs[port.position]

    def _get_operand(self, ref: OperandRef) -> Operand:
        return self._merged.graphs[ref[0]].operands[ref[1]]


def _format_operand_type(operand: Operand) -> str:
    quantization = f", {operand.quantization}" if operand.quantization else ""
    return f"{operand.dtype} {operand.shape.dims_text}{quantization}"


def _has_real_values(operand: Operand) -> bool:
    return operand.dtype is DataType.FLOAT32 or (operand.dtype.is_integer and operand.quantization is not None)


def _are_shapes_compatible(first: NodeShape, second: NodeShape) -> bool:
    if first.dims is None or second.dims is None:
        return True
    pairs = zip(first.dims, second.dims, strict=False)
    return first.rank == second.rank and all(a == b or None in (a, b) for a, b in pairs)
