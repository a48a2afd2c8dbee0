"""Partitions a graph into bands, and builds each band's nodes and edges on demand."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate

from neurun_viz.core.ir import Operand, Operation
from neurun_viz.core.render import palette
from neurun_viz.core.render.labels import sanitize_label
from neurun_viz.core.render.scene.describe import (
    build_operation_node,
    format_operand_label,
    format_operand_note,
    format_region,
)
from neurun_viz.core.render.scene.elements import Band, Detail, Edge, SceneNode, Zoom
from neurun_viz.core.render.scene.folding import Fold, Item, fold_operations, get_item_operations
from neurun_viz.core.render.scene.graph_selection import GraphSelection
from neurun_viz.core.support.text import format_plural

_BAND_SIZE = 140
_BOUNDARY_MARGIN = 40
"""The maximum distance of a band boundary from a multiple of _BAND_SIZE."""
_MAX_EDGE_LENGTH = 40
"""In a graph of several bands, an edge that spans more nodes than this becomes two stubs."""
_MAX_NODE_EDGES = 32
"""Per side of a node. One extra stub shows the number of omitted edges."""
_LENGTH_BUDGET = 2500
_EDGE_BUDGET = 600
"""dot slows down above this many edges in a band, so later nodes get fewer edges."""


class BandPartition:
    def __init__(self, selection: GraphSelection) -> None:
        self.selection = selection
        depth = selection.view.fold
        self.items: Sequence[Item] = selection.operations
        if depth is not None:
            self.items = fold_operations(selection, depth)
        elif round(len(self.items) / _BAND_SIZE) > 1:
            self.items = _compute_drawing_order(selection)
        self.item_positions: dict[int | None, int] = {
            index: position for position, item in enumerate(self.items) for index in get_item_operations(item)
        }
        """The item position for each operation index."""
        self.band_count = max(1, round(len(self.items) / _BAND_SIZE))
        self._boundaries = {0: 0, self.band_count: len(self.items)}
        self._last_uses: dict[int, int] = {}

    def find_band(self, operation: int) -> int | None:
        position = self.item_positions.get(operation)
        if position is None:
            return None
        nearest = min(round(position / _BAND_SIZE), self.band_count)
        return nearest if position >= self._find_boundary(nearest) else nearest - 1

    def build_band(self, index: int) -> Band:
        positions = range(self._find_boundary(index), self._find_boundary(index + 1))
        builder = _BandBuilder(self, positions)
        if index == 0:
            builder.add_unconnected_operands()
        for position in positions:
            builder.add_item(position)
        _bundle_fold_edges(builder.band)
        if self.band_count > 1:
            builder.band.title = f"part {index + 1} of {self.band_count}"
        return builder.band

    def get_item_operands(self, position: int) -> tuple[list[Operand], list[Operand]]:
        """Return the non-constant external inputs and the outputs of the item at `position`."""
        graph = self.selection.graph
        operations = [graph.operations[index] for index in get_item_operations(self.items[position])]
        reads = {i: graph.operands[i] for op in operations for i in op.inputs if i is not None}
        writes = {i: graph.operands[i] for op in operations for i in op.outputs if i is not None}
        if len(operations) > 1:
            reads = {i: operand for i, operand in reads.items() if i not in writes}
        return [operand for operand in reads.values() if not operand.is_constant], list(writes.values())

    def _find_boundary(self, index: int) -> int:
        """Return the start of band `index`: the position within the margin with the fewest live operands."""
        if index not in self._boundaries:
            window = range(index * _BAND_SIZE - _BOUNDARY_MARGIN, index * _BAND_SIZE + _BOUNDARY_MARGIN)
            live = list(accumulate(map(self._compute_live_delta, window)))
            best = min(range(len(window)), key=lambda i: (live[i], abs(i - _BOUNDARY_MARGIN)))
            self._boundaries[index] = window[best] + 1
        return self._boundaries[index]

    def _compute_live_delta(self, position: int) -> int:
        reads, writes = self.get_item_operands(position)
        defined_count = sum(self._find_last_use(operand) > position for operand in writes)
        return defined_count - sum(
            operand.definition in self.item_positions and self._find_last_use(operand) == position for operand in reads
        )

    def _find_last_use(self, operand: Operand) -> int:
        if operand.index not in self._last_uses:
            use_positions = (self.item_positions.get(use.operation, -1) for use in operand.uses)
            self._last_uses[operand.index] = max(use_positions, default=-1)
        return self._last_uses[operand.index]


def _compute_drawing_order(selection: GraphSelection) -> Sequence[int]:
    """Return execution order, with side chains that run long before their consumer moved next to it.

    Some exporters emit hundreds of such chains first, which would fill the first bands with stubs.
    """
    operations, operands = selection.graph.operations, selection.graph.operands
    first_uses: dict[int | None, int] = {}
    deferred = set()
    for index in reversed(selection.operations):
        position = selection.positions[index]
        if first_uses.get(index, position) - position > _MAX_EDGE_LENGTH:
            deferred.add(index)
            position = first_uses[index]
        for operand in operations[index].inputs:
            if operand is not None:
                producer = operands[operand].definition
                first_uses[producer] = min(position, first_uses.get(producer, position))
    if not deferred:
        return selection.operations
    order: list[int] = []
    for root in [index for index in selection.operations if index not in deferred]:
        stack = [(root, iter(selection.get_operands(operations[root].inputs)))]
        while stack:
            producers = (operand.definition for operand in stack[-1][1])
            if (producer := next((candidate for candidate in producers if candidate in deferred), None)) is None:
                order.append(stack.pop()[0])
            else:
                deferred.remove(producer)
                stack.append((producer, iter(selection.get_operands(operations[producer].inputs))))
    return order


class _BandBuilder:
    def __init__(self, bands: BandPartition, positions: range) -> None:
        self.bands, self.positions, self.selection = bands, positions, bands.selection
        self.graph = self.selection.graph
        self.band = Band(self.selection.zoom)
        self.outputs = set(self.graph.outputs)
        self.inputs = set(self.graph.inputs)
        self.max_edge_length = self._compute_max_edge_length()
        self.nodes_by_position: dict[int, int] = {}
        self.sources: dict[int, tuple[int, int]] = {}
        """By operand index: the latest terminal or stub node, and the item position it was created for."""

    def add_unconnected_operands(self) -> None:
        """Add graph inputs without a consumer, and graph outputs without a producer."""
        if len(self.selection.operations) < len(self.selection.order):
            return
        operands = [self.graph.operands[i] for i in dict.fromkeys((*self.graph.inputs, *self.graph.outputs))]
        unconnected = [o for o in operands if o.definition is None and (o.index in self.outputs or not o.uses)]
        for operand in unconnected[:_MAX_NODE_EDGES]:
            source = self._get_source_node(operand, 0)
            if operand.index in self.outputs:
                self._add_edge(source, self.band.add_node(self._build_terminal(operand, "output")), operand)
        self._add_overflow_stub(len(unconnected) - _MAX_NODE_EDGES, "unconnected operand")

    def add_item(self, position: int) -> None:
        item = self.bands.items[position]
        max_count = _MAX_NODE_EDGES if len(self.band.edges) < _EDGE_BUDGET else 3
        reads, writes = self.bands.get_item_operands(position)
        tails = [(self._get_source_node(operand, position), operand) for operand in reads[:max_count]]
        overflow_stub = self._add_overflow_stub(len(reads) - max_count, "input")
        removed_operations = [] if isinstance(item, Fold) else self.selection.removed.get(item, [])[:max_count]
        removed = [self._add_removed_node(operation, position) for operation in removed_operations]
        node = self.nodes_by_position[position] = self.band.add_node(self._build_node(item))
        for tail, operand in tails:
            self._add_edge(tail, node, operand)
        if overflow_stub is not None:
            self.band.edges.append(Edge(overflow_stub, node, None))
        self.band.edges += [Edge(tail, node, None, effect="removed") for tail in removed]
        sinks = [(operand, sink) for operand in writes for sink in self._build_sink_nodes(operand, position)]
        for operand, sink in sinks[:max_count]:
            self._add_edge(node, self.band.add_node(sink), operand)
        if (overflow_stub := self._add_overflow_stub(len(sinks) - max_count, "output")) is not None:
            self.band.edges.append(Edge(node, overflow_stub, None))

    def _add_overflow_stub(self, omitted_count: int, noun: str) -> int | None:
        if omitted_count <= 0:
            return None
        title = f"and {format_plural(omitted_count, f'more {noun}')}"
        return self.band.add_node(SceneNode("stub", title, palette.MUTED))

    def _compute_max_edge_length(self) -> int:
        """Return the longest edge to draw, so that the total edge length stays within dot's budget."""
        lengths: dict[int, list[int]] = defaultdict(list)
        for position in self.positions:
            for operand in self.bands.get_item_operands(position)[0][:_MAX_NODE_EDGES]:
                producer = self.bands.item_positions.get(operand.definition)
                if producer is not None and self.positions.start <= producer < position:
                    lengths[operand.index].append(position - producer)
        limit = _MAX_EDGE_LENGTH if self.bands.band_count > 1 else len(self.positions)
        while sum(max((n for n in group if n <= limit), default=0) for group in lengths.values()) > _LENGTH_BUDGET:
            limit //= 2
        return limit

    def _is_drawn(self, producer: int | None, consumer: int | None) -> bool:
        """Whether an edge, rather than a pair of stubs, connects the items at these positions."""
        if producer is None or consumer is None:
            return False
        is_in_band = self.positions.start <= producer < consumer < self.positions.stop
        return is_in_band and consumer - producer <= self.max_edge_length

    def _get_source_node(self, operand: Operand, position: int) -> int:
        producer = self.bands.item_positions.get(operand.definition)
        if producer is not None and self._is_drawn(producer, position):
            return self.nodes_by_position[producer]
        if operand.index not in self.sources or position - self.sources[operand.index][1] > self.max_edge_length:
            if operand.definition is None:
                node = self._build_terminal(operand, self._classify_source(operand))
            else:
                node = self._build_stub(operand, "from", operand.definition)
            self.sources[operand.index] = self.band.add_node(node), position
        return self.sources[operand.index][0]

    def _classify_source(self, operand: Operand) -> str:
        if operand.index in self.graph.captures:
            return "outer"
        if operand.index in self.inputs:
            return "input"
        return "variable" if operand.is_variable else "constant" if operand.is_constant else "unwritten"

    def _build_sink_nodes(self, operand: Operand, position: int) -> list[SceneNode]:
        sinks = [self._build_terminal(operand, "output")] if operand.index in self.outputs else []
        consumers = {use.operation: self.bands.item_positions.get(use.operation) for use in operand.uses}
        distant = [i for i, head in consumers.items() if head != position and not self._is_drawn(position, head)]
        if distant:
            first = min(distant, key=self.selection.positions.__getitem__)
            sinks.append(self._build_stub(operand, "to", first, len(distant) - 1))
        return sinks

    def _add_edge(self, tail: int, head: int, operand: Operand) -> None:
        label = format_operand_label(self.selection, operand)
        note = format_operand_note(self.selection, operand)
        effect = self.selection.operand_effects.get(operand.index)
        self.band.edges.append(Edge(tail, head, operand.index, label, note, effect))

    def _add_removed_node(self, operation: Operation, position: int) -> int:
        sources = self.selection.get_operands(i for i in operation.inputs[:1] if i in self.graph.operands)
        tails = [self._get_source_node(operand, position) for operand in sources]
        identifier = f"{self.selection.prefix}#{operation.index}"
        removed_node = self.band.add_node(
            SceneNode("operation", sanitize_label(operation.type, 30), palette.MUTED, identifier, effect="removed")
        )
        self.band.edges += [Edge(tail, removed_node, None, effect="removed") for tail in tails]
        return removed_node

    def _build_terminal(self, operand: Operand, role: str) -> SceneNode:
        name = sanitize_label(operand.name, 44 if self.selection.zoom is Zoom.FULL else 22, keep_end=True)
        identifier = f"{role} {self.selection.prefix}%{operand.index}"
        tooltip = sanitize_label(operand.name, 200, keep_end=True)
        return SceneNode("terminal", name, palette.MUTED, identifier, operand=operand.index, tooltip=tooltip)

    def _build_stub(self, operand: Operand, direction: str, operation: int, extra_count: int = 0) -> SceneNode:
        prefix = self.selection.prefix
        title = f"{direction} {prefix}#{operation}" + (f" +{extra_count:,}" if extra_count else "")
        tooltip = sanitize_label(operand.name, 200, keep_end=True)
        identifier = f"{prefix}%{operand.index}"
        return SceneNode(
            "stub", title, palette.MUTED, identifier, operand=operand.index, target_operation=operation, tooltip=tooltip
        )

    def _build_node(self, item: Item) -> SceneNode:
        selection = self.selection
        if not isinstance(item, Fold):
            return build_operation_node(selection, self.graph.operations[item])
        operations = [self.graph.operations[index] for index in item.operations]
        details = [Detail("", format_plural(len(operations), "operation"))]
        if selection.zoom >= Zoom.NORMAL:
            common = Counter(operation.type for operation in operations).most_common(3)
            details += [Detail(f"{count:,}×", sanitize_label(type, 28)) for type, count in common]
        regions = {format_region(selection, index) for index in item.operations}
        repeats = f" ×{item.repeat_count:,}" if item.repeat_count > 1 else ""
        return SceneNode(
            "fold",
            sanitize_label(item.name, 32, keep_end=True) + repeats,
            palette.FOLD,
            details=tuple(details) if selection.zoom >= Zoom.COMPACT else (),
            operations=item.operations,
            fold_key=item.key,
            region=regions.pop() if len(regions) == 1 else "",
            effect=None if selection.operation_effects.keys().isdisjoint(item.operations) else "changed",
            has_problem=any(map(selection.get_errors, operations)),
            tooltip=f"{selection.prefix}#{item.operations[0]} to {selection.prefix}#{item.operations[-1]}",
        )


def _bundle_fold_edges(band: Band) -> None:
    """Merge the outgoing edges of each fold that has more than two outputs."""
    outputs: dict[int, set[int | None]] = defaultdict(set)
    for edge in band.edges:
        if band.nodes[edge.tail].kind == "fold":
            outputs[edge.tail].add(edge.operand)
    labels = {tail: format_plural(len(operands), "operand") for tail, operands in outputs.items() if len(operands) > 2}
    if labels:
        if band.zoom is Zoom.OVERVIEW:
            labels = dict.fromkeys(labels, "")
        edges = (Edge(e.tail, e.head, None, labels[e.tail]) if e.tail in labels else e for e in band.edges)
        band.edges = list(dict.fromkeys(edges))
