"""Segmentation of a recording into speech segments of at most 30 s, split at pauses."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from speechseq.audio import vad
from speechseq.audio.buffers import AudioBlock, SpeechSegment
from speechseq.audio.channels import downmix_channels, select_distinct_channels
from speechseq.audio.decoding.reader import read_blocks
from speechseq.core.arrays import find_runs
from speechseq.core.timing import (
    EMBEDDING_HOP,
    ENCODER_FRAMES_PER_EMBEDDING_FRAME,
    ENCODER_HOP,
    Span,
    floor_to_hop,
    to_hops,
    to_samples,
    to_seconds,
)
from speechseq.errors import CorruptAudioError, InputError, InterruptedAudioError
from speechseq.options import ChannelMode

# Stored in `recordings.selection` and in fingerprints, so that the next run decodes the file again.
INTERRUPTED_SUFFIX = " interrupted"
MIN_WINDOW_S, MAX_WINDOW_S = 12.0, 29.6
LOOK_AHEAD_S = 1.0
MARGIN_S = 0.24  # kept on both sides of speech, for weak onsets and endings
MIN_SKIP_S = 0.4  # segments with a shorter gap between their margins are merged
MIN_SPEECH_S = 0.1
CUT_WINDOW_FRAMES = 15  # a cut is centered in the 0.3 s with the least speech


class Segmenter:
    """An iterable of the speech segments of the file at `path`.

    Iteration sets `duration_s`, and sets `damage` if part of the file cannot be decoded.
    """

    def __init__(self, path: Path, channels: ChannelMode = "auto") -> None:
        self.path = path
        self.working_directory = os.getcwd()  # noqa: PTH109 (differs on cluster workers)
        self.channels = channels
        self.duration_s = 0.0
        self.header_duration_s = 0.0  # may be wrong; used only to show progress
        self.damage: CorruptAudioError | None = None
        self.selection: str = channels  # equal for segmenters that yield the same segments

    def __iter__(self) -> Iterator[SpeechSegment]:
        return segment_speech(self.decode_blocks(), self.channels)

    def decode_blocks(self) -> Iterator[AudioBlock]:
        """Yield the file's blocks, downmixed if `channels` is "mix"."""
        directory = Path(self.working_directory)
        try:
            for block in read_blocks(
                self.path, on_header=self._set_header_duration, working_directory=directory
            ):
                self.duration_s = to_seconds(block.end)
                yield (
                    AudioBlock(block.start, downmix_channels(block.samples))
                    if self.channels == "mix"
                    else block
                )
        except CorruptAudioError as error:
            self.damage = error
            if isinstance(error, InterruptedAudioError):
                self.selection += INTERRUPTED_SUFFIX

    def _set_header_duration(self, duration_s: float) -> None:
        self.header_duration_s = duration_s


def segment_speech(
    blocks: Iterable[AudioBlock], channels: ChannelMode = "auto"
) -> Iterator[SpeechSegment]:
    """Yield the speech segments of `blocks`, sorted by start time and channel.

    No segment spans a discontinuity in time or a change of the channel count.
    """
    window_size = to_samples(MAX_WINDOW_S + LOOK_AHEAD_S)
    buffer = AudioBlock(0, np.zeros((1, 0), np.float32))

    def drain_buffer(min_sample_count: int) -> Iterator[SpeechSegment]:
        nonlocal buffer
        while buffer.samples.shape[1] >= min_sample_count:
            segments, cut_sample = _segment_window(
                AudioBlock(buffer.start, buffer.samples[:, :window_size]), channels
            )
            buffer = AudioBlock(buffer.start + cut_sample, buffer.samples[:, cut_sample:])
            yield from segments

    for block in blocks:
        if block.start != buffer.end or len(block.samples) != len(buffer.samples):
            yield from drain_buffer(1)
            buffer = block
        else:
            buffer = AudioBlock(
                buffer.start, np.concatenate([buffer.samples, block.samples], axis=1)
            )
        yield from drain_buffer(window_size)
    yield from drain_buffer(1)


