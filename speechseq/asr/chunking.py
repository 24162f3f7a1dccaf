"""Packs the speech segments of each channel into chunks, which an encoder processes whole.

A position in a chunk is an index of an encoder frame. Audio is retained or dropped in blocks of
one or more encoder frames.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from speechseq.audio import vad
from speechseq.audio.buffers import SpeechSegment
from speechseq.core.arrays import FloatArray, IntArray, find_runs
from speechseq.core.timing import ENCODER_HOP, Span, to_hops, to_samples, to_seconds

MIN_PART_S = 5.0  # on each side of a split
SPLIT_SMOOTHING_S = 0.44  # a split falls at the center of the quietest interval of this duration
# A pause is far below the speech within `CONTEXT_S` on both sides, and near the noise floor.
PAUSE_BELOW_SPEECH_DB, PAUSE_ABOVE_FLOOR_DB, CONTEXT_S = 32, 24, 1.6
PAUSE_MARGIN_S = 0.12  # kept at both ends of a pause; the rest is dropped


class ChunkPart(NamedTuple):
    """The portion of one speech segment that a chunk contains."""

    segment: SpeechSegment
    blocks: IntArray  # indices of the retained blocks, in ascending order


@dataclass(frozen=True)
class AudioChunk:
    """A chunk of one channel. It omits the pauses between segments and shortens those within.

    Attributes:
        parts: The retained blocks of each segment, in order.
        block_hop: Samples in a block.
        frames_per_block: Encoder frames in a block.
    """

    parts: tuple[ChunkPart, ...]
    block_hop: int
    frames_per_block: int

    @property
    def frame_hop(self) -> int:
        """Samples in an encoder frame."""
        return self.block_hop // self.frames_per_block

    @property
    def channel(self) -> int:
        return self.parts[0].segment.channel

    @property
    def span(self) -> Span:
        """The start of the first frame and the end of the last, in seconds of the recording."""
        last_frame_span = self.frames_to_span(self.frame_count - 1, self.frame_count)
        return self.frames_to_span(0, 1)._replace(end=last_frame_span.end)

    @cached_property
    def segment_offsets(self) -> IntArray:
        """The first frame of each part, followed by `frame_count`."""
        return np.cumsum([0, *(len(part.blocks) * self.frames_per_block for part in self.parts)])

    @property
    def frame_count(self) -> int:
        return int(self.segment_offsets[-1])

    def compute_features(self, extract: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Return the features of the retained blocks, with shape (rows, dimension).

        `extract` maps samples to a fixed number of rows per block. It runs on each part
        separately, so any level normalization treats a quiet speaker apart from a loud one.
        """
        features = []
        for segment, blocks in self.parts:
            block_samples = _split_blocks(segment, self.block_hop)[blocks[0] : blocks[-1] + 1]
            rows = extract(block_samples.ravel())
            rows_by_block = rows.reshape(len(block_samples), -1, rows.shape[1])
            features.append(rows_by_block[blocks - blocks[0]].reshape(-1, rows.shape[1]))
        return np.concatenate(features)

    def frames_to_span(self, start_frame: int, end_frame: int) -> Span:
        """Convert a frame range to seconds of the recording, within the part it overlaps most."""
        offsets = self.segment_offsets
        overlap_ends = np.minimum(offsets[1:], max(end_frame, start_frame + 1))
        part_index = int((overlap_ends - np.maximum(offsets[:-1], start_frame)).argmax())
        segment, blocks = self.parts[part_index]
        edge_frames = np.array([start_frame, max(start_frame, end_frame - 1)]) - offsets[part_index]
        block_indices, frames_in_block = np.divmod(
            edge_frames.clip(0, len(blocks) * self.frames_per_block - 1), self.frames_per_block
        )
        if end_frame > start_frame:
            frames_in_block[1] += 1  # the end of the last frame
        sample_offsets = blocks[block_indices] * self.block_hop + frames_in_block * self.frame_hop
        sample_indices = segment.start + sample_offsets.clip(0, len(segment.samples))
        return Span(*(round(to_seconds(index), 3) for index in sample_indices))

    def get_frame_times(self) -> FloatArray:
        """Return the start of each frame in seconds of the recording, shape (frames,)."""
        offsets_in_block = np.arange(self.frames_per_block) * self.frame_hop
        start_samples = [
            segment.start + blocks[:, None] * self.block_hop + offsets_in_block
            for segment, blocks in self.parts
        ]
        return (np.concatenate(start_samples).ravel() * to_seconds(1)).astype(np.float32)

    def to_segments(self) -> Iterator[SpeechSegment]:
        """Yield the audio of each part, from its first retained block to its last."""
        for segment, blocks in self.parts:
            start, end = int(blocks[0]) * self.block_hop, int(blocks[-1] + 1) * self.block_hop
            yield replace(segment, start=segment.start + start, samples=segment.samples[start:end])

    def prepend_chunk(self, earlier: AudioChunk) -> AudioChunk:
        return replace(self, parts=earlier.parts + self.parts)

    def slice_frames(self, start_frame: int, end_frame: int) -> AudioChunk:
        """Return the chunk of a frame range, with both bounds rounded down to whole blocks."""
        parts = []
        offsets = self.segment_offsets.tolist()
        for (segment, blocks), offset in zip(self.parts, offsets, strict=False):
            start, end = (
                max(0, frame - offset) // self.frames_per_block
                for frame in (start_frame, end_frame)
            )
            if len(selected_blocks := blocks[start:end]):
                parts.append(ChunkPart(segment, selected_blocks))
        return replace(self, parts=tuple(parts))


