"""A random sample of an index's frames, which bounds the cost of discovery on a large corpus."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import ByteArray, IntArray
from speechseq.core.timing import EMBEDDING_HOP, Span, to_samples, to_seconds
from speechseq.index.layout import FRAME_BYTES, SEGMENT_ROW, SegmentTable, find_frame_ranges
from speechseq.index.shard import Shard

BLOCK_S = 120  # whole blocks of this duration are sampled, because words recur close together
BLOCKS_PER_RECORDING = 1 << 20


def get_block_id(recording_id: IntArray | int, sample_index: IntArray | int) -> IntArray:
    """Return the ID of the block that contains the audio sample `sample_index` of a recording."""
    return np.asarray(recording_id * BLOCKS_PER_RECORDING + sample_index // to_samples(BLOCK_S))


@dataclass(frozen=True)
class FrameSample:
    """A subset of the indexed speech segments, with their packed frames."""

    segments: SegmentTable  # the field `first` indexes `frames`, not a shard
    frames: ByteArray

    @classmethod
    def from_shards(
        cls, shards: Sequence[Shard], max_frames: int, priority_blocks: Collection[int] = ()
    ) -> FrameSample:
        """Take `priority_blocks` and then random blocks, until `max_frames` is reached."""
        tables = [shard.segments[shard.is_live] for shard in shards]
        segments = np.concatenate([np.zeros(0, SEGMENT_ROW), *tables])
        segment_to_shard = np.repeat(np.arange(len(shards)), [len(table) for table in tables])
        block_ids, segment_to_block = np.unique(
            get_block_id(segments["recording"], segments["start"]), return_inverse=True
        )
        has_priority = np.isin(block_ids, [*priority_blocks])
        order = np.argsort(np.random.default_rng(0).random(len(block_ids)) - has_priority)
        block_sizes = np.bincount(segment_to_block, segments["n_frames"])[order]
        selected_blocks = order[np.cumsum(block_sizes) - block_sizes < max_frames]
        (rows,) = np.nonzero(np.isin(segment_to_block, selected_blocks))
        rows = rows[np.argsort(segment_to_block[rows], kind="stable")]
        segments, frames = segments[rows], [np.zeros((0, FRAME_BYTES), np.uint8)]
        extents = segments[["first", "n_frames"]].tolist()
        for shard_index, (start, frame_count) in zip(segment_to_shard[rows], extents, strict=True):
            frames.append(shards[shard_index].frames[start : start + frame_count])
        segments["first"] = np.cumsum(segments["n_frames"]) - segments["n_frames"]
        return cls(segments, np.concatenate(frames))

    def select_segments(self, is_kept: NDArray[np.bool_]) -> FrameSample:
        """Return the sample of the segments for which `is_kept`, (segments,), is true."""
        segments = self.segments[is_kept]
        segments["first"] = np.cumsum(segments["n_frames"]) - segments["n_frames"]
        return FrameSample(segments, self.frames[is_kept[self.frame_to_segment]])

    @property
    def block_ids(self) -> IntArray:
        """The block of each segment, (segments,)."""
        return get_block_id(self.segments["recording"], self.segments["start"])

    @cached_property
    def frame_to_segment(self) -> IntArray:
        """The segment index of each frame, (frames,)."""
        return np.repeat(np.arange(len(self.segments)), self.segments["n_frames"])

    @cached_property
    def segment_bounds(self) -> IntArray:
        """The (start, end) rows of each frame's segment, (frames, 2)."""
        starts = self.segments["first"]
        return np.stack([starts, starts + self.segments["n_frames"]], axis=1)[self.frame_to_segment]

    def locate_frames(self, start: int, end: int) -> tuple[int, int, Span]:
        """Return the recording ID, channel and time span of `frames[start:end]`, in one segment."""
        segment = self.segments[self.frame_to_segment[start]]
        start_sample = segment["start"] + (start - segment["first"]) * EMBEDDING_HOP
        end_sample = start_sample + (end - start) * EMBEDDING_HOP
        span = Span(to_seconds(start_sample), to_seconds(end_sample))
        return int(segment["recording"]), int(segment["channel"]), span

    def find_frame_ranges(
        self, recording_id: int, channel: int | None, span: Span
    ) -> list[tuple[int, int]]:
        """Invert `locate_frames`, with one (start, end) for each segment that overlaps `span`."""
        segments = self.segments[self.segments["recording"] == recording_id]
        if channel is not None:
            segments = segments[segments["channel"] == channel]
        return find_frame_ranges(segments, span)
