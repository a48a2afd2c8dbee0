"""Reduces edge bends. Among layouts of equal edge length, dot returns an arbitrary one."""

from collections import defaultdict


def straighten_edges(
    ranks: list[list[int]], columns: list[int], widths: list[int], edges: list[tuple[int, int]], node_count: int
) -> None:
    """Update `columns` in place, keeping each rank's order. Vertices from `node_count` on are virtual."""
    positions = {vertex: (rank, position) for rank in ranks for position, vertex in enumerate(rank)}
    predecessors: dict[int, list[int]] = defaultdict(list)
    successors: dict[int, list[int]] = defaultdict(list)
    for tail, head in edges:
        predecessors[head].append(tail)
        successors[tail].append(head)

    def is_free(vertex: int, x: int) -> bool:
        rank, position = positions[vertex]
        for side in (-1, 1):
            if 0 <= position + side < len(rank):
                neighbor = rank[position + side]
                if side * (columns[neighbor] - x) <= (widths[vertex] + widths[neighbor]) // 2:
                    return False
        return True

    _align_merge_nodes(ranks, columns, predecessors, node_count)

    # Align the endpoints of each one-to-one edge, unless that bends another edge.
    for tail, head in edges:
        if max(tail, head) >= node_count or len(successors[tail]) > 1 or len(predecessors[head]) > 1:
            continue
        for moved, fixed, neighbors in ((head, tail, successors[head]), (tail, head, predecessors[tail])):
            is_aligned = any(columns[other] == columns[moved] for other in neighbors)
            if not is_aligned and is_free(moved, columns[fixed]):
                columns[moved] = columns[fixed]

    # Align each chain of virtual nodes with its producer or consumer, if that column is free.
    for tail, head in edges:
        if not tail < node_count <= head:
            continue
        chain = [head]
        while following := [vertex for vertex in successors[chain[-1]] if vertex >= node_count]:
            chain += following
        for x in (columns[tail], columns[successors[chain[-1]][0]], columns[head], columns[chain[-1]]):
            if all(is_free(vertex, x) for vertex in chain):
                for vertex in chain:
                    columns[vertex] = x
                break


def _align_merge_nodes(
    ranks: list[list[int]], columns: list[int], predecessors: dict[int, list[int]], node_count: int
) -> None:
    """Align each merge node with its fork node, so that consecutive blocks do not drift sideways."""
    shift, main_column = 0, None
    for rank in ranks:
        if len(rank) == 1 and rank[0] < node_count:
            sources = [columns[tail] for tail in predecessors[rank[0]]]
            if main_column is not None and sources and min(sources) <= main_column <= max(sources):
                shift = main_column - columns[rank[0]]
            main_column = columns[rank[0]] + shift
        for vertex in rank:
            columns[vertex] += shift
