"""Comparisons of published models: injected faults are located, with no false positives."""

import numpy as np
import pytest

import neurun_viz as nv
from neurun_viz.core.inputs import InputOptions, prepare_inputs
from tests.support.faults import inject_fault, rename_operands, write_corrupted_dump
from tests.support.public_data import get_model_parameters, require_public_file

RESNET = "mlperf__pretrainedResnet.tflite", "mlperf__pretrainedResnet_quant.tflite"
ULTRAFACE = [f"ultraface__version-slim-320_without_postprocessing.{suffix}" for suffix in ("onnx", "tflite")]
PHOTOS = ["coral__cat.bmp", "coral__face.jpg", "coral__grace_hopper.bmp", "coral__sunflower.bmp"]
FAULT_INJECTION_MODELS = [
    *RESNET,
    *ULTRAFACE,
    "mlperf__vww_96_int8.tflite",
    "mlperf__ad01_fp32.tflite",
    "coral__tf2_mobilenet_v2_1.0_224_ptq.tflite",
    "support__mobilenet_v1_0.25_224_1_default_1.tflite",
    "burn__mnist.onnx",
    "onnxtut__super_resolution.onnx",
]


def load_public_model(name):
    model = nv.load(require_public_file(f"models/{name}"))
    return model.bind({i: v.shape for i, v in prepare_inputs(model, []).frames[0].items()})


def find_convolution_pairs(comparison):
    return [
        row
        for row in comparison.rows
        if all(any("CONV" in op.type.upper() for op in group) for group in (row.group, row.reference_group))
    ]


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize("order", [1, -1])
def test_resnet_largest_local_error_is_in_pooling(order, has_names):
    model, reference = [
        load_public_model(name) if has_names else rename_operands(load_public_model(name)) for name in RESNET[::order]
    ]
    unscaled = InputOptions(std=(1,))
    photos = (prepare_inputs(model, [str(require_public_file(f"samples/{name}"))], unscaled) for name in PHOTOS)

    comparison = nv.compare(model, reference, samples=({"%0": photo.frames[0][0]} for photo in photos))

    assert [row.pair.reference_index for row in find_convolution_pairs(comparison)] == [
        22,
        23,
        24,
        26,
        27,
        28,
        30,
        31,
        32,
    ]
    assert all(row.pair.model_index == row.pair.reference_index for row in comparison.rows)
    worst = comparison.ranking[0]
    assert str(worst.operation) == "#12 AVERAGE_POOL_2D"
    assert "of 256 levels are used" in worst.evidence[0] and "inherited from its input %33" in worst.evidence[1]
    assert comparison.rows[13].operation.type == "RESHAPE" and comparison.rows[13].local.mean == 0
    assert comparison.first_divergence is None


@pytest.mark.parametrize("order", [1, -1])
def test_ultraface_pairs_all_groups_despite_fault(order):
    model, reference = map(load_public_model, ULTRAFACE[::order])
    unmodified = nv.compare(model, reference)
    faulty, operation_index = inject_fault(model, np.random.default_rng(order + 1), "weight")
    comparison = nv.compare(faulty, reference)

    assert len(find_convolution_pairs(unmodified)) == 42 and unmodified.first_divergence is None
    assert not any(difference.is_edit for difference in unmodified.differences)
    assert [(r.pair.model_index, r.pair.reference_index) for r in find_convolution_pairs(comparison)] == [
        (r.pair.model_index, r.pair.reference_index) for r in find_convolution_pairs(unmodified)
    ]
    assert [row.operation.index for row in comparison.rows if row.divergence] == [operation_index]


@pytest.mark.parametrize(
    "names",
    [
        ("aeq__conv_fc_mnist.tflite", "aeq__partly_quantized_mnist.tflite"),
        ("mlperf__ad01_fp32.tflite", "mlperf__ad01_int8.tflite"),
        ("tflm__trained_lstm.tflite", "tflm__trained_lstm_int8.tflite"),
        ("dtln__model_1.onnx", "dtln__model_1.tflite"),
        ("dtln__model_quant_1.tflite", "dtln__model_1.onnx"),
        ("basicpitch__nmp.onnx", "basicpitch__nmp.tflite"),
        ("genai__tiny_gpt2_fp16.onnx", "genai__tiny_gpt2_fp32.onnx"),
    ],
    ids=lambda names: names[0],
)
def test_correct_conversions_and_quantizations_do_not_diverge(names):
    comparison = nv.compare(*map(load_public_model, names))

    assert (comparison.first_divergence, comparison.incomplete) == (None, None)
    assert {row.pair.model_index for row in comparison.rows}.issuperset(comparison.model.graph.outputs)


@pytest.mark.slow
def test_injected_faults_are_located(tmp_path):
    models, missed = [load_public_model(name) for name in FAULT_INJECTION_MODELS], []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        model, kind = models[seed % len(models)], rng.choice(["weight", "bias", "scale", "dump"])
        if kind == "dump":
            operation_index = write_corrupted_dump(model, rng, tmp_path / "dump.npz", seed)
            comparison = nv.compare(model, tmp_path / "dump.npz")
        else:
            faulty, operation_index = inject_fault(model, rng, kind)
            comparison = nv.compare(rename_operands(faulty) if rng.random() < 0.5 else faulty, model, seed=seed)
        if comparison.first_divergence is None or comparison.first_divergence.operation != operation_index:
            missed.append((seed, model.name, str(kind), operation_index, str(comparison.first_divergence)))

    print(f"named in {100 - len(missed)} of 100 trials", *missed, sep="\n")
    assert len(missed) <= 5


@pytest.mark.slow
@pytest.mark.parametrize("path", get_model_parameters("*.tflite", "*.onnx", "*.circle"))
@pytest.mark.parametrize("against", ["itself", "its runtime"])
def test_unmodified_model_does_not_diverge(path, against):
    runtime = "onnxruntime" if path.suffix == ".onnx" else "litert"
    try:
        comparison = nv.compare(path, path if against == "itself" else runtime)
    except nv.NeurunError as error:
        if not any(text in str(error) for text in ("cannot run", "crashed", "runs .tflite files")):
            raise
        pytest.skip(str(error))

    assert comparison.first_divergence is None
