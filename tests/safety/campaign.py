"""Seeded mutants of real models through `info`, `export` and `run`, under memory and time limits.

python -m tests.safety.campaign [--count N] [--first SEED] [--keep DIRECTORY] [MODEL]...
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from neurun_viz.examples import EXAMPLES
from tests.support.command_line import run_cli
from tests.support.mutants import generate_mutant
from tests.support.public_data import find_public_models

MAX_MEMORY_BYTES = 2 << 30
CPU_TIMEOUT, WALL_TIMEOUT = 20, 300
"""Seconds per command. The wall-clock timeout catches a blocked command."""
# The defaults allow for big models, so they are scaled down to the limits above.
LIMITS = ("run_bytes=128M", "unpacked_bytes=128M", "macs=4G", "steps=20000", "seconds=10")
KINDS = ("tflite", "onnx", "tflite", "onnx", "circle", "tflite", "onnx", "tflite", "onnx", "nnpackage")
_MAX_MODEL_BYTES = 300_000


def build_corpus(paths):
    """Return the model paths by format. Small models are repeated, since they run faster."""
    paths = paths or [*(example.model for example in EXAMPLES.values()), *find_public_models("*")]
    corpus = {}
    for path in paths:
        if path.suffix[1:] in KINDS and (size := path.stat().st_size) <= _MAX_MODEL_BYTES:
            corpus.setdefault(path.suffix[1:], []).extend([path] * (12 if size < 30_000 else 1))
    return corpus | ({"nnpackage": corpus["tflite"]} if "tflite" in corpus else {})


def make_mutant(seed, corpus):
    kinds = [kind for kind in KINDS if kind in corpus]
    kind = kinds[seed % len(kinds)]
    original = corpus[kind][seed * 7919 // len(kinds) % len(corpus[kind])]
    return kind, original, generate_mutant(kind, original.read_bytes(), seed)


def iter_commands(seed, model):
    limits = [argument for limit in LIMITS for argument in ("--limit", limit)]
    target = ("--target", ("cpu", "acl_cl", "npu")[seed % 3]) if model.suffix != ".nnpackage" else ()
    as_json = ["--json"] if seed % 7 == 0 else []
    diagram_path = model.with_name("out.dot" if seed % 11 == 0 else "out.svg")
    yield "info", model, *as_json, *limits
    yield "export", model, "-o", diagram_path, *target, *limits
    yield "run", model, "--dump", model.with_name("out.npz"), *as_json, *target, *limits


def classify_outcome(arguments):
    """Return "done", "refused", or a description of the failure."""
    try:
        result = run_cli(*arguments)
    except Exception:
        return f"traceback\n{traceback.format_exc(limit=-4)}"
    if not result.err.replace("\n", "").isprintable() or not result.out.replace("\n", "").isprintable():
        return "control characters"
    if "Warning" in result.err or "worker died" in result.err:
        return f"noise\n{result.err}"
    if result.exit_code == 2 and result.err.count("\nerror: ") + result.err.startswith("error: ") == 1:
        return "refused"
    return "done" if result.exit_code == 0 else f"exit status {result.exit_code}\n{result.err}"


def run_worker(seeds, corpus, directory):
    """Print an entry before and after each command, so that the parent can tell which one crashed."""
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for seed in seeds:
        kind, original, content = make_mutant(seed, corpus)
        model = directory / f"mutant.{kind}"
        model.write_bytes(content)
        for arguments in iter_commands(seed, model):
            entry = {"seed": seed, "kind": kind, "original": original.name, "command": arguments[0]}
            print(json.dumps(entry), flush=True)
            # The default action of both signals ends the process, even inside a C call.
            signal.setitimer(signal.ITIMER_VIRTUAL, CPU_TIMEOUT)
            signal.alarm(WALL_TIMEOUT)
            start_time = time.process_time()
            entry["outcome"] = classify_outcome(arguments)
            print(json.dumps(entry | {"seconds": time.process_time() - start_time}), flush=True)


def iter_results(first_seed, end_seed, models):
    """Yield an entry for each command. After a crash, a new worker resumes at the next seed."""
    while first_seed < end_seed:
        with tempfile.TemporaryDirectory() as directory:
            options = ["--serve", directory, "--first", str(first_seed), "--count", str(end_seed - first_seed)]
            command = [sys.executable, "-m", "tests.safety.campaign", *options, *models]
            root, environment = Path(__file__).parents[2], os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=root, env=environment) as process:
                entry = None
                for entry in map(json.loads, process.stdout):
                    if "outcome" in entry:
                        yield entry
        if process.returncode == 0:
            return
        assert entry is not None and "outcome" not in entry, "the campaign itself failed"
        is_hang = -process.returncode in (signal.SIGVTALRM, signal.SIGALRM)
        yield entry | {"outcome": "hang" if is_hang else f"crash\nstatus {process.returncode}", "seconds": 0}
        first_seed = entry["seed"] + 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=lambda text: Path(text).absolute())
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("build/fuzz"), help="output directory for failing mutants")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    corpus, end_seed = build_corpus(options.models), options.first + options.count
    if options.serve:
        return run_worker(range(options.first, end_seed), corpus, options.serve)
    outcome_counts, kinds, seconds, failure_count = Counter(), {}, [], 0
    for entry in iter_results(options.first, end_seed, options.models):
        outcome_counts[entry["command"], entry["outcome"].partition("\n")[0]] += 1
        kinds[entry["seed"]] = entry["kind"], entry["original"]
        seconds.append(entry["seconds"])
        if entry["outcome"] not in ("done", "refused"):
            failure_count += 1
            options.keep.mkdir(parents=True, exist_ok=True)
            mutant_path = options.keep / f"{entry['seed']}.{entry['kind']}"
            mutant_path.write_bytes(make_mutant(entry["seed"], corpus)[2])
            print(f"{entry['command']} {mutant_path} (from {entry['original']}): {entry['outcome']}", flush=True)
        if len(seconds) % 3000 == 0:
            print(f"{len(kinds):,} mutants so far", flush=True)
    print(f"{len(kinds):,} mutants of {len({name for _, name in kinds.values()})} models:", end=" ")
    print(*(f"{n:,} {kind}" for kind, n in Counter(kind for kind, _ in kinds.values()).items()), sep=", ")
    print(*(f"{command:7}{result:12}{n:7,}" for (command, result), n in sorted(outcome_counts.items())), sep="\n")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    print(f"CPU {sum(seconds):.0f} s, slowest command {max(seconds):.1f} s, peak memory {peak} MiB")
    print(f"{failure_count} failures")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
