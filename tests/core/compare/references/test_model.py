import numpy as np
import pytest

import neurun_viz as nv
from neurun_viz.core.formats import load_bytes
from tests.support.comparing import (
    build_converted_model,
    build_dense_model,
    build_onnx_model,
    build_source_model,
    create_rnn_writer,
    get_divergent_operations,
    load_example,
)
from tests.support.faults import dump_values, inject_fault, multiply_scale, rename_operands, transform_constant


def list_edits(comparison):
    return [(difference.operation, difference.text) for difference in comparison.differences if difference.is_edit]


def test_metrics_match_independent_runs():
    quantized, exact = load_example("digits-int8"), load_example("digits")
    image = np.random.default_rng(0).integers(-128, 128, (1, 8, 8, 1), np.int8)
    actual = nv.Debugger(nv.compile(quantized), {"image": image})
    actual.run()
    expected = nv.Debugger(nv.compile(exact), {"image": actual.real("image")})
    expected.run()
    a, b = (debugger.real("%6").ravel().astype(np.float64) for debugger in (actual, expected))
    expected.set("%3", actual.real("%3"))
    isolated = expected.real("%6").ravel()

    row = nv.compare(quantized, exact, {"image": image}).rows[1]

    total, scale = row.total.worst, quantized.graph.operands[6].quantization.scale
    assert (total.max_error, total.lsb_error) == pytest.approx((np.abs(a - b).max(), np.abs(a - b).max() / scale), 1e-5)
    assert total.sqnr == pytest.approx(10 * np.log10(b @ b / ((a - b) @ (a - b))), 1e-5)
    assert total.cosine == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), 1e-6)
    assert row.local.worst.max_error == pytest.approx(np.abs(a - isolated).max(), 1e-5)
    assert row.inherited.worst.max_error == pytest.approx(np.abs(isolated - b).max(), 1e-4)


@pytest.mark.parametrize("names", [("digits", "digits-int8"), ("digits-int8", "digits")])
@pytest.mark.parametrize("has_names", [True, False])
def test_quantization_noise_and_data_movement_do_not_diverge(names, has_names):
    model, reference = map(load_example, names)

    comparison = nv.compare(model if has_names else rename_operands(model), reference)

    assert comparison.first_divergence is None and not list_edits(comparison)
    assert [row.pair.model_index for row in comparison.rows] == [row.pair.reference_index for row in comparison.rows]
    assert {row.pair.method for row in comparison.rows} == {"name" if has_names else "values"}
    exact = [row.operation.type for row in comparison.rows if not row.local.mean and row.inherited.mean]
    assert exact == ["CONCATENATION", "MAX_POOL_2D", "RESHAPE"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["weight", "bias", "scale"])
@pytest.mark.parametrize("name", ["digits", "digits-int8"])
def test_injected_fault_is_located(name, kind, seed):
    model = load_example(name)
    faulty, operation_index = inject_fault(model, np.random.default_rng(seed), kind)

    comparison = nv.compare(rename_operands(faulty) if seed % 2 else faulty, model, seed=seed)

    assert comparison.first_divergence.operation == operation_index == list_edits(comparison)[0][0]


def test_converted_model_pairs_groups_across_layouts():
    comparison = nv.compare(build_source_model(), build_converted_model())

    groups = [[[op.type for op in group] for group in (r.group, r.reference_group)] for r in comparison.rows]
    assert groups[0] == [["Conv", "BatchNormalization", "Relu"], ["PAD", "CONV_2D"]]
    assert [row.reference_group[-1].index for row in comparison.rows] == [1, 3, 2]
    assert all(row.total.worst.sqnr > 110 for row in comparison.rows)
    assert (comparison.unpaired, comparison.unpaired_in_reference) == (["c", "n"], ["t1"])
    assert comparison.first_divergence is None and not list_edits(comparison)


@pytest.mark.parametrize(
    ("constant", "operation_index", "text"),
    [("w0", 0, "weights after"), ("mean", 0, "bias after"), ("w2", 4, "weights")],
)
def test_conversion_fault_is_located_after_folding(constant, operation_index, text):
    model = build_source_model()
    index = next(index for index, key in model.graph.keys.items() if key == constant)

    comparison = nv.compare(transform_constant(model, index, lambda values: -values), build_converted_model())

    assert get_divergent_operations(comparison) == [operation_index] and text in list_edits(comparison)[0][1]
    assert [row.reference_group[-1].index for row in comparison.rows] == [1, 3, 2]
    assert [row.pair.method for row in comparison.rows].count("structure") == 1


