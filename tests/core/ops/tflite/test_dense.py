import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

from neurun_viz.core.support.errors import NeurunError
from tests.support.cases import TensorSpec, build_tflite_case
from tests.support.linear_cases import ACTIVATIONS, SCHEMES, build_weighted_model, draw_scale
from tests.support.oracles import assert_close, assert_matches_litert, run_litert, run_neurun
from tests.support.public_data import require_public_file
from tests.support.random_values import choose, draw_array, draw_sizes
from tests.support.tflite_writer import TfliteWriter, get_tensor_type

TRIAL_COUNT = 16


@pytest.mark.parametrize("scheme", SCHEMES)
def test_fully_connected(scheme):
    rng = np.random.default_rng(1)
    for _ in range(TRIAL_COUNT):
        depth, units = choose(rng, 2, 8, 30, 64), choose(rng, 2, 7, 40)
        shapes = [*draw_sizes(rng, choose(rng, 1, 2, 3), 1, 6), depth], [units, depth]
        options = {
            "fused_activation_function": choose(rng, *ACTIVATIONS),
            "keep_num_dims": choose(rng, True, False),
            "asymmetric_quantize_inputs": choose(rng, True, False),
            "has_bias": choose(rng, True, False),
        }
        model = build_weighted_model(rng, "FULLY_CONNECTED", "FullyConnectedOptions", scheme, shapes, **options)
        assert_matches_litert(*model)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_rows_of_zeros_and_of_one_sign(asymmetric):
    rng, shapes = np.random.default_rng(2), ([3, 16], [5, 16])
    writer, (x,) = build_weighted_model(
        rng, "FULLY_CONNECTED", "FullyConnectedOptions", "dynamic", shapes, asymmetric_quantize_inputs=asymmetric
    )
    assert_matches_litert(writer, [np.abs(x) * np.float32([[0], [1], [-1]])])


@pytest.mark.parametrize(
    "scheme", ["float", "int8", "int16-tensor", "int16-bias64", "int16x16", "dynamic", "dynamic-channels"]
)
def test_batch_matmul(scheme):
    rng = np.random.default_rng(3)
    for _ in range(TRIAL_COUNT):
        rows, depth, columns = draw_sizes(rng, 3, 2, 12)
        adj_x, adj_y = choose(rng, True, False), choose(rng, True, False)
        # LiteRT uses the wrong scales for a dynamic-range input with several batch axes.
        batches = choose(rng, ([], []), ([3], []), ([2], [2]), *[([2, 1], [3])] * ("dynamic" not in scheme))
        left = [*batches[0], *((depth, rows) if adj_x else (rows, depth))]
        right = [*batches[1], *((columns, depth) if adj_y else (depth, columns))]
        options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": choose(rng, True, False)}
        options |= {"axis": len(right) - 1 - adj_y, "has_bias": False}
        assert_matches_litert(
            *build_weighted_model(rng, "BATCH_MATMUL", "BatchMatMulOptions", scheme, (left, right), **options)
        )


def make_int8_matmul_case(output_type, zero_points):
    rng, shapes = np.random.default_rng(4), [(2, 5, 9), (2, 9, 4)]
    arguments = [
        TensorSpec(draw_array(rng, shape, "int8"), draw_scale(rng), zero_point)
        for shape, zero_point in zip(shapes, zero_points[:2], strict=True)
    ]
    output = TensorSpec(output_type) if "float" in output_type else TensorSpec(output_type, 0.1, zero_points[2])
    return build_tflite_case("BATCH_MATMUL", arguments, [output], "BatchMatMulOptions")


@pytest.mark.parametrize("output_type", ["int8", "int32", "float32", "float16"])
def test_batch_matmul_of_two_activations(output_type):
    zero_points = (0, 0, 0) if output_type == "int32" else (11, 11, -3)
    assert_matches_litert(*make_int8_matmul_case(output_type, zero_points), tolerance=0)


@pytest.mark.parametrize("zero_points", [(11, 0, 0), (0, 11, 0), (0, 0, 11)])
def test_batch_matmul_int32_output_rejects_zero_points(zero_points):
    writer, inputs = make_int8_matmul_case("int32", zero_points)
    with pytest.raises(RuntimeError, match="zero points"):
        run_litert(writer.to_bytes(), inputs)
    with pytest.raises(NeurunError, match=f"requires zero point 0, but %{zero_points.index(11)} has"):
        run_neurun(writer.to_bytes(), inputs)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("scheme", ["int8", "int8-channels", "int8x4"])
