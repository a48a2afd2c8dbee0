"""A selected slice or element never applies to a value for which it is out of bounds."""

import pytest

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.console.session import Session
from neurun_viz.core.debug.debugger import Debugger
from tests.support.monkey import EXAMPLE_MODELS, run_console_monkey
from tests.support.onnx_text import load_onnx


def run_commands(node, *lines):
    """The selected value is the operation's input until it has run, and then its output."""
    model = load_onnx(f"main (float[1,4,6,6] x) => (float[] y) {{ {node} }}")
    session = Session(Debugger(compile_model(model)))
    return [session.execute(line).lines for line in lines][-1]


@pytest.mark.parametrize("display", ["values", "heatmap", "histogram"])
@pytest.mark.parametrize("index", ["0,0", "0,3", "0,:,4:", "0,1,:2"])
@pytest.mark.parametrize("node", ["y = Flatten(x)", "y = MaxPool<kernel_shape=[3,3], strides=[3,3]>(x)"])
def test_slice_is_ignored_for_different_shape(node, index, display):
    assert run_commands(node, f"slice {index}", "next", display) == run_commands(node, "next", display)


def test_slice_applies_to_same_shape():
    node = "y = Relu(x)"

    assert run_commands(node, "slice 0,3", "next", "values") == run_commands(node, "next", "values y[0,3,:,:]")


@pytest.mark.parametrize("seed", range(8))
def test_random_commands_raise_only_user_errors(seed):
    run_console_monkey(LaunchConfig(EXAMPLE_MODELS[seed // 2], target="acl_cl" if seed % 3 else None), seed, 200)
