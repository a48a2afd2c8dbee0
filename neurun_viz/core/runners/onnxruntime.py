"""ONNX Runtime without graph optimizations, with every requested operand added to the outputs."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from neurun_viz.core.formats.file_model import FileModel
from neurun_viz.core.ir import Model
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.worker import LibraryError, convert_library_errors


class OnnxRuntimeRunner:
    def __init__(self, model: Model, operands: Sequence[int]) -> None:
        assert isinstance(model, FileModel)
        graph = model.graph
        self._input_names = {i: graph.operands[i].name for i in (*graph.inputs, *model.initializer_inputs)}
        self._output_names = {index: graph.operands[index].name for index in operands}
        self._data_paths = {location: file.path for location, file in model.data_files.items()}

    def load(self, contents: list[bytes]) -> None:
        with convert_library_errors():
            import onnx
            import onnxruntime

            model = onnx.ModelProto.FromString(contents.pop())
        outputs = {value.name for value in model.graph.output}
        model.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in self._output_names.values() if name not in outputs
        )
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        directory = _relocate_external_data(model, self._data_paths)
        with convert_library_errors():
            if directory is not None:
                options.add_session_config_entry("session.model_external_initializers_file_folder_path", directory)
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            self._feed_names = {i.name for i in (*session.get_inputs(), *session.get_overridable_initializers())}
        self._session = session

    def reset_state(self) -> None:
        """ONNX models have no variables."""

    def invoke(self, inputs: Mapping[int, Array]) -> None:
        feeds = {
            name: value.tolist() if value.dtype.hasobject else value
            for index, value in inputs.items()
            if (name := self._input_names[index]) in self._feed_names
        }
        with convert_library_errors():
            values = self._session.run(list(self._output_names.values()), feeds)
        # With no names, run() returns the graph's outputs.
        self._values = dict(zip(self._output_names, values, strict=bool(self._output_names)))

    def get_value(self, index: int) -> object:
        return self._values.get(index)


def _relocate_external_data(model: Any, data_paths: dict[str, Path]) -> str | None:
    """Set each tensor's location to the file that our reader validated, and return their common directory.

    ONNX Runtime rejects a symlink whose target is outside its base directory, as in a Hugging Face cache.
    """
    directory = os.path.commonpath([path.parent for path in data_paths.values()]) if data_paths else None
    for tensor in _find_tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            for entry in tensor.external_data:
                if entry.key == "location":
                    if entry.value not in data_paths:
                        raise LibraryError(f"external data file {entry.value!r} is missing or not allowed")
                    entry.value = os.path.relpath(data_paths[entry.value], directory)
    return directory


def _find_tensors(message: Any) -> Iterator[Any]:
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in value if field.is_repeated else [value]:
                yield from _find_tensors(child)
