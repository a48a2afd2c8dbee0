"""The installed package. The slow tests install it into clean environments; `make test-install` runs them."""

import ast
import os
import pty
import re
import select
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

import pytest

import neurun_viz as nv
from neurun_viz.examples import EXAMPLES
from tests.support.command_line import run_cli, start_cli, wait_for_result
from tests.support.malicious_models import build_named_onnx
from tests.support.terminal import PROGRAM

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def get_command_output(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=900, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_version_matches_pyproject():
    assert PROJECT["version"] in run_cli("--version").out
    assert nv.__version__ == PROJECT["version"]


def test_module_help_avoids_heavy_imports():
    command = [sys.executable, "-X", "importtime", "-m", "neurun_viz", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)

    assert result.stdout.startswith("Usage: neurun-viz")
    assert "click" in result.stderr and not re.search("numpy|textual|onnx", result.stderr)


@pytest.mark.skipif(shutil.which("bash") is None, reason="needs bash")
@pytest.mark.parametrize(
    ("command_line", "expected_completion"),
    [
        ("ex", "export"),
        ("run m.onnx --du", "--dump"),
        ("m.onnx --plan", "--planner"),
        ("export m.onnx --zoom co", "compact"),
        ("info m", "files"),
        ("m", "files"),
        ("./m", "files"),
        ("run m.onnx --target ac", "acl_cl"),
        ("plan m.onnx --planner fi", "first-fit"),
    ],
)
def test_bash_completes(command_line, expected_completion):
    """`compopt -o default` is how the script asks bash for file names."""
    script = f"""
        compopt() {{ echo files; }}
        eval "$(neurun-viz completion bash)"
        COMP_WORDS=(neurun-viz {command_line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        $(complete -p neurun-viz | grep -o '_[a-z_]*') neurun-viz
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}"

    assert expected_completion in get_command_output("bash", "-c", script, env=os.environ | {"PATH": path}).split()


def test_diagram_has_notebook_repr():
    svg = ElementTree.fromstring(nv.diagram(EXAMPLES["digits"].model)._repr_svg_())

    assert svg.tag.endswith("svg") and "CONV_2D" in "".join(svg.itertext())


@pytest.mark.skipif(sys.platform != "linux", reason="needs Fontconfig")
def test_png_export_warns_without_fonts(tmp_path):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>")
    environment = os.environ | {"FONTCONFIG_FILE": str(tmp_path / "fonts.conf")}

    result = wait_for_result(start_cli("export", "example:loop", "-o", tmp_path / "out.png", env=environment))

    assert result.exit_code == 0 and "no font is installed" in result.err


def test_dependencies_match_imports():
    imported = set()
    for path in (ROOT / "neurun_viz").rglob("*.py"):
        for line in re.findall(r"^ *((?:from \S+ )?import [\w.]+)", path.read_text(), re.MULTILINE):
            (node,) = ast.parse(line).body
            imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    providers = metadata.packages_distributions() | {"google": ["protobuf"]}
    required = {providers[name][0] for name in imported - sys.stdlib_module_names - {"neurun_viz"}}

    declared = {re.match(r"[\w-]+", entry)[0] for entry in PROJECT["dependencies"]}
    assert required - {"ai-edge-litert", "onnxruntime"} == declared


def build_distribution(kind, output_directory):
    get_command_output(sys.executable, "-m", "build", f"--{kind}", "--outdir", output_directory, ROOT)
    return list(output_directory.iterdir())


def pin_oldest_dependencies():
    return [entry.partition(",")[0].replace(">=", "==") for entry in PROJECT["dependencies"]]


ROUTES = {
    "wheel": lambda output_directory: build_distribution("wheel", output_directory),
    "sdist": lambda output_directory: build_distribution("sdist", output_directory),
    "git_url": lambda _: [f"git+{ROOT.as_uri()}"],
    "oldest_dependencies": lambda output_directory: [
        *build_distribution("wheel", output_directory),
        *pin_oldest_dependencies(),
    ],
}


def open_and_quit(program, **options):
    """Launch the TUI, press q once it has drawn an arrowhead, and return its exit code."""
    primary_fd, secondary_fd = pty.openpty()
    with subprocess.Popen(
        [program], stdin=secondary_fd, stdout=secondary_fd, stderr=secondary_fd, **options
    ) as process:
        try:
            output = b""
            while "▼".encode() not in output:
                assert select.select([primary_fd], [], [], 120)[0], output[-2000:]
                output += os.read(primary_fd, 1 << 16)
            os.write(primary_fd, b"q")
            while process.poll() is None:
                if select.select([primary_fd], [], [], 0.1)[0]:
                    os.read(primary_fd, 1 << 16)
        finally:
            process.kill()
            os.close(primary_fd)
            os.close(secondary_fd)
    return process.returncode


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_clean_install_opens_runs_and_exports(route, tmp_path):
    scripts = tmp_path / "environment" / "bin"
    python_version = "3.14" if route == "oldest_dependencies" else "3.15"
    uv_run = (sys.executable, "-m", "uv", "run", "--no-project", "--isolated", "--python", python_version)
    get_command_output(*uv_run, "python", "-m", "venv", scripts.parent, cwd=tmp_path)
    get_command_output(scripts / "pip", "install", "-q", *ROUTES[route](tmp_path / "dist"), cwd=tmp_path)
    # Nothing but the environment is on PATH, so there is no `dot`.
    process_options = {"cwd": tmp_path, "env": {"PATH": str(scripts), "TERM": "xterm-256color", "LANG": "C.UTF-8"}}
    program = scripts / "neurun-viz"
    (tmp_path / "model.onnx").write_bytes(build_named_onnx(b"name"))

    assert not re.search("litert|onnxruntime|circle", get_command_output(scripts / "pip", "list", **process_options))
    assert open_and_quit(program, **process_options) == 0
    for example in ("digits", "digits-int8"):
        assert re.search(
            r"highest:\n.*three", get_command_output(program, "run", f"example:{example}", **process_options)
        )
    assert "Relu" in get_command_output(scripts / "python", "-m", "neurun_viz", "model.onnx", **process_options)
    for suffix, signature in {"svg": b"CONV_2D", "dot": b"CONV_2D", "png": b"\x89PNG", "pdf": b"%PDF"}.items():
        get_command_output(
            program, "export", "example:digits", "--target", "npu", "-o", f"out.{suffix}", **process_options
        )
        assert signature in (tmp_path / f"out.{suffix}").read_bytes()

    (package,) = scripts.parent.glob(f"lib/python{python_version}/site-packages/neurun_viz")
    assert list_package_files(package) == list_package_files(ROOT / "neurun_viz") or route == "git_url"
    assert "CC BY 4.0" in (package / "examples/__init__.py").read_text()
    (license,) = package.parent.glob("neurun_viz-*.dist-info/licenses/LICENSE")
    assert license.read_text().startswith("MIT")


def list_package_files(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc"}
