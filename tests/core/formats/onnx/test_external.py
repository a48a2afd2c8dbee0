import os
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto

from neurun_viz.core.formats import load, load_bytes
from neurun_viz.core.support.errors import ModelError
from neurun_viz.core.support.files import open_protection_scope
from tests.support.command_line import run_cli
from tests.support.onnx_text import find_operand, parse_onnx

WEIGHTS = np.float32([1, 2, 3, 4])


def make_external_tensor(name, dims, **entries):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=dims, data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save_model(path, location, offset=0):
    model = parse_onnx("g (float[2] x) => (y) { a = Add(x, v)  y = Mul(a, w) }")
    model.graph.initializer.append(make_external_tensor("v", [2], location=location, offset=offset))
    model.graph.initializer.append(make_external_tensor("w", [2], location=location, offset=offset + 8, length=8))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def read_weights(model):
    return [find_operand(model.graph, name).constant.value.tolist() for name in "vw"]


@pytest.mark.parametrize("location", ["data/wé ights.bin", "./data/wé ights.bin", "data\\wé ights.bin"])
def test_external_data_loads_from_subdirectory(tmp_path, location):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/wé ights.bin").write_bytes(b"odd" + WEIGHTS.tobytes())
    with open_protection_scope(protected_paths := set()):
        assert read_weights(load(save_model(tmp_path / "model.onnx", location, 3))) == [[1, 2], [3, 4]]
    assert tmp_path / "data/wé ights.bin" in protected_paths


def create_link(link, target):
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))
    return link


def add_to_cache(home, name, content, blob_name, layout, repository="models--a--b"):
    """Store a file as huggingface_hub does, and return its path in the snapshot."""
    cache = home / "hub"
    blob = repository_blob = cache / repository / "blobs" / blob_name
    if layout != "repository":
        blob = cache / "blobs" / blob_name[:2] / blob_name
        create_link(repository_blob, blob)
    blob.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(content)
    target = blob if layout == "direct" else repository_blob
    return create_link(cache / repository / "snapshots/abc/onnx" / name, target)


@pytest.mark.parametrize("model_layout", ["repository", "shared"])
@pytest.mark.parametrize("data_layout", ["repository", "shared", "direct"])
def test_hugging_face_cache_runs_and_compares(tmp_path, model_layout, data_layout):
    content = save_model(tmp_path / "original.onnx", "data/weights").read_bytes()
    path = add_to_cache(tmp_path, "model.onnx", content, "1" * 64, model_layout)
    add_to_cache(tmp_path, "data/weights", WEIGHTS.tobytes(), "2" * 64, data_layout)
    assert read_weights(load(path)) == [[1, 2], [3, 4]]
    link = create_link(tmp_path / "project/model.onnx", path)
    assert read_weights(load(link)) == [[1, 2], [3, 4]]
    result = run_cli("compare", path, "onnxruntime")
    assert result.exit_code == 0 and "no divergence in 2 pairs" in result.out


@pytest.mark.parametrize("layout", ["repository", "shared"])
@pytest.mark.parametrize(
    "location", ["{home}/token", "../../../../../token", "token_link", "other_link", "11" + "3" * 62, "up/token"]
)
def test_model_in_cache_cannot_read_unrelated_files(tmp_path, layout, location):
    (tmp_path / "token").write_bytes(WEIGHTS.tobytes())
    add_to_cache(tmp_path, "shared", WEIGHTS.tobytes(), "11" + "3" * 62, "shared", "models--other")
    other = add_to_cache(tmp_path, "private", WEIGHTS.tobytes(), "4" * 64, "repository", "models--other")
    content = save_model(tmp_path / "original.onnx", location.format(home=tmp_path)).read_bytes()
    path = add_to_cache(tmp_path, "model.onnx", content, "1" * 64, layout)
    create_link(path.parent / "token_link", create_link(path.parents[3] / "blobs/etag", tmp_path / "token"))
    create_link(path.parent / "other_link", other)
    create_link(path.parent / "up", tmp_path)
    (tmp_path / "hub/blobs/.huggingface-shared-blobs").write_text("1\n")
    assert load(path).faults and load(path.resolve()).faults
    assert "has external data in" in run_cli("run", path).get_error_line()
    assert run_cli("compare", path, "onnxruntime").exit_code == 2


