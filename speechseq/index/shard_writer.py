"""Streaming construction of a shard, from embedded recordings or from other shards."""

import io
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import ByteArray, IntArray
from speechseq.core.timing import EMBEDDING_HOP, to_samples
from speechseq.embedding import records
from speechseq.embedding.ivfpq import Quantizer
from speechseq.embedding.windows import IDS_PER_FRAME, compute_window_ids
from speechseq.errors import name_os_errors
from speechseq.filesystem.atomic import fsync_directory
from speechseq.index.catalog import ShardEntry
from speechseq.index.layout import (
    EXACT_ROW,
    EXACT_VECTORS_FILE,
    FRAME_BYTES,
    FRAMES_FILE,
    HEADER_BYTES,
    SEGMENT_ROW,
    SEGMENTS_FILE,
    VECTORS_FILE,
    Checksums,
    ExactVectorTable,
    SegmentTable,
    compute_file_checksum,
    update_segment_checksum,
)
from speechseq.index.reader import IndexReader
from speechseq.index.shard import Shard

MAX_REGION_PAUSE_S = 2.5  # a longer pause ends a speech region; see SEGMENT_ROW


class ShardWriter:
    """Writes frames as they arrive, and the other files in `finalize`; see `open_shard_writer`."""

    def __init__(self, directory: Path, frames_file: BinaryIO, quantizer: Quantizer) -> None:
        self.directory, self._frames_file = directory, frames_file
        self.frame_count = 0
        self.checksums: Checksums = {}  # filled by `finalize`
        self._lists = quantizer.create_lists()
        self._segment_tables: list[SegmentTable] = []
        # None once the shard is too large for uncompressed vectors, or some are unavailable.
        self._exact_tables: list[ExactVectorTable] | None = []

    def add_recording(self, recording_id: int, segments: Iterable[records.EmbeddedSegment]) -> int:
        """Append a recording, and return its checksum."""
        rows, checksum = [], 0
        for segment in segments:
            channel, start, frames = segment.channel, segment.start, segment.frames
            ids = compute_window_ids(len(frames)) + self.frame_count * IDS_PER_FRAME
            self._write_frames(frames)
            self._lists.add_codes(segment.codes, ids)
            self.frame_count += len(frames)
            self._add_exact_vectors(ids, segment.vectors)
            rows.append((channel, start, len(frames)))
            checksum = update_segment_checksum(channel, start, frames, checksum)
        table = np.zeros(len(rows), SEGMENT_ROW)
        table["recording"] = recording_id
        table["channel"], table["start"], table["n_frames"] = np.reshape(rows, (-1, 3)).T
        self._segment_tables.append(table)
        return checksum

    def add_shard(self, shard: Shard) -> None:
        """Append the live recordings of `shard`."""
        start_ids, end_ids = shard.live_frame_ranges.T * IDS_PER_FRAME
        shifts = self.frame_count * IDS_PER_FRAME + np.cumsum(end_ids - start_ids) - end_ids

        def remap_ids(ids: IntArray) -> IntArray:
            """Return the window IDs in the new shard, or -1 for windows that are not live."""
            runs = np.searchsorted(start_ids, ids, side="right") - 1
            return np.where((runs >= 0) & (ids < end_ids[runs]), ids + shifts[runs], -1)

        for start, end in shard.live_frame_ranges.tolist():
            self._write_frames(shard.frames[start:end])
            self.frame_count += end - start
        self._lists.copy_codes_from(shard.vectors, remap_ids)
        self._segment_tables.append(shard.segments[shard.is_live])
        if shard.exact_vectors is None:
            self._exact_tables = None
        else:
            ids = remap_ids(shard.exact_vectors["id"])
            self._add_exact_vectors(ids[ids >= 0], shard.exact_vectors["vector"][ids >= 0])

    def finalize(self) -> None:
        """Write the remaining files, flush all of them to disk, and compute `checksums`."""
        header = {"descr": "|u1", "fortran_order": False, "shape": (self.frame_count, FRAME_BYTES)}
        with name_os_errors(self.directory / FRAMES_FILE):
            self._frames_file.seek(0)
            np.lib.format.write_array_header_1_0(self._frames_file, header)
            assert self._frames_file.tell() == HEADER_BYTES
            self._frames_file.flush()
        self._save_table(SEGMENTS_FILE, _fill_frame_offsets(np.concatenate(self._segment_tables)))
        if self._exact_tables:
            self._save_table(EXACT_VECTORS_FILE, np.concatenate(self._exact_tables))
        vectors_path = self.directory / VECTORS_FILE
        with name_os_errors(vectors_path), vectors_path.open("wb") as file:
            self._lists.serialize(file.write)
        # The catalog must never refer to data that a power failure can lose.
        for path in sorted(self.directory.iterdir()):
            with name_os_errors(path), path.open("rb+") as written_file:
                os.fsync(written_file.fileno())
            self.checksums[path.name] = compute_file_checksum(path)
        fsync_directory(self.directory)
        fsync_directory(self.directory.parent)

    def _write_frames(self, frames: ByteArray) -> None:
        with name_os_errors(self.directory / FRAMES_FILE):
            self._frames_file.write(frames.data)

    def _add_exact_vectors(self, ids: IntArray, vectors: np.ndarray | None) -> None:
        is_too_large = self.frame_count > records.MAX_EXACT_FRAMES
        if self._exact_tables is None or vectors is None or is_too_large:
            self._exact_tables = None
        else:
            table = np.zeros(len(ids), EXACT_ROW)
            table["id"], table["vector"] = ids, vectors
            self._exact_tables.append(table)

    def _save_table(self, name: str, table: NDArray[np.void]) -> None:
        # `np.save` to a file would not report that the disk is full.
        np.save(buffer := io.BytesIO(), table)
        with name_os_errors(self.directory / name):
            (self.directory / name).write_bytes(buffer.getvalue())


