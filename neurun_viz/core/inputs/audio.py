"""Reads a .wav file, and splits it into frames if it is longer than the input."""

import struct
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neurun_viz.core.inputs.array_files import wrap_read_errors
from neurun_viz.core.inputs.audio_model import WaveformSpec, determine_waveform_spec
from neurun_viz.core.inputs.conversion import get_valid_quantization
from neurun_viz.core.inputs.input_spec import ConvertedInput, InputSpec
from neurun_viz.core.inputs.options import ValueMode
from neurun_viz.core.inputs.preprocessor_config import CONFIG_NAME
from neurun_viz.core.inputs.shapes import find_dynamic_axes
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import get_traits
from neurun_viz.core.ops.roles import CHANNELS_LAST
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.diagnostics import Diagnostic, Note, make_warning
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.options import format_option
from neurun_viz.core.support.text import format_dims, format_plural

_FEATURES_HINT = "If the model takes features such as a spectrogram, compute them and pass them as .npy."
_VARIANCE_EPSILON = 1e-7
_MIN_PCM_RANGE = 1024
"""A quantized input whose real range is wider than this was calibrated on PCM, not on −1 to 1."""


@dataclass(frozen=True)
class _AudioLayout:
    dims: list[int]
    """The input's dimensions, with 0 for a time axis of any length."""
    time_axis: int
    channel_count: int
    is_planar: bool
    """Whether a channel axis precedes the time axis. Otherwise the channels are interleaved."""
    values_per_sample: int = 1
    """The channel count if the time axis itself contains the interleaved channels."""


