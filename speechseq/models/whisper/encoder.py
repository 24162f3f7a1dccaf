"""Inference with Whisper's frozen encoder, for search and for recognition."""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy from torch import nn

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import (
    ENCODER_FRAMES_PER_EMBEDDING_FRAME,
    MEL_FRAMES_PER_EMBEDDING_FRAME,
    count_hops,
)
from speechseq.models.checkpoint import Weights, get_ranges_path
from speechseq.models.pretrained import (
    RECOGNITION_ENCODER,
    EncoderSpec,
    fetch_for_conversion,
    get_checkpoint,
)
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.models.whisper.features import SILENCE_LEVEL
from speechseq.models.whisper.padding import pad_for_model
from speechseq.models.whisper.token_merging import MergedTokens, count_pairs_to_merge, merge_pairs
from speechseq.runtime.base import InputSpec, OutputSpec, Signature
from speechseq.runtime.device import Device
from speechseq.runtime.hub import Checkpoint
from speechseq.runtime.openvino.quantization import (
    STEPS_PER_TILE,
    quantize_dynamic,
    quantize_static,
)
from speechseq.runtime.openvino.session import Quantizer
lazy from speechseq.models.whisper.encoder_network import (
    LowerEncoder,
    MiddleEncoder,
    UpperEncoder,
    WhisperEncoder,
    load_encoder,
)

LEAD_FRAMES = 12
MAX_MEL_FRAMES = 2992  # Whisper's 30 s, in whole tiles


