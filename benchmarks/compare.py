"""CPU time of a default comparison of two models, relative to one run of the slower model."""

import resource
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import neurun_viz as nv
from benchmarks.engines import call_in_new_process
from benchmarks.models import ModelCatalog
from benchmarks.report import Section, format_milliseconds, format_table
from benchmarks.terminal import time_command

_REFERENCES = {
    "mlperf__pretrainedResnet_quant.tflite": "mlperf__pretrainedResnet.tflite",
    "ultraface__version-slim-320_without_postprocessing.tflite": (
        "ultraface__version-slim-320_without_postprocessing.onnx"
    ),
    "basicpitch__nmp.tflite": "basicpitch__nmp.onnx",
    "MiniLM quantized": "MiniLM",
}
_REPEAT_COUNT = 3


def measure_comparison_cost(catalog: ModelCatalog) -> Section:
    interfaces = {
        "command line": (partial(time_command, "run"), partial(time_command, "compare")),
        "Python": (_run_model, nv.compare),
    }
    rows = []
    for name, path in catalog.select_models(*_REFERENCES).items():
        paths = path, catalog.get_path(_REFERENCES[name])
        for interface, functions in interfaces.items():
            run_seconds, compare_seconds = call_in_new_process(_time_pair, *functions, paths)
            cells = map(format_milliseconds, (run_seconds, compare_seconds))
            rows.append([name, interface, *cells, f"{compare_seconds / run_seconds:.1f}"])
    return Section(format_table(["Model", "Interface", "Run, ms", "Comparison, ms", "Ratio"], rows))


def _time_pair(
    run_model: Callable[[Path], object], compare_models: Callable[..., object], paths: tuple[Path, Path]
) -> tuple[float, float]:
    """Return the CPU seconds of the slower model's run, and of the comparison."""
    functions = [*(partial(run_model, path) for path in paths), partial(compare_models, *paths)]
    *run_seconds, compare_seconds = (
        min(timeit.repeat(function, "gc.enable()", _get_cpu_seconds, number=1, repeat=_REPEAT_COUNT))
        for function in functions
    )
    return max(run_seconds), compare_seconds


def _run_model(path: Path) -> None:
    nv.Debugger(nv.compile(nv.load(path))).run()


def _get_cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)
