"""TFLite's conversions between real, quantized and sparse values."""

import numpy as np

from neurun_viz.core.ir import DataType, Quantization
from neurun_viz.core.ir.expression import Apply, Expr, Load, Unary
from neurun_viz.core.kernels import affine
from neurun_viz.core.kernels.fixed_point import quantize_multiplier, round_half_away
from neurun_viz.core.kernels.precision import upcast_half
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.lookup_tables import Center
from neurun_viz.core.ops.nodes import Clamp, Requantize, annotate
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError

_QUANTIZED_TYPES = (DataType.INT2, DataType.INT4, DataType.UINT4, DataType.INT8, DataType.UINT8, DataType.INT16)


class _Affine(Unary):
    elementwise = True

    def __init__(self, arg: Expr, quantization: Quantization) -> None:
        super().__init__(arg)
        self.quantization = quantization

    def get_parameters(self, index: Dims) -> tuple[float, int]:
        """Return the scale and zero point of element `index`."""
        quantization = self.quantization
        position: Dims = (0,)
        if quantization.block_size:
            axis = quantization.axis
            position = (*index[:axis], index[axis] // quantization.block_size, *index[axis + 1 :])
        elif not quantization.is_per_tensor:
            position = (index[quantization.axis],)
        return quantization.scales[position].item(), quantization.zero_points[position].item()


class TfliteQuantize(_Affine):
    name = "Quantize"

    def __init__(self, arg: Expr, quantization: Quantization, dtype: DataType) -> None:
        super().__init__(arg, quantization)
        self.dtype = dtype

    def compute(self, x: Array) -> Array:
        scale, zero_point = self.quantization.broadcast_parameters(x.shape)
        return affine.quantize(upcast_half(x), scale, zero_point, self.dtype.value_range, self.dtype.numpy)

    def format_formula(self, index: Dims, *arguments: str) -> str:
        (scale, zero_point), (low, high) = self.get_parameters(index), self.dtype.value_range
        return f"clamp(round({arguments[0]} / {scale:.9g}) + zero point {zero_point}, {low}, {high})"


class TfliteDequantize(_Affine):
    name = "Dequantize"

    def compute(self, x: Array) -> Array:
        return affine.dequantize(x, *self.quantization.broadcast_parameters(x.shape))

    def format_formula(self, index: Dims, *arguments: str) -> str:
        scale, zero_point = self.get_parameters(index)
        return f"({arguments[0]} − zero point {zero_point}) × {scale:.9g}"


@TFLITE.tree(
    "QUANTIZE", Kind.QUANTIZATION, types=(DataType.FLOAT32, DataType.FLOAT16, DataType.INT32, *_QUANTIZED_TYPES)
)
def quantize(site: Site) -> Expr:
    x, output = site.get_input(), site.get_output()
    if not output.dtype.is_integer:
        raise UnsupportedError(f"unsupported output type {output.dtype} (supported: integer types)")
    target = get_quantization(output)
    if x.dtype.is_float:
        return TfliteQuantize(Load(0), target, output.dtype)
    source = get_quantization(x)
    multiplier, shift = quantize_multiplier(source.scale / target.scale)
    value = Requantize(Center(0, source.zero_point, x.dtype.numpy), multiplier, shift, target.zero_point)
    return Clamp(annotate(value, "before saturation"), *output.dtype.value_range, output.dtype.numpy)


@TFLITE.tree(
    "DEQUANTIZE",
    Kind.QUANTIZATION,
    types=(DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT8_E4M3FN, DataType.FLOAT8_E5M2, *_QUANTIZED_TYPES),
)
def dequantize(site: Site) -> Expr:
    x = site.get_input()
    if x.dtype.is_integer or (x.dtype.bits == 8 and x.quantization):
        return TfliteDequantize(Load(0), get_quantization(x))
    return Apply("Widen", lambda x: x.astype(np.float32), Load(0), elementwise=True)


@TFLITE.kernel("DENSIFY", Kind.QUANTIZATION)
def densify(x: Array) -> Array:
    # A sparse constant is densified when it is read.
    return x


@TFLITE.kernel("FAKE_QUANT", Kind.QUANTIZATION, types=(DataType.FLOAT32,))
def fake_quant(x: Array, *, min: float = 0.0, max: float = 0.0, num_bits: int = 0, narrow_range: bool = False) -> Array:
    if not (min < max and 2 <= num_bits <= 16):
        raise KernelError(f"expected min < max and num_bits in [2, 16], got {min:g}, {max:g} and {num_bits}")
    low, high = np.float32(narrow_range), np.float32(2**num_bits - 1)
    scale = (np.float32(max) - np.float32(min)) / (high - low)
    zero_point = round_half_away(np.clip(low - np.float32(min) / scale, low, high))
    start, stop = (low - zero_point) * scale, (high - zero_point) * scale
    return round_half_away((x.clip(start, stop) - start) * (1 / scale)) * scale + start
