"""docs/api-reference.md agrees with the code."""

import ast
import dataclasses
import inspect
import re
from annotationlib import Format
from pathlib import Path

import pytest

import neurun_viz as nv
from neurun_viz.examples import EXAMPLES

DOCS = Path(__file__).resolve().parents[1] / "docs"
STUBS = re.findall(r"^```pyi\n(.*?)^```", (DOCS / "api-reference.md").read_text("utf-8"), re.M | re.S)
DEFINITIONS = {node.name: node for node in ast.parse("\n".join(STUBS)).body}


@pytest.fixture(scope="module")
def instances():
    """One object for each documented class that has attributes."""
    debugger = nv.Debugger(nv.compile(nv.load(EXAMPLES["digits-nan"].model)))
    debugger.add_breakpoint("#1")
    session, stop = nv.Session(debugger), debugger.run()
    comparison = nv.compare(debugger.plan, EXAMPLES["digits"].model)
    row = comparison.rows[0]
    with pytest.raises(nv.NnapiError) as raised:
        nv.ModelBuilder().add_model_input(0)
    return {
        "Model": debugger.plan.model,
        "Plan": debugger.plan,
        "Debugger": debugger,
        "Stop": stop,
        "Session": session,
        "Reply": session.execute("info"),
        "Comparison": comparison,
        "Divergence": comparison.first_divergence,
        "PairResult": row,
        "ErrorAccumulator": row.local,
        "ErrorMetrics": row.local.worst,
        "NeurunError": raised.value,
        "NnapiError": raised.value,
        "ModelBuilder": nv.ModelBuilder(),
    }


def assert_signature_matches(node, function):
    """In a stub, the default `...` matches any default, and a parameter before `/` matches any name."""
    namespace = {}
    exec(ast.unparse(node), namespace)
    documented, actual = (
        inspect.signature(target, annotation_format=Format.STRING).parameters.values()
        for target in (namespace[node.name], function)
    )
    assert len(documented) == len(actual), node.name
    for expected, parameter in zip(documented, actual, strict=True):
        assert expected.kind in (parameter.kind, expected.POSITIONAL_ONLY), (node.name, parameter)
        if expected.kind in (expected.POSITIONAL_OR_KEYWORD, expected.KEYWORD_ONLY):
            assert expected.name == parameter.name, node.name
        if expected.default is ...:
            assert parameter.default is not parameter.empty, (node.name, parameter)
        else:
            assert expected.default == parameter.default, (node.name, parameter)


def test_reference_lists_all_public_names():
    assert set(nv.__all__) <= DEFINITIONS.keys()


@pytest.mark.parametrize("name", DEFINITIONS)
def test_definition_matches_code(name, instances):
    definition = DEFINITIONS[name]
    target = getattr(nv, name) if name in nv.__all__ else type(instances[name])
    if isinstance(definition, ast.FunctionDef):
        assert_signature_matches(definition, target)
        return
    for member in definition.body:
        match member:
            case ast.FunctionDef():
                assert_signature_matches(member, getattr(target, member.name))
            case ast.AnnAssign():
                assert member.target.id in dir(instances[name])
            case ast.Expr(value=ast.Tuple(elts=names)):
                assert [node.id for node in names] == list(target.__members__)


def test_limits_table_lists_all_limits():
    names = re.findall(r"^\| `(\w+)` \| [\d¾]", (DOCS / "limits.md").read_text("utf-8"), re.M)
    assert set(names) - {"info", "export", "run"} == {field.name for field in dataclasses.fields(nv.Limits)}
