import re

import pytest

from benchmarks.__main__ import PAGE, README, SECTIONS
from benchmarks.engines import Timing
from benchmarks.launch import LaunchTimes, select_sample, summarize_launches
from benchmarks.models import ModelCatalog
from benchmarks.report import MissingRequirementError, replace_block
from benchmarks.runs import summarize_timings


def find_block_names(page):
    return re.findall(r"<!-- (\w+) -->.*?<!-- /\1 -->", page.read_text(encoding="utf-8"), re.DOTALL)


def test_replace_block_changes_only_named_block(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- a -->\nold\n<!-- /a -->\nInline <!-- b -->old<!-- /b -->.\n")
    replace_block(page, "a", r"new \1")
    assert page.read_text() == "<!-- a -->\nnew \\1\n<!-- /a -->\nInline <!-- b -->old<!-- /b -->.\n"
    replace_block(page, "b", "new")
    assert page.read_text().endswith("Inline <!-- b -->new<!-- /b -->.\n")
    with pytest.raises(ValueError, match="found 0"):
        replace_block(page, "c", "new")


def test_docs_have_block_for_each_section():
    assert find_block_names(PAGE) == ["machine", *SECTIONS]
    assert find_block_names(README) == ["tflite", "onnx", "launch"]


def test_section_without_models_is_skipped(tmp_path):
    with pytest.raises(MissingRequirementError, match="no model"):
        SECTIONS["tflite"](ModelCatalog(tmp_path, re.compile(""), tmp_path))


def test_run_summary_covers_all_models_that_peer_runs():
    section = summarize_timings(
        {
            "tiny": {"neurun-viz": Timing(0.02, 0.0008), "peer": Timing(0.001, 0.0001)},
            "large": {"neurun-viz": Timing(5.0, 0.5), "peer": Timing(1.0, 1.0)},
            "custom": {"neurun-viz": Timing(1.0, 1.0), "peer": None},
            "unsupported": {"neurun-viz": None, "peer": Timing(1.0, 1.0)},
        }
    )
    assert "| peer | 2 | first | 10 | 5.0 | 20 | tiny |" in section.text
    assert "| peer | 2 | later | 2.0 | 0.50 | 8.0 | tiny |" in section.text
    assert "| peer | 1 that take it 1 ms or more | later | 0.50 | 0.50 | 0.50 | large |" in section.text
    assert "does not: unsupported." in section.text
    assert "2 models; 0.50 to 8.0" in section.headline


def test_launch_summary_reports_timeout_as_bound():
    section = summarize_launches({"small": LaunchTimes(0.5, 1.5, 0.4), "large": LaunchTimes(1.0, None, 0.4)})
    assert "| large | 1.00 | over 20 | 0.40 |  |" in section.text
    assert "1 models; 3.0 to 3.0" in section.headline


def test_launch_sample_is_evenly_spaced():
    assert select_sample(range(100)) == list(range(0, 100, 5))
    assert select_sample(["a", "b"]) == ["a", "b"]
