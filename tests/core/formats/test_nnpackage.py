import json
import zipfile

import numpy as np
import pytest

from neurun_viz.core.formats import load, load_bytes
from neurun_viz.core.support.errors import LimitError, ModelError, NeurunError
from neurun_viz.core.support.limits import Limits
from neurun_viz.examples import EXAMPLES

MODEL = EXAMPLES["loop"].model.read_bytes()
MANIFEST = {"major-version": "1", "models": ["loop.tflite"], "model-types": ["tflite"], "configs": ["run.cfg"]}
CONFIG = "# Where it runs\nBACKENDS = acl_cl;cpu  # in this order\n\nOP_BACKEND_MAP=0=cpu\n"
SETTINGS = {"BACKENDS": "acl_cl;cpu", "OP_BACKEND_MAP": "0=cpu"}


def make_files(manifest=None, config=CONFIG, **entries):
    text = json.dumps(MANIFEST | entries, indent=2) if manifest is None else manifest
    return {"loop.tflite": MODEL, "metadata/MANIFEST": text.encode(), "metadata/run.cfg": config.encode()}


def write_directory(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def write_zip(path, contents, prefix=""):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(prefix + name, content)
    return path


@pytest.fixture(
    params=[write_directory, write_zip, lambda *args: write_zip(*args, "top/")], ids=["directory", "zip", "top"]
)
def write_package(request, tmp_path):
    return lambda contents: request.param(tmp_path / "my package", contents)


def test_package_loads_model_and_config(write_package):
    model = load(path := write_package(make_files()))
    assert (model.name, model.path, model.config, model.notes) == ("my package", path, SETTINGS, ())
    assert [operation.type for operation in model.graph.operations.values()] == ["MAXIMUM", "WHILE"]


@pytest.mark.parametrize(
    "transform",
    [
        lambda t: "\ufeff" + t,
        lambda t: t.replace("\n", "\r\n"),
        lambda t: t.replace("\n", "\r"),
        str.swapcase,
        lambda t: t.replace("acl_cl;cpu", '"acl_cl;cpu"'),
    ],
)
def test_package_accepts_bom_line_endings_and_case(write_package, transform):
    config = transform(CONFIG).replace("ACL_CL;CPU", "acl_cl;cpu").replace("=CPU", "=cpu")
    assert load(write_package(make_files(transform(json.dumps(MANIFEST, indent=2)), config))).config == SETTINGS


def test_unconnected_models_are_listed_and_open_by_signature(write_package):
    path = write_package(make_files(models=[".\\loop.tflite", "other.circle"], configs=[]))
    with pytest.raises(ModelError, match=r"lists 2 models, but does not connect.*signature.*other\.circle"):
        load(path)
    assert len(load(path, signature=".\\loop.tflite").graphs) == 3


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ({"loop.tflite": MODEL}, "not an nnpackage: it has no metadata/MANIFEST"),
        (make_files("{"), "MANIFEST is not valid JSON: .* line 1"),
        (make_files("[" * 100_000), "MANIFEST is not valid JSON"),
        (make_files("[]"), "not a JSON object"),
        (make_files(models=[]), "lists no models"),
        (make_files(models=[3]), "'models' in metadata/MANIFEST must be a list of paths"),
        (make_files(models=["absent"]), "file 'absent' not found"),
        (make_files(models=["metadata/run.cfg"]), "run.cfg is not a TFLite"),
        (make_files(config="BACKENDS cpu"), "run.cfg, line 1: expected KEY=value"),
        (make_files(models=["../outside"]), "resolves to a path outside"),
        (make_files(models=["a\\..\\..\\outside"]), "resolves to a path outside"),
        (make_files(configs=["../../outside"]), "resolves to a path outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_package_is_rejected(write_package, tmp_path, contents, cause):
    (tmp_path / "outside").write_bytes(MODEL)
    with pytest.raises(ModelError, match=cause):
        load(write_package(contents))


def test_absolute_path_is_rejected(write_package, tmp_path):
    (tmp_path / "outside").write_bytes(MODEL)
    with pytest.raises(ModelError, match="resolves to a path outside"):
        load(write_package(make_files(models=[str(tmp_path / "outside")])))


def test_symlink_outside_package_is_rejected(tmp_path):
    root = write_directory(tmp_path / "package", make_files(models=["link"]))
    (root / "link").symlink_to("loop.tflite")
    assert load(root).config == SETTINGS
    (root / "loop.tflite").rename(tmp_path / "outside")
    (root / "loop.tflite").symlink_to(tmp_path / "outside")
    with pytest.raises(ModelError, match="'link' resolves to a path outside"):
        load(root)


def test_unpacked_size_is_limited(tmp_path):
    path = write_zip(tmp_path / "bomb.zip", make_files() | {"loop.tflite": MODEL + bytes(1 << 20)})
    with pytest.raises(LimitError, match=r"bytes unpacked from bomb\.zip"):
        load(path, limits=Limits(unpacked_bytes=1 << 20))


def test_mutated_zip_loads_or_raises_neurun_error(tmp_path):
    original = np.fromfile(write_zip(tmp_path / "package.zip", make_files()), np.uint8)
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(500):
        content = original.copy()
        content[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        try:
            assert len(load_bytes(content.tobytes()).graphs) == 3
        except NeurunError:
            rejected_count += 1
    assert 0 < rejected_count < 500
