"""Collapses name scopes and repeated blocks into single nodes (folds)."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby

from neurun_viz.core.render.scene.describe import get_operation_name
from neurun_viz.core.render.scene.graph_selection import GraphSelection

_MAX_BLOCK_LENGTH = 24
_MIN_REPEATED_OPERATIONS = 4
_ROOT_SCOPE_FRACTION = 0.9

Scope = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Fold:
    key: str
    name: str
    operations: tuple[int, ...]
    repeat_count: int = 1


Item = int | Fold
"""An operation index or a fold; each item becomes one node."""


def get_item_operations(item: Item) -> tuple[int, ...]:
    return item.operations if isinstance(item, Fold) else (item,)


def fold_operations(selection: GraphSelection, depth: int) -> list[Item]:
    """Each fold is contiguous in a topological order, so folding introduces no cycle."""
    scopes = _assign_scopes(selection, depth)
    items: list[Item] = []
    for scope, run in groupby(_order_by_scope(selection, scopes), scopes.__getitem__):
        operations = tuple(run)
        key = "/".join(scope)
        items += [Fold(key, key, operations)] if scope and len(operations) > 1 else operations
    return _collapse_repeats(selection, items)


def _get_scope_path(selection: GraphSelection, index: int) -> Scope:
    operations = selection.graph.operations
    operation = operations[index]
    if operation.origin is not None:
        operation = operations.get(operation.origin, operation)
    # TFLite joins the names of fused operations with semicolons.
    name = get_operation_name(selection, operation)[:1000].partition(";")[0]
    return tuple(filter(None, name.split("/" if "/" in name else ".")))[:-1]


def _assign_scopes(selection: GraphSelection, depth: int) -> dict[int, Scope]:
    """Return the fold scope for each operation index; an empty scope means not folded."""
    if depth <= 0:
        return dict.fromkeys(selection.operations, ())
    paths = {index: _get_scope_path(selection, index) for index in selection.operations}
    counts = Counter(paths.values())
    sizes: Counter[Scope] = Counter()
    for path, count in counts.items():
        sizes.update({path[:length]: count for length in range(1, len(path) + 1)})
    scoped_count = counts.total() - counts[()]

    def choose_scope(path: Scope) -> Scope:
        remaining = depth
        for length in range(1, len(path) + 1):
            # A scope that contains almost the whole model, such as "model/", does not count as a level.
            remaining -= sizes[path[:length]] < _ROOT_SCOPE_FRACTION * scoped_count
            if remaining <= 0 and "/".join(path[:length]) not in selection.view.expanded_folds:
                return path[:length]
        return path if 0 < remaining < depth and "/".join(path) not in selection.view.expanded_folds else ()

    chosen = {path: choose_scope(path) for path in counts}
    return {index: chosen[path] for index, path in paths.items()}


def _order_by_scope(selection: GraphSelection, scopes: dict[int, Scope]) -> list[int]:
    """Return a topological order that schedules all ready operations of a scope before leaving it."""
    graph, position = selection.graph, selection.positions
    consumers: dict[int, list[int]] = defaultdict(list)
    in_degrees = dict.fromkeys(scopes, 0)
    ready: dict[Scope, list[int]] = defaultdict(list)
    for index in scopes:
        for operand in selection.get_operands(graph.operations[index].inputs):
            producer = operand.definition
            if producer is not None and producer in scopes and position[producer] < position[index]:
                consumers[producer].append(index)
                in_degrees[index] += 1
        if not in_degrees[index]:
            ready[scopes[index]].append(position[index])
    order: dict[int, None] = {}
    for first in scopes:
        if first in order:
            continue
        # `first` is the earliest unscheduled operation, so it is at the top of its scope's ready heap.
        heap = ready[scopes[first]]
        while heap:
            index = selection.order[heapq.heappop(heap)]
            order[index] = None
            for consumer in consumers[index]:
                in_degrees[consumer] -= 1
                if not in_degrees[consumer]:
                    heapq.heappush(ready[scopes[consumer]], position[consumer])
            if not scopes[first]:
                break
    return list(order)


def _collapse_repeats(selection: GraphSelection, items: list[Item]) -> list[Item]:
    operations = selection.graph.operations
    item_types = [tuple(sorted(operations[index].type for index in get_item_operations(item))) for item in items]
    signature_ids = {types: position for position, types in enumerate(item_types)}
    signatures = [signature_ids[types] for types in item_types]
    result: list[Item] = []
    start = 0
    while start < len(items):
        period, repeats = _find_repetition(signatures, start)
        run = items[start : start + period * repeats]
        operation_indices = tuple(index for item in run for index in get_item_operations(item))
        key = f"×{operation_indices[0]}"
        if repeats == 1 or len(operation_indices) < _MIN_REPEATED_OPERATIONS or key in selection.view.expanded_folds:
            result += run
        else:
            ends = (run[0], run[period - 1])[:period]
            names = [end.name if isinstance(end, Fold) else operations[end].type for end in ends]
            result.append(Fold(key, " … ".join(names), operation_indices, repeats))
        start += len(run)
    return result


def _find_repetition(signatures: list[int], start: int) -> tuple[int, int]:
    """Return the period and repeat count of the longest repetition that begins at `start`."""
    best = 1, 1
    for period in range(1, min(_MAX_BLOCK_LENGTH, (len(signatures) - start) // 2) + 1):
        end = start + period
        while end < len(signatures) and signatures[end] == signatures[end - period]:
            end += 1
        repeats = (end - start) // period
        if repeats > 1 and period * repeats > best[0] * best[1]:
            best = period, repeats
    return best
