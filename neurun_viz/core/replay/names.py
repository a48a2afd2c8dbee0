"""Resolves labels and keys (#12, g2%7, a name) to operations and operands, and formats them."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.ir import Graph, Operand, OperandRef, Operation, OperationRef
from neurun_viz.core.ops.registry import get_traits, get_unsupported_reason
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.errors import NeurunError, UnknownNameError
from neurun_viz.core.support.text import escape_unprintable

_OPERAND_PATTERN = re.compile(r"(?:g(\d+))?%(\d+)")
_OPERATION_PATTERN = re.compile(r"(?:g(\d+)#|#?)(\d+)")


def is_operand_label(text: str) -> bool:
    return _OPERAND_PATTERN.fullmatch(text) is not None


def is_operation_label(text: str) -> bool:
    return _OPERATION_PATTERN.fullmatch(text) is not None


def _get_resource_name(graph: Graph, handle: Operation) -> str | None:
    from neurun_viz.core.ops.tflite.resources import var_handle

    is_valid = handle.outputs and get_unsupported_reason(Site(graph, handle)) is None
    return str(var_handle(**handle.attributes)) if is_valid else None


def _find_resource_operand(graph: Graph, handle: Operation) -> Operand | None:
    for use in () if handle.outputs[0] is None else graph.operands[handle.outputs[0]].uses:
        consumer = graph.operations[use.operation]
        access = get_traits(consumer).variable_access or ""
        indices = {"read": consumer.outputs[:1], "write": consumer.inputs[1:2]}.get(access)
        if indices and indices[0] is not None:
            return graph.operands[indices[0]]
    return None


class NameResolver:
    """Covers the file's operations and operands, and those that the compiler added."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._model = plan.model

    def get_operand(self, ref: OperandRef) -> Operand:
        for graph in self._iter_graph_versions(ref[0]):
            if ref[1] in graph.operands:
                return graph.operands[ref[1]]
        raise NeurunError(f"operand {self.format_operand(ref)} not found")

    def get_operation(self, ref: OperationRef) -> Operation:
        return self.get_graph(ref).operations[ref[1]]

    def get_graph(self, ref: OperationRef) -> Graph:
        """Return the file's graph if it contains `ref`, or else the latest snapshot that does."""
        for graph in self._iter_graph_versions(ref[0]):
            if ref[1] in graph.operations:
                return graph
        raise NeurunError(f"operation {self._model.get_graph_prefix(ref[0])}#{ref[1]} not found")

    def find_operand(self, text: str) -> OperandRef:
        if text in self.keys:
            return self.keys[text]
        if match := _OPERAND_PATTERN.fullmatch(text):
            ref = self._parse_ref(match)
            self.get_operand(ref)
            return ref
        matches = [f"%{o.index}" for o in self._model.graph.operands.values() if o.name == text]
        if text and matches:
            raise NeurunError(f"{text!r} is ambiguous", hint=f"Use one of {', '.join(matches[:8])}.")
        raise UnknownNameError("operand", text, [*self.keys, *self.resources])

    def find_operation(self, text: str) -> OperationRef:
        """Resolve an operation index, an operation name, or an operand to its producer."""
        if match := _OPERATION_PATTERN.fullmatch(text):
            ref = self._parse_ref(match)
            self.get_operation(ref)
            return ref
        for graph in self._list_graphs():
            for operation in graph.operations.values():
                if operation.name == text:
                    return graph.index, operation.index
        operand = self.find_operand(text)
        producer = self.get_operand(operand).definition
        if producer is None:
            raise NeurunError(f"no operation writes {self.format_operand(operand)}")
        return operand[0], producer

    def search(self, pattern: str) -> list[OperationRef]:
        """Find operations whose type, name or operand names contain `pattern`, or match it as a glob."""
        if is_operation_label(pattern) or is_operand_label(pattern):
            return [self.find_operation(pattern)]
        query = pattern.lower()
        is_glob = "*" in query or "?" in query
        return [
            ref
            for ref, texts in self._search_index
            if (any(fnmatchcase(text, query) for text in texts.split("\0")) if is_glob else query in texts)
        ]

    def get_key(self, ref: OperandRef) -> str:
        key = self._model.graphs[ref[0]].keys.get(ref[1], "")
        return key if self.keys.get(key) == ref else self.format_operand(ref)

    def format_operand(self, ref: OperandRef) -> str:
        return f"{self._model.get_graph_prefix(ref[0])}%{ref[1]}"

    def format_operand_title(self, ref: OperandRef) -> str:
        return f"{self.format_operand(ref)} {escape_unprintable(self.get_operand(ref).name)}".rstrip()

    def format_operation(self, ref: OperationRef) -> str:
        return self._model.get_graph_prefix(ref[0]) + escape_unprintable(str(self.get_operation(ref)))

    @cached_property
    def keys(self) -> dict[str, OperandRef]:
        """The main graph's keys, then its signature's names, then the names in other graphs."""
        keys: dict[str, OperandRef] = {}
        main = self._model.main
        for graph in reversed(self._list_graphs()):
            if graph.index == main:
                for signature in self._model.signatures.values():
                    if signature.graph == main:
                        indices = {**signature.outputs, **signature.inputs}
                        keys.update((name, (main, index)) for name, index in indices.items())
            keys.update(
                (key, (graph.index, index))
                for index, key in graph.keys.items()
                if graph.index == main or not is_operand_label(key)
            )
        return keys

    @cached_property
    def operation_types(self) -> list[str]:
        return sorted({op.type for plan in self._plan.graphs for op in plan.graph.operations.values()})

    @cached_property
    def resources(self) -> dict[str, Operand | None]:
        """Maps each resource variable's name to an operand that has its quantization and axes."""
        resources: dict[str, Operand | None] = {}
        for graph in self._list_graphs():
            for operation in graph.operations.values():
                is_handle = get_traits(operation).variable_access == "handle"
                if is_handle and (name := _get_resource_name(graph, operation)) is not None:
                    resources[name] = resources.get(name) or _find_resource_operand(graph, operation)
        return resources

    @cached_property
    def variable_tensors(self) -> list[OperandRef]:
        graphs = self._list_graphs()
        return [(g.index, o.index) for g in graphs for o in g.operands.values() if o.is_variable and o.uses]

    @cached_property
    def _search_index(self) -> list[tuple[OperationRef, str]]:
        rows = []
        for original in self._list_graphs():
            plan = self._plan.graphs[original.index]
            operands = plan.graph.operands
            for operation_index in plan.order:
                operation = plan.graph.operations[operation_index]
                sources = [i for i in operation.inputs if i is not None and operands[i].definition is None]
                names = (operands[index].name for index in (*operation.outputs, *sources) if index is not None)
                rows.append(
                    ((original.index, operation_index), "\0".join((operation.type, operation.name, *names)).lower())
                )
        return rows

    def _parse_ref(self, match: re.Match[str]) -> tuple[int, int]:
        return self._model.main if match[1] is None else int(match[1]), int(match[2])

    def _list_graphs(self) -> list[Graph]:
        return sorted(self._model.graphs, key=lambda graph: graph.index != self._model.main)

    def _iter_graph_versions(self, graph: int) -> Iterator[Graph]:
        if graph >= len(self._model.graphs):
            raise NeurunError(f"graph g{graph} not found")
        yield self._model.graphs[graph]
        for snapshot in reversed(self._plan.snapshots):
            yield snapshot.graphs[graph].graph
