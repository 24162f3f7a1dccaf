"""Removal of crosstalk: a speaker's voice, at a lower level, on another microphone or line.

Two channels carry the same speech where their band levels are correlated. There the quieter
channel is modeled as an echo of the louder, and only the unexplained frames are kept.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from speechseq.audio import vad
from speechseq.audio.buffers import AudioBlock, SpeechSegment
from speechseq.audio.channels import detect_independent_frames
from speechseq.core.arrays import FloatArray, find_runs
from speechseq.core.timing import EMBEDDING_HOP, ENCODER_HOP, floor_to_hop

# Tuned on held-out speakers, to remove reverberant crosstalk and keep overlapping words.
COMPARISON_WINDOW_FRAMES = 41  # encoder frames over which levels are correlated
MAX_DELAY_FRAMES = 20  # the longest delay of a line echo
MIN_CORRELATION = 0.75
MIN_CROSSTALK_FRAMES = 20
TIE_BREAK_POWER_RATIO = 1.5  # of two equally loud channels, the first keeps the speech
ECHO_FRAMES, ECHO_DECAY = 20, 0.75  # room reverberation; the decay is per frame
MIN_INDEPENDENT_FRAMES, MARGIN_FRAMES, MIN_GAP_FRAMES = 7, 7, 20


def remove_crosstalk(segments: Iterable[SpeechSegment]) -> Iterator[SpeechSegment]:
    """Yield the parts of `segments` that are not crosstalk.

    `segments` must belong to one recording, and be sorted by start time.
    """
    pending: list[SpeechSegment] = []  # the first `processed_count` are only for comparison
    processed_count = 0
    for segment in segments:
        while (
            processed_count < len(pending)
            and _get_end_sample(pending[processed_count]) <= segment.start
        ):
            yield from _trim_crosstalk(pending[processed_count], pending)
            processed_count += 1
        pending.append(segment)
        while processed_count and _get_end_sample(pending[0]) <= pending[processed_count].start:
            del pending[0]
            processed_count -= 1
    for segment in pending[processed_count:]:
        yield from _trim_crosstalk(segment, pending)


def _get_end_sample(segment: SpeechSegment) -> int:
    return segment.start + len(segment.samples)


def _trim_crosstalk(segment: SpeechSegment, neighbors: list[SpeechSegment]) -> list[SpeechSegment]:
    """Return the parts of `segment` that overlapping `neighbors` do not explain."""
    other_channels: dict[int, AudioBlock] = {}
    for neighbor in neighbors:
        if neighbor.channel != segment.channel and (
            neighbor.start < _get_end_sample(segment) and segment.start < _get_end_sample(neighbor)
        ):
            empty = AudioBlock(segment.start, np.zeros_like(segment.samples)[None])
            AudioBlock(neighbor.start, neighbor.samples[None]).copy_into(
                other_channels.setdefault(neighbor.channel, empty)
            )
    if not other_channels:
        return [segment]
    (powers,) = vad.compute_band_powers(segment.samples[None])
    echoes, is_quieter = np.zeros_like(powers), np.zeros(len(powers), bool)
    for channel, block in other_channels.items():
        power_ratio = (
            TIE_BREAK_POWER_RATIO if channel < segment.channel else 1 / TIE_BREAK_POWER_RATIO
        )
        echo, is_below_source = _estimate_echo(
            powers, vad.compute_band_powers(block.samples)[0], power_ratio
        )
        echoes += echo
        is_quieter |= is_below_source
    if not is_quieter.any():
        return [segment]
    is_independent = detect_independent_frames(powers, echoes)
    is_kept = ~is_quieter
    for start_frame, end_frame in find_runs(is_independent, min_gap=3):
        if end_frame - start_frame >= MIN_INDEPENDENT_FRAMES:
            is_kept[max(0, start_frame - MARGIN_FRAMES) : end_frame + MARGIN_FRAMES] = True
    parts = []
    for start_frame, end_frame in find_runs(is_kept, min_gap=MIN_GAP_FRAMES):
        if (
            is_independent[start_frame:end_frame].sum() >= MIN_INDEPENDENT_FRAMES
            or end_frame - start_frame > 2 * COMPARISON_WINDOW_FRAMES
        ):
            start_sample = floor_to_hop(start_frame * ENCODER_HOP, EMBEDDING_HOP)
            samples = segment.samples[start_sample : end_frame * ENCODER_HOP]
            parts.append(SpeechSegment(segment.channel, segment.start + start_sample, samples))
    return parts


def _estimate_echo(
    target: FloatArray, source: FloatArray, power_ratio: float
) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Estimate the power that `source` leaks into `target`. Both are (frames, bands).

    Also returns a mask of the frames in which `target` is below `power_ratio` times `source`.
    Both results are zero if the channels are not correlated.
    """
    source_level = _compute_local_mean(source.sum(axis=1))
    is_quieter = _compute_local_mean(target.sum(axis=1)) < power_ratio * source_level
    target_modulation, source_modulation = _compute_modulation(target), _compute_modulation(source)

    def correlate_at_lag(lag: int) -> float:
        return float((target_modulation * _delay_frames(source_modulation, lag))[is_quieter].sum())

    delay = max(range(-2, MAX_DELAY_FRAMES + 1), key=correlate_at_lag)
    source = _delay_frames(source, delay)
    source_modulation = _delay_frames(source_modulation, delay)
    covariance, target_variance, source_variance = (
        _compute_local_mean(product.sum(axis=1))
        for product in (
            target_modulation * source_modulation,
            target_modulation**2,
            source_modulation**2,
        )
    )
    threshold = MIN_CORRELATION * np.sqrt(target_variance * source_variance)
    is_copied = is_quieter & (covariance > threshold)
    if is_copied.sum() < max(MIN_CROSSTALK_FRAMES, is_quieter.sum() / 3):
        return np.zeros_like(target), np.zeros(len(target), bool)
    echo = source.copy()
    for lag in range(1, ECHO_FRAMES):
        np.maximum(echo, _delay_frames(source, lag) * ECHO_DECAY**lag, out=echo)
    is_loud = source.sum(axis=1) >= np.median(source.sum(axis=1)[is_copied])
    gains = np.median((target / echo)[is_copied & is_loud], axis=0)
    return np.asarray(echo * gains, np.float32), is_quieter


def _compute_modulation(powers: FloatArray) -> FloatArray:
    """Return each band's log power minus its local mean. A floor masks the noisy minima."""
    levels = np.log(powers + 3e-3 * _compute_local_mean(powers))
    return np.asarray(levels - _compute_local_mean(levels), np.float32)


def _compute_local_mean(values: FloatArray) -> FloatArray:
    return np.asarray(vad.compute_moving_mean(values[None], COMPARISON_WINDOW_FRAMES)[0])


def _delay_frames(values: FloatArray, delay: int) -> FloatArray:
    return values.take(np.arange(len(values)) - delay, axis=0, mode="clip")