def test_missing_activation_and_changed_attribute_are_reported():
    assert get_divergent_operations(nv.compare(build_converted_model("NONE"), build_source_model())) == [1]
    comparison = nv.compare(build_converted_model("NONE"), build_converted_model())
    assert list_edits(comparison) == [(1, "fused_activation_function is NONE here, RELU in the reference")]


def test_pairing_ignores_shifted_name_in_fused_group():
    weights = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    source_text = "g (float[4,8] x) => (float[4,8] y) { a = MatMul(x, w) b = Relu(a) y = Softmax(b) }"
    shifted = "g (float[4,8] x) => (float[4,8] y) { c = MatMul(x, w) a = Relu(c) y = Softmax(a) }"

    comparison = nv.compare(build_onnx_model(source_text, w=weights), build_onnx_model(shifted, w=weights))

    assert [(row.key, row.reference_key) for row in comparison.rows] == [("a", "c"), ("b", "a"), ("y", "y")]
    assert comparison.first_divergence is None


def test_relu_folded_into_quantization_range_does_not_diverge():
    weights = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    scale = np.abs(weights).max() / 127
    exact = "g (float[8,16] x) => (float[8,16] y) { a = MatMul(x, w) b = Relu(a) y = Sqrt(b) }"
    rounded = """g (float[8,16] x) => (float[8,16] y) {
        w = DequantizeLinear(stored, step)  b = MatMul(x, w)
        q = QuantizeLinear(b, scale, zero)  d = DequantizeLinear(q, scale, zero)  y = Sqrt(d) }"""
    constants = {"stored": np.rint(weights / scale).astype(np.int8), "step": scale, "zero": np.uint8(0)}
    models = (build_onnx_model(exact, w=weights), build_onnx_model(rounded, scale=np.float32(0.03), **constants))

    for comparison in (nv.compare(*models), nv.compare(*models[::-1])):
        assert comparison.first_divergence is None and comparison.rows[-1].local.mean == 0
        assert comparison.ranking[0].operation.type == "MatMul"


def test_scale_inconsistent_with_next_bias_is_reported():
    comparison = nv.compare(multiply_scale(load_example("digits-int8"), 9, 1.5), load_example("digits"))

    assert comparison.first_divergence.operation == 2
    assert "the bias of #3 CONV_2D was quantized for" in list_edits(comparison)[0][1]


def test_nan_diverges_only_when_one_sided():
    root = "g (float[4] x) => (float[4] y) { a = Neg(x) y = %s(a) }"
    comparison = nv.compare(build_onnx_model(root % "Sqrt"), build_onnx_model(root % "Abs"))

    assert get_divergent_operations(comparison) == [1] and "NaN" in comparison.first_divergence.reason
    assert nv.compare(load_example("digits-nan"), load_example("digits-nan")).first_divergence is None


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_thresholds_scale_with_tensor_magnitude(size):
    model = "g (float[64] x) => (float[64] y) { y = %s }"
    doubled, x = build_onnx_model(model % "Add(x, x)"), {"x": np.linspace(0, size, 64, dtype=np.float32)}

    def has_divergence(factor, **options):
        reference_model = build_onnx_model(model % "Mul(x, k)", k=np.float32(factor))
        return nv.compare(doubled, reference_model, x, **options).first_divergence is not None

    assert [has_divergence(2.001), has_divergence(2.004), has_divergence(2.004, tolerance=3)] == [False, True, False]


WEIGHTS = np.random.default_rng(0).normal(0, 0.25, (16, 32))


@pytest.mark.parametrize(
    ("weights", "scale", "expected_text"),
    [
        (WEIGHTS, 0.012, "of the values are clipped"),
        (WEIGHTS, 0.4, "levels are used: value range"),
        (WEIGHTS * np.r_[40, np.ones(15)][:, None], 0.7, "output channels are imbalanced under one scale"),
        (np.where(np.arange(512).reshape(16, 32) == 3, 20, WEIGHTS), 0.2, "outliers dominate the range of the weights"),
    ],
)
def test_evidence_describes_quantization_problem(weights, scale, expected_text):
    comparison = nv.compare(build_dense_model(weights, scale), build_dense_model(weights))
    baseline = nv.compare(build_dense_model(WEIGHTS, 0.025), build_dense_model(WEIGHTS))

    assert expected_text in " ".join(comparison.ranking[0].evidence)
    assert expected_text not in " ".join(baseline.ranking[0].evidence)
    assert comparison.first_divergence is None


def test_excessive_clipping_diverges():
    assert (
        "clipping to"
        in nv.compare(build_dense_model(WEIGHTS, 0.001), build_dense_model(WEIGHTS)).first_divergence.reason
    )


