"""Rows and columns of text inputs, as pandas, R, spreadsheets, numpy and torch write them."""

import io
import json
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurun_viz.core.inputs import InputOptions, prepare_inputs
from neurun_viz.core.ir import DataType
from neurun_viz.core.support.errors import InputError
from tests.support.graphs import make_identity_model

EXPECTED = np.float32([[1.5, -2, 3], [4, 0.25, 600]])
TABLES = {
    "unnamed index": ",a,b,c\n0,1.5,-2,3\n1,4,0.25,600\n",
    "shuffled index": ",a,b,c\n17,1.5,-2,3\n5,4,0.25,600\n",
    "index saved twice": ",Unnamed: 0,a,b,c\n0,7,1.5,-2,3\n1,9,4,0.25,600\n",
    "named index": "id,a,b,c\n1,1.5,-2,3\n2,4,0.25,600\n",
    "integer header": "0,1,2\n1.5,-2.0,3.0\n4.0,0.25,600.0\n",
    "integer header and index": ",0,1,2\n0,1.5,-2,3\n1,4,0.25,600\n",
    "R write.csv2": '"";"V1";"V2";"V3"\n"1";1,5;-2;3\n"2";4;0,25;600\n',
    "row names": ",a,b,c\nfirst,1.5,-2,3\nsecond,4,0.25,600\n",
    "tab index": "\ta\tb\tc\n0\t1.5\t-2\t3\n1\t4\t0.25\t600\n",
    "title and margin": "Report 2024; draft,,,,\n,,,,\n,a,b,c,\n,1.5,-2,3,\n,4,0.25,600,\n",
    "units": 'time [s],"x, y (m)","two\nlines"\n1.5,-2,3\n4,0.25,600\n',
    "Markdown": "| a | b | c |\n|---|---|---|\n| 1.5 | -2 | 3 |\n| 4 | 0.25 | 600 |\n",
    "savetxt": "# a b c\n1.5e+00 -2.0e+00 3.0e+00\n4.0e+00 2.5e-01 6.0e+02\n# end\n",
    "numpy str": str(EXPECTED),
    "numpy repr": repr(EXPECTED),
    "list of numpy scalars": repr([list(row) for row in EXPECTED]),
    "list of arrays": repr(list(EXPECTED)),
    "tuples": "[(1.5, -2, 3), (4, 0.25, 600)]",
    "torch": "tensor([[1.5, -2., 3.],\n        [4., 0.25, 600.]], device='cuda:0', grad_fn=<AddBackward0>)",
    "TensorFlow": "tf.Tensor(\n[[1.5 -2. 3.]\n [4. 0.25 600.]], shape=(2, 3), dtype=float32)",
    "JSON": json.dumps(EXPECTED.tolist(), indent=2),
    "JSON object": json.dumps({"rate": 100, "x": EXPECTED.tolist()}),
    "JSON lines": "[1.5, -2, 3]\n[4, 0.25, 600]\n",
}
TABLES_WITH_UNMARKED_INDEX = {
    "other name": "step,a,b,c\n0,1.5,-2,3\n1,4,0.25,600\n",
    "no header": "0,1.5,-2,3\n1,4,0.25,600\n",
    "dates": "date,a,b,c\n2024-01-01,1.5,-2,3\n2024-01-02,4,0.25,600\n",
    "R write.table": '"a" "b" "c"\n"8" 1.5 -2 3\n"3" 4 0.25 600\n',
    "printed frame": "     a     b    c\n0  1.5 -2.00    3\n1  4.0  0.25  600\n",
}


@pytest.mark.parametrize("dims", [(2, 3), ("n", 3), ("n", "m")])
@pytest.mark.parametrize("name", TABLES)
def test_table_keeps_rows_and_columns(name, dims, save, prepare):
    assert_array_equal(prepare(make_identity_model(dims), save("x.txt", TABLES[name]))[0], EXPECTED, strict=True)


