"""Run the selected benchmark sections and print their tables."""

import argparse
import compileall
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import neurun_viz
from benchmarks import compare, features, launch, repaint, runs, scale
from benchmarks.models import ModelCatalog
from benchmarks.report import MissingRequirementError, describe_machine, replace_block
from tests.support.public_data import DATA_DIRECTORY, DATA_VARIABLE

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"
PAGE = ROOT / "docs" / "performance.md"
SECTIONS = {
    "tflite": runs.measure_tflite,
    "onnx": runs.measure_onnx,
    "minilm": runs.measure_minilm,
    "compare": compare.measure_comparison_cost,
    "launch": launch.measure_launch,
    "export": features.measure_export,
    "repaint": repaint.measure_repaint,
    "scale": scale.measure_scaling,
    "features": features.measure_interfaces,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, metavar="SECTION", help="%(choices)s (default: all)")
    parser.add_argument(
        "--models",
        type=Path,
        default=DATA_DIRECTORY and DATA_DIRECTORY / "models",
        metavar="DIRECTORY",
        help=f"directory of models (default: ${DATA_VARIABLE}/models)",
    )
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="filter models by name")
    parser.add_argument("--write", action="store_true", help=f"update docs/{PAGE.name} and {README.name}")
    arguments = parser.parse_args()
    if arguments.models is not None and not arguments.models.is_dir():
        parser.error(f"model directory {arguments.models} not found")
    if arguments.write and (arguments.only.pattern or arguments.models is None):
        parser.error(f"--write requires all models: set {DATA_VARIABLE} or --models, and omit --only")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # All timed code runs in child processes, on one thread, with the BLAS kernels detected for this CPU.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    # An installed wheel has bytecode; an editable install may not.
    compileall.compile_dir(Path(neurun_viz.__file__).parent, quiet=1)
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        catalog = ModelCatalog(arguments.models, arguments.only, Path(temporary_directory))
        for name in arguments.sections or SECTIONS:
            start_time = time.monotonic()
            try:
                section = SECTIONS[name](catalog)
            except MissingRequirementError as error:
                print(f"\n## {name}\n\nSkipped: {error}.", flush=True)
                continue
            print(f"\n## {name}\n\n{section.text}", flush=True)
            print(f"[{name}: {time.monotonic() - start_time:.0f} s]", file=sys.stderr)
            if arguments.write:
                replace_block(PAGE, "machine", describe_machine())
                replace_block(PAGE, name, section.text)
                if section.headline is not None:
                    replace_block(README, name, section.headline)


if __name__ == "__main__":
    main()
