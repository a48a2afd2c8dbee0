"""Determines the waveform that a model expects: its sample rate, channels, framing and state."""

from collections.abc import Set
from dataclasses import dataclass

from neurun_viz.core.inputs.input_spec import InputSpec
from neurun_viz.core.inputs.options import InputOptions
from neurun_viz.core.inputs.preprocessor_config import CONFIG_NAME, read_preprocessor_config
from neurun_viz.core.ir import AudioFormat, Model, Operand
from neurun_viz.core.support.errors import InputError
from neurun_viz.core.support.options import format_option

_RATE_PROPERTIES = ("sample_rate", "sampling_rate")
_SILERO_RATE, _SILERO_LOW_RATE = 16_000, 8_000
_SILERO_LOW_RATE_BASIS_DIMS = (130, 1, 128)
"""The STFT weights of the 8 kHz network, which the 16k exports omit."""


@dataclass(frozen=True)
class Framing:
    hop: int
    """The number of new samples in each frame."""
    context: int
    """The number of preceding samples at the start of each frame; zeros in the first."""


@dataclass(frozen=True)
class WaveformSpec:
    sample_rate: int | None = None
    rate_source: str = ""
    channel_count: int | None = None
    framing: Framing | None = None
    is_standardized: bool = False
    """Whether each frame must have zero mean and unit variance."""


def determine_waveform_spec(spec: InputSpec, file_rate: int) -> WaveformSpec:
    model, options = spec.model, spec.options
    if model is None:
        return WaveformSpec(options.sample_rate, format_option("sample_rate"))
    if is_silero_vad(model) and spec.operand.name == "input":
        return _get_silero_spec(model, options, file_rate)
    config = read_preprocessor_config(model)
    audio_format = model.audio_formats.get((model.main, spec.operand.index), AudioFormat())
    rates = [
        (options.sample_rate, format_option("sample_rate")),
        (audio_format.sample_rate, "the model's metadata"),
        *((model.properties.get(key), f"the model's property {key}") for key in _RATE_PROPERTIES),
        (config.get("sampling_rate"), CONFIG_NAME),
    ]
    rate, source = next(((rate, source) for rate, source in rates if rate is not None), (None, ""))
    # Feature extractors that compute spectrograms also have do_normalize, but apply it to those.
    is_wav2vec2 = config.get("feature_extractor_type", "Wav2Vec2FeatureExtractor") == "Wav2Vec2FeatureExtractor"
    do_normalize = config.get("do_normalize", "feature_extractor_type" in config)
    return WaveformSpec(
        None if rate is None else _parse_rate(rate, source),
        source,
        audio_format.channel_count,
        is_standardized=is_wav2vec2 and "sampling_rate" in config and bool(do_normalize),
    )


def is_silero_vad(model: Model) -> bool:
    """Recognize Silero VAD 5 and later by its interface, since its files have no metadata."""
    inputs, outputs = _get_operands(model, model.graph.inputs), _get_operands(model, model.graph.outputs)
    if inputs.keys() - {"sr"} != {"input", "state"} or outputs.keys() != {"output", "stateN"}:
        return False
    state_dims = inputs["state"].shape.dims or ()
    return len(state_dims) == 3 and state_dims[::2] == (2, 128)


def infer_feedback(model: Model, random_inputs: Set[int], is_audio_sequence: bool) -> dict[str, str]:
    """Return the default feedback. Raises InputError if multi-frame audio would get random state."""
    graph = model.graph
    inputs, outputs = _get_operands(model, graph.inputs), _get_operands(model, graph.outputs)
    if is_silero_vad(model):
        return {"stateN": "state"} if is_audio_sequence or inputs["state"].index in random_inputs else {}
    candidates = [
        format_option("feedback", {output_key: input_key})
        for input_key, state in inputs.items()
        if is_audio_sequence and state.index in random_inputs and not state.is_constant
        for output_key, output in outputs.items()
        if _can_feed(output, state)
    ]
    if candidates:
        raise InputError(
            "the model appears to take recurrent state, which would be random in every audio frame",
            hint=f"Provide it with {format_option('inputs')}, or use one of {', '.join(candidates[:12])}.",
        )
    return {}


def _can_feed(output: Operand, state: Operand) -> bool:
    output_dims, state_dims = output.shape.dims or (), state.shape.dims or ()
    has_same_type = (output.dtype, output.quantization) == (state.dtype, state.quantization)
    pairs = zip(output_dims, state_dims, strict=False)
    has_conflict = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return has_same_type and len(output_dims) == len(state_dims) > 1 and not has_conflict


def _get_operands(model: Model, indices: tuple[int, ...]) -> dict[str, Operand]:
    return {model.graph.keys[index]: model.graph.operands[index] for index in indices}


def _parse_rate(rate: object, source: str) -> int:
    digits = str(rate).removesuffix(".0")
    if not (digits.isdecimal() and len(digits) <= 10 and int(digits)):
        raise InputError(
            f"{source}: expected a positive integer as sample rate, got {digits[:20]!r}",
            hint=f"Pass {format_option('sample_rate')}.",
        )
    return int(digits)


def _get_silero_spec(model: Model, options: InputOptions, file_rate: int) -> WaveformSpec:
    """The model accepts other rates and frame lengths without an error, but computes wrong values."""
    operands = (operand for graph in model.graphs for operand in graph.operands.values())
    has_low_rate = any(o.is_constant and o.shape.static_dims == _SILERO_LOW_RATE_BASIS_DIMS for o in operands)
    rates = (_SILERO_LOW_RATE, _SILERO_RATE) if has_low_rate else (_SILERO_RATE,)
    rate = options.sample_rate or (file_rate if file_rate in rates else rates[-1])
    if rate not in rates:
        expected = " or ".join(map(str, rates))
        raise InputError(f"{format_option('sample_rate')}: expected {expected} for Silero VAD, got {rate}")
    framing = Framing(hop=512, context=64) if rate == _SILERO_RATE else Framing(hop=256, context=32)
    window = framing.context + framing.hop
    # Silero's own documentation calls the new samples the window.
    if options.window not in (None, window, framing.hop) or options.hop not in (None, framing.hop):
        expected = f"{format_option('window', window)} {format_option('hop', framing.hop)}"
        raise InputError(
            f"Silero VAD at {rate:,} Hz requires {expected}", hint="Omit both options, or pass other frames as .npy."
        )
    return WaveformSpec(rate, "Silero VAD", 1, framing)
