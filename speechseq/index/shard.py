"""A shard: the immutable frames and window vectors of a set of complete recordings."""

import copy
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import ByteArray, FloatArray, IntArray, find_runs
from speechseq.core.timing import EMBEDDING_HOP
from speechseq.embedding.ivfpq import InvertedLists, Quantizer, find_nearest_exact
from speechseq.embedding.windows import IDS_PER_FRAME
from speechseq.errors import CorruptIndexError
from speechseq.filesystem.paths import path_exists
from speechseq.index.layout import (
    CORRUPTION_FLAG_FILE,
    EXACT_VECTORS_FILE,
    FRAMES_FILE,
    REPAIR_ADVICE,
    SEGMENTS_FILE,
    VECTORS_FILE,
    Checksums,
    ExactVectorTable,
    SegmentTable,
    compute_file_checksum,
    find_checksum_mismatches,
)


class Shard:
    """A memory-mapped shard. Searches see only the segments for which `is_live` is true."""

    def __init__(
        self, directory: Path, checksums: Checksums, tombstoned_ids: Collection[int] = ()
    ) -> None:
        """`tombstoned_ids` are recordings that are still in the files, but not in the index."""
        try:
            if (
                path_exists(directory / CORRUPTION_FLAG_FILE)
                or find_checksum_mismatches(directory, checksums, verify_crc=False)
                or compute_file_checksum(directory / SEGMENTS_FILE) != checksums[SEGMENTS_FILE]
            ):
                raise ValueError("the shard is flagged as corrupt, or does not match its checksums")
            self.frames: ByteArray = np.asarray(np.load(directory / FRAMES_FILE, mmap_mode="r"))
            self.segments: SegmentTable = np.load(directory / SEGMENTS_FILE)
            self.vectors = InvertedLists.map_file(directory / VECTORS_FILE)
            self.exact_vectors: ExactVectorTable | None = (
                np.load(directory / EXACT_VECTORS_FILE) if EXACT_VECTORS_FILE in checksums else None
            )
        except (ValueError, EOFError, RuntimeError) as error:
            message = f"{directory}: is missing or damaged; {REPAIR_ADVICE}"
            raise CorruptIndexError(message) from error
        self._segment_offsets = np.ascontiguousarray(self.segments["first"])
        self.is_live: NDArray[np.bool_] = ~np.isin(self.segments["recording"], list(tombstoned_ids))

    def select_recordings(self, recording_ids: IntArray) -> Shard:
        """Return a view in which only the segments of `recording_ids` can be live."""
        view = copy.copy(self)
        view.is_live = self.is_live & np.isin(self.segments["recording"], recording_ids)
        for cached_name in ("live_frame_ranges", "_live_id_bitmap", "_live_exact_vectors"):
            view.__dict__.pop(cached_name, None)
        return view

    @cached_property
    def live_frame_ranges(self) -> IntArray:
        """The start and the exclusive end of each run of live frames, as (runs, 2)."""
        boundaries = np.append(self._segment_offsets, len(self.frames))
        return boundaries[np.array(find_runs(self.is_live), np.int64).reshape(-1, 2)]

    @property
    def live_code_count(self) -> int:
        """An estimate of the number of live vectors, from the fraction of live frames."""
        live_frame_count = int(np.diff(self.live_frame_ranges).sum())
        return -(-len(self.vectors) * live_frame_count // len(self.frames))

    def find_nearest(
        self, vectors: FloatArray, count: int, quantizer: Quantizer, probe_count: int
    ) -> tuple[FloatArray, IntArray]:
        """Return the cosines and IDs of the nearest live windows, both (vectors, count).

        Missing IDs are -1. The search is exact if the shard stores uncompressed vectors.
        """
        if self.exact_vectors is None:
            bitmap = self._live_id_bitmap
            return quantizer.search_lists(self.vectors, vectors, count, probe_count, bitmap)
        ids, candidates = self._live_exact_vectors
        cosines, rows = find_nearest_exact(vectors, candidates, count)
        return cosines, ids[rows]

    def iterate_recordings(self) -> Iterator[tuple[int, SegmentTable]]:
        """Yield the ID and the segments of each live recording."""
        live = self.segments[self.is_live]
        tables = np.split(live, np.flatnonzero(np.diff(live["recording"])) + 1)
        return ((int(table["recording"][0]), table) for table in tables if len(table))

    def get_segments_at(self, frame_indices: IntArray) -> SegmentTable:
        """Return the segment that contains each frame."""
        return self.segments[self._find_segment_indices(frame_indices)]

    def get_region_bounds(self, frame_indices: IntArray) -> tuple[IntArray, IntArray]:
        """Return the start and the exclusive end of the speech region that contains each frame."""
        segments = self.get_segments_at(frame_indices)
        starts = segments["first"] - segments["before"]
        return starts, segments["first"] + segments["n_frames"] + segments["after"]

    def get_start_samples(self, frame_indices: IntArray) -> IntArray:
        """Return the first sample of each frame, in its recording's presentation time."""
        segments = self.get_segments_at(frame_indices)
        return np.asarray(segments["start"] + (frame_indices - segments["first"]) * EMBEDDING_HOP)

    def _find_segment_indices(self, frame_indices: IntArray) -> IntArray:
        return np.searchsorted(self._segment_offsets, frame_indices, side="right") - 1

    @cached_property
    def _live_id_bitmap(self) -> ByteArray | None:
        """One bit for each window ID, so one nibble for each frame. None if all are live."""
        if self.is_live.all():
            return None
        bitmap = np.zeros(len(self.frames) // 2 + 1, np.uint8)
        for start, end in self.live_frame_ranges.tolist():
            bitmap[-(-start // 2) : end // 2] = 0xFF
            if start % 2:
                bitmap[start // 2] |= 0xF0
            if end % 2:
                bitmap[end // 2] |= 0x0F
        return bitmap

    @cached_property
    def _live_exact_vectors(self) -> tuple[IntArray, FloatArray]:
        assert self.exact_vectors is not None
        segment_indices = self._find_segment_indices(self.exact_vectors["id"] // IDS_PER_FRAME)
        live = self.exact_vectors[self.is_live[segment_indices]]
        return live["id"], live["vector"].astype(np.float32)
