"""The options that several commands share, and their conversion to a LaunchConfig."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from neurun_viz.cli.resource_limits import limit_memory
from neurun_viz.core.support.errors import UnknownNameError
from neurun_viz.core.support.limits import Limits

if TYPE_CHECKING:
    from neurun_viz.core.console.launch_config import LaunchConfig

Decorator = Callable[[Any], Any]

# Enables shell completion of paths. Each reader checks that its file exists.
FILE = click.Path(readable=False)
_POWERS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}


def parse_size(text: str) -> int:
    """Parse a size such as 1000, 512M or 2GiB."""
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower().replace("_", ""))
    if match is None:
        raise ValueError(f"expected a size such as 1000, 512M or 2G, got {text!r}")
    return int(float(match[1]) * (1 << _POWERS[match[2]]))


def _parse_floats(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _parse_dims(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.split(r"[x×,]", text.lower())))


def _split_before_file(text: str) -> tuple[str, str, str]:
    """Both a key and a path may contain "=", so split where the remainder is an existing path."""
    splits = ((text[:index], char, text[index + 1 :]) for index, char in enumerate(text) if char == "=")
    return next((split for split in splits if os.path.lexists(split[2])), text.partition("="))


def _make_pair_parser(
    convert: Callable[[str], Any], *, name_optional: bool = False, is_file: bool = False
) -> dict[str, Any]:
    def parse(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, Any]:
        pairs = {}
        for text in texts:
            name, equals, value = _split_before_file(text) if is_file else text.rpartition("=")
            try:
                if not (equals or name_optional):
                    raise ValueError
                pairs[name] = convert(value)
            except ValueError:
                raise click.BadParameter(f"expected {option.metavar}, got {text!r}") from None
        return pairs

    return {"multiple": True, "callback": parse}


def _complete_target(_: click.Context, __: click.Parameter, start: str) -> list[CompletionItem]:
    from neurun_viz.core.compiler.target_file import TARGETS

    names = [CompletionItem(name) for name in TARGETS if name.startswith(start)]
    return names or [CompletionItem(start, type="file")]


def _complete_planner(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    from neurun_viz.core.compiler.planners import PLANNERS

    return [name for name in PLANNERS if name.startswith(start)]


def _combine_options(*options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


_option = click.option

as_json = _option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")

model_options = _combine_options(
    _option("--signature", metavar="NAME", help="The signature that runs, or one model of an nnpackage."),
    _option("--dim", "dims", metavar="NAME=SIZE", help="Size of a named dimension.", **_make_pair_parser(int)),
    _option(
        "--shape",
        "shapes",
        metavar="[NAME=]1x128",
        help="Shape of an input.",
        **_make_pair_parser(_parse_dims, name_optional=True),
    ),
    _option(
        "--limit",
        "limits",
        metavar="NAME=N",
        help=f"Raise a limit: {', '.join(f.name for f in fields(Limits))}.",
        **_make_pair_parser(parse_size),
    ),
)

compile_options = _combine_options(
    _option(
        "--target",
        metavar="NAME|FILE.toml",
        shell_complete=_complete_target,
        help="cpu (the default), acl_cl, npu, or a target file.",
    ),
    _option(
        "--planner",
        metavar="NAME",
        shell_complete=_complete_planner,
        help="The memory planner; bump, first-fit and wic are the original's.",
    ),
    _option(
        "--override", "overrides", metavar="TYPE|INDEX=BACKEND", multiple=True, help="Place operations on a backend."
    ),
    _option("--no-compile", is_flag=True, help="Interpret the graph as it is in the file."),
)

input_options = _combine_options(
    _option(
        "--input",
        "-i",
        "inputs",
        metavar="[NAME=]FILE",
        type=FILE,
        multiple=True,
        help="An array, text, image or audio file. Other inputs are random.",
    ),
    _option("--seed", type=int, help="Seed of random inputs and operations (default 0)."),
    _option(
        "--values",
        metavar="real|stored",
        help="How to interpret values for a quantized input; by default floats are real.",
    ),
    _option("--dtype", metavar="TYPE", help="Element type of a raw file."),
    _option("--mean", metavar="M[,M,M]", type=_parse_floats, help="Subtract this from an image's 0-255 pixels."),
    _option("--std", metavar="S[,S,S]", type=_parse_floats, help="Then divide by this."),
    _option("--bgr", is_flag=True, help="Order an image's channels as blue, green, red."),
    _option("--resize", metavar="stretch|crop|pad|none", help="How an image is resized to the input."),
    _option("--alpha", metavar="white|black|drop", help="The background of a transparent image."),
    _option("--layout", metavar="nhwc|nchw", help="The axis order of an image input."),
    _option("--frames", is_flag=True, help="Treat the input's first axis as a sequence of frames."),
    _option("--window", type=int, help="Samples of a .wav in each frame."),
    _option("--hop", type=int, help="Samples from one frame of a .wav to the next."),
    _option("--sample-rate", type=int, help="Resample a .wav to this rate."),
)

stream_options = _combine_options(
    _option(
        "--feedback",
        metavar="OUTPUT=INPUT",
        help="Feed an output to an input of the next frame.",
        **_make_pair_parser(str),
    ),
    _option(
        "--supply",
        "supplies",
        metavar="KEY=FILE",
        help="An output of an operation that cannot run.",
        **_make_pair_parser(str, is_file=True),
    ),
)

run_options = _combine_options(
    stream_options,
    _option(
        "--break",
        "breakpoints",
        metavar="CONDITION",
        multiple=True,
        help="nan, fp16, 'saturation 5%', an operation, or 'if EXPRESSION'.",
    ),
    _option("--labels", metavar="FILE", type=FILE, help="Class names, one on each line."),
)

history_option = _option(
    "--history",
    "history_bytes",
    metavar="BYTES",
    type=parse_size,
    help="Memory budget for stepping backward (default 1G).",
)

tolerance_option = _option(
    "--tolerance",
    metavar="FACTOR",
    type=click.FloatRange(0, 1e9),
    help="Multiply every threshold of a divergence by this (default 1).",
)

_compare_option = _option(
    "--compare",
    "reference",
    metavar="REFERENCE",
    type=FILE,
    help="Compare with another model, a dump, litert or onnxruntime.",
)

session_options = _combine_options(
    input_options, compile_options, run_options, _compare_option, tolerance_option, history_option, model_options
)


def make_launch_config(**options: Any) -> LaunchConfig:
    from neurun_viz.core.console.launch_config import LaunchConfig
    from neurun_viz.core.inputs import InputOptions

    provided = {name: value for name, value in options.items() if value is not None}
    limits, limit_names = provided.pop("limits", {}), [field.name for field in fields(Limits)]
    for name in limits.keys() - limit_names:
        raise UnknownNameError("limit", name, limit_names)
    input_fields = {field.name: provided.pop(field.name) for field in fields(InputOptions) if field.name in provided}
    limit_memory(Limits(**limits))
    return LaunchConfig(limits=Limits(**limits), input_options=InputOptions(**input_fields), **provided)
