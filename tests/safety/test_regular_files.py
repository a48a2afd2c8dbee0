"""BOMs, line endings, delimiters, letter case and non-ASCII paths do not change results."""

import json
import shutil

import numpy as np
import pytest

from neurun_viz.examples import EXAMPLES
from tests.support.command_line import run_cli
from tests.support.malicious_models import build_named_tflite

DIGITS = EXAMPLES["digits"]
TEXTS = {
    "image.csv": "".join(",".join(map(str, row)) + "\n" for row in np.load(DIGITS.input).reshape(8, 8)),
    "labels.txt": "zéro\nun\ndeux\ntrois été\nquatre\ncinq\nsix\nsept\nhuit\nneuf\n",
    "target.toml": '[[backends]]\nlike = "acl_cl"\n\n[[backends]]\nname = "cpu"\n',
    "metadata/MANIFEST": json.dumps({"models": ["modèle 1.tflite"], "configs": ["m.cfg"]}, indent=1),
    "metadata/m.cfg": "BACKENDS=acl_cl;cpu\nCPU_MEMORY_PLANNER=bump\n",
}
TEXT_VARIANTS = {
    "windows": lambda _, text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda name, text: text if name == "target.toml" else text.replace("\n", "\r"),
    "no last line end": lambda _, text: text.rstrip(),
    "semicolons": lambda name, text: text.replace(",", ";").replace(".", ",") if "csv" in name else text,
    "tabs": lambda name, text: text.replace(",", "\t") if "csv" in name else text,
    "letter case": lambda name, text: text.swapcase() if name.endswith((".toml", ".cfg")) else text,
    "wide letters": lambda _, text: text.replace("CPU_", "ＣＰＵ_"),
}


def run_with_text_variant(directory, transform):
    (directory / "metadata").mkdir(parents=True)
    shutil.copy(DIGITS.model, directory / "modèle 1.tflite")
    for name, text in TEXTS.items():
        (directory / name).write_bytes(transform(name, text).encode())
    run_options = ("--input", directory / "image.csv", "--labels", directory / "labels.txt")
    outcomes = [
        run_cli("run", directory, *run_options),
        run_cli("plan", directory),
        run_cli("plan", directory / "modèle 1.tflite", "--target", directory / "target.toml"),
    ]
    assert [outcome.exit_code for outcome in outcomes] == [0, 0, 0], outcomes
    return [outcome.out for outcome in outcomes]


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_give_same_result(variant, tmp_path):
    run_output, config_output, target_output = expected = run_with_text_variant(
        tmp_path / "clean/package", lambda _, text: text
    )

    assert run_with_text_variant(tmp_path / "Mes modèles lr=0.1/package", TEXT_VARIANTS[variant]) == expected
    assert "trois été" in run_output.partition("highest:\n")[2].splitlines()[0]
    assert "planner bump" in config_output and "acl_cl" in target_output


def test_ambiguous_number_error_reports_line(tmp_path):
    (tmp_path / "x.csv").write_text("1;2;3\n4;1,234;6\n")

    assert "line 2" in run_cli("run", "example:digits", "--input", tmp_path / "x.csv").get_error_line()


def test_keys_and_paths_accept_spaces_accents_and_equals_signs(tmp_path):
    directory = tmp_path / "été lr=0.1"
    directory.mkdir()
    model, values, dump = (directory / name for name in ("a=b é.tflite", "c=d é.npy", "e=f é.npz"))
    model.write_bytes(build_named_tflite(b"k=v "))
    np.save(values, np.float32([[1, -2, 3, -4]]))

    for source in (values, f"k=v x={values}"):
        assert run_cli("run", model, "--input", source, "--supply", f"%4={values}", "--dump", dump).exit_code == 0
        with np.load(dump) as dumped:
            assert dumped["k=v y"].tolist() == [[2, 1, 4, 1]] and dumped["%4"].tolist() == [[1, -2, 3, -4]]
    commands = ["-c", f"set %0 = {values}", "-c", f'save "{directory}/g h.npy" %0', "-c", f"export {directory}/i j.svg"]
    assert run_cli("debug", model, *commands).exit_code == 0
    assert np.load(directory / "g h.npy").tolist() == [[1, -2, 3, -4]] and (directory / "i j.svg").exists()
