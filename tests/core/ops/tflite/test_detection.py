import numpy as np
import pytest
from flatbuffers import flexbuffers

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec, assert_operation_matches_litert, build_tflite_case, f32, i32
from tests.support.oracles import assert_close, run_litert, run_neurun
from tests.support.random_values import choose, draw_array, parametrize_seeds


def build_detector(rng, quantized, background=1, **options):
    count, classes = 200, 4
    encodings = draw_array(rng, (1, count, choose(rng, 4, 6)))
    anchors = f32(rng.uniform([0, 0, 0.2, 0.2], [1, 1, 0.6, 0.6], (count, 4)))
    # Scores are distinct per box, because LiteRT's order of tied classes is unspecified.
    stored_scores = np.array([rng.permutation(256)[: classes + background] for _ in range(count)])[None]
    arguments = [encodings, f32(stored_scores / 256), anchors]
    if quantized:
        arguments = [
            TensorSpec(draw_array(rng, encodings.shape, "uint8"), 0.03, 128),
            TensorSpec(stored_scores.astype(np.uint8), 1 / 256),
            TensorSpec((anchors * 255).astype(np.uint8), 1 / 255),
        ]
    scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    custom = bytes(flexbuffers.Dumps({"num_classes": classes, "nms_iou_threshold": 0.4} | scales | options))
    return build_tflite_case("TFLite_Detection_PostProcess", arguments, ["float32"] * 4, custom=custom)


@parametrize_seeds(6)
@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("regular", [False, True])
def test_detection_post_process(rng, quantized, regular):
    per_box = 1 if regular else choose(rng, 1, 3)
    writer, inputs = build_detector(
        rng,
        quantized,
        background=choose(rng, 0, 1),
        use_regular_nms=regular,
        max_detections=choose(rng, 5, 100),
        max_classes_per_detection=per_box,
        detections_per_class=choose(rng, 2, 50),
        nms_score_threshold=choose(rng, 0.0, 0.5, 0.96875),
    )
    (actual_outputs,), (expected_outputs,) = (
        run_neurun(writer.to_bytes(), inputs),
        run_litert(writer.to_bytes(), inputs),
    )
    assert_close(actual_outputs[3], expected_outputs[3], 0)
    # LiteRT does not initialize the entries after the last detection.
    used = int(expected_outputs[3][0]) * per_box
    for actual, expected in zip(actual_outputs[:3], expected_outputs[:3], strict=True):
        assert actual.shape == expected.shape
        assert_close(actual[:, :used], expected[:, :used], 0)
        assert not actual[:, used:].any()


def test_detection_rejects_oversized_max_detections():
    writer, inputs = build_detector(np.random.default_rng(0), False, max_detections=2**31 - 1)
    with pytest.raises(NeurunError, match="run_bytes limit"):
        run_neurun(writer.to_bytes(), inputs)


@parametrize_seeds(12)
def test_non_max_suppression(rng):
    boxes, scores = f32(rng.random((40, 4))), f32(rng.random(40).round(choose(rng, 1, 7)))
    arguments = [boxes, scores, i32(choose(rng, 5, 50)), f32(rng.uniform(0.1, 0.9)), f32(rng.uniform(0, 0.5))]
    assert_operation_matches_litert("NON_MAX_SUPPRESSION_V4", arguments, ["int32", "int32"], constant=[2])
    arguments.append(f32(choose(rng, 0, 0.5)))
    assert_operation_matches_litert(
        "NON_MAX_SUPPRESSION_V5", arguments, ["int32", "float32", "int32"], constant=[2], tolerance=1e-6
    )
