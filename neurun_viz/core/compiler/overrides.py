"""Parses and validates backend overrides such as CONV_2D=cpu, 12=cpu, g2#5=cpu and *=cpu."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from neurun_viz.core.compiler.target import Override, TargetError, normalize_name
from neurun_viz.core.formats.tflite.schema import get_enum_names
from neurun_viz.core.ir import Model
from neurun_viz.core.ops import registry
from neurun_viz.core.support.errors import UnknownNameError

_OPERATION_INDEX = re.compile(r"(?:g([0-9]{1,18})#|#)?([0-9]{1,18})", re.IGNORECASE)


def parse_overrides(texts: Iterable[str], backends: Collection[str], source: str = "") -> list[Override]:
    """Each of `texts` contains overrides separated by commas or semicolons."""
    parts = (part.strip() for text in texts for part in re.split("[,;]", text))
    return [_parse_override(part, backends, source) for part in parts if part]


def _parse_override(text: str, backends: Collection[str], source: str) -> Override:
    selector, _, backend = (part.strip() for part in text.rpartition("="))
    if not selector or not backend:
        raise TargetError(
            f"{_format_location(text, source)}: expected OPERATION=BACKEND",
            hint="For example: CONV_2D=cpu, 12=cpu or g2#5=cpu.",
        )
    if backend.lower() not in backends:
        raise UnknownNameError("backend", backend, backends, location=_format_location(text, source))
    text, backend = f"{selector}={backend.lower()}", backend.lower()
    if match := _OPERATION_INDEX.fullmatch(selector):
        graph = None if match[1] is None else int(match[1])
        return Override(text, backend, operation=int(match[2]), graph=graph, source=source)
    return Override(text, backend, type=None if selector == "*" else selector, source=source)


def _format_location(text: str, source: str) -> str:
    return f"{source}{': ' if source else ''}override {text!r}"


def check_overrides(overrides: Collection[Override], model: Model) -> Iterator[str]:
    """Raise for an unknown index or type. Yield a note for a valid type that `model` does not use."""
    types = {op.type for graph in model.graphs for op in graph.operations.values()} if overrides else set()
    keys = {normalize_name(name) for name in types}
    for override in overrides:
        location = _format_location(override.text, override.source)
        if override.operation is not None:
            _check_operation_index(override.graph, override.operation, model, location)
        elif override.type is not None and normalize_name(override.type) not in keys:
            check_operation_type(override.type, location, types)
            yield f"{location} has no effect: the model has no such operation"


def _check_operation_index(graph: int | None, operation: int, model: Model, location: str) -> None:
    graph = model.main if graph is None else graph
    if graph >= len(model.graphs):
        raise TargetError(f"{location}: graph g{graph} not found", hint=f"The last is g{len(model.graphs) - 1}.")
    operations, prefix = model.graphs[graph].operations, model.get_graph_prefix(graph)
    if operation not in operations:
        nearest = min(operations.values(), key=lambda other: abs(other.index - operation), default=None)
        hint = f"The nearest is {prefix}{nearest}." if nearest else None
        raise TargetError(f"{location}: operation {prefix}#{operation} not found", hint=hint)


def check_operation_type(name: str, location: str, model_types: Iterable[str] = ()) -> None:
    """Raise if no format defines the type `name`. Schemas are checked last, as onnx is slow to import."""
    if normalize_name(name) not in _get_defined_types() and normalize_name(name) not in _get_schema_types():
        known = sorted({*_get_defined_types().values(), *_get_schema_types().values()})
        # Suggestions ignore case and the last variant wins: the model's, or one in the case of `name`.
        known.sort(key=lambda other: other.isupper() == name.isupper())
        raise UnknownNameError("operation type", name, [*known, *model_types], location=location)


@cache
def _get_defined_types() -> dict[str, str]:
    return {normalize_name(definition.type): definition.type for definition in registry.iter_definitions()}


@cache
def _get_schema_types() -> dict[str, str]:
    import onnx.defs

    names = [schema.name for schema in onnx.defs.get_all_schemas()]
    names += get_enum_names("BuiltinOperator").values()
    return {normalize_name(name): name for name in names}