def test_onnxruntime_reads_external_data_of_subgraphs_and_attributes(tmp_path):
    model = parse_onnx(
        """g (float[4] x, bool c) => (y) { k = Constant<value = float[4] {1, 2, 3, 4}>() y = If(c) <
        then_branch = t () => (a) <float[4] u = {5, 6, 7, 8}> { a = Sum(x, k, u) },
        else_branch = e () => (b) <float[4] v = {9, 8, 7, 6}> { b = Sum(x, k, v) }> }"""
    )
    constant, branch = model.graph.node
    for tensor in (constant.attribute[0].t, *(attribute.g.initializer[0] for attribute in branch.attribute)):
        tensor.CopyFrom(make_external_tensor(tensor.name, [4], location="weights"))
    path = add_to_cache(tmp_path, "model.onnx", model.SerializeToString(), "1" * 64, "repository")
    add_to_cache(tmp_path, "weights", WEIGHTS.tobytes(), "2" * 64, "shared")
    result = run_cli("compare", path, "onnxruntime")
    assert result.exit_code == 0, result


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../outside.bin", "is outside the model's directory"),
        ("..\\outside.bin", "is outside the model's directory"),
        ("{tmp}/outside.bin", "is outside the model's directory"),
        ("link.bin", "is a link to outside"),
        ("up/outside.bin", "is a link to outside"),
        ("absent.bin", "is missing"),
        ("short.bin", "ends at byte 4"),
        ("pipe", "not a regular file"),
        ("", "not a regular file"),
        ("a\0b", "cannot be read"),
    ],
)
def test_invalid_data_file_is_single_fault(tmp_path, location, message):
    path = save_model(tmp_path / "directory/model.onnx", location.format(tmp=tmp_path))
    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    (path.parent / "link.bin").symlink_to("../outside.bin")
    (path.parent / "up").symlink_to("..")
    (path.parent / "short.bin").write_bytes(bytes(4))
    os.mkfifo(path.parent / "pipe")
    model = load(path)
    (fault,) = model.faults
    assert message in fault.message
    assert find_operand(model.graph, "y").shape.dims == (2,)
    with pytest.raises(ModelError, match=message):
        _ = find_operand(model.graph, "w").constant.value


def test_load_bytes_cannot_resolve_external_data(tmp_path):
    model = load_bytes(save_model(tmp_path / "model.onnx", "data").read_bytes())
    assert "not loaded from a file" in model.faults[0].message


def test_data_file_change_raises_model_error(tmp_path):
    model = parse_onnx("g () => (w) {}")
    model.graph.initializer.append(make_external_tensor("w", [100], location="data"))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "data").write_bytes(bytes(400))
    loaded = load(tmp_path / "model.onnx")
    (tmp_path / "data").write_bytes(bytes(500))
    with pytest.raises(ModelError, match="has changed"):
        _ = loaded.graph.operands[0].constant.value


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_external_data_loads_lazily(tmp_path):
    side, layer_count = 4096, 48
    chain = " ".join(f"h{n + 1} = MatMul(h{n}, w{n})" for n in range(layer_count))
    model = parse_onnx(f"g (float[1, {side}] h0) => (h{layer_count}) {{ {chain} }}")
    for n in range(layer_count):
        model.graph.initializer.append(
            make_external_tensor(f"w{n}", [side, side], location="data", offset=n * side**2 * 4)
        )
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "data").open("wb") as stream:
        stream.seek(layer_count * side**2 * 4 - 4)
        stream.write(np.float32(7).tobytes())
    script = f"""
from neurun_viz.core.formats import load
graph = load({str(tmp_path / "model.onnx")!r}).graph
print(graph.operands[{layer_count}].constant.value[-1, -1])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    last, kibibytes = subprocess.check_output([sys.executable, "-c", script]).split()
    assert float(last) == 7
    assert int(kibibytes) < 200_000
