"""The file names, row types and checksums of an index; see indexes/README.md."""

import errno
import zlib
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import ByteArray
from speechseq.core.timing import EMBEDDING_HOP, Span, to_samples
from speechseq.models.config import FRAME_SIZE, VECTOR_SIZE

CATALOG_FILE = "catalogue.sqlite"
CATALOG_BACKUP_FILE = "catalogue.backup"
MODEL_FILE = "model.safetensors"
MODEL_BACKUP_FILE = "model.backup"  # only for an adapted model, which exists nowhere else
TRANSCRIPTS_FILE = "words.sqlite"
MARKS_FILE = "marks.sqlite"
LOCK_FILE = "writer.lock"
SHARDS_DIRECTORY = "shards"
STAGING_DIRECTORY = "next"  # the model and the shards of a `ModelSwap`
# Empty files that an integrity check creates, for the next writer to repair the data.
CORRUPTION_FLAG_FILE = "damaged"  # in a shard, or beside the catalog
TRANSCRIPTS_FLAG_FILE = "words.damaged"

# The files of a shard.
FRAMES_FILE = "frames.npy"
SEGMENTS_FILE = "stretches.npy"
VECTORS_FILE = "vectors.faiss"
EXACT_VECTORS_FILE = "exact.npy"

# Metadata keys for the two phases of a removal, which is pending while either is true.
IS_ERASING = "is_erasing"
IS_RESETTING_MODEL = "is_resetting_model"

REPAIR_ADVICE = "run `speechseq info --check`, and then index again to repair it"

FRAME_BYTES = FRAME_SIZE // 2
HEADER_BYTES = 128  # the .npy header of FRAMES_FILE
# The field names of both row types are stored in the .npy headers, so they cannot be renamed.
SEGMENT_ROW = np.dtype(
    [
        ("first", "<i8"),  # the segment's first row in FRAMES_FILE
        ("start", "<i8"),  # its first sample, in the recording's presentation time
        ("recording", "<i8"),
        ("n_frames", "<i4"),
        ("channel", "<i4"),
        # A speech region is a run of one channel's segments with only short pauses, which a hit
        # may cross. These count the region's frames before and after this segment.
        ("before", "<i4"),
        ("after", "<i4"),
    ]
)
EXACT_ROW = np.dtype([("id", "<i8"), ("vector", "<f2", (VECTOR_SIZE,))])
type SegmentTable = NDArray[np.void]  # of SEGMENT_ROW
type ExactVectorTable = NDArray[np.void]  # of EXACT_ROW
type Checksums = dict[str, list[int]]  # [size, CRC-32] for each file name of a shard


def find_frame_ranges(segments: SegmentTable, span: Span) -> list[tuple[int, int]]:
    """Return the (start, end) rows of the shard's frames where `segments` overlap `span`."""
    samples = np.array([[to_samples(span.start)], [to_samples(span.end)]])
    offsets = np.rint((samples - segments["start"]) / EMBEDDING_HOP).astype(int)
    rows = segments["first"] + offsets.clip(0, segments["n_frames"])
    return [(start, end) for start, end in rows.T.tolist() if start < end]


def list_matching(directory: Path, pattern: str) -> list[Path]:
    """Like `Path.glob`, but raise every error other than a missing `directory`."""
    try:
        return sorted(path for path in directory.iterdir() if path.match(pattern))
    except FileNotFoundError:
        return []


def compute_file_checksum(path: Path) -> list[int]:
    """Return [size, CRC-32]."""
    crc = 0
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, 1 << 20), b""):
            crc = zlib.crc32(chunk, crc)
        return [file.tell(), crc]


def update_segment_checksum(channel: int, start: int, frames: ByteArray, checksum: int) -> int:
    """Extend a recording's `checksum` by one segment. The result is independent of the shard."""
    return zlib.crc32(frames.data, zlib.crc32(b"%d %d" % (channel, start), checksum))


def find_checksum_mismatches(
    directory: Path, checksums: Checksums, *, verify_crc: bool
) -> list[str]:
    """Return the names of the files that are missing or have a wrong size.

    With `verify_crc`, the files are read, and their CRC-32 is compared too.
    """

    def is_valid(name: str) -> bool:
        try:
            if verify_crc:
                return compute_file_checksum(directory / name) == checksums[name]
            return (directory / name).stat().st_size == checksums[name][0]
        except OSError as error:
            # An unreadable block is corruption. A failed `stat` says nothing about the content.
            if error.errno == errno.ENOENT or (verify_crc and error.errno == errno.EIO):
                return False
            raise

    return [name for name in checksums if not is_valid(name)]
