"""Model-local functions: lookup, expansion size and attribute binding."""

from collections.abc import Iterable, Iterator

from neurun_viz.core.formats.onnx.attributes import get_subgraphs
from neurun_viz.core.formats.onnx.messages import DEFAULT_DOMAIN, decode_string, proto
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.limits import Limits

_FunctionKey = tuple[str, str, str]


class LocalFunctions:
    def __init__(self, functions: Iterable[proto.FunctionProto], limits: Limits) -> None:
        self._by_key = {(f.domain or DEFAULT_DOMAIN, f.name, f.overload): f for f in functions}
        self._limits = limits
        self._sizes: dict[_FunctionKey, tuple[int, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def find_callee(self, node: proto.NodeProto) -> proto.FunctionProto | None:
        return self._by_key.get(_get_function_key(node))

    def compute_expanded_size(self, node: proto.NodeProto, callers: tuple[_FunctionKey, ...] = ()) -> tuple[int, int]:
        """Return the node count and graph count of the expanded call, to check limits before expanding."""
        key = _get_function_key(node)
        if key in callers:
            raise ModelError(f"the function {decode_string(node.op_type)!r} calls itself")
        if key in self._by_key and key not in self._sizes:
            self._limits.check("nesting", len(callers) + 1, "depth of subgraphs and function calls")
            inner = _iterate_nested_nodes(self._by_key[key].node)
            sizes = [self.compute_expanded_size(call, (*callers, key)) for call in inner]
            self._sizes[key] = sum(1 + nodes for nodes, _ in sizes), 1 + sum(graphs for _, graphs in sizes)
        return self._sizes.get(key, (0, 0))


def bind_attributes(function: proto.FunctionProto, call: proto.NodeProto) -> proto.FunctionProto:
    """Return a copy with each attribute reference replaced by the call's value or the default, or removed."""
    values = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    bound = proto.FunctionProto()
    bound.CopyFrom(function)
    for node in list(_iterate_nested_nodes(bound.node)):
        for position in reversed(range(len(node.attribute))):
            attribute = node.attribute[position]
            name, reference = decode_string(attribute.name), attribute.ref_attr_name
            if reference and reference in values:
                attribute.CopyFrom(values[reference])
                attribute.name = name
            elif reference:
                del node.attribute[position]
    return bound


def _get_function_key(node: proto.NodeProto) -> _FunctionKey:
    return node.domain or DEFAULT_DOMAIN, node.op_type, node.overload


def _iterate_nested_nodes(nodes: Iterable[proto.NodeProto]) -> Iterator[proto.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in get_subgraphs(attribute).values():
                yield from _iterate_nested_nodes(graph.node)
