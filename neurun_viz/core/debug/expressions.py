"""User-typed numpy expressions over operands. Names from a model are looked up, never evaluated."""

import ast
import builtins
import keyword
import re
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from neurun_viz.core.ir import OperationRef
from neurun_viz.core.kernels.precision import upcast_to_native
from neurun_viz.core.replay.names import NameResolver
from neurun_viz.core.replay.timeline import NamedValue, NoValueError, Timeline
from neurun_viz.core.support.errors import NeurunError, UnknownNameError
from neurun_viz.core.tensors.slicing import parse_index
from neurun_viz.core.tensors.values import get_real_values

_PYTHON_NAMES = ("len", "int", "float", "bool", "range", "slice", "tuple", "list")
_TOKEN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')
      | `(?P<quoted>[^`]+)`
      | (?P<number>(?:\bg\d+)?%\d+)
      | \[(?P<axes>\s*(?:[-\d:.\s]*,\s*)*\w+\s*=(?!=)[-\w\s:,=.]*)\]""",
    re.VERBOSE,
)
_SLOT = re.compile(r"(in|out)(\d+)|out")
_HELPERS = {"np", "real", "_axes", "_wide"}
# After a value, % is the remainder.
_ENDS_IN_VALUE = re.compile(r"(?:[)\]`]|\b(?!(?:and|or|not|if|else|in|is)\b)\w+|\d\.)\s*$")


def is_reserved(name: str) -> bool:
    """Return whether an operand with the identifier `name` needs backticks."""
    return keyword.iskeyword(name) or name in _HELPERS or name[0] == "_" or bool(_SLOT.fullmatch(name))


