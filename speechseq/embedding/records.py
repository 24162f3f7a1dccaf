"""The embeddings of a recording, between the `embed` stage and the index writer."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import ByteArray
from speechseq.core.recording import Recording
from speechseq.core.timing import EMBEDDING_HOP, to_hops
from speechseq.errors import name_os_errors

FRAMES_PER_HOUR = to_hops(3600, EMBEDDING_HOP)
MAX_EXACT_FRAMES = FRAMES_PER_HOUR // 4  # a shard up to this size also stores uncompressed vectors
IN_MEMORY_BYTES = 4_000_000


@dataclass(frozen=True)
class EmbeddedSegment:
    """The quantized frames and the window embeddings of one speech segment."""

    channel: int
    start: int  # in samples
    frames: ByteArray  # (frames, 48); see `FrameCodec`
    codes: ByteArray  # a row for each window, in the order of `compute_window_ids`
    vectors: NDArray[np.float16] | None = None  # the uncompressed form of `codes`


def _discard_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing repeats the write that failed
        file.close()


class SegmentSpool:
    """A recording's embedded segments, which spill to a temporary file above IN_MEMORY_BYTES.

    Iteration orders them by channel, then by time.
    """

    def __init__(self, segments: Iterable[EmbeddedSegment] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, _discard_file, self._file)
        self._offsets: list[tuple[int, int, int]] = []  # channel, start sample and file offset
        self.frame_count = 0
        for segment in segments:
            self.append(segment)

    def append(self, segment: EmbeddedSegment) -> None:
        self.frame_count += len(segment.frames)
        self._offsets.append((segment.channel, segment.start, self._file.seek(0, os.SEEK_END)))
        if self.frame_count > MAX_EXACT_FRAMES:
            segment = replace(segment, vectors=None)
        with name_os_errors(tempfile.gettempdir()):
            pickle.dump(segment, self._file)
            self._file.flush()

    def __iter__(self) -> Iterator[EmbeddedSegment]:
        for *_, offset in sorted(self._offsets):
            self._file.seek(offset)
            yield pickle.load(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return SegmentSpool, (list(self),)


@dataclass(frozen=True)
class EmbeddedRecording:
    """Everything that an index stores for one recording."""

    recording: Recording
    selection: str  # see `Segmenter`
    duration_s: float
    damage: str | None  # the message of a decode error, if only a part was readable
    model_digest: str
    segments: SegmentSpool
