"""The quantization schemes of TFLite's weighted operations, as expression trees around a Contraction."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import neurun_viz.core.ops.linear_fusion  # noqa: F401  (registers the rules for these trees)
from neurun_viz.core.ir import DataType, Operand
from neurun_viz.core.ir.expression import Apply, Expr, Load, Node
from neurun_viz.core.kernels.affine import compute_dynamic_parameters, dequantize, quantize_dynamic
from neurun_viz.core.kernels.fixed_point import quantize_multiplier, requantize_int32, requantize_int64, round_half_away
from neurun_viz.core.ops.contraction import Contraction, IntegerParams
from neurun_viz.core.ops.nodes import Add, Multiply, Requantize, annotate, downcast
from neurun_viz.core.ops.site import Site, get_quantization
from neurun_viz.core.ops.tflite.fused_activation import apply_activation, clamp_finite
from neurun_viz.core.support.arrays import Array, Dims
from neurun_viz.core.support.errors import KernelError, UnsupportedError

TYPES = (DataType.FLOAT32, DataType.FLOAT16, DataType.UINT8, DataType.INT8, DataType.INT16)

_FLOAT_TYPES = (DataType.FLOAT32, DataType.FLOAT16)
_LOW_BIT_TYPES = (DataType.INT8, DataType.INT4, DataType.INT2)
_WEIGHT_TYPES = {
    DataType.FLOAT32: (DataType.FLOAT32, DataType.FLOAT16, DataType.UINT8, *_LOW_BIT_TYPES),
    DataType.FLOAT16: (DataType.FLOAT16,),
    DataType.UINT8: (DataType.UINT8,),
    DataType.INT8: _LOW_BIT_TYPES,
    DataType.INT16: (DataType.INT16, *_LOW_BIT_TYPES),
}


def _requantize_float(accumulator: Array, factors: Array, _shift: Array) -> Array:
    """`factors` are the real multipliers, which corresponds to a shift of 31."""
    return round_half_away(accumulator * factors).astype(np.int64)


@dataclass(frozen=True)
class WeightedLayer:
    """Weights in slot 1, an optional bias after the input and the weights, and a fused activation."""

    site: Site
    build_contraction: Callable[[Expr, Expr, IntegerParams | None], Contraction]
    channel_axis: int
    """The output channel axis of the weights."""
    activation: str = "NONE"
    bias_type: str = "FLOAT32"
    """The accumulator type of an int16 layer without a bias; FLOAT32 means unspecified in the schema."""
    input_slot: int = 0
    build_input: Callable[[], Expr] | None = None
    """Builds the input subtree; defaults to a Load."""
    dynamic_axes: Dims = (1, 2, 3)
    """The input axes that share one scale in dynamic-range quantization."""
    asymmetric: bool = True
    symmetric_weights: bool = False
    """Signed weights must have zero point 0."""
    float_requantize: bool = False
    """Requantizes in float64 instead of fixed point."""
    clamps_floats: bool = True
    per_tensor_only: bool = False
    """LiteRT's integer kernel reads only the per-tensor weight scale, which is 0 for per-channel weights."""
    allows_float_output: bool = False
    """An int8 input may have a float32 or float16 output."""

    def build_tree(self) -> Expr:
        x = self.site.get_input(self.input_slot)
        weights = self.site.get_input(1)
        output = self.site.get_output()
        if weights.dtype not in _WEIGHT_TYPES.get(x.dtype, ()):
            raise UnsupportedError(f"unsupported weight type {weights.dtype} for input type {x.dtype}")
        if self.allows_float_output and x.dtype is DataType.INT8 and output.dtype in _FLOAT_TYPES:
            value = self._dequantize_sums(x, weights)
            return downcast(apply_activation(value, self.activation, output), output.dtype)
        widens = self.float_requantize and (x.dtype, output.dtype) == (DataType.UINT8, DataType.INT16)
        if output.dtype is not x.dtype and not widens:
            raise UnsupportedError(f"unsupported output type {output.dtype} for input type {x.dtype}")
        if x.dtype.is_integer:
            return apply_activation(self._build_integer(x, weights, output), self.activation, output)
        if weights.dtype.is_integer:
            sums = self._build_hybrid(weights)
        else:
            sums = self.build_contraction(self._load_input(), Load(1), None)
        value = self._add_bias(sums, _FLOAT_TYPES, "before the activation")
        if self.clamps_floats and weights.dtype is DataType.FLOAT32:
            return clamp_finite(value, self.activation)
        return downcast(apply_activation(value, self.activation, output), output.dtype)

    @property
    def _bias_slot(self) -> int:
        return max(self.input_slot, 1) + 1

    def _load_input(self) -> Expr:
        return self.build_input() if self.build_input else Load(self.input_slot)

    def _add_bias(self, sums: Node, types: tuple[DataType, ...], note: str) -> Node:
        if not self.site.has_input(self._bias_slot):
            return sums
        bias, dims = self.site.get_input(self._bias_slot), self.site.get_input(1).shape.static_dims
        if bias.dtype not in types:
            raise UnsupportedError(f"unsupported bias type {bias.dtype} (supported: {', '.join(map(str, types))})")
        if dims and bias.is_constant and bias.shape.element_count != dims[self.channel_axis]:
            raise KernelError(f"bias: expected {dims[self.channel_axis]} elements, got {bias.shape.element_count}")
        load = Load(self._bias_slot)
        return annotate(Add(sums, load if bias.shape.rank == 1 else Apply("Flatten", np.ravel, load)), note)

    def _get_weight_scales(self, weights: Operand) -> Array:
        quantization, rank = get_quantization(weights), weights.shape.rank
        if not quantization.is_per_tensor:
            if quantization.block_size or (rank and (quantization.axis - self.channel_axis) % rank):
                raise UnsupportedError(f"weights: expected per-output-channel scales, got {quantization}")
            if quantization.zero_points.any():
                raise UnsupportedError(f"per-channel weights must have zero point 0, got {quantization}")
        return quantization.scales.astype(np.float32).ravel()

    def _build_integer(self, x: Operand, weights: Operand, output: Operand) -> Expr:
        source = get_quantization(x)
        target = get_quantization(output)
        scales = self._get_weight_scales(weights)
        if self.site.has_input(self._bias_slot):
            has_int64_bias = self.site.get_input(self._bias_slot).dtype is DataType.INT64
        else:
            has_int64_bias = x.dtype is DataType.INT16 and self.bias_type != "INT32"
        weight_zero_point = int(get_quantization(weights).zero_points.flat[0])
        if weight_zero_point and self.symmetric_weights and weights.dtype is not DataType.UINT8:
            raise KernelError(f"signed weights must have zero point 0, got {weight_zero_point}")
        is_16_by_16 = weights.dtype is DataType.INT16
        accumulator = np.int64 if has_int64_bias or is_16_by_16 else np.int32
        params = IntegerParams(source.zero_point, weight_zero_point, accumulator)
        bias_types = (DataType.INT32, DataType.INT64) if x.dtype is DataType.INT16 else (DataType.INT32,)
        contraction = self.build_contraction(self._load_input(), Load(1), params)
        sums = self._add_bias(contraction, bias_types, "before requantization")
        products = source.scale * scales.astype(np.float64)
        if not (target.scale > 0 and ((products >= 0) & np.isfinite(products)).all()):
            raise KernelError(f"scales must be finite and positive, got {source.scale}, {scales}, {target.scale}")
        if self.per_tensor_only and scales.size > 1:
            zeroed = Requantize(sums, *quantize_multiplier(0.0), target.zero_point)
            return annotate(zeroed, "equals the zero point: LiteRT's kernel reads per-channel scales as 0")
        factors = products / target.scale
        if self.float_requantize and not is_16_by_16:
            return Requantize(sums, factors, np.array(31), target.zero_point, _requantize_float)
        rescale = requantize_int64 if accumulator is np.int64 else requantize_int32
        return Requantize(sums, *quantize_multiplier(factors), target.zero_point, rescale)

    def _dequantize_sums(self, x: Operand, weights: Operand) -> Node:
        """The integer sums are scaled and biased in float64, then rounded to float32."""
        source = get_quantization(x)
        scales = source.scale * self._get_weight_scales(weights).astype(np.float64)
        params = IntegerParams(source.zero_point, int(get_quantization(weights).zero_points.flat[0]))
        sums = self.build_contraction(self._load_input(), Load(1), params)
        real_sums = Apply("Dequantize", lambda sums: sums * scales, sums, elementwise=True, note="before the bias")
        biased = self._add_bias(real_sums, _FLOAT_TYPES, "in float64")
        return Apply("Narrow", lambda value: value.astype(np.float32), biased, elementwise=True)

    def _build_hybrid(self, weights: Operand) -> Node:
        """Quantize the input at run time, and scale the integer accumulators back to float."""
        quantization = get_quantization(weights)
        is_blocked = quantization.block_size > 0
        axes, asymmetric = self.dynamic_axes, self.asymmetric or is_blocked
        quantize = partial(quantize_dynamic, axes=axes, asymmetric=asymmetric)
        quantized = Apply("QuantizeInput", quantize, self._load_input(), note="int8 input minus its zero point")
        if is_blocked:
            scales = np.ones(1, np.float32)
            real = Apply("Dequantize", lambda w: dequantize(w, *quantization.broadcast_parameters(w.shape)), Load(1))
            sums = self.build_contraction(quantized, real, None)
        else:
            scales = self._get_weight_scales(weights)
            # Early converters stored int8 weights as uint8.
            is_mislabeled = weights.dtype is DataType.UINT8
            signed = Apply("AsInt8", lambda w: w.view(np.int8), Load(1)) if is_mislabeled else Load(1)
            sums = self.build_contraction(quantized, signed, IntegerParams())

        def compute_scale(x: Array) -> Array:
            return compute_dynamic_parameters(x, axes, asymmetric)[0] * scales

        accumulator_scale = Apply("Scale", compute_scale, self._load_input(), note="accumulator scale")
        return annotate(Multiply(sums, accumulator_scale), "before the bias")
