"""A bug is reported as an internal error, and --traceback shows its cause."""

import json

import pytest

from neurun_viz.cli.commands import format_cli_option, program
from neurun_viz.core.console.launch_config import LaunchConfig
from neurun_viz.core.runtime.program import Instruction
from tests.safety.campaign import classify_outcome
from tests.support.command_line import run_cli


def raise_attribute_error(*_):
    raise AttributeError("injected")


def test_uncaught_exception_prints_one_line(monkeypatch):
    monkeypatch.setattr(LaunchConfig, "load_model", raise_attribute_error)

    result = run_cli("info", "example:loop", raise_bugs=False)
    verbose_result = run_cli("info", "example:loop", "--traceback", raise_bugs=False)

    assert result.exit_code == verbose_result.exit_code == 2 and result.err.count("\n") == 1
    assert result.err.startswith("error: internal error (AttributeError: injected)")
    assert "in raise_attribute_error" in verbose_result.err and verbose_result.err.endswith(result.err)


def test_campaign_counts_uncaught_exception_as_failure(monkeypatch):
    monkeypatch.setattr(LaunchConfig, "load_model", raise_attribute_error)
    assert classify_outcome(["info", "example:loop"]).startswith("traceback")


@pytest.mark.parametrize("arguments", [["run"], ["debug", "-c", "continue"], ["compare", "example:loop"]])
def test_kernel_bug_reports_internal_error(arguments, monkeypatch):
    monkeypatch.setattr(Instruction, "prepare_kernel", raise_attribute_error)
    command = [arguments[0], "example:loop", *arguments[1:]]

    result = run_cli(*command)

    assert result.exit_code == 2 and "Traceback" not in result.err
    assert "cannot run: internal error (AttributeError: injected)" in result.out + result.err
    assert "in raise_attribute_error" in run_cli(*command, "--traceback").err


def test_limit_failure_omits_supply_hint_and_error_object():
    result = run_cli("run", "example:digits", "--limit", "macs=1", "--json")
    assert "--limit macs=N" in result.err and "--supply" not in result.err
    assert "error" not in json.loads(result.out)["stopped"]


@pytest.mark.parametrize("command", program.commands)
def test_command_accepts_traceback_option(command):
    assert "--traceback" in run_cli(command, "--help").out


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("sample_rate", None, "--sample-rate"),
        ("inputs", None, "--input"),
        ("values", "stored", "--values stored"),
        ("bgr", True, "--bgr"),
        ("hop", 1, "--hop 1"),
        ("mean", (1.0, 2.0, 127.5), "--mean 1,2,127.5"),
        ("dims", ..., "--dim NAME=SIZE"),
        ("shapes", {"x": (1, 8)}, "--shape x=1x8"),
        ("limits.steps", ..., "--limit steps=N"),
    ],
)
def test_format_cli_option(name, value, expected):
    assert format_cli_option(name, value) == expected
