"""Opsets and IR versions that are newer than the supported ones."""

from collections.abc import Iterator, Sequence
from functools import cache

from neurun_viz.core.formats.onnx import inference_client
from neurun_viz.core.formats.onnx.messages import DEFAULT_DOMAIN
from neurun_viz.core.formats.onnx.structure import ParsedGraph
from neurun_viz.core.ir import Fault

LATEST_IR_VERSION = 14
LATEST_OPSETS = {DEFAULT_DOMAIN: 29, "ai.onnx.ml": 5, "com.microsoft": 1}
"""By domain: the newest opset that the definitions in `core/ops` were checked against."""


def describe_newer_versions(bodies: Sequence[ParsedGraph], ir_version: int) -> Iterator[str]:
    if ir_version > LATEST_IR_VERSION:
        yield (
            f"IR version {ir_version} is newer than {LATEST_IR_VERSION}, the latest known. "
            "Fields that it adds are not read."
        )
    for domain, latest in LATEST_OPSETS.items():
        if (opset := max(body.opsets.get(domain, 1) for body in bodies)) > latest:
            yield (
                f"Opset {opset} of {domain} is newer than {latest}, the latest known. Operations run as "
                f"opset {latest} defines them; one stops the run if it has an unknown attribute or input, "
                "or if the installed onnx package has a later definition of it."
            )


def find_revised_operations(bodies: Sequence[ParsedGraph]) -> Iterator[Fault]:
    """Yield a fault for each operation that onnx defines in an opset newer than our kernel for it."""
    get_since_version = cache(inference_client.get_since_version)
    for body in bodies:
        for operation in body.operations.values():
            latest = LATEST_OPSETS.get(operation.dialect, operation.version)
            if operation.version <= latest or "function" in operation.subgraphs:
                continue
            try:
                since = get_since_version(operation.dialect, operation.type, operation.version)
            except inference_client.OnnxInferenceError as error:
                reason = f"cannot be checked against opset {operation.version}: {error}"
            else:
                if since <= latest:
                    continue
                reason = f"is defined by opset {since}, but the kernels follow opset {latest}"
            yield Fault(f"{operation} {reason}. Upgrade neurun-viz", body.index, operation.index)
