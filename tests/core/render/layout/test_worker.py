import subprocess
import sys

_PROGRAM = """
import os, subprocess
from neurun_viz.core.render import start_layout_worker
from neurun_viz.core.render.layout import worker
popen = subprocess.Popen
# The worker inherits stderr, so the test's pipe stays open until the worker exits.
subprocess.Popen = lambda *args, **options: popen(*args, **options | {"stderr": None})
start_layout_worker()
heavy = "{'numpy', 'textual'} & set(__import__('sys').modules)"
print(eval(heavy), worker.call_layout_worker(eval, heavy), flush=True)
os._exit(0)
"""


def test_layout_worker_avoids_heavy_imports_and_exits_with_parent(tmp_path):
    (tmp_path / "graphviz.py").write_text("raise SystemExit('imported from the working directory')")
    result = subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM], capture_output=True, text=True, timeout=60, cwd=tmp_path
    )
    assert result.stdout == "set() set()\n", result.stderr
