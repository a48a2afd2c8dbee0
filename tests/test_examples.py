import numpy as np
import pytest

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.formats import load
from neurun_viz.examples import EXAMPLES
from tests.support.oracles import assert_close, run_example_in_litert, run_litert, run_neurun


def compute_outputs(run, name):
    example = EXAMPLES[name]
    return run(example.model.read_bytes(), [np.load(example.input)])[0]


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_matches_litert(name):
    model = load(EXAMPLES[name].model)
    assert (model.faults, model.notes) == ((), ())
    for actual, expected in zip(compute_outputs(run_neurun, name), compute_outputs(run_litert, name), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("name", ["digits", "digits-int8"])
def test_sample_is_classified_as_three(name):
    (scores,) = compute_outputs(run_neurun, name)
    assert EXAMPLES[name].labels.read_text().split()[scores.argmax()] == "three"


@pytest.mark.parametrize("name", ["digits", "digits-int8"])
def test_digits_concatenation_is_eliminated(name):
    plan = compile_model(load(EXAMPLES[name].model), "acl_cl")
    assert sum(operand.parent_info is not None for operand in plan.graphs[0].graph.operands.values()) == 2


def test_nan_example_produces_nan_in_one_channel():
    example = EXAMPLES["digits-nan"]
    runtime = run_example_in_litert(example)
    values = {o.name: runtime.get_tensor(i) for i, o in load(example.model).graph.operands.items()}

    assert next(name for name, value in values.items() if not np.isfinite(value).all()) == "norm/divide"
    assert set(np.nonzero(np.isnan(values["norm/divide"]))[3]) == {5}
    assert np.isnan(values["scores"]).all()


def test_loop_example_computes_square_roots():
    roots, steps = compute_outputs(run_neurun, "loop")
    np.testing.assert_allclose(roots, np.sqrt(np.load(EXAMPLES["loop"].input)), rtol=1e-5)
    assert steps == 7
