"""Padding to Whisper's 30 s window with a few weighted silent frames.

Whisper was trained only on 30 s windows: on a shorter one it makes more errors, and its decoder
does not stop. Silent frames are nearly identical, so one can represent a run of them. It takes the
run's center position, and the run's length as its weight in every attention operation. The first
runs are short, as the network treats the first silent frames differently.

The large models drop whole sentences with such weights, so they get plain silence.
"""

from typing import NamedTuple

import numpy as np

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.core.timing import MEL_FRAMES_PER_ENCODER_FRAME, count_hops
from speechseq.models.whisper.features import MAX_ENCODER_FRAMES, SILENCE_LEVEL

# Chosen by the divergence from Whisper's own token probabilities, on held-out speakers.
SILENT_FRAME_COUNT, UNWEIGHTED_FRAME_COUNT, GROWTH_EXPONENT = 64, 20, 2.5
FINAL_FRAME_COUNT = 2  # unweighted, as the convolutions reach the window's end from here
FRAME_COUNT_MULTIPLE = 16  # fewer distinct lengths keep the backend's caches small
MIN_LARGE_WIDTH = 1280
SHORT_WINDOW_SILENT_FRAME_COUNT = 128


class PaddedInput(NamedTuple):
    mel: FloatArray  # (1, 2 * frames, mel bins)
    positions: IntArray  # (frames,): indices into the position embedding
    log_weights: FloatArray  # (frames,): the log of each frame's run length


def pad_for_model(mel: FloatArray, model_width: int, *, short_window: bool = False) -> PaddedInput:
    """With `short_window`, a large model is faster, but repeats words in some short clips."""
    if model_width < MIN_LARGE_WIDTH:
        return pad_with_weighted_silence(mel)
    return pad_with_plain_silence(
        mel, SHORT_WINDOW_SILENT_FRAME_COUNT if short_window else MAX_ENCODER_FRAMES
    )


def pad_with_plain_silence(mel: FloatArray, silent_frame_count: int) -> PaddedInput:
    """Append at least `silent_frame_count` encoder frames of weight 1, within the window."""
    min_count = count_hops(len(mel), MEL_FRAMES_PER_ENCODER_FRAME) + silent_frame_count
    padded_count = count_hops(min_count, FRAME_COUNT_MULTIPLE) * FRAME_COUNT_MULTIPLE
    frame_count = min(MAX_ENCODER_FRAMES, padded_count)
    padding = frame_count * MEL_FRAMES_PER_ENCODER_FRAME - len(mel)
    return PaddedInput(
        np.pad(mel, ((0, padding), (0, 0)), constant_values=SILENCE_LEVEL)[None],
        np.arange(frame_count),
        np.zeros(frame_count, np.float32),
    )


def pad_with_weighted_silence(mel: FloatArray) -> PaddedInput:
    """Pad `mel` (mel frames, mel bins) with silent frames whose weights complete the window."""
    audio_frame_count = count_hops(len(mel), MEL_FRAMES_PER_ENCODER_FRAME)
    padded = pad_with_plain_silence(mel, SILENT_FRAME_COUNT)
    frame_count = len(padded.positions)
    indices = np.arange(frame_count + 1)
    ramp_start = min(
        audio_frame_count + UNWEIGHTED_FRAME_COUNT, frame_count - FINAL_FRAME_COUNT - 1
    )
    ramp_end = frame_count - FINAL_FRAME_COUNT
    fractions = np.interp(indices, [ramp_start, ramp_end], [0, 1]) ** GROWTH_EXPONENT
    edges = indices + np.round(fractions * (MAX_ENCODER_FRAMES - frame_count))
    return PaddedInput(
        padded.mel,
        ((edges[:-1] + edges[1:]) // 2).astype(np.int64),
        np.log(np.diff(edges), dtype=np.float32),
    )
