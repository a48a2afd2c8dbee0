import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from neurun_viz.core.inputs import read_labels
from neurun_viz.core.ir import DataType as T
from neurun_viz.core.support.errors import InputError
from tests.support.graphs import make_identity_model

TABLE = np.float32([[1.5, -2, 3], [4, 0.25, 600]])


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3\n4,0.25,600\n",
        "\ufeff1.5,-2,3,\r\n\r\n4,.25,6E2,\r\n,,,\r\n",
        "1.5 −2 3\r4\t0.25\t+600",
        "sep=;\nReport 2024\na;b;c\n1,5;-2;3\n4;0,25;600",
        '"1,5","-2","3"\n"4","0,25","600"',
        "1,5\n-2\n3\n4\n0,25\n600",
        "# saved by numpy\n1.5e+00 -2 3 # first\n4 0.25 600",
        "array([[ 1.5, -2. ,  3. ],\n       [ 4. , 0.25, 600. ]], dtype=float32)",
        "#include <stdint.h>\n/* 2 x 3 */\nconst float x[2][3] = {\n\t{1.5f, -2.f, 3}, // 1\n"
        "{0x4, .25F,\t600u},};\nconst int x_len = 6;",
    ],
)
def test_text_formats_parse_to_same_array(text, save, prepare):
    assert_array_equal(prepare(make_identity_model((2, 3)), save("x.CSV", text))[0], TABLE, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,five,6", "line 2, column 2: 'five' is not a number"),
        ("l,2,3\n4,5,6", "line 1, column 1: 'l' is not a number"),
        ("1,,3\n4,5,6", "line 1, column 2: a value is missing"),
        ("1,2,3\n4,5", "line 2: the row has 2 values, expected 3 as in line 1"),
        ("1,2\n3,4\n5,6", "expected shape 2×3, got a table of 3×2"),
        ("1,234;2;3\n4;5;6", "may mark decimals or thousands"),
        ("[1 2 ... 5 6]", "is truncated"),
        ("int a[] = {1, 2, 3};\nint b[] = {4, 5, 6};", "expected 1 array, got 2"),
        ("1,(2),3\n4,5,6", "line 1, column 2: '(2)' is not a number"),
        ("1,2,3\n#DIV/0!,5,6", "line 2, column 1: a value is missing ('#DIV/0!')"),
        ("1,2\n,4\n5,6", "line 2, column 1: a value is missing"),
        ("only words", "contains no numeric data"),
        ("1,2,3,4,5,6".encode("utf-16"), "not UTF-8"),
        (f"1,2,3,4,5,{2**70}", "more than 64 bits"),
    ],
)
def test_invalid_text_raises(text, message, save, prepare):
    with pytest.raises(InputError, match=re.escape(message)):
        prepare(make_identity_model((2, 3)), save("x.txt", text))


def test_integers_are_stored_values_and_floats_real(save, prepare):
    model = make_identity_model((2,), T.INT8, (0.5, 1))
    assert prepare(model, save("x.csv", "2,4"))[0].tolist() == [2, 4]
    assert prepare(model, save("x.csv", "2,4"), values="real")[0].tolist() == [5, 9]
    assert prepare(model, save("x.csv", "2.0,4.0"))[0].tolist() == [5, 9]
    assert prepare(model, save("x.csv", "2.0,4.0"), values="stored")[0].tolist() == [2, 4]


def test_hex_bytes_decode_as_raw_data(save, prepare):
    source = save("x.h", "unsigned char x[] = {0x00, 0x00, 0x80, 0xbf};\nunsigned int x_len = 4;")
    assert prepare(make_identity_model((1,)), source)[0].tolist() == [-1.0]
    value, note = prepare(make_identity_model((4,), T.INT8), source)
    assert value.tolist() == [0, 0, -128, -65] and "in hex read as int8" in note


def test_table_binds_dynamic_dimensions(save, prepare):
    assert prepare(make_identity_model(("batch", "length")), save("x.csv", "1,2,3\n4,5,6"))[0].shape == (2, 3)
    assert prepare(make_identity_model(("batch", "length")), save("x.csv", "1\n2\n3"))[0].shape == (1, 3)


