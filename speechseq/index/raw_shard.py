"""Reading the recordings of a shard whose files may be truncated or corrupt."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from speechseq.core.arrays import ByteArray
from speechseq.index.layout import (
    FRAME_BYTES,
    FRAMES_FILE,
    HEADER_BYTES,
    SEGMENT_ROW,
    SEGMENTS_FILE,
    update_segment_checksum,
)

type StoredSegment = tuple[int, int, ByteArray]  # channel, start sample and packed frames


def read_raw_recordings(directory: Path) -> Iterator[tuple[int, list[StoredSegment]]]:
    """Yield each recording's ID and segments as far as the files reach, ignoring .npy headers."""
    try:
        content = (directory / SEGMENTS_FILE).read_bytes().partition(b"\n")[2]
        table = np.frombuffer(content, SEGMENT_ROW, len(content) // SEGMENT_ROW.itemsize)
        mapped = np.memmap(directory / FRAMES_FILE, np.uint8, "r", HEADER_BYTES)
    except FileNotFoundError, ValueError:
        return
    frames = np.asarray(mapped[: len(mapped) // FRAME_BYTES * FRAME_BYTES]).reshape(-1, FRAME_BYTES)
    rows = table[["recording", "channel", "start", "first", "n_frames"]].tolist()
    for recording_id, recording_rows in groupby(rows, lambda row: row[0]):
        segments = [
            (channel, start, frames[offset : offset + frame_count])
            for _, channel, start, offset, frame_count in recording_rows
        ]
        yield recording_id, segments


def compute_recording_checksum(segments: Iterable[StoredSegment]) -> int:
    checksum = 0
    for segment in segments:
        checksum = update_segment_checksum(*segment, checksum)
    return checksum