def pack_segments(
    segments: Iterable[SpeechSegment],
    max_duration_s: float,
    frame_shift_s: float,
    frames_per_block: int,
) -> Iterator[AudioChunk]:
    """Greedily pack the speech segments of one recording into chunks, channel by channel.

    Args:
        segments: The speech segments, in order of time within each channel.
        max_duration_s: Upper bound on the retained audio in a chunk.
        frame_shift_s: Duration of an encoder frame.
        frames_per_block: Audio is retained in blocks of this many frames.
    """
    block_hop = to_samples(frame_shift_s) * frames_per_block
    max_blocks = to_hops(max_duration_s, block_hop)
    pending_by_channel: dict[int, list[ChunkPart]] = {}
    for segment in segments:
        pending = pending_by_channel.setdefault(segment.channel, [])
        for part in _split_segment(segment, block_hop, max_blocks):
            if pending and sum(len(blocks) for _, blocks in [*pending, part]) > max_blocks:
                yield AudioChunk(tuple(pending), block_hop, frames_per_block)
                pending.clear()
            pending.append(part)
    for pending in pending_by_channel.values():
        yield AudioChunk(tuple(pending), block_hop, frames_per_block)


def _split_segment(segment: SpeechSegment, block_hop: int, max_blocks: int) -> Iterator[ChunkPart]:
    """Shorten the pauses of `segment`, and split it at quiet points into parts of `max_blocks`."""
    block_samples = _split_blocks(segment, block_hop)
    (powers,) = vad.compute_band_powers(block_samples.reshape(1, -1))  # one row per ENCODER_HOP
    rows = np.minimum(np.arange(len(block_samples)) * block_hop // ENCODER_HOP, len(powers) - 1)
    levels_db = 10 * np.log10(powers[rows, 1:].sum(axis=1))
    blocks = _drop_pauses(levels_db, block_hop)
    min_blocks = min(to_hops(MIN_PART_S, block_hop), max_blocks // 3)
    smoothing_blocks = to_hops(SPLIT_SMOOTHING_S, block_hop) | 1  # odd, so that it is centered
    while len(blocks) > max_blocks:
        excess = len(blocks) - max_blocks
        search_start = max(min_blocks, excess) if excess < max_blocks else max_blocks // 2
        search_end = min(max_blocks, len(blocks) - min_blocks)
        smoothed_db = vad.compute_moving_mean(levels_db[None], smoothing_blocks)[0, blocks]
        split_index = search_start + int(smoothed_db[search_start:search_end].argmin())
        yield ChunkPart(segment, blocks[:split_index])
        blocks = blocks[split_index:]
    yield ChunkPart(segment, blocks)


def _drop_pauses(levels_db: FloatArray, block_hop: int) -> IntArray:
    """Return the indices of the blocks to retain, given the level of each block."""
    context, margin = to_hops(CONTEXT_S, block_hop), max(1, to_hops(PAUSE_MARGIN_S, block_hop))
    nearby_db = vad.get_sliding_windows(levels_db[None], 2 * context + 1)[0]
    speech_db = np.minimum(nearby_db[:, :context].max(axis=1), nearby_db[:, -context:].max(axis=1))
    floor_db = nearby_db.min(axis=1)
    threshold_db = np.minimum(speech_db - PAUSE_BELOW_SPEECH_DB, floor_db + PAUSE_ABOVE_FLOOR_DB)
    is_active = levels_db > threshold_db
    is_active[:margin] = is_active[-margin:] = True
    return np.concatenate([np.arange(*run) for run in find_runs(is_active, margin, 2)])


def _split_blocks(segment: SpeechSegment, block_hop: int) -> FloatArray:
    """Return the samples with shape (blocks, block_hop), padding the last block by reflection."""
    padding = -len(segment.samples) % block_hop
    return np.pad(segment.samples, (0, padding), mode="symmetric").reshape(-1, block_hop)
