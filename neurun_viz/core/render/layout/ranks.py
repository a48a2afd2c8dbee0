"""Assigns a band's nodes to ranks, and has Graphviz order and position each rank.

An operand gets one virtual node in each rank that it crosses, shared by all its consumers.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median_low

from neurun_viz.core.render.layout.dot_layout import compute_columns
from neurun_viz.core.render.layout.straightening import straighten_edges
from neurun_viz.core.render.scene.elements import Band, Edge


@dataclass
class EdgeSegment:
    """The part of an operand's edges between two adjacent ranks."""

    edge: Edge
    tail: int
    heads: list[int] = field(default_factory=list)
    tail_column: int = 0
    head_columns: list[int] = field(default_factory=list)


@dataclass
class RankLayout:
    """Vertex indices cover the band's nodes, followed by the virtual nodes."""

    ranks: list[list[int]]
    columns: list[int]
    """The center column of each vertex."""
    segments: list[list[EdgeSegment]]
    """The outgoing segments of each rank."""


def compute_layout(band: Band, node_widths: list[int], widths: list[int]) -> RankLayout:
    """All widths are odd column counts. `widths` is `node_widths` plus each node's margin."""
    vertex_ranks = _assign_ranks(band)
    node_count = len(vertex_ranks)
    segments: dict[tuple[int, int | None, int], EdgeSegment] = {}
    for edge in band.edges:
        vertex = edge.tail
        for rank in range(vertex_ranks[edge.tail], vertex_ranks[edge.head]):
            segment = segments.setdefault((edge.tail, edge.operand, rank), EdgeSegment(edge, vertex))
            if rank + 1 == vertex_ranks[edge.head]:
                segment.heads.append(edge.head)
            elif next_segment := segments.get((edge.tail, edge.operand, rank + 1)):
                vertex = next_segment.tail
            else:
                vertex = len(vertex_ranks)
                vertex_ranks.append(rank + 1)
                segment.heads.append(vertex)
    widths = widths + [1] * (len(vertex_ranks) - node_count)

    def get_weight(tail: int, head: int) -> int:
        """Edges between virtual nodes have the highest priority to be straight, then those of operations."""
        if tail >= node_count or head >= node_count:
            return 8 if min(tail, head) >= node_count else 1
        return 2 if "stub" in (band.nodes[tail].kind, band.nodes[head].kind) else 4

    edges = [(segment.tail, head) for segment in segments.values() for head in segment.heads]
    columns = compute_columns(widths, ((*edge, get_weight(*edge)) for edge in edges))

    ranks: list[list[int]] = [[] for _ in range(max(vertex_ranks, default=-1) + 1)]
    for vertex in sorted(range(len(vertex_ranks)), key=columns.__getitem__):
        row = ranks[vertex_ranks[vertex]]
        if row:
            # Rounding to cells can make adjacent vertices overlap.
            columns[vertex] = max(columns[vertex], columns[row[-1]] + (widths[row[-1]] + widths[vertex]) // 2 + 1)
        row.append(vertex)
    straighten_edges(ranks, columns, widths, edges, node_count)
    outgoing: list[list[EdgeSegment]] = [[] for _ in ranks]
    for (_, _, rank), segment in segments.items():
        outgoing[rank].append(segment)
    max_offsets = [max(0, width // 2 - 2) for width in node_widths] + [0] * (len(vertex_ranks) - node_count)
    for rank_segments in outgoing:
        _assign_tail_ports(rank_segments, columns, max_offsets)
        _assign_head_ports(rank_segments, columns, max_offsets)
    return RankLayout(ranks, columns, outgoing)


def _assign_tail_ports(segments: list[EdgeSegment], columns: list[int], max_offsets: list[int]) -> None:
    """`max_offsets` is the maximum distance of a port from the center of each vertex."""
    by_tail: dict[int, list[EdgeSegment]] = defaultdict(list)
    for segment in segments:
        by_tail[segment.tail].append(segment)
    for tail, outgoing in by_tail.items():
        outgoing.sort(key=lambda segment: median_low(columns[head] for head in segment.heads))
        gap_count = len(outgoing) - 1
        step = gap_count and max(1, min(8, 2 * max_offsets[tail] // gap_count))
        for position, segment in enumerate(outgoing):
            segment.tail_column = columns[tail] - step * gap_count // 2 + position * step


def _assign_head_ports(segments: list[EdgeSegment], columns: list[int], max_offsets: list[int]) -> None:
    """Align each head port with its tail port where the node is wide enough."""
    incoming: dict[int, list[tuple[EdgeSegment, int]]] = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: segment.tail_column):
        segment.head_columns = [0] * len(segment.heads)
        for position, head in enumerate(segment.heads):
            incoming[head].append((segment, position))
    for head, ports in incoming.items():
        center, max_offset = columns[head], max_offsets[head]
        low, high = center - max_offset, center + max_offset
        inset = 0 if len(ports) == 1 else max_offset * 2 // 3
        tail_columns = [segment.tail_column for segment, _ in ports]
        preferred_columns = [x if low <= x <= high else center + (inset if x > high else -inset) for x in tail_columns]
        for index in range(1, len(preferred_columns)):
            preferred_columns[index] = max(preferred_columns[index], preferred_columns[index - 1] + 2)
        for (segment, position), x in zip(reversed(ports), reversed(preferred_columns), strict=True):
            segment.head_columns[position] = min(x, high)
            high = segment.head_columns[position] - 2


def _assign_ranks(band: Band) -> list[int]:
    predecessors: dict[int, set[int]] = defaultdict(set)
    successors: dict[int, set[int]] = defaultdict(set)
    for edge in band.edges:
        predecessors[edge.head].add(edge.tail)
        successors[edge.tail].add(edge.head)
    nodes = range(len(band.nodes))
    ranks: list[int] = []
    for node in nodes:
        ranks.append(max((ranks[tail] + 1 for tail in predecessors[node]), default=0))
    # Move side chains down to their consumers, then move each node up to just below its producers.
    for node in reversed(nodes):
        if successors[node]:
            ranks[node] = min(ranks[head] for head in successors[node]) - 1
    for node in nodes:
        if predecessors[node]:
            ranks[node] = max(ranks[tail] for tail in predecessors[node]) + 1
    return ranks
