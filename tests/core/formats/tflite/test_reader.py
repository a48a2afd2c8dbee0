import io
import zipfile

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

from neurun_viz.core.formats import load, load_bytes
from neurun_viz.core.ir import Labels, Normalization, Signature
from neurun_viz.core.support.errors import UnknownNameError
from tests.support.public_data import get_model_parameters, require_public_file
from tests.support.tflite_writer import TfliteWriter


@pytest.mark.parametrize("path", get_model_parameters("*.tflite", "*.circle"))
def test_public_models_match_litert_schema(path):
    model = load(path)
    assert model.faults == ()
    expected = schema.Model.GetRootAs(path.read_bytes())
    assert len(model.graphs) == expected.SubgraphsLength()
    for graph in model.graphs:
        subgraph = expected.Subgraphs(graph.index)
        assert (len(graph.operands), len(graph.operations)) == (subgraph.TensorsLength(), subgraph.OperatorsLength())
        for index, operand in graph.operands.items():
            tensor = subgraph.Tensors(index)
            assert operand.name.encode() == (tensor.Name() or b"")
            if operand.constant and operand.dtype.bits >= 8 and operand.byte_size and not tensor.Sparsity():
                stored = expected.Buffers(tensor.Buffer())
                if stored.DataLength():
                    assert operand.constant.value.tobytes() == stored.DataAsNumpy().tobytes()


@pytest.mark.parametrize(
    "path", get_model_parameters("ultraface*.tflite", "mlperf*_quant.tflite", "*dynamic_shapes*", "mww*")
)
def test_static_shapes_match_litert(path):
    runtime = litert.Interpreter(str(path), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    runtime.allocate_tensors()
    allocated = {detail["index"]: tuple(detail["shape"]) for detail in runtime.get_tensor_details()}
    static = {i: o.shape.static_dims for i, o in load(path).graph.operands.items() if o.uses and o.shape.static_dims}
    assert len(static) > 10
    assert static == {index: allocated[index] for index in static}


def test_person_detect_bias_axis_is_resolved():
    model = load(require_public_file("models/tflm__person_detect.tflite"))
    biases = [o for o in model.graph.operands.values() if o.shape.rank == 1 and o.quantization]
    assert {bias.quantization.axis for bias in biases} == {0}
    assert len(model.notes) == 1


def test_signature_selects_main_graph(tmp_path):
    writer = TfliteWriter()
    writer.model.signatureDefs = []
    for graph, key in enumerate(["first", "second", "broken"]):
        writer.add_operator("ABS", [writer.add_input([1])], [writer.add_output([1])])
        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = key, graph * graph
        signature.inputs, signature.outputs = [schema.TensorMapT("x", 0)], [schema.TensorMapT("y", 1)]
        writer.model.signatureDefs.append(signature)
        writer.add_graph()
    path = writer.save(tmp_path / "model.tflite")

    model = load(path, signature="second")

    assert model.main == 1
    assert model.signatures == {key: Signature(i, {"x": 0}, {"y": 1}) for i, key in enumerate(["first", "second"])}
    assert model.notes[0].startswith("signature 'broken'")
    with pytest.raises(UnknownNameError, match="Did you mean 'first'"):
        load(path, signature="frist")


def test_variables_optional_inputs_and_intermediates():
    writer = TfliteWriter()
    inputs = [writer.add_input([1]), None, writer.add_tensor([1], variable=True)]
    writer.add_operator("LSTM", inputs, [writer.add_output([1])]).intermediates = [writer.add_tensor([0], scale=0.5)]
    model = load_bytes(writer.to_bytes())
    operation, operands = model.graph.operations[0], model.graph.operands
    assert (operation.inputs, operation.attributes, model.faults) == ((0, None, 1), {"intermediates": (2,)}, ())
    assert (operands[1].is_variable, operands[2].quantization.scale) == (True, 0.5)


def test_custom_scratch_buffer_loads_as_variable():
    writer = TfliteWriter()
    writer.add_operator("ethos-u", [writer.add_tensor([64], "uint8")], [writer.add_output([1])], custom=b"")
    model = load_bytes(writer.to_bytes())
    assert (model.faults, model.graph.operands[0].is_variable, len(model.notes)) == ((), True, 1)


def make_model_with_metadata(stddev=2.0, labels="\ufeffcat\r\n\r\nÉlan\r\n"):
    builder = flatbuffers.Builder()

    def make_table(**slots):
        builder.StartObject(8)
        for slot, value in slots.items():
            write = builder.PrependUint8Slot if slot[0] == "b" else builder.PrependUOffsetTRelativeSlot
            write(int(slot[1]), value, 0)
        return builder.EndObject()

    def make_single_vector(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    mean, stddev_vector = (builder.CreateNumpyVector(np.float32(v)) for v in ([1, 2, 3], [stddev]))
    source = make_table(r4=make_single_vector(make_table(b0=1, r1=make_table(r0=mean, r1=stddev_vector))))
    result = make_table(r6=make_single_vector(make_table(r0=builder.CreateString("labels.txt"), b2=2)))
    builder.Finish(
        make_table(
            r0=builder.CreateString("Pets"),
            r3=make_single_vector(make_table(r2=make_single_vector(source), r3=make_single_vector(result))),
        ),
        b"M001",
    )

    writer = TfliteWriter()
    writer.add_operator("ABS", [writer.add_input([3])], [writer.add_output([3])])
    writer.model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    writer.model.metadata = [schema.MetadataT("TFLITE_METADATA", 1)]
    content = io.BytesIO(writer.to_bytes())
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("labels.txt", labels, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def test_metadata_provides_normalization_and_labels():
    model = load_bytes(make_model_with_metadata())
    assert model.normalizations == {0: Normalization((1, 2, 3), (2,))}
    assert model.labels == {(0, 1): Labels(("cat", "", "Élan"))}
    assert (model.properties, model.notes) == ({"name": "Pets"}, ())


def test_corrupt_metadata_produces_note():
    without_zip = load_bytes(make_model_with_metadata()[:-30])
    assert (without_zip.labels, len(without_zip.normalizations)) == ({}, 1)
    assert "corrupt or encrypted zip" in without_zip.notes[0]
    assert "too large" in load_bytes(make_model_with_metadata(labels="\n" * (17 << 20))).notes[0]
    by_zero = load_bytes(make_model_with_metadata(stddev=0))
    assert (by_zero.normalizations, "invalid normalization" in by_zero.notes[0]) == ({}, True)


def test_public_model_metadata_loads():
    model = load(require_public_file("models/coral__tf2_mobilenet_v2_1.0_224_ptq.tflite"))
    assert model.normalizations == {0: Normalization((127.5,), (127.5,))}
    (labels,) = model.labels.values()
    assert (len(labels.names), labels.names[653]) == (1001, "military uniform")