def test_each_line_is_one_string(save, prepare):
    assert prepare(make_identity_model((2,), T.STRING), save("x.txt", "a, b\r\n1\r\n"))[0].tolist() == [b"a, b", b"1"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "cat\n\ntench, Tinca\n4 by 4\n"),
        ("l.txt", "\ufeffcat \r\n\r\ntench, Tinca\r\n4 by 4\r\n\r\n"),
        ("l.txt", "0  cat\n2  tench, Tinca\n\n3  4 by 4"),
        ("l.txt", "3: 4 by 4\n0: cat\n2: tench, Tinca"),
        ("l.csv", 'index,mid,display_name\n0,/m/1,cat\n2,/m/2,"tench, Tinca"\n3,/m/3,4 by 4'),
        ("l.csv", "ID;Label;Color\n0;cat;red\n2;tench, Tinca;red\n3;4 by 4;red"),
        ("l.csv", 'sep=,\nMy classes,\n,\nname,id\ncat,0.0\n"tench, Tinca",2.0\n4 by 4,3.0'),
        ("l.txt", "# From the dataset\n0 cat\n2 tench, Tinca\n3 4 by 4"),
        ("l.json", '["cat", "", "tench, Tinca", "4 by 4"]'),
        ("l.json", '{"id2label": {"0": "cat", "2": ["n01", "tench, Tinca"], "3": "4 by 4"}}'),
    ],
)
def test_label_formats_parse_to_same_names(name, text, save):
    assert read_labels(save(name, text)) == ("cat", "", "tench, Tinca", "4 by 4")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.json", '{"dog": 1, "cat": 0, "sea lion": 2}'),
        ("l.json", '{"dog": "1", "cat": "0", "sea lion": "2"}'),
        ("l.json", '{"num_labels": 3, "label2id": {"dog": 1, "cat": 0, "sea lion": 2}}'),
        ("l.json", '{"class_indices": {"cat": 0, "dog": 1, "sea lion": 2}}'),
        ("l.json", '[["dog", 1], ["cat", 0], ["sea lion", 2]]'),
        ("l.json", '[{"id": 1, "name": "dog"}, {"id": 0, "name": "cat"}, {"id": 2, "name": "sea lion"}]'),
        ("l.txt", "{'dog': 1, 'cat': 0, 'sea lion': 2}"),
        ("l.txt", "{0: 'cat',\n 1: 'dog',\n 2: 'sea lion'}"),
        ("l.txt", "dog 1\ncat 0\nsea lion 2"),
        ("l.txt", "dog: 1\ncat: 0\nsea lion: 2"),
        ("l.csv", 'dog,1\ncat,0\n"sea lion",2'),
        ("l.csv", "animal;code\ndog;1\ncat;0\nsea lion;2"),
        ("l.csv", "class,label\ndog,1\ncat,0\nsea lion,2"),
        ("l.csv", "label\ncat\ndog\nsea lion"),
        ("l.csv", ",name\n1,dog\n0,cat\n2,sea lion"),
        ("l.csv", "id,name\nn01,cat\nn02,dog\nn03,sea lion"),
    ],
)
def test_labels_map_names_and_indices_in_either_order(name, text, save):
    assert read_labels(save(name, text)) == ("cat", "dog", "sea lion")


@pytest.mark.parametrize("text", ['{"1": 0, "10": 1, "2": 2}', '{"0": 1, "1": 10, "2": 2}'])
def test_numeric_labels_use_consecutive_column_as_index(text, save):
    assert read_labels(save("l.json", text)) == ("1", "10", "2")


@pytest.mark.parametrize("names", [("digit 0", "digit 1"), ("Boeing 747", "Airbus 380"), ("label", "tag")])
def test_labels_keep_trailing_non_index_number(names, save):
    assert read_labels(save("l.txt", "\n".join(names))) == names


@pytest.mark.parametrize("text", ["0,box\n1,label", "box,0\nlabel,1", "box\nlabel"])
def test_labels_may_include_class_named_label(text, save):
    assert read_labels(save("l.csv", text)) == ("box", "label")


def test_labels_may_be_numbers(save):
    assert read_labels(save("l.txt", "10\n0\n5\n")) == ("10", "0", "5")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.txt", "\n\n", "no labels"),
        ("l.txt", b"cat\ncaf\xe9", "line 2: invalid UTF-8"),
        ("l.json", '{"cat": "feline"}', "expected a class index, got 'cat'"),
        ("l.json", '{"cat": 0, "dog": 0}', "class 0 has two names, 'cat' and 'dog'"),
        ("l.json", '{"cat": 0, "dog": "one"}', "expected a class index, got 'one'"),
        ("l.csv", "cat,n/a\ndog,1\nfox,2", "'cat,n/a' has no class index"),
        ("l.csv", "id,name\n", "no labels"),
        ("l.csv", "id,name\n0,cat\n,dog", "expected a class index, got ''"),
        ("l.json", '{"99999999999": "cat"}', "class indices"),
    ],
)
def test_invalid_label_file_raises(name, text, message, save):
    with pytest.raises(InputError, match=message):
        read_labels(save(name, text))


def test_label_map_is_read_by_id(save):
    text = 'item {\n  name: "/m/01"\n  id: 1\n  display_name: "cat"\n}\nitem { id: 3 name: \'dog\' }\n'
    assert read_labels(save("labels.pbtxt", text)) == ("", "cat", "", "dog")
