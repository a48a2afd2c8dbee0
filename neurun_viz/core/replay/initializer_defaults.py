"""Runs in which only some frames provide a value for an ONNX initializer input."""

from collections.abc import Iterable, Sequence

from neurun_viz.core.compiler.plan import Plan
from neurun_viz.core.ir import Model
from neurun_viz.core.ir.initializers import find_initializers
from neurun_viz.core.replay.invocations import Frame
from neurun_viz.core.support.arrays import Array


def get_defaults(model: Model, indices: Iterable[int]) -> dict[int, Array]:
    """Return the stored values of the initializer inputs among `indices`."""
    initializers = model.initializer_inputs
    return {index: initializers[index].default.value for index in indices if index in initializers}


def bind_first_frame(plan: Plan, frames: Sequence[Frame], feedback_targets: Iterable[str]) -> Plan:
    """Bind the shapes of frame 0, and promote each initializer that any frame or the feedback replaces."""
    model = plan.model
    indices = {*find_initializers(model, feedback_targets), *model.graph.inputs}
    if any(initializer.is_overridable for initializer in model.initializer_inputs.values()):
        indices.update(index for frame in frames for index in frame)
    values = {**get_defaults(model, indices), **frames[0]}
    return plan.bind({index: value.shape for index, value in values.items()})