@pytest.mark.parametrize("name", TABLES_WITH_UNMARKED_INDEX)
def test_unmarked_index_is_skipped_only_if_unambiguous(name, save, prepare):
    path = save("x.csv", TABLES_WITH_UNMARKED_INDEX[name])
    value, note = prepare(make_identity_model(("n", 3)), path)
    assert_array_equal(value, EXPECTED, strict=True)
    assert "index in column 1 skipped" in note
    with pytest.raises(InputError, match="column 1"):
        prepare(make_identity_model(("n", "m")), path)
    assert_array_equal(prepare(make_identity_model(("n", "m")), path, shapes={"": (2, 3)})[0], EXPECTED)


@pytest.mark.parametrize(
    ("dims", "text", "expected"),
    [
        (("n", 2), "t,x\n0,1.5\n1,2.5\n2,3.5", [[0, 1.5], [1, 2.5], [2, 3.5]]),
        (("n", 2), "0,5\n1,25\n2,75", [[0, 5], [1, 25], [2, 75]]),
        (("n", 3), "0,1,2\n3,4,5", [[0, 1, 2], [3, 4, 5]]),
        ((2, 3), "0,1,2\n7,8,9", [[0, 1, 2], [7, 8, 9]]),
        ((1, 3), "0,1,2\n7,8,9", [[7, 8, 9]]),
        (("n",), ",0\n0,5\n1,7", [5, 7]),
        (("n",), "sep=;\n0,5\n1,25", [0.5, 1.25]),
        (("n",), "0,5\n1,05", [0.5, 1.05]),
        (("n",), "0\n5\n7", [0, 5, 7]),
        (("n",), "3,4", [3, 4]),
        (("n",), "My title\n\n1\n# note\n2\n\n", [1, 2]),
        (("n",), "1, 2, 3,\n4, 5", [1, 2, 3, 4, 5]),
        ((1,), "0,5", [0.5]),
        ((6,), "1 2 3 4\n5 6", [1, 2, 3, 4, 5, 6]),
        (("n", 4), "5 6\n7 8", [[5, 6, 7, 8]]),
        (("n", 1, 2), "a,b\n5,6\n7,8", [[[5, 6]], [[7, 8]]]),
    ],
)
def test_shape_resolves_ambiguous_table(dims, text, expected, save, prepare):
    assert prepare(make_identity_model(dims), save("x.csv", text))[0].tolist() == np.float32(expected).tolist()