@contextmanager
def open_shard_writer(directory: Path, quantizer: Quantizer) -> Iterator[ShardWriter]:
    """Create `directory`, yield a writer, and finalize the shard on success.

    A shard without frames is not finalized, and must not be added to a catalog.
    """
    directory.mkdir(parents=True)
    frames_file = (directory / FRAMES_FILE).open("wb")
    try:
        frames_file.seek(HEADER_BYTES)
        writer = ShardWriter(directory, frames_file, quantizer)
        yield writer
        if writer.frame_count:
            writer.finalize()
    finally:
        # On a full disk, closing repeats the write that failed.
        with name_os_errors(directory / FRAMES_FILE):
            frames_file.close()


@contextmanager
def add_shard(
    reader: IndexReader, quantizer: Quantizer, replaced_shards: Sequence[ShardEntry] = ()
) -> Iterator[ShardWriter]:
    """Write a shard that supersedes `replaced_shards`, in one transaction of the catalog."""
    name = uuid.uuid4().hex
    with reader.database.transaction("IMMEDIATE"):
        with open_shard_writer(reader.get_shard_directory(name), quantizer) as shard:
            yield shard
        replaced_names = [entry.name for entry in replaced_shards]
        reader.catalog.add_shard(name, shard.frame_count, shard.checksums, replaced_names)


def _fill_frame_offsets(table: SegmentTable) -> SegmentTable:
    """Set the fields "first", "before" and "after" in place, and return `table`."""
    end_frames = np.cumsum(table["n_frames"])
    table["first"] = end_frames - table["n_frames"]
    end_samples = table["start"] + table["n_frames"].astype(np.int64) * EMBEDDING_HOP
    is_boundary = (
        (np.diff(table["recording"]) != 0)
        | (np.diff(table["channel"]) != 0)
        | (table["start"][1:] - end_samples[:-1] > to_samples(MAX_REGION_PAUSE_S))
    )
    region_indices = np.cumsum(np.r_[0, is_boundary])
    table["before"] = table["first"] - table["first"][np.r_[True, is_boundary]][region_indices]
    table["after"] = end_frames[np.r_[is_boundary, True]][region_indices] - end_frames
    return table
