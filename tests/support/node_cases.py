"""Runs the ONNX backend node test cases through the reader, compiler and executor.

    python -m tests.support.node_cases [OpType...] [--all]

With operator types it runs the cases that contain one of them, and lists each that does not pass.
"""

import argparse
import pickle
import sys
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from importlib.metadata import version
from pathlib import Path

import numpy as np

from neurun_viz.core.compiler import compile_model
from neurun_viz.core.formats import load_bytes
from neurun_viz.core.ops import registry
from neurun_viz.core.runtime import Executor
from neurun_viz.core.support.errors import NeurunError


class Outcome(Enum):
    PASSED = "passed"
    DELEGATED = "passed, served by onnx.reference"
    RANDOM = "random values differ; dtype and shape match"
    ROUNDED = "rounding error in an expanded body; matches ONNX Runtime or onnx.reference"
    STOPPED = "stopped with a reason"
    WRONG = "WRONG"
    CRASHED = "CRASHED"


@dataclass(frozen=True)
class Case:
    name: str
    types: frozenset
    content: bytes
    inputs: list
    outputs: list
    rtol: float
    atol: float
    is_plain: bool = True
    """Whether the model imports only the default domain and uses only native numpy dtypes."""


def collect_cases():
    """Return the default-domain cases whose inputs and outputs are all numeric tensors."""
    from onnx import TensorProto, numpy_helper
    from onnx.backend.test.case.node import collect_testcases

    def to_arrays(values):
        return [numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in values]

    with warnings.catch_warnings(action="ignore"):
        test_cases = collect_testcases()
    cases = []
    for case in test_cases:
        graph = case.model.graph
        ((inputs, outputs),) = case.data_sets
        elements = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        is_tensor = (isinstance(v, TensorProto | np.ndarray | np.generic) for v in (*inputs, *outputs))
        is_numeric = all(is_tensor) and TensorProto.STRING not in elements
        if is_numeric and all(node.domain in ("", "ai.onnx") for node in graph.node):
            types = frozenset(node.op_type for node in graph.node)
            content = case.model.SerializeToString()
            is_plain = all(entry.domain in ("", "ai.onnx") for entry in case.model.opset_import)
            is_plain &= max(elements) < TensorProto.BFLOAT16
            cases.append(
                Case(case.name, types, content, to_arrays(inputs), to_arrays(outputs), case.rtol, case.atol, is_plain)
            )
    return cases


def run_case(case, transform=lambda model: model):
    """Return the outcome, and the reason if the case did not pass."""
    try:
        model = load_bytes(case.content, case.name)
        feeds = dict(zip(model.graph.inputs, case.inputs, strict=True))
        plan = compile_model(transform(model.bind({index: value.shape for index, value in feeds.items()})))
        results = Executor(plan).invoke(feeds)
    except NeurunError as error:
        return Outcome.STOPPED, str(error)
    except Exception:
        return Outcome.CRASHED, " ".join(traceback.format_exc(limit=-1).splitlines()[1:])
    definitions = [
        d for graph in model.graphs for op in graph.operations.values() if (d := registry.find_definition(op))
    ]
    signatures = [[(str(value.dtype), value.shape) for value in side] for side in (results, case.outputs)]
    if signatures[0] != signatures[1]:
        return Outcome.WRONG, "expected {1}, got {0}".format(*signatures)
    for slot, (actual, expected) in enumerate(zip(results, case.outputs, strict=True)):
        if difference := _describe_mismatch(actual, expected, case):
            is_random = any(d.form != "control" and not d.is_pure for d in definitions)
            outcome = Outcome.ROUNDED if _matches_oracle(results, case) else Outcome.WRONG
            return Outcome.RANDOM if is_random else outcome, f"output {slot}: {difference}"
    return Outcome.DELEGATED if any(d.uses_onnx_reference for d in definitions) else Outcome.PASSED, ""


def _matches_oracle(results, case):
    """An expanded case expects the operator's exact result, which its function body may not reproduce."""
    if "_expanded" not in case.name:
        return False
    import onnx
    from onnx.reference import ReferenceEvaluator

    from tests.support.oracles import run_onnxruntime

    model = onnx.load_from_string(case.content)
    model.ir_version = min(model.ir_version, 10)
    inputs = dict(zip([value.name for value in model.graph.input], case.inputs, strict=True))
    for run in (lambda: ReferenceEvaluator(model).run(None, inputs), lambda: run_onnxruntime(model, inputs)):
        # An oracle that has no kernel for the case is skipped.
        with suppress(Exception), np.errstate(all="ignore"):
            if not any(_describe_mismatch(*pair, case) for pair in zip(results, run(), strict=True)):
                return True
    return False


def _describe_mismatch(actual, expected, case):
    if "float" in expected.dtype.name or expected.dtype.kind == "c":
        # onnx's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        compare_type = np.complex128 if expected.dtype.kind == "c" else np.float64
        differs = ~np.isclose(
            actual.astype(compare_type), expected.astype(compare_type), rtol, case.atol, equal_nan=True
        )
    else:
        differs = actual != expected
    if not differs.any():
        return None
    first = tuple(np.argwhere(differs)[0].tolist())
    mismatch = f"at {list(first)} expected {expected[first]}, got {actual[first]}"
    return f"{differs.sum()} of {differs.size} elements differ; {mismatch}"


def _load_cached_cases():
    # In the checkout, not in a shared temporary directory: it is unpickled.
    cache_directory = Path(__file__).resolve().parents[2] / ".pytest_cache"
    cache_directory.mkdir(exist_ok=True)
    cache = cache_directory / f"onnx-{version('onnx')}-numeric-cases.pickle"
    if not cache.exists():
        cache.write_bytes(pickle.dumps([vars(case) for case in collect_cases()]))
    return [Case(**fields) for fields in pickle.loads(cache.read_bytes())]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("types", nargs="*", metavar="OpType")
    parser.add_argument("--all", action="store_true", help="also the cases that are a function's expanded body")
    options = parser.parse_args()
    cases = _load_cached_cases()
    if options.types:
        cases = [case for case in cases if case.types & set(options.types)]
        cases = [case for case in cases if options.all or "_expanded" not in case.name]
    counts, plain = Counter(), Counter()
    for case in cases:
        outcome, reason = run_case(case)
        counts[outcome] += 1
        plain[outcome] += case.is_plain
        if reason:
            print(f"{outcome.name:8}{case.name}: {reason}")
    print(f"plain   all\n{plain.total():5} {counts.total():5} cases")
    for outcome in Outcome:
        print(f"{plain[outcome]:5} {counts[outcome]:5} {outcome.value}")
    return int(not cases or counts[Outcome.WRONG] + counts[Outcome.CRASHED] > 0)


if __name__ == "__main__":
    sys.exit(main())
