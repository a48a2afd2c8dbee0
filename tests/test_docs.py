"""The examples in the docs run, and their output is current."""

import json
import re
import shlex
from pathlib import Path

import pytest

from assets import make_command_table
from neurun_viz.core.console.session import COMMANDS
from tests.support.command_line import run_cli

DOCS = Path(__file__).resolve().parents[1] / "docs"
GUIDES = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (DOCS / "guides.md").read_text("utf-8"), re.M))
FLOAT_PATTERN = re.compile(r"(-?\d+\.\d*(?:e[-+]\d+)?)")


def find_code_blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S)


def split_words_and_floats(text):
    """Return the words and the floats of `text`. A float's last digit depends on the processor."""
    parts = FLOAT_PATTERN.split(text)
    return [part.split() for part in parts[::2]], [float(part) for part in parts[1::2]]


@pytest.mark.parametrize("title", GUIDES)
def test_guide_output_is_current(title, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "```console" in GUIDES[title]
    for language, code in find_code_blocks(GUIDES[title]):
        if language == "python":
            exec(code, {})
        elif language == "console":
            command, _, expected_output = code.replace("\\\n", "").partition("\n")
            result = run_cli(*shlex.split(command)[2:])
            assert result.exit_code < 2, result.err
            assert split_words_and_floats(result.out)[0] == split_words_and_floats(expected_output)[0]
            assert split_words_and_floats(result.out)[1] == pytest.approx(
                split_words_and_floats(expected_output)[1], rel=1e-3
            )


def test_guide_keys_exist():
    keys = {key for text in GUIDES.values() for key in re.findall(r"(?<!`)`([^`\s])`(?!`)", text)}
    assert len(keys) > 20 and keys <= {entry.key_label for entry in COMMANDS}


def test_api_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for _, code in find_code_blocks((DOCS / "api.md").read_text("utf-8")):
        exec(code, scope)
    assert "Permute" in (tmp_path / "lowered.svg").read_text("utf-8")
    assert "the sum of 16 products" in capsys.readouterr().out


def test_command_table_is_current():
    page = make_command_table.PAGE.read_text("utf-8")
    assert page == make_command_table.render_page(), "run assets/make_command_table.py"


@pytest.mark.parametrize("report", ["info", "plan", "run", "stopped"])
def test_json_fields_are_documented(report):
    arguments = ["run", "--break", "nan"] if report == "stopped" else [report]
    fields = json.loads(run_cli(*arguments, "example:digits-nan", "--json").out)
    row = re.search(rf"^\| `{report}` \|(.*)", make_command_table.PAGE.read_text("utf-8"), re.M)[1]
    assert re.findall(r"`(\w+)`", row) == list(fields["stopped"] if report == "stopped" else fields)


@pytest.mark.parametrize("page", [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda p: p.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