class SearchEncoder:
    """Whisper's encoder for search, run on the audio's own length instead of 30 s."""

    def __init__(self, spec: EncoderSpec, threads: int) -> None:
        ranges = Weights.load(get_ranges_path(spec), spec, "ranges")
        self._session = Device(threads).create_session(
            f"{spec.name}-{ranges.digest}",
            partial(_build_search_module, spec),
            Signature([InputSpec("mel", (1, -1, spec.mel_bin_count))], [OutputSpec("features")]),
            quantize=partial(quantize_static, ranges=ranges.arrays),
        )

    def __call__(self, mel: FloatArray, min_frames: int = 0) -> FloatArray:
        """Map (mel frames, mel bins) to (embedding frames, features).

        Audio shorter than `min_frames` embedding frames is padded with silence to that length,
        as Whisper's features are poor for very short inputs.
        """
        frame_count = count_hops(len(mel), MEL_FRAMES_PER_EMBEDDING_FRAME)
        lead_frames = min(LEAD_FRAMES, max(0, min_frames - frame_count) // 2)
        left_padding = lead_frames * MEL_FRAMES_PER_EMBEDDING_FRAME
        right_padding = max(
            0, min_frames * MEL_FRAMES_PER_EMBEDDING_FRAME - left_padding - len(mel)
        )
        padded = np.pad(mel, ((left_padding, right_padding), (0, 0)), constant_values=SILENCE_LEVEL)
        features = self._session.run(mel=pad_to_tiles(padded)[None])["features"]
        return features[0, lead_frames : lead_frames + frame_count]


class EncoderOutput(NamedTuple):
    features: FloatArray  # (embedding frames, features), without padding, for the acoustic model
    tokens: MergedTokens  # with the padding, for the decoder


class RecognitionEncoder:
    """Whisper's full encoder, for recognition. One run serves both passes."""

    def __init__(
        self,
        device: Device,
        whisper: WhisperCheckpoint | None = None,
        *,
        short_window: bool = False,
    ) -> None:
        spec = whisper.encoder_spec if whisper else RECOGNITION_ENCODER
        checkpoint = whisper.checkpoint if whisper else get_checkpoint(spec)
        self._pad_input = partial(pad_for_model, model_width=spec.width, short_window=short_window)
        # Static ranges and token merging were tuned on whisper-small, and are used only for it.
        self._is_tuned = not whisper or whisper.supports_acoustic_model
        if self._is_tuned:
            ranges = Weights.load(get_ranges_path(spec), spec, "ranges")
            cache_key = ranges.digest
            quantize_lower, quantize_upper = _create_static_quantizers(spec, ranges)
        else:
            cache_key = f"{checkpoint.cache_key}-{len(spec.layer_groups)}groups"
            quantize_lower = quantize_upper = partial(quantize_dynamic, tiled=True)
        log_weights = InputSpec("log_weights", (-24,))
        lower_inputs = [
            InputSpec("mel", (1, -48, spec.mel_bin_count)),
            InputSpec("positions", (-24,), "int64"),
            log_weights,
        ]
        upper_inputs = [
            InputSpec("states", (1, -24, spec.width)),
            log_weights,
            InputSpec("frame_to_token", (-24,), "int64"),
        ]
        self._lower = device.create_session(
            f"{spec.name}-lower-{cache_key}",
            partial(_build_lower_module, spec, checkpoint),
            Signature(lower_inputs, [OutputSpec("states")]),
            quantize=quantize_lower,
            allow_bf16=True,
        )
        self._middle = [
            device.create_session(
                f"{spec.name}-layers-{indices.start}-{cache_key}",
                partial(_build_middle_module, spec, checkpoint, indices),
                Signature(upper_inputs[:2], [OutputSpec("states")]),
                quantize=quantize_upper,
                allow_bf16=True,
            )
            for indices in spec.layer_groups[1:-1]
        ]
        self._upper = device.create_session(
            f"{spec.name}-upper-{cache_key}",
            partial(_build_upper_module, spec, checkpoint),
            Signature(upper_inputs, [OutputSpec("features"), OutputSpec("states")]),
            quantize=quantize_upper,
            allow_bf16=True,
        )

    def __call__(self, mel: FloatArray) -> EncoderOutput:
        """Encode `mel`, of shape (mel frames, mel bins), with at most `MAX_MEL_FRAMES` frames."""
        padded = self._pad_input(mel)
        frame_count = count_hops(len(mel), MEL_FRAMES_PER_EMBEDDING_FRAME)
        audio_frame_count = frame_count * ENCODER_FRAMES_PER_EMBEDDING_FRAME
        pair_count = (
            count_pairs_to_merge(audio_frame_count, len(padded.positions)) if self._is_tuned else 0
        )
        lower = self._lower.run(
            mel=padded.mel, positions=padded.positions, log_weights=padded.log_weights
        )
        states, log_weights, frame_to_token = merge_pairs(
            lower["states"][0], padded.log_weights, audio_frame_count, pair_count
        )
        frame_to_token = frame_to_token[:audio_frame_count]
        for session in self._middle:
            (states,) = session.run(states=states[None], log_weights=log_weights)["states"]
        upper = self._upper.run(
            states=states[None], log_weights=log_weights, frame_to_token=frame_to_token
        )
        return EncoderOutput(
            upper["features"][0], MergedTokens(upper["states"][0], log_weights, frame_to_token)
        )


def pad_to_tiles(mel: FloatArray) -> FloatArray:
    """Pad `mel` with silence to a whole number of the quantized layers' tiles."""
    padding = -len(mel) % (MEL_FRAMES_PER_EMBEDDING_FRAME * STEPS_PER_TILE)
    return np.pad(mel, ((0, padding), (0, 0)), constant_values=SILENCE_LEVEL)


def _create_static_quantizers(spec: EncoderSpec, ranges: Weights) -> tuple[Quantizer, Quantizer]:
    """Divide the layers of `ranges` between the lower and the upper subgraph."""
    prefixes = tuple(f"layers.{index}." for index in spec.layer_groups[-1])
    upper = {name: array for name, array in ranges.arrays.items() if name.startswith(prefixes)}
    lower = {name: array for name, array in ranges.arrays.items() if name not in upper}
    return partial(quantize_static, ranges=lower), partial(quantize_static, ranges=upper)


def _build_search_module(spec: EncoderSpec) -> nn.Module:
    return load_encoder(WhisperEncoder, spec, fetch_for_conversion(get_checkpoint(spec)))


def _build_lower_module(spec: EncoderSpec, checkpoint: Checkpoint) -> nn.Module:
    return load_encoder(LowerEncoder, spec, fetch_for_conversion(checkpoint), spec.layer_groups[0])


def _build_middle_module(spec: EncoderSpec, checkpoint: Checkpoint, indices: range) -> nn.Module:
    return load_encoder(MiddleEncoder, spec, checkpoint.fetch_file(), indices)


def _build_upper_module(spec: EncoderSpec, checkpoint: Checkpoint) -> nn.Module:
    return load_encoder(UpperEncoder, spec, checkpoint.fetch_file(), spec.layer_groups[-1])
