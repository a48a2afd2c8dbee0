"""Labels for each output, and tables of detections, in `run` and in the console."""

import json
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

from neurun_viz.core.console.launch_config import LaunchConfig
from tests.support.command_line import run_cli
from tests.support.metadata_writer import (
    AXIS_LABELS,
    CENTER,
    CORNERS,
    UPPER_LEFT,
    VALUE_LABELS,
    make_tensor_metadata,
    save_with_metadata,
)
from tests.support.oracles import run_litert
from tests.support.public_data import require_public_file
from tests.support.tflite_writer import TfliteWriter

HEAD_LABELS = {"animal.txt": "cat\ndog\n", "scene.txt": "indoors\noutdoors\n", "size.txt": "s\nm\nl\n"}


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_json(*arguments):
    result = run_cli("run", *arguments, "--json")
    assert result.exit_code == 0, result.err
    return json.loads(result.out)


def write_labels(text):
    Path("labels.txt").write_text(text)
    return "--labels", "labels.txt"


def build_constant_model(*values):
    writer = TfliteWriter()
    for value in map(np.float32, values):
        intermediate = writer.add_tensor(value.shape)
        writer.add_operator("NEG", [writer.add_constant(value)], [intermediate])
        writer.add_operator("NEG", [intermediate], [writer.add_output(value.shape)])
    return writer


def save_classifier(files=HEAD_LABELS):
    """The last output has no labels and the same size as the first two."""
    writer = build_constant_model([[1, 2]], [[4, 3]], [[0, 5, 1]], [[1, 2]])
    outputs = [make_tensor_metadata(files=[(name, AXIS_LABELS, "")]) for name in HEAD_LABELS]
    return save_with_metadata(writer, Path("m.tflite"), outputs=[*outputs, make_tensor_metadata()], files=files)


def get_top_labels(*arguments):
    return [output["top"][0]["label"] for output in run_json(*arguments)["outputs"].values()]


def test_labels_are_assigned_per_output():
    assert get_top_labels(save_classifier()) == ["dog", "indoors", "m", None]


def test_missing_label_file_affects_one_output():
    files = {name: text for name, text in HEAD_LABELS.items() if name != "animal.txt"}
    assert get_top_labels(save_classifier(files)) == [None, "indoors", "m", None]


def test_labels_option_overrides_outputs_of_matching_size():
    path = save_classifier()
    assert get_top_labels(path, *write_labels("x\ny\nz")) == ["dog", "indoors", "y", None]
    assert "not used" not in run_cli("run", path, *write_labels("x\ny\nz")).out
    assert "--labels has 4 labels for 2 classes" in run_cli("run", path, *write_labels("w\nx\ny\nz")).out


def test_top_uses_downstream_output_labels():
    path = save_classifier()
    for operand, expected in (("%0", "dog"), ("%3", "indoors"), ("%9", "-1")):
        lines = run_cli("debug", path, "-c", "continue", "-c", f"select {operand}", "-c", "top 2").out.splitlines()
        assert expected in " ".join(lines[-2:]).split()
    assert len(lines[-1].split()) == 2


@pytest.mark.parametrize(
    ("locales", "expected"),
    [(("", "fr", "de"), ["a1", "a0"]), (("", "fr", "en-US"), ["c1", "a0"]), (("fr", "en", "de"), ["b1", "b0"])],
)
def test_labels_prefer_english_then_first_locale(locales, expected):
    files = {"a": "a0\na1", "b": "b0\nb1", "c": "\nc1"}
    output = make_tensor_metadata(files=[(n, AXIS_LABELS, locale) for n, locale in zip(files, locales, strict=True)])
    path = save_with_metadata(build_constant_model([1, 2]), Path("m.tflite"), outputs=[output], files=files)
    (info,) = run_json(path)["outputs"].values()
    assert [entry["label"] for entry in info["top"]] == expected


@pytest.mark.parametrize(
    ("value", "kind"), [([[2, 0, 2]], VALUE_LABELS), ([[[0, 1, 2], [3, 1, 2], [0, 0, 1]]], AXIS_LABELS)]
)
def test_class_maps_are_counted_and_not_ranked(value, kind):
    output = make_tensor_metadata(files=[("size.txt", kind, "")])
    path = save_with_metadata(build_constant_model(value), Path("m.tflite"), outputs=[output], files=HEAD_LABELS)
    (info,) = run_json(path)["outputs"].values()
    assert "top" not in info
    assert info["classes"] == [{"index": 2, "count": 2, "label": "l"}, {"index": 0, "count": 1, "label": "s"}]


def test_info_notes_unapplied_score_calibration():
    outputs = [make_tensor_metadata(is_calibrated=True)]
    path = save_with_metadata(build_constant_model([1, 2]), Path("m.tflite"), outputs=outputs)
    assert "before the score calibration" in run_cli("info", path).out


def save_described_detector(box, box_properties, names, groups=()):
    """The outputs are in the order of a TensorFlow 2 export. The third row is beyond the count."""
    writer = build_constant_model([[0.25, 0.75, 0.9]], [[[0] * 4, box, [0] * 4]], [2], [[0, 1, 0]])
    outputs = [
        make_tensor_metadata(names[0]),
        make_tensor_metadata(names[1], box=box_properties),
        make_tensor_metadata(names[2]),
        make_tensor_metadata(names[3], files=[("animal.txt", VALUE_LABELS, "")]),
    ]
    return save_with_metadata(writer, Path("m.tflite"), outputs=outputs, groups=groups, files=HEAD_LABELS)