def test_sensitivity_isolates_each_local_error():
    text = "g (float[9] x) => (float[9] y) { a = Mul(x, big) b = Mul(x, small) y = Add(a, b) }"
    model, reference = (
        build_onnx_model(text, big=np.float32(big), small=np.float32(small)) for big, small in ((101, 1.5), (100, 1))
    )

    comparison = nv.compare(model, reference, harm=True)

    assert [row.key for row in comparison.ranking] == ["b", "a"]
    assert [(row.key, row.harm.mean) for row in comparison.harm_ranking] == [
        ("a", pytest.approx(1 / 101, 1e-3)),
        ("b", pytest.approx(0.5 / 101, 1e-3)),
    ]


def test_stateful_divergence_reports_frame():
    model = load_bytes(create_rnn_writer().to_bytes())
    frames = [{"x": np.ones((1, 3), np.float32)}] * 3

    comparison = nv.compare(transform_constant(model, 3, lambda weights: 2 * weights), model, frames)

    assert (get_divergent_operations(comparison), comparison.first_divergence.sample_id.frame) == ([0], 1)
    assert nv.compare(transform_constant(model, 3, lambda weights: 2 * weights), model, samples=frames).ranking == []


def test_feedback_is_separate_for_each_model():
    text = "g (float[4] x, float[4] s) => (float[4] y) { a = Mul(x, k) y = Add(a, s) }"
    model, reference = (build_onnx_model(text, k=np.float32(k)) for k in (2, 1))

    comparison = nv.compare(model, reference, [{"x": np.float32([1, 2, 3, 4])}] * 3, feedback={"y": "s"})

    assert get_divergent_operations(comparison) == [0] and comparison.rows[1].local.mean == 0
    assert comparison.rows[1].total.count == 3
    assert comparison.rows[1].inherited.mean == pytest.approx(1)


def test_zero_initial_state_creates_no_false_pairs():
    start = "g (float[8] x, float[8] s) => (float[8] y) {"
    model = build_onnx_model(start + "a = Tanh(x) b = Add(a, s) y = Neg(b) }")
    reference = rename_operands(build_onnx_model(start + "a = Tanh(x) b = Neg(a) y = Sub(b, s) }"))

    comparison = nv.compare(model, reference, [{"x": np.arange(8.0)}] * 3, feedback={"y": "s"})

    assert [row.key for row in comparison.rows] == ["a", "y"] and comparison.first_divergence is None


def test_samples_accumulate_mean_worst_and_agreement():
    text = "g (float[2] x) => (float[2] y) { y = Add(x, k) }"
    model, reference = (build_onnx_model(text, k=np.float32([0, k])) for k in (1, 0))

    comparison = nv.compare(model, reference, samples=({"x": np.float32([x, 0])} for x in (4, 0.5, 2)))

    (row,) = comparison.rows
    assert row.local.mean == pytest.approx((1 / 4 + 2 + 1 / 2) / 3) and row.local.worst_sample_id.sample == "sample 1"
    assert vars(comparison.agreement["y"]) == {"same": 2, "count": 3}


def test_metrics_are_independent_of_history_budget():
    def collect_errors(budget):
        debugger = nv.Debugger(nv.compile(rename_operands(load_example("digits-int8")), "acl_cl"), history_bytes=budget)
        return [(row.total.worst, row.local.worst) for row in nv.compare(debugger, load_example("digits")).rows]

    assert collect_errors(2000) == collect_errors(1 << 30)


def test_edit_without_effect_is_listed_without_divergence():
    model = load_example("digits")
    comparison = nv.compare(transform_constant(model, 1, lambda w: 2 * w), model, {"image": np.zeros((1, 8, 8, 1))})

    assert comparison.first_divergence is None and list_edits(comparison)[0][0] == 0
    assert dump_values(model).keys() >= {row.key for row in comparison.rows}


@pytest.mark.parametrize(
    ("reference_text", "message"),
    [
        ("g (float[5] x) => (float[5] y) { y = Relu(x) }", "input 'x' of model.onnx: expected shape 5, got 4"),
        ("g (float[4] x) => (float[1] z) { z = ReduceSum(x) }", "no results that match"),
    ],
)
def test_incompatible_reference_is_rejected(reference_text, message):
    with pytest.raises(nv.NeurunError, match=message):
        nv.compare(build_onnx_model("g (float[4] x) => (float[4] y) { y = Relu(x) }"), build_onnx_model(reference_text))


def test_output_shape_mismatch_diverges():
    text = "g (float[4] x) => (float[?] y) { a = Relu(x) y = Concat<axis=0>(%s) }"

    comparison = nv.compare(build_onnx_model(text % "a, a"), build_onnx_model(text % "a, a, a"))

    assert comparison.first_divergence.reason == "shape mismatch: 8 in the model, 12 in the reference"
