"""The worker process for Graphviz, which holds the GIL, prints font warnings and can crash."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from neurun_viz.core.support.worker import WorkerProcess

_PRELOADED_MODULES = ("graphviz", "pygraphviz", "neurun_viz.core.render.terminal.graph")
_worker = WorkerProcess("layout", preload=[partial(import_module, name) for name in _PRELOADED_MODULES])


def start_layout_worker() -> int:
    """Start the worker early, so that its imports overlap ours, and return its process ID."""
    return _worker.start()


def call_layout_worker[**P, R](function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    return _worker.call(partial(function, *args, **kwargs))
