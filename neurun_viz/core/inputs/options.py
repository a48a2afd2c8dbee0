"""Options for the preprocessing that a model does not specify."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from neurun_viz.core.ir import DataType
from neurun_viz.core.support.arrays import Dims
from neurun_viz.core.support.errors import InputError, parse_choice
from neurun_viz.core.support.options import format_option

ValueMode = Literal["auto", "real", "stored"]
ResizeMode = Literal["auto", "stretch", "crop", "pad", "none"]
AlphaMode = Literal["auto", "white", "black", "drop"]
LayoutMode = Literal["auto", "nhwc", "nchw"]

RAW_TYPES = {dtype.label: dtype for dtype in DataType if dtype.bits}


@dataclass(frozen=True)
class InputOptions:
    seed: int = 0
    """Seed of the random values for inputs that are not provided."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """Sizes for the model's named dimensions."""
    shapes: Mapping[str, Dims] = field(default_factory=dict)
    """Shapes by input name; the name may be empty if there is only one input."""
    values: ValueMode = "auto"
    """Whether numbers for a quantized operand are real or stored; auto treats floats as real."""
    dtype: str | None = None
    """Element type of raw files; by default the operand's own."""
    mean: tuple[float, ...] | None = None
    """Subtracted from an image's pixels: one value, or one for each channel in the model's order."""
    std: tuple[float, ...] | None = None
    """Divides an image's pixels after the mean: one value, or one for each channel."""
    bgr: bool = False
    """Order an image's channels as blue, green, red."""
    resize: ResizeMode = "auto"
    """How an image is resized to the input; auto follows the preprocessor config, or else stretches."""
    layout: LayoutMode = "auto"
    """Axis order of the image input; auto infers it from the shape."""
    frames: bool = False
    """Split an array's first axis, or a raw or text file's values, into frames."""
    window: int | None = None
    """Samples of a .wav in each frame, if the input's length is dynamic."""
    hop: int | None = None
    """Samples from the start of one frame of a .wav to the next; by default a whole window."""
    sample_rate: int | None = None
    """Resample a .wav to this rate in Hz."""
    alpha: AlphaMode = "auto"
    """The background of a transparent image, or drop to ignore its alpha channel; auto rejects it."""

    def __post_init__(self) -> None:
        for name, kind in (("values", ValueMode), ("resize", ResizeMode), ("layout", LayoutMode), ("alpha", AlphaMode)):
            choice, option = getattr(self, name) or "auto", format_option(name)
            object.__setattr__(self, name, parse_choice(choice, "choice", get_args(kind), location=option))
        if self.dtype is not None:
            dtype = parse_choice(self.dtype, "choice", RAW_TYPES, location=format_option("dtype"))
            object.__setattr__(self, "dtype", dtype)
        for name, expected in (("mean", "finite"), ("std", "finite and nonzero")):
            value = getattr(self, name)
            numbers = (value,) if isinstance(value, int | float) else tuple(() if value is None else value)
            if not all(math.isfinite(number) and (number or name == "mean") for number in numbers):
                raise InputError(f"{format_option(name)} must be {expected}, got {value}")
            object.__setattr__(self, name, numbers or None)
        for name in ("window", "hop", "sample_rate"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{format_option(name)} must be at least 1, got {value}")
        lengths = [size for shape in self.shapes.values() for size in shape]
        for name, sizes in {"seed": [self.seed], "dims": list(self.dims.values()), "shapes": lengths}.items():
            if min(sizes, default=0) < 0:
                raise InputError(f"{format_option(name)} must not be negative, got {min(sizes)}")


DEFAULT_OPTIONS = InputOptions()
