"""DFT, STFT, window functions and MelWeightMatrix. A last axis of size 2 is (real, imaginary)."""

from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from neurun_viz.core.ir.expression import Apply, Expr, Load
from neurun_viz.core.kernels.precision import compute_in_float32, upcast_half
from neurun_viz.core.kernels.rearrange import to_int
from neurun_viz.core.ops.checks import require_rank, require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.elementwise import downcast_result
from neurun_viz.core.ops.onnx.attribute_checks import require_choice
from neurun_viz.core.ops.onnx.element_types import get_element_type
from neurun_viz.core.ops.registry import FLOATS, ONNX
from neurun_viz.core.ops.site import Site
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError
from neurun_viz.core.support.limits import check_allocation_limit


@ONNX.kernel("DFT", Kind.OTHER, since=17, types=FLOATS)
def dft_17(x: Array, length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Array:
    return dft(x, length, np.array(axis), inverse=inverse, onesided=onesided)


@ONNX.kernel("DFT", Kind.OTHER, since=20, types=FLOATS)
@compute_in_float32
def dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int = 0, onesided: int = 0
) -> Array:
    signal_axis = normalize_axis_index(-2 if axis is None else to_int(axis, "axis"), x.ndim)
    require_choice("input's last dimension", x.shape[-1], (1, 2))
    require_choice("axis", signal_axis, range(x.ndim - 1))
    if onesided and not inverse and x.shape[-1] == 2:
        raise KernelError("onesided=1 requires real input, got complex")
    count = None if length is None else to_int(length, "dft_length")
    check_allocation_limit((count or 0, x.size // max(x.shape[signal_axis], 1) or 1), 16)
    signal = x[..., 0] if x.shape[-1] == 1 else x.view(np.result_type(x, np.complex64))[..., 0]
    if onesided and inverse:
        return np.fft.irfft(signal, count, signal_axis)[..., None]
    transform = np.fft.rfft if onesided else np.fft.ifft if inverse else np.fft.fft
    return transform(signal, count, signal_axis)[..., None].view(x.dtype)


@ONNX.tree("STFT", Kind.OTHER, since=17, types=FLOATS)
def stft(site: Site, *, onesided: int = 1) -> Expr:
    site.require_inputs(0, 1)
    frames = Apply("Frames", _extract_frames, *map(Load, range(4)), note="windowed frames")
    return downcast_result(site, Apply("DFT", partial(dft, onesided=onesided), frames))


def _extract_frames(signal: Array, step: Array, window: Array | None, length: Array | None) -> Array:
    require_rank("signal", signal, 2, 3)
    samples = upcast_half(signal if signal.ndim == 3 else signal[..., None])
    default_size = samples.shape[1] if window is None else window.size
    size = default_size if length is None else to_int(length, "frame_length")
    hop = to_int(step, "frame_step")
    if hop < 1 or not 0 < size <= samples.shape[1]:
        raise KernelError(f"invalid frame_length {size} or frame_step {hop} for {samples.shape[1]} samples")
    require_shape("window", window, (size,))
    frames = sliding_window_view(samples, size, 1)[:, ::hop].swapaxes(2, 3)
    check_allocation_limit(frames.shape, 2 * frames.itemsize)
    return frames.copy() if window is None else np.multiply(frames, upcast_half(window)[:, None], order="C")


def _make_window(harmonics: tuple[float, ...], size: Array, *, periodic: int = 1, output_datatype: int = 1) -> Array:
    count = to_int(size, "size")
    if count < 0:
        raise KernelError(f"size: expected a non-negative value, got {count}")
    check_allocation_limit((count, len(harmonics)), 8)
    angles = np.arange(count) * (2 * np.pi) / (count if periodic else count - 1)
    window = np.cos(np.outer(angles, range(len(harmonics)))) @ harmonics
    return window.astype(get_element_type("output_datatype", output_datatype).numpy)


ONNX.kernel("HannWindow", Kind.OTHER, since=17)(partial(_make_window, (0.5, -0.5)))
ONNX.kernel("HammingWindow", Kind.OTHER, since=17)(partial(_make_window, (25 / 46, -21 / 46)))
ONNX.kernel("BlackmanWindow", Kind.OTHER, since=17)(partial(_make_window, (0.42, -0.5, 0.08)))


@ONNX.kernel("HammingWindow", Kind.OTHER, since=29)
def hamming_window(
    size: Array, *, periodic: int = 1, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1
) -> Array:
    return _make_window((alpha, -beta), size, periodic=periodic, output_datatype=output_datatype)


@ONNX.kernel("MelWeightMatrix", Kind.OTHER, since=17)
def mel_weight_matrix(
    band_count: Array, length: Array, rate: Array, low: Array, high: Array, *, output_datatype: int = 1
) -> Array:
    """Return one triangular filter per mel bin, with vertices at integer spectrogram bins."""
    count, size = to_int(band_count, "num_mel_bins"), to_int(length, "dft_length")
    bins = size // 2 + 1
    if min(count, size) < 1:
        raise KernelError(f"num_mel_bins, dft_length: expected positive values, got {count}, {size}")
    check_allocation_limit((bins, count + 2), 8)
    mels = 2595 * np.log10(1 + np.array([low.item(), high.item()], np.float64) / 700)
    hertz = 700 * (10 ** (np.linspace(mels[0], mels[1], count + 2, endpoint=False) / 2595) - 1)
    edges = np.floor((size + 1) * hertz / rate.item())
    if not 0 <= edges[0] <= edges[-1] <= bins:
        raise KernelError(f"edges {low.item():g} to {high.item():g} Hz are invalid for sample_rate {rate}")
    left, center, right, bin_index = edges[:-2], edges[1:-1], edges[2:], np.arange(bins)[:, None]
    slopes = np.where(
        bin_index < center,
        (bin_index - left) / np.maximum(center - left, 1),
        (right - bin_index) / np.maximum(right - center, 1),
    )
    filters = np.where(bin_index == center, 1, slopes.clip(0))
    return filters.astype(get_element_type("output_datatype", output_datatype).numpy)