@pytest.mark.parametrize("names", [("score", "location", "number of detections", "category"), "abcd"])
@pytest.mark.parametrize(
    ("box", "order", "box_type"),
    [
        ([10, 20, 40, 80], [], CORNERS),
        ([20, 10, 80, 40], [1, 0, 3, 2], CORNERS),
        ([80, 10, 20, 40], [1, 2, 3, 0], CORNERS),
        ([10, 20, 30, 60], [], UPPER_LEFT),
        ([50, 25, 60, 30], [1, 0, 3, 2], CENTER),
    ],
)
def test_detections_follow_metadata_box_format(box, order, box_type, names):
    groups = [[names[0], names[1], names[3]]]
    report = run_json(save_described_detector(box, (order, box_type, 1), names, groups))
    assert [(row["label"], row["score"]) for row in report["detections"]] == [("dog", 0.75), ("cat", 0.25)]
    assert report["detections"][0]["box"] == {"left": 10, "top": 20, "right": 40, "bottom": 80}
    assert report["detections"][0]["unit"] == "pixel"
    assert not any("top" in output for output in report["outputs"].values())


def test_inspector_labels_detection_classes_by_value():
    session = LaunchConfig(str(save_described_detector([0] * 4, ([], CORNERS, 0), "abcd"))).open_session()
    session.debugger.run()
    scores, _, _, classes = map(session.timeline.get_operand_value, session.timeline.output_refs)
    assert session.labeler.label_elements(classes) == ["cat", "dog", "cat"]
    assert not session.labeler.is_class_scores(scores)


def test_detector_outputs_of_inconsistent_shapes_are_reported():
    writer = build_constant_model([[[0] * 4] * 2], [[0, 1, 0]], [[0.5, 0.25]])
    outputs = [
        make_tensor_metadata("location", box=([], CORNERS, 0)),
        *map(make_tensor_metadata, ("category", "score")),
    ]
    result = run_cli("run", save_with_metadata(writer, Path("m.tflite"), outputs=outputs))
    assert result.exit_code == 0 and "cannot decode the detections" in result.out


def build_post_process_model(**options):
    """Three disjoint boxes and three classes after the background. Only two boxes pass the threshold."""
    writer = TfliteWriter()
    predictions = [[[0, 0.1, 0.2, 0.6], [0, 0.9, 0.3, 0.1], [0, 0.1, 0.1, 0.1]]]
    anchors = [[0.2, 0.3, 0.1, 0.2], [0.5, 0.6, 0.2, 0.1], [0.9, 0.9, 0.1, 0.1]]
    inputs = [writer.add_constant(np.float32(value)) for value in (np.zeros((1, 3, 4)), predictions, anchors)]
    options |= {"num_classes": 3, "max_detections": 3, "nms_iou_threshold": 0.5, "nms_score_threshold": 0.5}
    options |= dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 1.0)
    options.setdefault("max_classes_per_detection", 1)
    outputs = [writer.add_output([]) for _ in range(4)]
    writer.add_operator("TFLite_Detection_PostProcess", inputs, outputs, custom=bytes(flexbuffers.Dumps(options)))
    return writer


@pytest.mark.parametrize(
    ("options", "row_count"), [({}, 2), ({"use_regular_nms": True}, 2), ({"max_classes_per_detection": 2}, 4)]
)
def test_post_process_detections_match_litert(options, row_count):
    writer = build_post_process_model(**options)
    ((boxes, classes, scores, _),) = run_litert(writer.to_bytes(), [])
    writer.graph.outputs.reverse()
    report = run_json(writer.save(Path("m.tflite")))
    rows = np.argsort(-scores[0, :row_count])
    expected = np.c_[classes[0, rows], scores[0, rows], boxes[0, rows]]
    actual = [
        [row["index"], row["score"], *(row["box"][edge] for edge in ("top", "left", "bottom", "right"))]
        for row in report["detections"]
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert not any("top" in output for output in report["outputs"].values())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ant\nbee\ncat", ["ant", "cat"]),
        ("0 ant\n2 cat", ["ant", "cat"]),
        ("???\nant\nbee\ncat", ["ant", "cat"]),
        ("1 ant\n3 cat", ["ant", "cat"]),
        ("ant\ncat", [None, None]),
    ],
)
def test_labels_option_names_post_process_classes(text, expected):
    path = build_post_process_model().save(Path("m.tflite"))
    assert [row["label"] for row in run_json(path, *write_labels(text))["detections"]] == expected


def test_console_shows_detections():
    path = build_post_process_model().save(Path("m.tflite"))
    for command in ("top", "outputs"):
        text = run_cli("debug", path, *write_labels("ant\nbee\ncat"), "-c", "continue", "-c", command).out
        assert text.splitlines()[-2].split() == ["[0]", "ant", "0.9", "0.55", "0.4", "0.65", "0.6"]
        assert "highest" not in text


def test_ssd_detection_matches_litert():
    path = require_public_file("models/support__coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite")
    report = run_json(path, "--input", require_public_file("samples/coral__cat.bmp"), "--dump", "dump.npz")
    pixels = np.load("dump.npz")["normalized_input_image_tensor"]
    ((boxes, _, scores, _),) = run_litert(path.read_bytes(), [pixels])
    best = report["detections"][0]
    assert (best["label"], best["score"]) == ("cat", scores[0, 0])
    assert list(best["box"].values()) == pytest.approx(boxes[0, 0, [1, 0, 3, 2]], abs=1e-6)
