import gc
from contextlib import ExitStack

from neurun_viz.core.support.gc_control import defer_gc


def test_overlapping_blocks_restore_thresholds():
    original = gc.get_threshold()
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(defer_gc(90_000))
        second.enter_context(defer_gc(50_000))
        assert gc.get_threshold()[0] == 90_000
        first.close()
        assert gc.get_threshold()[0] == 50_000
    assert gc.get_threshold() == original
