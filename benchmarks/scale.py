"""Launch time and memory as functions of the operation count and of the size of the weights."""

from functools import partial

from benchmarks.models import ModelCatalog, write_external_weights_model, write_residual_chain
from benchmarks.report import Section, format_table
from benchmarks.terminal import TimedTerminal

_WRITERS = {
    "5,000 operations": partial(write_residual_chain, operation_count=5_000),
    "50,000 operations": partial(write_residual_chain, operation_count=50_000),
    "12 operations, 3 GiB of external weights": write_external_weights_model,
}


def measure_scaling(catalog: ModelCatalog) -> Section:
    rows = []
    for name in catalog.filter_names(_WRITERS):
        with TimedTerminal(_WRITERS[name](catalog.temporary_directory / "generated.onnx")) as terminal:
            terminal.wait_until_idle()
            rows.append([name, f"{terminal.launch_seconds:.2f}", f"{terminal.read_peak_memory() / 1e6:.0f}"])
    return Section(format_table(["Model", "Launch, s", "Peak resident MB"], rows))
