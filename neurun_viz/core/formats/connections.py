"""How the models of an nnpackage are connected: `pkg-inputs`, `pkg-outputs` and `model-connect`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from neurun_viz.core.ir import Model
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import format_plural

_KEYS = ("pkg-inputs", "pkg-outputs", "model-connect")
_PORT = re.compile(r"\s*(\d{1,9})\s*:\s*(\d{1,9})\s*:\s*(\d{1,9})\s*")

type Stage = tuple[int, int]
"""A model's position in `models`, and the index of the subgraph that is called."""


class Port(NamedTuple):
    """An input or output of a stage."""

    model: int
    subgraph: int
    position: int

    @property
    def stage(self) -> Stage:
        return self.model, self.subgraph

    def __str__(self) -> str:
        return f"{self.model}:{self.subgraph}:{self.position}"


@dataclass(frozen=True)
class Connections:
    inputs: list[Port]
    outputs: list[Port]
    sources: Mapping[Port, Port]
    """By input port: the output port that feeds it."""
    manifest_name: str

    def make_error(self, message: str, hint: str | None = None) -> ModelError:
        return ModelError(f"{self.manifest_name}: {message}", hint=hint)


def read_connections(manifest: Mapping[str, Any], model_names: Sequence[str], manifest_name: str) -> Connections:
    if not any(manifest.get(key) for key in _KEYS):
        raise ModelError(
            f"{manifest_name} lists {len(model_names)} models, but does not connect them",
            hint=f"Add {', '.join(_KEYS)}, or select one model with {format_option('signature')}: "
            f"{', '.join(model_names[:8])}.",
        )

    def read_list(value: Any, key: str) -> list[Any]:
        if not isinstance(value, list):
            raise ModelError(f"{manifest_name}: {key} must be a list, got {value!r:.60}")
        return value

    def read_port(value: Any, key: str) -> Port:
        if not (match := isinstance(value, str) and _PORT.fullmatch(value)):
            raise ModelError(f'{manifest_name}: {key} expects "MODEL:SUBGRAPH:POSITION", got {value!r:.60}')
        return Port(*map(int, match.groups()))

    def read_ports(value: Any, key: str) -> list[Port]:
        return [read_port(item, key) for item in read_list(value, key)]

    inputs, outputs = (read_ports(manifest.get(key, []), key) for key in _KEYS[:2])
    if not outputs:
        raise ModelError(f"{manifest_name}: pkg-outputs is missing or empty")
    edges: list[tuple[Port, Port]] = []
    for entry in read_list(manifest.get("model-connect", []), "model-connect"):
        if not (isinstance(entry, dict) and {"from", "to"} <= entry.keys()):
            raise ModelError(f'{manifest_name}: model-connect expects "from" and "to", got {entry!r:.60}')
        source = read_port(entry["from"], '"from" of model-connect')
        edges += ((port, source) for port in read_ports(entry["to"], '"to" of model-connect'))
    connected: set[Port] = set()
    for port in (*inputs, *(port for port, _ in dict.fromkeys(edges))):
        if port in connected:
            raise ModelError(f"{manifest_name}: input {port} has two sources in pkg-inputs and model-connect")
        connected.add(port)
    return Connections(inputs, outputs, dict(edges), manifest_name)


def sort_stages(connections: Connections, models: Sequence[Model]) -> list[Stage]:
    """Check the connections against the models, and return the stages in execution order."""
    inputs = {*connections.inputs, *connections.sources}
    outputs = {*connections.outputs, *connections.sources.values()}
    for role, ports in (("input", inputs), ("output", outputs)):
        for port in sorted(ports):
            if message := _find_range_error(port, role, models):
                raise connections.make_error(f"{role} {port} does not exist: {message}")
    stages = {port.stage for port in inputs | outputs}
    stages |= {(model_index, 0) for model_index in set(range(len(models))) - {model for model, _ in stages}}
    sorter: TopologicalSorter[Stage] = TopologicalSorter()
    for stage in sorted(stages):
        sorter.add(stage)
        model = models[stage[0]]
        graph = model.graphs[stage[1]]
        for position, index in enumerate(graph.inputs):
            if (port := Port(*stage, position)) not in inputs:
                raise connections.make_error(
                    f"input {port} ({graph.keys[index]} of {model.name}) is not connected",
                    hint='List it in pkg-inputs, or under "to" in model-connect.',
                )
            if port in connections.sources:
                sorter.add(stage, connections.sources[port].stage)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        cycle = " → ".join(f"{model}:{subgraph}" for model, subgraph in error.args[1])
        raise connections.make_error(f"model-connect has the cycle {cycle}") from None


def _find_range_error(port: Port, role: str, models: Sequence[Model]) -> str | None:
    if port.model >= len(models):
        return f"the package has {format_plural(len(models), 'model')}"
    model = models[port.model]
    if port.subgraph >= len(model.graphs):
        return f"{model.name} has {format_plural(len(model.graphs), 'subgraph')}"
    graph = model.graphs[port.subgraph]
    count = len(graph.inputs if role == "input" else graph.outputs)
    return f"that subgraph of {model.name} has {format_plural(count, role)}" if port.position >= count else None
