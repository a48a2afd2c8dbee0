"""Every tensor of every public model, against its format's runtime."""

import numpy as np
import pytest

import neurun_viz as nv
from benchmarks.engines import call_in_new_process
from tests.support.conformance import assert_tensor_conforms, assign_tolerances, find_checked_operands, run_oracle
from tests.support.public_data import get_model_parameters

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("path", get_model_parameters("*.tflite", "*.onnx"))
def test_public_model_matches_runtime(path, seed):
    model = nv.load(path)
    graph = model.graph
    prepared = nv.prepare_inputs(model, [], nv.InputOptions(seed=seed))
    try:
        expected = call_in_new_process(run_oracle, path, dict(prepared.frames[0]), find_checked_operands(graph))
    except Exception as error:
        pytest.skip(f"the runtime cannot run this model: {error}")

    debugger = nv.Debugger(nv.compile(model), prepared)
    assert debugger.run() is None

    tolerances = assign_tolerances(graph, expected)
    tensors = {index: value for index, value in expected.items() if isinstance(value, np.ndarray)}
    has_float16 = any(value.dtype == np.float16 for value in tensors.values())
    for index, value in tensors.items():
        quantization = graph.operands[index].quantization if path.suffix == ".tflite" else None
        assert_tensor_conforms(
            debugger.value(f"%{index}"),
            value,
            tolerances[index],
            zero_point=0 if quantization is None else int(quantization.zero_points.flat[0]),
            has_float16=has_float16,
            label=f"%{index} {graph.keys[index]}",
        )