class Expression:
    """Operands are %40, g2%7, a plain name, any name in backticks, or an operation's `out` and `in0`."""

    def __init__(self, text: str, names: NameResolver | None = None) -> None:
        """With `names`, an unknown operand is rejected immediately."""
        self.text = text.strip()
        self._references: dict[str, str] = {}
        source = _TOKEN.sub(self._translate_token, self.text)
        try:
            tree = ast.parse(source, mode="eval")
        except (SyntaxError, ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise NeurunError(
                f"cannot parse {self.text!r}: {reason}", hint="Put names with other characters in `backticks`."
            ) from error
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                _check_attribute(node)
        name_nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
        self._names = {n.id for n in name_nodes} - {n.id for n in name_nodes if isinstance(n.ctx, ast.Store)}
        self._tree: ast.expr = _OperandCallTransformer().visit(tree).body
        if names is not None:
            self._check_names(names)

    @property
    def uses_operation_slots(self) -> bool:
        return any(_SLOT.fullmatch(name) for name in self._names)

    def evaluate(self, timeline: Timeline, operation: OperationRef | None) -> Any:
        return self._evaluate(self._tree, timeline, operation)

    def resolve_target(self, timeline: Timeline, operation: OperationRef | None) -> tuple[NamedValue, Any] | None:
        """Return the operand and index if the expression is an operand or a slice of one, else None."""
        node = self._tree
        base = node.value if isinstance(node, ast.Subscript) else node
        if not isinstance(base, ast.Name) or (named_value := self._resolve_name(base.id, timeline, operation)) is None:
            return None
        if not isinstance(node, ast.Subscript):
            return named_value, ...
        index = ast.Subscript(ast.Name("_index"), node.slice)
        return named_value, self._evaluate(index, timeline, operation)

    def _translate_token(self, match: re.Match[str]) -> str:
        if match["text"] is not None:
            return match[0]
        if match["axes"] is not None:
            return f"[_axes({match['axes']!r})]"
        if match[0].startswith("%") and _ENDS_IN_VALUE.search(match.string[: match.start()]):
            return match[0]
        placeholder = f"_operand{len(self._references)}"
        self._references[placeholder] = match["quoted"] or match["number"]
        return placeholder

    def _check_names(self, names: NameResolver) -> None:
        for name in self._names:
            text = self._references.get(name, name)
            is_known = name in _HELPERS or _SLOT.fullmatch(name) or _find_function(name) is not None
            if not is_known and text not in names.resources:
                self._require_operand(names, text)

    def _require_operand(self, names: NameResolver, text: str) -> None:
        try:
            names.find_operand(text)
        except UnknownNameError as error:
            keys = [*names.keys, *names.resources]
            if unquoted := [key for key in keys if text in key and key in self.text]:
                raise NeurunError(f"write `{max(unquoted, key=len)}` in backticks here") from error
            raise UnknownNameError("name", text, [*keys, "out", "in0", "real", *np.__all__]) from error

    def _resolve_name(self, name: str, timeline: Timeline, operation: OperationRef | None) -> NamedValue | None:
        names, text = timeline.names, self._references.get(name, name)
        if (slot := _SLOT.fullmatch(name)) is not None:
            if operation is None:
                raise NoValueError(f"{name} needs an operation")
            node = names.get_operation(operation)
            indices = node.inputs if slot[1] == "in" else node.outputs
            index = next(iter(indices[int(slot[2] or 0) :]), None)
            if index is None:
                raise NoValueError(f"{names.format_operation(operation)} has no {name}")
            time = timeline.find_completion_step(operation) if slot[1] == "in" else None
            return timeline.get_operand_value((operation[0], index), time)
        is_known = name in self._references or name in names.keys or timeline.is_resource(name)
        return timeline.get_named_value(text) if is_known else None

    def _evaluate(self, node: ast.expr, timeline: Timeline, operation: OperationRef | None) -> Any:
        named_values: dict[str, NamedValue] = {}
        scope: dict[str, Any] = {
            "__builtins__": {"__import__": builtins.__import__},
            "_index": np.s_,
            "_wide": _widen_value,
            "np": np,
        }
        for name in self._names - _HELPERS:
            if (named_value := self._resolve_name(name, timeline, operation)) is not None:
                named_values[name], scope[name] = named_value, named_value.value
            elif (function := _find_function(name)) is not None:
                scope[name] = function
            else:
                raise UnknownNameError("name", name, [*timeline.names.keys, "out", "in0", "real", *np.__all__])

        def get_named_value(name: str | None) -> NamedValue:
            if name not in named_values:
                raise NeurunError("real() and named axes apply directly to an operand, as in real(%40)[C=3]")
            return named_values[name]

        scope["real"] = lambda name: get_real_values(get_named_value(name).operand, get_named_value(name).value)
        scope["_axes"] = lambda text, name: parse_index(text, (named := get_named_value(name)).value.shape, named.axes)
        code = compile(ast.fix_missing_locations(ast.Expression(node)), "<expression>", "eval")
        try:
            with np.errstate(all="ignore"):
                return eval(code, scope)
        except NeurunError:
            raise
        except Exception as error:
            raise NeurunError(f"{self.text}: {error}") from error


def _widen_value(value: Any) -> Any:
    """Widen a narrow integer or float type, so that arithmetic does not overflow."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    value = upcast_to_native(np.asarray(value))
    return value.astype(np.int64) if value.dtype.kind in "iu" and value.itemsize < 8 else value


def _check_attribute(node: ast.Attribute) -> None:
    """Reject an unknown attribute at parse time, before a breakpoint evaluates the expression."""
    if node.attr.startswith("_"):
        raise NeurunError("expressions cannot use attributes that start with an underscore")
    if isinstance(node.value, ast.Name) and node.value.id == "np":
        owner: Any = np
    elif _is_operand(node.value):
        owner = np.ndarray
    else:
        return
    if not hasattr(owner, node.attr):
        raise UnknownNameError("attribute", node.attr, (name for name in dir(owner) if name[0] != "_"))


def _is_operand(node: ast.expr) -> bool:
    if isinstance(node, ast.Name):
        return node.id.startswith("_operand") or _SLOT.fullmatch(node.id) is not None
    return _is_call_to(node, "real")


def _find_function(name: str) -> Callable[..., Any] | None:
    if name == "abs":
        return lambda value: np.abs(_widen_value(value))
    if name in _PYTHON_NAMES:
        return getattr(builtins, name)
    return getattr(np, name) if name in np.__all__ else None


class _OperandCallTransformer(ast.NodeTransformer):
    """Passes the operand's name to real() and named axes, and widens the terms of arithmetic."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        node.left, node.right = _insert_widening(node.left), _insert_widening(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub):
            node.operand = _insert_widening(node.operand)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (_is_call_to(node, "real") and len(node.args) == 1):
            return node
        (argument,) = node.args
        base = argument.value if isinstance(argument, ast.Subscript) else argument
        call = ast.Call(node.func, [_get_operand_name(base)])
        return ast.Subscript(call, argument.slice) if isinstance(argument, ast.Subscript) else call

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if _is_call_to(node.slice, "_axes"):
            node.slice.args.append(_get_operand_name(node.value))
        return node


def _get_operand_name(node: ast.expr) -> ast.expr:
    """Return the name of an operand or of a transformed real(operand) as a constant; None for other nodes."""
    if _is_call_to(node, "real") and len(node.args) == 1:
        return node.args[0]
    return ast.Constant(node.id if isinstance(node, ast.Name) else None)


def _insert_widening(node: ast.expr) -> ast.expr:
    return ast.Call(ast.Name("_wide"), [node])


def _is_call_to(node: ast.expr, name: str) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name