@pytest.mark.parametrize(
    ("output_type", "bias_type"),
    [("float32", None), ("float32", "float32"), ("float16", "float32"), ("float16", "float16")],
)
def test_int8_fully_connected_with_float_output(output_type, bias_type, scheme, activation):
    rng, shapes = np.random.default_rng(11), ([2, 40, 30], [7, 30])
    options = {"has_bias": False, "fused_activation_function": activation}
    writer, inputs = build_weighted_model(rng, "FULLY_CONNECTED", "FullyConnectedOptions", scheme, shapes, **options)
    output = writer.graph.tensors[-1]
    output.type, output.quantization = get_tensor_type(output_type), None
    if bias_type:
        writer.graph.operators[0].inputs.append(writer.add_constant(draw_array(rng, 7, bias_type)))
    assert_matches_litert(writer, inputs, tolerance=0)


def test_blockwise_weights_match_optimized_kernel():
    content = require_public_file("models/litert__qwen_fc_blockwise_quantized.tflite").read_bytes()
    resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runtime = litert.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    runtime.allocate_tensors()
    (detail,) = runtime.get_input_details()
    x = draw_array(np.random.default_rng(5), detail["shape"])
    runtime.set_tensor(detail["index"], x)
    runtime.invoke()
    assert_close(run_neurun(content, [x])[0][0], runtime.get_tensor(runtime.get_output_details()[0]["index"]))


@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_input_quantization_is_bit_exact(asymmetric):
    writer, x = TfliteWriter(), draw_array(np.random.default_rng(6), (400, 20))
    x[:200] = np.round(x[:200] * 8) / 8  # These produce rounding ties.
    inputs = [writer.add_input(x.shape), writer.add_constant(np.eye(20, dtype=np.int8), scale=1)]
    options = {"asymmetric_quantize_inputs": asymmetric}
    writer.add_operator("FULLY_CONNECTED", inputs, [writer.add_output([])], "FullyConnectedOptions", **options)
    assert_matches_litert(writer, [x], tolerance=0)


def store_sparsely(writer, tensor, block):
    """Convert a matrix to block-sparse format, retaining every second block of each row."""
    rows, columns = tensor.shape
    buffer, stored_blocks = writer.model.buffers[tensor.buffer], list(range(0, columns // block, 2))
    buffer.data = buffer.data.reshape(rows, columns // block, -1)[:, stored_blocks].ravel()
    outer, blocks, inner = (schema.DimensionMetadataT() for _ in range(3))
    outer.denseSize, blocks.format, inner.denseSize = rows, schema.DimensionType.SPARSE_CSR, block
    blocks.arraySegmentsType = blocks.arrayIndicesType = schema.SparseIndexVector.Int32Vector
    blocks.arraySegments, blocks.arrayIndices = schema.Int32VectorT(), schema.Int32VectorT()
    blocks.arraySegments.values = np.arange(rows + 1, dtype=np.int32) * len(stored_blocks)
    blocks.arrayIndices.values = stored_blocks * rows
    tensor.sparsity = schema.SparsityParametersT()
    tensor.sparsity.traversalOrder, tensor.sparsity.blockMap = [0, 1, 2], [1]
    tensor.sparsity.dimMetadata = [outer, blocks, inner]


@pytest.mark.parametrize(("scheme", "block"), [("float", 4), ("int8", 16), ("int8-channels", 16), ("dynamic", 16)])
def test_sparse_weights(scheme, block):
    rng, shapes = np.random.default_rng(7), ([2000, 64], [8, 64])
    for _ in range(3):
        writer, inputs = build_weighted_model(rng, "FULLY_CONNECTED", "FullyConnectedOptions", scheme, shapes)
        store_sparsely(writer, writer.graph.tensors[1], block)
        assert_matches_litert(writer, inputs)


def test_densify():
    writer = TfliteWriter()
    weights = writer.add_constant(draw_array(np.random.default_rng(8), (3, 16)))
    store_sparsely(writer, writer.graph.tensors[weights], 4)
    writer.add_operator("DENSIFY", [weights], [writer.add_output((3, 16))])
    assert_matches_litert(writer, [], tolerance=0)


def test_uint8_fully_connected_with_int16_output():
    rng, shapes = np.random.default_rng(9), ([6, 20], [5, 20])
    writer, inputs = build_weighted_model(rng, "FULLY_CONNECTED", "FullyConnectedOptions", "uint8", shapes)
    output = writer.graph.tensors[-1]
    output.type, output.quantization.zeroPoint = get_tensor_type("int16"), [0]
    assert_matches_litert(writer, inputs)


def test_dynamic_range_weights_labeled_uint8():
    rng, shapes = np.random.default_rng(10), ([6, 20], [5, 20])
    writer, inputs = build_weighted_model(rng, "FULLY_CONNECTED", "FullyConnectedOptions", "dynamic", shapes)
    writer.graph.tensors[1].type = get_tensor_type("uint8")
    assert_matches_litert(writer, inputs)
