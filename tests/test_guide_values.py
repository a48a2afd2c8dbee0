"""The values that the guides show equal those of each model's own runtime."""

import re
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from neurun_viz.examples import EXAMPLES
from tests.support.oracles import run_example_in_litert, run_litert
from tests.support.tflite_writer import TfliteWriter

GUIDES = (Path(__file__).resolve().parents[1] / "docs" / "guides.md").read_text("utf-8")


def find_numbers(pattern):
    """Return the numbers in the groups of the last match in the guides."""
    groups = list(re.finditer(pattern, GUIDES, re.MULTILINE))[-1].groups()
    return [float(number) for number in re.split(r"[\s,]+", " ".join(groups).strip())]


def open_example(name):
    writer = TfliteWriter()
    writer.model = schema.ModelT.InitFromPackedBuf(EXAMPLES[name].model.read_bytes())
    writer.graph = writer.model.subgraphs[0]
    return writer


def test_nan_guide_matches_litert():
    runtime = run_example_in_litert(EXAMPLES["digits-nan"])
    numerator, denominator, quotient = map(runtime.get_tensor, (18, 20, 21))
    assert numerator[..., 5].max() == denominator[0, 0, 0, 5] == 0
    indices = np.argwhere(np.isnan(quotient))
    actual = find_numbers(r"%21\[(.*)\] = nan, the first of (\d+) in (\d+)")
    assert actual == [*indices[0], len(indices), quotient.size]


def test_quantization_guide_matches_litert():
    runtime = run_example_in_litert(EXAMPLES["digits-int8"])
    stored, (scale, zero_point) = runtime.get_tensor(6), runtime.get_tensor_details()[6]["quantization"]
    real = (stored.astype(int) - zero_point) * scale
    assert find_numbers(r"^stored \[\[(.*)\]\]") == stored[0, 3, 4].tolist()
    assert find_numbers(r"^real +\[\[(.*)\]\]") == pytest.approx(real[0, 3, 4], abs=1e-6)
    assert find_numbers(r"^levels (\d+)") == [len(np.unique(stored))]
    actual = find_numbers(r"^min (\S+) +max (\S+) +mean (\S+) +std (\S+)\nzeros (\S+)%")
    assert actual == pytest.approx([0, real.max(), real.mean(), real.std(), 100 * np.mean(real == 0)], 1e-3)
    source_zero_point = runtime.get_tensor_details()[3]["quantization"][1]
    accumulator = (runtime.get_tensor(3)[0, 3, 4].astype(int) - source_zero_point) @ runtime.get_tensor(4)[2, 0, 0]
    assert find_numbers(r"requanti[sz]ation\): (\d+) \+ (\d+)") == [accumulator, runtime.get_tensor(5)[2]]


def test_loop_and_stream_guides_match_litert():
    example = EXAMPLES["loop"]
    roots = [np.load(example.input)]
    for _ in range(3):
        (outputs,) = run_litert(example.model.read_bytes(), roots[-1:])
        roots.append(outputs[0])
    # The watch shows the guess that the last iteration started from.
    ((_, iteration_count),) = run_litert(example.model.read_bytes(), roots[:1])
    guess = roots[0]
    for _ in range(iteration_count - 1):
        guess = (guess + roots[0] / guess) / 2
    assert find_numbers(r"`body/guess` = \[\[(.*)\]\]") == pytest.approx(guess[0], abs=1e-6)
    assert find_numbers(r"^%4: float32 1×4\n\[\[(.*)\]\]") == pytest.approx(roots[2][0], abs=1e-6)
    assert find_numbers(r"(\S+) to (\S+), highest") == pytest.approx([roots[3][0, 3], roots[1][0, 3]], 1e-3)


def test_edit_guide_matches_litert():
    writer, example = open_example("digits-nan"), EXAMPLES["digits-nan"]
    denominator = run_example_in_litert(example).get_tensor(20)
    denominator[..., 5] = 1
    division = writer.graph.operators[9]
    division.inputs = [division.inputs[0], writer.add_constant(denominator)]
    ((scores,),) = run_litert(writer.to_bytes(), [np.load(example.input)])
    assert find_numbers(r"^\[(\d)\] +(\S+) +three") == pytest.approx([scores.argmax(), scores.max()], abs=1e-4)
