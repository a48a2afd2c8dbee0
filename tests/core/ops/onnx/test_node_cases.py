from collections import Counter

import numpy as np
import pytest

from tests.support.node_cases import Case, Outcome, collect_cases, run_case
from tests.support.onnx_writer import make_single_node_model
from tests.support.oracles import erase_types


@pytest.fixture(scope="module")
def cases():
    return collect_cases()


def test_node_cases_pass_without_static_types(cases):
    single = (case for case in cases if len(case.types) == 1 and "_expanded" not in case.name)
    failing = [case for case in single if run_case(case, erase_types)[0] is not Outcome.PASSED]
    assert [case.name for case in failing if run_case(case, erase_types)[0] is not run_case(case)[0]] == []


def test_node_cases_pass_without_wrong_results(cases):
    results = {case.name: run_case(case) for case in cases}
    assert {
        name: reason for name, (outcome, reason) in results.items() if outcome in (Outcome.WRONG, Outcome.CRASHED)
    } == {}
    counts = Counter(outcome for outcome, _ in results.values())
    assert sum(case.is_plain for case in cases) >= 1940
    assert counts[Outcome.PASSED] >= 0.95 * len(cases)


@pytest.mark.parametrize(
    ("type", "expected", "outcome"),
    [
        ("Neg", np.float32([[-1, -2], [-3, -4]]), Outcome.PASSED),
        ("Neg", np.float32([[-1, -2], [-3, -4.01]]), Outcome.WRONG),
        ("Neg", np.float64([[-1, -2], [-3, -4]]), Outcome.WRONG),
        ("Neg", np.float32([[[-1, -2], [-3, -4]]]), Outcome.WRONG),
        ("Det", np.array(-2, np.float32), Outcome.DELEGATED),
        ("UnknownOp", np.float32([0]), Outcome.STOPPED),
    ],
)
def test_run_case_classifies_outcomes(type, expected, outcome):
    model, inputs = make_single_node_model(type, [np.float32([[1, 2], [3, 4]])])
    case = Case("case", frozenset([type]), model.SerializeToString(), list(inputs.values()), [expected], 1e-3, 1e-7)
    assert run_case(case)[0] is outcome
