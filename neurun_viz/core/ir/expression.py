"""Expression trees: what one operation computes, as nodes over its input slots."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from neurun_viz.core.ir.operation import Operation
from neurun_viz.core.support.arrays import Array, Dims


class Expr(ABC):
    """Each node has one owner: its parent node, or the operation for a root. Trees share no nodes."""

    def __init__(self, *args: Expr) -> None:
        self.parent_node: Expr | None = None
        self._operation: Operation | None = None
        self._args = [self._take_ownership(arg) for arg in args]

    @property
    def arity(self) -> int:
        return len(self._args)

    @property
    def args(self) -> tuple[Expr, ...]:
        return tuple(self._args)

    @property
    def root(self) -> Expr:
        return self if self.parent_node is None else self.parent_node.root

    @property
    def operation(self) -> Operation | None:
        """The operation that owns this node's tree."""
        return self.root._operation

    def attach(self, operation: Operation) -> None:
        """Make this node the root of an operation's tree."""
        self._check_unowned()
        self._operation = operation

    def set_arg(self, position: int, arg: Expr) -> None:
        """Replace the argument at `position`, and detach the previous one."""
        if arg is not self._args[position]:
            self._take_ownership(arg)
            self._args[position].parent_node = None
            self._args[position] = arg

    def walk(self) -> Iterator[Expr]:
        """Yield the subtree's nodes in post-order, which is the evaluation order."""
        for arg in self._args:
            yield from arg.walk()
        yield self

    def get_used_operands(self) -> set[int]:
        """Return the operand indices that the subtree loads; empty if the tree has no operation."""
        inputs = self.operation.inputs if self.operation else ()
        slots = {node.slot for node in self.walk() if isinstance(node, Load)}
        return {index for slot, index in enumerate(inputs) if slot in slots and index is not None}

    @abstractmethod
    def accept[T](self, visitor: Visitor[T]) -> T: ...

    def _take_ownership(self, arg: Expr) -> Expr:
        arg._check_unowned()
        if arg is self.root:
            raise ValueError("a node cannot be its own argument")
        arg.parent_node = self
        return arg

    def _check_unowned(self) -> None:
        if self.parent_node is not None or self._operation is not None:
            raise ValueError("this node already has an owner")


class Load(Expr):
    """Loads one input slot of the operation; None for an omitted input."""

    def __init__(self, slot: int) -> None:
        super().__init__()
        self.slot = slot

    def accept[T](self, visitor: Visitor[T]) -> T:
        return visitor.visit_load(self)


@dataclass(frozen=True)
class ProductTerms:
    """The factors of a sum of products for one output element, with zero points subtracted."""

    left: Array
    right: Array
    left_coordinates: Array
    """One row per product: the coordinates in the node's first argument."""
    right_coordinates: Array


class Node(Expr):
    """A computation over the values of its arguments. It never writes to them."""

    note = ""
    """The description of the node's value in the UI: "accumulator", "before the activation"."""
    elementwise = False
    """Each output element depends only on the corresponding elements of the broadcast arguments."""
    stateful = False
    """`compute` takes the run's variables as the keyword `state`."""
    template = ""
    """The formula of an elementwise node, with placeholders {0}, {1}, ... for the arguments."""

    @cached_property
    def name(self) -> str:
        return type(self).__name__

    compute: Callable[..., Any]
    """Maps the argument values to an array or, at the root, to a tuple with one array per output."""

    def format_formula(self, index: Dims, *arguments: str) -> str:
        """Return the formula for element `index` of an elementwise node, from the formatted `arguments`."""
        return self.template.format(*arguments) or f"{self.name}({', '.join(arguments)})"

    def get_product_terms(self, index: Dims, *values: Array) -> ProductTerms | None:
        """Return the terms of element `index`, or None if the node is not a sum of products."""
        return None

    def accept[T](self, visitor: Visitor[T]) -> T:
        return visitor.visit_node(self)


class Unary(Node):
    def __init__(self, arg: Expr) -> None:
        super().__init__(arg)

    @property
    def arg(self) -> Expr:
        return self._args[0]


class Binary(Node):
    def __init__(self, left: Expr, right: Expr) -> None:
        super().__init__(left, right)

    @property
    def left(self) -> Expr:
        return self._args[0]

    @property
    def right(self) -> Expr:
        return self._args[1]


class Apply(Node):
    """A node that calls a named function."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Expr,
        note: str = "",
        elementwise: bool = False,
        stateful: bool = False,
    ) -> None:
        super().__init__(*args)
        self.name = name
        self.compute = function
        self.note = note
        self.elementwise = elementwise
        self.stateful = stateful


class Visitor[T](ABC):
    """Traversal is explicit: `visit_node` must visit the arguments that it needs."""

    @abstractmethod
    def visit_load(self, load: Load) -> T: ...

    @abstractmethod
    def visit_node(self, node: Node) -> T: ...


class Mutator(Visitor[Expr]):
    """Rewrites a tree top-down, so that the largest matching subtree is replaced."""

    @abstractmethod
    def mutate(self, node: Node) -> Expr | None:
        """Return the replacement for `node`, or None to keep it and visit its arguments."""

    def visit_load(self, load: Load) -> Expr:
        return load

    def visit_node(self, node: Node) -> Expr:
        replacement = self.mutate(node)
        if replacement is not None:
            return replacement
        for position, arg in enumerate(node.args):
            node.set_arg(position, arg.accept(self))
        return node
