"""Sensitivity: the output error caused by one layer's local error alone."""

from neurun_viz.core.compare.base.metrics import ErrorMetrics, measure_error
from neurun_viz.core.compare.base.model_run import ModelRun, Rerun
from neurun_viz.core.compare.base.tensor import ComparedTensor
from neurun_viz.core.support.arrays import Array


def compute_sensitivity(run: ModelRun, index: int, error: Array) -> ErrorMetrics:
    """Rerun the frame with `error` added to operand `index`, and return the largest output error."""
    rerun, outputs, output_errors = Rerun(run), run.graph.outputs, [ErrorMetrics()]
    for written_index, tensor in rerun.iterate_results():
        if written_index == index:
            tensor = ComparedTensor.from_real_values(tensor.operand, tensor.real + error)
            rerun.replace_value(index, tensor)
        if written_index in outputs and (original := run.get_tensor(written_index)) is not None and original.is_real:
            is_comparable = original.stored.shape == tensor.stored.shape
            output_errors.append(measure_error(tensor, original) if is_comparable else ErrorMetrics(nonfinite_count=1))
    return max(output_errors, key=lambda output_error: output_error.relative_error)
