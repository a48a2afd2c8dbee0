"""Wraps each runtime as a function of the inputs, and times it in a new process."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import neurun_viz as nv
from neurun_viz.core.support.arrays import Array

type KeyedInputs = dict[int, tuple[str, Array]]
"""Key and value, by operand index."""
type RunFunction = Callable[[KeyedInputs], object]
type Loader = Callable[[Path], RunFunction]

TOKEN_COUNT = 128
_MIN_LATER_RUNS, _MAX_RUNS, _TIME_BUDGET_SECONDS = 3, 40, 0.4


class Timing(NamedTuple):
    first: float
    """Seconds of the first run."""
    later: float
    """Median seconds of the other runs."""


def load_neurun_viz(path: Path) -> RunFunction:
    plan, debugger_class = nv.compile(nv.load(path)), nv.Debugger

    def run_model(inputs: KeyedInputs) -> None:
        if (stop := debugger_class(plan, dict(inputs.values())).run()) is not None:
            raise RuntimeError(stop.message)

    return run_model


def _load_litert(path: Path, *, resolver: str) -> RunFunction:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        str(path),
        num_threads=1,
        experimental_op_resolver_type=OpResolverType[resolver],
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()

    def run_model(inputs: KeyedInputs) -> None:
        for index, (_, value) in inputs.items():
            interpreter.set_tensor(index, value)
        interpreter.invoke()

    return run_model


def _load_onnxruntime(path: Path, *, preserve_all: bool) -> RunFunction:
    import onnx
    import onnxruntime

    model = onnx.load(path)
    if preserve_all:
        graph = model.graph
        computed = {name for node in graph.node if node.op_type != "Constant" for name in node.output if name}
        intermediates = computed - {output.name for output in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(intermediates))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, dict(inputs.values()))


def load_onnx_reference(path: Path) -> RunFunction:
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(str(path))
    return lambda inputs: evaluator.run(None, dict(inputs.values()), intermediate=True)


load_litert_reference = partial(_load_litert, resolver="BUILTIN_REF")
load_litert_optimized = partial(_load_litert, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES")
load_onnxruntime = partial(_load_onnxruntime, preserve_all=False)
load_onnxruntime_preserving = partial(_load_onnxruntime, preserve_all=True)


def measure_runs(loader: Loader, path: Path) -> Timing | None:
    """Return None if the runtime rejects the model or crashes on it."""
    try:
        return call_in_new_process(_time_runs, loader, path)
    except Exception:
        return None


def call_in_new_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _discard_stderr) as pool:
        return pool.submit(function, *arguments).result()


def _discard_stderr() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _time_runs(loader: Loader, path: Path) -> Timing:
    run_model, durations = loader(path), []
    for inputs in _generate_inputs(path):
        start_time = time.perf_counter()
        run_model(inputs)
        durations.append(time.perf_counter() - start_time)
        if len(durations) > _MIN_LATER_RUNS and sum(durations[1:]) > _TIME_BUDGET_SECONDS:
            break
    return Timing(durations[0], statistics.median(durations[1:]))


def _generate_inputs(path: Path) -> Iterator[KeyedInputs]:
    """Yield seeded random inputs, so that every runtime gets the same sequence."""
    model = nv.load(path)
    graph = model.graph
    input_dims = {size for index in graph.inputs for size in graph.operands[index].shape.dims or ()}
    is_text_encoder = "attention_mask" in graph.keys.values() and "sequence_length" in input_dims
    dims = {"sequence_length": TOKEN_COUNT} if is_text_encoder else {}
    for seed in range(_MAX_RUNS):
        frame = nv.prepare_inputs(model, [], nv.InputOptions(seed=seed, dims=dims)).frames[0]
        yield {
            index: (graph.keys[index], value) for index, value in frame.items() if not graph.operands[index].is_constant
        }