def load_audio(path: Path, spec: InputSpec) -> ConvertedInput:
    notes: list[Note] = []
    file_rate, samples = _read_wav(path, notes)
    waveform = determine_waveform_spec(spec, file_rate)
    layout = _determine_layout(spec, samples.shape[1], waveform.channel_count)
    samples = _mix_channels(samples, layout.channel_count, spec, notes)
    samples = _resample_audio(samples, file_rate, waveform, spec, notes)
    window, hop = _choose_window(len(samples), layout, waveform, spec)
    context = waveform.framing.context if waveform.framing else 0
    length = context + len(samples)
    frame_count = min(-(-max(length - window, 0) // hop), (length - 1) // hop) + 1
    if frame_count > 1 and spec.model is None:
        raise spec.label.make_error(format_plural(window, "sample"), f"{len(samples):,}")
    padding = max((frame_count - 1) * hop + window - length, 0)
    _check_size(spec, (length + padding) * layout.channel_count)
    if frame_count > 1:
        hint = None if spec.options.hop or waveform.framing else f"{format_option('hop')} changes it"
        notes.append(Diagnostic(f"{frame_count:,} frames of {window:,} samples, hop {hop:,}", hint=hint))
    elif not (layout.dims[layout.time_axis] or spec.options.window or waveform.framing):
        notes.append(f"passed as one frame ({format_option('window')} splits it)")
    if context:
        notes.append(f"each frame starts with the {context} preceding samples, initially zeros")
    if padding:
        notes.append(f"end padded with {format_plural(padding, 'zero')}")

    def split_frames(signal: Array) -> Array:
        return sliding_window_view(signal, window, axis=0)[::hop][:frame_count]

    padded = np.pad(samples, ((context, padding), (0, 0)))
    if waveform.is_standardized and spec.options.values == "auto":
        _check_size(spec, frame_count * window * layout.channel_count)
        windows, conversions = spec.convert_signal(_standardize_frames(split_frames(padded), padding), "real")
        hint = f"from {CONFIG_NAME}; {format_option('values', 'real')} skips it"
        notes.append(Diagnostic("scaled to zero mean and unit variance", hint=hint))
    else:
        scaled, values = _scale_samples(padded, spec, notes)
        converted, conversions = spec.convert_signal(scaled, values)
        windows = split_frames(converted)
    dims = [size or window * layout.values_per_sample for size in layout.dims]
    frames = (windows if layout.is_planar else windows.swapaxes(1, 2)).reshape(frame_count, *dims)
    notes += conversions
    sample_rate = waveform.sample_rate or file_rate
    if frame_count == 1:
        return ConvertedInput(frames[0], notes, sample_rate=sample_rate)
    return ConvertedInput(frames, notes, True, sample_rate=sample_rate, last_frame_fill=1 - padding / window)


def _check_size(spec: InputSpec, sample_count: int) -> None:
    spec.limits.check("run_bytes", sample_count * 8, f"bytes of {spec.label}")


def _read_wav(path: Path, notes: list[Note]) -> tuple[int, Array]:
    """Return the sample rate, and samples × channels from −1 to 1."""
    from scipy.io import wavfile

    # scipy raises UnboundLocalError for a missing chunk, and ZeroDivisionError for a zero in the header.
    header_errors = (struct.error, UnboundLocalError, ZeroDivisionError)
    with wrap_read_errors(path, ".wav file", *header_errors), warnings.catch_warnings(action="ignore"):
        rate, data = wavfile.read(path)
    if not data.size or not rate:
        raise InputError(f"{path} contains no audio samples")
    samples = data.reshape(len(data), -1).astype(np.float64)
    if data.dtype.kind != "f":
        full_scale = 2.0 ** (8 * data.itemsize - 1)
        samples = (samples - (full_scale if data.dtype.kind == "u" else 0)) / full_scale
    notes.append(f"{len(data) / rate:.3g} s of audio, {format_plural(samples.shape[1], 'channel')} at {rate:,} Hz")
    if _is_truncated(path):
        notes.append(make_warning("the file is shorter than its header declares"))
    return rate, samples


def _is_truncated(path: Path) -> bool:
    with path.open("rb") as file:
        magic, size32, size64 = struct.unpack("4s4s12x8s", file.read(28))
    size = int.from_bytes(size64 if magic == b"RF64" else size32, "big" if magic == b"RIFX" else "little")
    # The size excludes the first 8 bytes, and writers may omit the last chunk's pad byte.
    return path.stat().st_size + 1 < size + 8


def _determine_layout(spec: InputSpec, file_channel_count: int, stated_channel_count: int | None) -> _AudioLayout:
    declared = spec.shape.dims if spec.shape.dims is not None else (1, None)
    dims = [size if isinstance(size, int) else 1 for size in declared]
    dynamic_axes = find_dynamic_axes(declared)
    long_axes = [axis for axis, size in enumerate(dims) if size > 1]
    channel_counts = (stated_channel_count,) if stated_channel_count else (file_channel_count, 2)
    channel_axis = next((axis for count in channel_counts for axis in long_axes if dims[axis] == count), None)
    if len(long_axes) + len(dynamic_axes) == 1:
        channel_axis = None
    long_axes = [axis for axis in long_axes if axis != channel_axis]
    # In batch×time×80, the fixed axis counts features and the dynamic one is time.
    has_feature_axis = len(long_axes) + any(dynamic_axes) > 1
    if has_feature_axis or not (long_axes or dynamic_axes) or 0 in dims or not spec.operand.dtype.bits:
        raise spec.label.make_error(f"features of shape {spec.shape.dims_text}", "audio", _FEATURES_HINT)
    _reject_flattened_features(spec)
    time_axis = (long_axes or dynamic_axes)[-1]
    if not long_axes:
        dims[time_axis] = 0
    if channel_axis is not None:
        return _AudioLayout(dims, time_axis, dims[channel_axis], is_planar=channel_axis < time_axis)
    channel_count = stated_channel_count or 1
    if dims[time_axis] % channel_count:
        raise InputError(
            f"{spec.label}: length {dims[time_axis]:,} is not a multiple of the {channel_count:,} "
            "channels in the model's metadata"
        )
    return _AudioLayout(dims, time_axis, channel_count, is_planar=False, values_per_sample=channel_count)


def _reject_flattened_features(spec: InputSpec) -> None:
    """Keyword spotters take a flat spectrogram, and reshape it for a 2D convolution."""
    if spec.model is None:
        return
    graph = spec.model.graph
    for use in spec.operand.uses:
        operation = graph.operations[use.operation]
        if get_traits(operation).family != "reshape" or (index := next(iter(operation.outputs), None)) is None:
            continue
        reshaped = graph.operands[index]
        dims = reshaped.shape.static_dims or ()
        consumers = [get_traits(graph.operations[consumer.operation]) for consumer in reshaped.uses]
        is_convolved = any(c.kind is Kind.CONVOLUTION and c.input_roles[:1] == (CHANNELS_LAST,) for c in consumers)
        if len(dims) == 4 and min(dims[1:3]) > 2 and is_convolved:
            raise spec.label.make_error(f"features of shape {format_dims(dims)}", "audio", _FEATURES_HINT)


def _mix_channels(samples: Array, channel_count: int, spec: InputSpec, notes: list[Note]) -> Array:
    if samples.shape[1] == channel_count:
        return samples
    if channel_count == 1:
        notes.append("channels averaged")
        return samples.mean(axis=1, keepdims=True)
    if samples.shape[1] > 1:
        raise spec.label.make_error(f"1 or {channel_count:,} channels", samples.shape[1])
    _check_size(spec, len(samples) * channel_count)
    notes.append(f"copied to {channel_count:,} channels")
    return samples.repeat(channel_count, axis=1)


def _resample_audio(samples: Array, rate: int, waveform: WaveformSpec, spec: InputSpec, notes: list[Note]) -> Array:
    if waveform.sample_rate is None:
        notes.append(f"not resampled: the model specifies no rate ({format_option('sample_rate')} sets one)")
        return samples
    if waveform.sample_rate == rate:
        return samples
    from scipy.signal import resample_poly

    _check_size(spec, samples.size * waveform.sample_rate // rate + 20 * max(waveform.sample_rate, rate))
    notes.append(f"resampled to {waveform.sample_rate:,} Hz (from {waveform.rate_source})")
    return np.asarray(resample_poly(samples, waveform.sample_rate, rate))


def _choose_window(sample_count: int, layout: _AudioLayout, waveform: WaveformSpec, spec: InputSpec) -> tuple[int, int]:
    """Return the window and the hop, in samples of one channel."""
    options, fixed_window = spec.options, layout.dims[layout.time_axis] // layout.values_per_sample
    if waveform.framing is None:
        window = options.window or fixed_window or sample_count
        hop = options.hop or window
    else:
        window, hop = waveform.framing.context + waveform.framing.hop, waveform.framing.hop
    if fixed_window not in (0, window):
        raise InputError(f"{spec.label}: expected a window of {fixed_window:,} samples, got {window:,}")
    return window, hop


def _standardize_frames(windows: Array, padding: int) -> Array:
    """Scale frames × channels × samples to zero mean and unit variance, excluding the `padding`."""
    result = windows.copy()
    for part in (result[:-1], result[-1:, :, : result.shape[2] - padding]):
        part -= part.mean(axis=2, keepdims=True)
        part /= np.sqrt(part.var(axis=2, keepdims=True) + _VARIANCE_EPSILON)
    return result


def _scale_samples(samples: Array, spec: InputSpec, notes: list[Note]) -> tuple[Array, ValueMode]:
    dtype, values = spec.operand.dtype, spec.options.values
    quantization = get_valid_quantization(spec.operand)
    if quantization is None and dtype.is_integer:
        values = "stored"
    if values == "auto" and quantization is not None:
        real_range = (dtype.value_range[1] - dtype.value_range[0]) * float(quantization.scales.max())
        if real_range > _MIN_PCM_RANGE:
            notes.append("scaled to the 16-bit PCM range, as the quantization implies")
            return samples * 2**15, "real"
    if values != "stored":
        notes.append(f"scaled to -1 to 1 ({format_option('values', 'stored')} selects 16-bit PCM)")
        return samples, "real"
    bits = 8 if dtype.bits == 8 else 16
    full_scale = 2 ** (bits - 1)
    rounded = np.rint(samples * full_scale)
    notes.append(f"passed as {bits}-bit PCM")
    if clipped_count := int(np.count_nonzero(np.abs(rounded) > full_scale)):
        notes.append(make_warning(f"{format_plural(clipped_count, 'sample')} clipped"))
    offset = full_scale if dtype.label.startswith("u") else 0
    return np.clip(rounded, -full_scale, full_scale - 1) + offset, "stored"