def _segment_window(block: AudioBlock, channels: ChannelMode) -> tuple[list[SpeechSegment], int]:
    """Return the segments before the best cut, and its sample offset. All channels share it."""
    sample_count = block.samples.shape[1]
    if sample_count < to_samples(MIN_SPEECH_S):
        return [], sample_count
    powers = vad.compute_band_powers(block.samples)
    snr_db = vad.estimate_snr_db(powers)
    probabilities = vad.compute_speech_probability(snr_db)
    cut_frame = probabilities.shape[1]
    if sample_count > to_samples(MAX_WINDOW_S):
        # The SNR term locates the cut where there is no pause, as under music.
        smoothed = vad.compute_moving_mean(
            probabilities + snr_db / np.float32(20), CUT_WINDOW_FRAMES
        )
        cost = smoothed.sum(axis=0)
        min_cut, max_cut = to_hops(MIN_WINDOW_S, ENCODER_HOP), to_hops(MAX_WINDOW_S, ENCODER_HOP)
        cut_frame = min_cut + int(cost[min_cut:max_cut].argmin())
        cut_frame -= cut_frame % ENCODER_FRAMES_PER_EMBEDDING_FRAME
    selected_channels = (
        select_distinct_channels(powers[:, :cut_frame])
        if channels == "auto"
        else range(len(powers))
    )
    margin, min_gap = to_hops(MARGIN_S, ENCODER_HOP), to_hops(MIN_SKIP_S, ENCODER_HOP)
    segments = []
    for channel in selected_channels:
        for start, end in find_runs(probabilities[channel] > 0.5, margin, min_gap):
            start_sample = floor_to_hop(start * ENCODER_HOP, EMBEDDING_HOP)
            samples = block.samples[channel, start_sample : min(end, cut_frame) * ENCODER_HOP]
            if (probabilities[channel, start : min(end, cut_frame)] > 0.5).any():
                segments.append(SpeechSegment(channel, block.start + start_sample, samples))
    segments.sort(key=lambda segment: (segment.start, segment.channel))
    return segments, min(cut_frame * ENCODER_HOP, sample_count)


class FixedSegmenter(Segmenter):
    """A segmenter that reads known `spans`, which are (channel, span) pairs, without VAD."""

    def __init__(
        self, path: Path, channels: ChannelMode, spans: Sequence[tuple[int, Span]]
    ) -> None:
        super().__init__(path, channels)
        self.spans = sorted(spans, key=lambda pair: (pair[1].start, pair[0]))
        self.selection += f" {hashlib.sha256(json.dumps(self.spans).encode()).hexdigest()[:16]}"

    def __iter__(self) -> Iterator[SpeechSegment]:
        pending_spans = deque((channel, *map(to_samples, span)) for channel, span in self.spans)
        open_segments: deque[SpeechSegment] = deque()
        decoded_end = 0
        for block in self.decode_blocks():
            decoded_end = block.end
            while pending_spans and pending_spans[0][1] < decoded_end:
                channel, start, end = pending_spans.popleft()
                if channel >= len(block.samples):
                    valid_range = f"0 to {len(block.samples) - 1}"
                    raise InputError(self.path, f"has no channel {channel}; expected {valid_range}")
                open_segments.append(
                    SpeechSegment(channel, start, np.zeros(end - start, np.float32))
                )
            for segment in open_segments:
                if segment.channel < len(block.samples):
                    channel_block = AudioBlock(block.start, block.samples[segment.channel, None])
                    channel_block.copy_into(AudioBlock(segment.start, segment.samples[None]))
            while (
                open_segments
                and open_segments[0].start + len(open_segments[0].samples) <= decoded_end
            ):
                yield open_segments.popleft()
        for segment in open_segments:
            yield SpeechSegment(
                segment.channel, segment.start, segment.samples[: decoded_end - segment.start]
            )
        if pending_spans and not self.damage:
            raise InputError(self.path, "ends before a speech segment that the manifest lists")
