"""ONNX initializers that are also graph inputs. Each is a constant unless the caller overrides it."""

from collections.abc import Iterable
from dataclasses import replace
from weakref import WeakKeyDictionary

from neurun_viz.core.ir.model import Model
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.text import escape_unprintable

# Every frame of a sequence requests the same promotion, which would repeat shape inference.
_latest_promotions: WeakKeyDictionary[Model, tuple[list[int], Model]] = WeakKeyDictionary()


def promote_initializers(model: Model, indices: Iterable[int]) -> Model:
    """Return the model with the initializer inputs among `indices` appended to its inputs.

    They are no longer constants, so no shape, folded result or prepared weight depends on their defaults.
    """
    promoted = sorted((model.initializer_inputs.keys() & indices) - set(model.graph.inputs))
    if not promoted:
        return model
    if (latest := _latest_promotions.get(model)) and latest[0] == promoted:
        return latest[1]
    graph = model.graph.clone()
    for index in promoted:
        initializer = model.initializer_inputs[index]
        if not initializer.is_overridable:
            raise InputError(
                f"cannot override the initializer {escape_unprintable(graph.keys[index])}: {model.name} has an IR "
                "version below 4, where an initializer is a constant even if it is listed as an input",
                hint="Omit the value, or set the model's ir_version to 4 or later.",
            )
        graph.update_operand(index, constant=None, shape=initializer.shape)
    graph.inputs = (*graph.inputs, *promoted)
    result = replace(model, graphs=(graph, *model.graphs[1:]))
    if result.binder is not None:
        result = result.binder(result, {})
    _latest_promotions[model] = promoted, result
    return result


def get_initializer_names(model: Model) -> dict[str, int]:
    """Return the operand index of each initializer input, by key and by %INDEX."""
    keys = model.graph.keys
    return {name: index for index in model.initializer_inputs for name in (f"%{index}", keys[index])}


def find_initializers(model: Model, names: Iterable[str]) -> list[int]:
    """Return the initializer inputs among `names`."""
    indices = get_initializer_names(model)
    return [indices[name] for name in map(str, names) if name in indices]


def promote_named_initializers(model: Model, names: Iterable[str]) -> Model:
    return promote_initializers(model, find_initializers(model, names))