@pytest.mark.parametrize(
    ("dims", "text", "message"),
    [
        (("n", 3), "a,b,c\n,2,3\n,5,6\n,8,9", "line 2, column 1: a value is missing"),
        (("n", 3), "a,b,c\n1,2,\n4,5,\n7,8,", "line 2, column 3: a value is missing"),
        (("n", 3), "1\t\t3\n4\t5\t6", "line 1, column 2: a value is missing"),
        (("n", 3), ",2.5,3.5\n4,5,6", "line 1, column 1: a value is missing"),
        (("n", 3), "NA,NA,NA\n4,5,6", "line 1, column 1: a value is missing ('NA')"),
        (("n", 3), "1,2,3\n###,5,6", "line 2, column 1: a value is missing ('###')"),
        (("n", 3), "1,2,3\n,,\n4,5,6", "line 2: the row is empty"),
        (("n", 3), ",a,b,c\n0,1,x,3", "line 2, column 3: 'x' is not a number"),
        (("n",), "x\nNA\n2.5", "line 2, column 1: a value is missing"),
        (("n",), "x\n\n2.5", "line 2: the row is empty"),
        (("n",), "x\nabout 1.5\n2.5", "line 2: 'about 1.5' is not a number"),
        (("n",), "１．５\n2.5", "line 1, column 1: '１．５' is not a number"),
        (("n",), "1.5\n\n2.5", "line 2: the row is empty"),
        (("n",), 'x\n1.5\n""\n', "line 3: the row is empty"),
        (("n",), "[1.5,\nnull]", "line 2, element 2: a value is missing ('null')"),
        (("n",), "1_0\n2", "'1_0' is not a number"),
        (("n",), "1\xa0234\n5", "thousands separator"),
        (("n",), "0,5\n1,25\n2,75", "'0,5' may be one number with a decimal comma, or two columns"),
        (("n",), "x\n12,3", "decimal comma"),
        ((2,), "10,1\n20,2", "decimal comma"),
        (("n",), "0\n1.5\n2.5", "'0' may be a header"),
        (("n", 3), "0,1,2\n7,8,9", "'0,1,2' may be a header"),
        (("n", "m"), "a,b\n1,5,2,5", "the row has 4 values, but the header has 2 names"),
        ((2,), "width,height\n10,1\n20,2", "got 4 values"),
        (("n",), "a,b\n1.5,2\n3,4", "a table of 2×2"),
        (("n", 4), "5,2,3\n4,5,6\n7,8,9\n1,2,3", "a table of 4×3"),
        (("n", 4), ",a,b,c\n0,1,2,3\n1,4,5,6", "x.csv without its index column"),
        (("n", 2), "[[1, 2, 3], [4, 5, 6]]", "a table of 2×3"),
        ((1, 2, 2, 3), json.dumps(np.zeros((1, 3, 2, 2)).tolist()), "Transpose it"),
        (("n",), "[[1, 2], [3]]", "a list has length 1"),
        (("n",), "[1] 0.5 0.6", "outside the brackets"),
        (("n",), "[1, 2", "not closed"),
        (("n",), '{"shape": [2], "data": [1, 2]}', "expected 1 array, got 2"),
    ],
)
def test_missing_cell_or_ambiguity_is_named(dims, text, message, save, prepare):
    with pytest.raises(InputError, match=re.escape(message)):
        prepare(make_identity_model(dims), save("x.csv", text))


def test_frames_align_with_rows(save):
    options = InputOptions(frames=True)
    prepared = prepare_inputs(make_identity_model((1, 3)), [save("x.csv", TABLES["unnamed index"])], options)
    assert_array_equal([frame[0][0] for frame in prepared.frames], EXPECTED)
    with pytest.raises(InputError, match="a table of 3×2"):
        prepare_inputs(make_identity_model((1, 3)), [save("x.csv", "a,b\n5,2\n3,4\n5,6")], options)


@pytest.mark.parametrize("delimiter", ",; \t")
def test_savetxt_round_trips(delimiter, save, prepare):
    expected, stream = np.random.default_rng(0).normal(size=(300, 7)), io.StringIO()
    np.savetxt(stream, expected, delimiter=delimiter, header="a b")
    value = prepare(make_identity_model(("n", 7), DataType.FLOAT64), save("x.txt", stream.getvalue()))[0]
    assert_array_equal(value, expected, strict=True)


@pytest.mark.parametrize("name", ["x.data", "x.dat", "x.bin", "x.raw"])
def test_text_with_raw_suffix_is_parsed(name, save, prepare):
    path = save(name, "5.5,3.5\n")
    assert prepare(make_identity_model((2,)), path)[0].tolist() == [5.5, 3.5]
    assert prepare(make_identity_model((2,)), path, dtype="float32")[0].tobytes() == b"5.5,3.5\n"
    for content in ("5.5,3.5,Iris\n", "1,2\n".encode("utf-16")):
        with pytest.raises(InputError, match="dtype reads it as raw bytes"):
            prepare(make_identity_model(("n",), DataType.INT8), save(name, content))


def test_printable_pixels_are_raw_bytes(save, prepare):
    for pixels in (np.full(64, ord("2"), np.uint8), np.random.default_rng(0).integers(32, 60, 64, np.uint8)):
        assert_array_equal(
            prepare(make_identity_model((64,), DataType.UINT8), save("x.raw", pixels.tobytes()))[0], pixels
        )
