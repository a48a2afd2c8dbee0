"""The models to measure: those in a directory, large ones from Hugging Face, and generated ones."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.report import MissingRequirementError, require_packages

LARGE_MODELS = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "MiniLM quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


@dataclass(frozen=True)
class ModelCatalog:
    """Each lookup raises MissingRequirementError rather than return fewer models than were selected."""

    directory: Path | None
    name_pattern: re.Pattern[str]
    temporary_directory: Path

    def get_path(self, name: str) -> Path:
        """`name` is a key of LARGE_MODELS, which is downloaded, or a file name in `directory`."""
        if name in LARGE_MODELS:
            require_packages("huggingface_hub")
            from huggingface_hub import hf_hub_download

            try:
                return Path(hf_hub_download(*LARGE_MODELS[name]))
            except OSError as error:
                raise MissingRequirementError(f"cannot download {name} from Hugging Face") from error
        if self.directory is None or not (self.directory / name).exists():
            raise MissingRequirementError(f"{name} not found in the model directory (--models)")
        return self.directory / name

    def filter_names(self, names: Iterable[str]) -> list[str]:
        if not (matches := list(filter(self.name_pattern.search, names))):
            raise MissingRequirementError("no model is selected by --models and --only")
        return matches

    def select_models(self, *names: str) -> dict[str, Path]:
        return {name: self.get_path(name) for name in self.filter_names(names)}

    def find_models(self, *suffixes: str) -> dict[str, Path]:
        """Return the selected models with these suffixes: those in `directory` by name, then large ones."""
        paths = [] if self.directory is None else self.directory.iterdir()
        names = sorted(path.name for path in paths if path.suffix in suffixes)
        return self.select_models(*names, *(LARGE_MODELS if ".onnx" in suffixes else ()))


def write_residual_chain(path: Path, operation_count: int) -> Path:
    """Write blocks of MatMul, Add, Relu, MatMul and a residual Add, each with its own weights."""
    rng = np.random.default_rng(0)
    nodes, weights, x = [], [], "x"
    for block in range(operation_count // 5):
        up, bias, down, a, b, c, d, y = (f"block{block}/{name}" for name in ("up", "bias", "down", *"abcdy"))
        for name, dims in ((up, (8, 8)), (bias, (8,)), (down, (8, 8))):
            weights.append(numpy_helper.from_array(rng.normal(0, 0.01, dims).astype(np.float32), name))
        for op_type, inputs, output in (
            ("MatMul", [x, up], a),
            ("Add", [a, bias], b),
            ("Relu", [b], c),
            ("MatMul", [c, down], d),
            ("Add", [x, d], y),
        ):
            nodes.append(helper.make_node(op_type, inputs, [output], output))
        x = y
    return _save_model(path, nodes, weights, (1, 8))


def write_large_tensor_model(path: Path) -> Path:
    """Write twelve elementwise operations on 10 million elements."""
    op_types, names = ["Tanh", "Neg", "Abs"] * 4, ["x", *(f"t{index}" for index in range(12))]
    nodes = [helper.make_node(op_type, [names[i]], [names[i + 1]]) for i, op_type in enumerate(op_types)]
    return _save_model(path, nodes, [], (1, 10, 1000, 1000))


def write_external_weights_model(path: Path) -> Path:
    """Write twelve MatMuls whose 3 GiB of weights are in a sparse external data file."""
    width, layer_count, data_path = 8192, 12, path.with_suffix(".data")
    layer_bytes, weights = 4 * width * width, []
    with data_path.open("wb") as file:
        file.truncate(layer_bytes * layer_count)
    for index in range(layer_count):
        weight = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=(width, width))
        weight.data_location = TensorProto.EXTERNAL
        entries = {"location": data_path.name, "offset": layer_bytes * index, "length": layer_bytes}
        for key, value in entries.items():
            weight.external_data.add(key=key, value=str(value))
        weights.append(weight)
    names = ["x", *(f"t{index}" for index in range(layer_count))]
    nodes = [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(layer_count)]
    return _save_model(path, nodes, weights, (1, width))


def _save_model(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], dims: tuple[int, ...]) -> Path:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, dims) for name in ("x", nodes[-1].output[0]))
    graph = helper.make_graph(nodes, path.stem, [x], [y], weights)
    path.write_bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())
    return path
