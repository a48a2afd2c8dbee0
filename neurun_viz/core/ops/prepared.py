"""Weight transformations that are constant-folded during fusion."""

from neurun_viz.core.ir.expression import Apply, Expr, Node
from neurun_viz.core.ops.fusion import Constants, register_fusion_rule
from neurun_viz.core.ops.linear_fusion import evaluate_constant


class ConstantFoldable(Apply):
    """A node that is evaluated only once if it reads only constants."""


@register_fusion_rule
def fold_constant(node: Node, constants: Constants) -> Expr | None:
    value = evaluate_constant(node, constants) if isinstance(node, ConstantFoldable) else None
    return None if value is None else Apply(node.name, lambda: value)
