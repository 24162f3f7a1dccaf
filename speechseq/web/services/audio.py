"""Decode chunks of recordings and clips to WAV, because browsers support few archive formats."""

import hashlib
import io
import threading
import wave
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
from fastapi import HTTPException

from speechseq.audio.decoding.reader import read_blocks, read_span
from speechseq.core.arrays import FloatArray
from speechseq.core.recording import Recording
from speechseq.core.timing import SAMPLE_RATE, Span, to_seconds
from speechseq.errors import CorruptAudioError, InputError
from speechseq.filesystem.change_detection import FileComparator
from speechseq.filesystem.paths import is_missing
from speechseq.index.catalog import CatalogEntry
from speechseq.limits import MAX_QUERY_S
from speechseq.progress import escape_unprintable
from speechseq.search.export.clips import apply_channel_mode
from speechseq.web import schemas
from speechseq.web.index_workers import WARMUP_QUERY, IndexWorkers
from speechseq.web.services.judgments import ClipTerms
from speechseq.web.services.recordings import get_entry_by_id, get_recording_path, quote_index_path
from speechseq.web.services.uploads import Upload, UploadStore

MAX_CHUNK_S = MAX_QUERY_S + 10
MAX_DECODERS = 3  # concurrent decoder processes


@dataclass(frozen=True)
class AudioSource:
    path: Path
    name: str
    entry: CatalogEntry | None = None  # None for an uploaded clip


class AudioService:
    """Resolves recording and clip IDs, and decodes their audio."""

    def __init__(self, workers: IndexWorkers, uploads: UploadStore) -> None:
        self._workers, self._uploads = workers, uploads
        self._decoder_semaphore = threading.BoundedSemaphore(MAX_DECODERS)
        self._comparator = FileComparator()
        self._clip_terms = ClipTerms()

    def resolve_source(self, source_id: str) -> AudioSource:
        """Look up a clip or recording. Raises HTTP 409 if the file has changed or is unreadable."""
        if upload := self._uploads.get_upload(source_id):
            return AudioSource(upload.path, upload.name)
        entry, path = self._workers.metadata_worker(
            lambda index: (e := get_entry_by_id(index, source_id), get_recording_path(index, e))
        )
        name = escape_unprintable(path.name)
        try:
            is_unchanged = self._comparator.has_same_content(entry.file, Recording.from_path(path))
        except InputError as error:
            detail = f"{name}: {error.cause}"
            if is_missing(path):
                index_path = self._workers.metadata_worker(quote_index_path)
                detail += (
                    "; if it was moved, index its new directory (speechseq index NEW_DIRECTORY "
                    f"-i {index_path}); if its disk is unplugged, plug it in"
                )
            raise HTTPException(409, detail) from error
        if not is_unchanged:
            raise HTTPException(409, f"{name}: has changed since it was indexed; index it again")
        return AudioSource(path, path.name, entry)

    def read_samples(self, source: AudioSource, span: Span) -> FloatArray:
        """Return (channels, samples), with the index's channel numbers. Corrupt audio is silent."""
        entry = source.entry
        verified_duration_s = entry.verified_duration_s if entry else 0
        with self._decoder_semaphore, _name_input_errors(source):
            try:
                samples = read_span(source.path, span, verified_duration_s=verified_duration_s)
            except CorruptAudioError:
                samples = np.zeros((1, 0), np.float32)
        return apply_channel_mode(samples, entry) if entry else samples

    def validate_upload(self, upload: Upload) -> schemas.Clip:
        """Describe `upload`, or delete it and raise `InputError` if it is not a valid query."""
        try:
            samples = self.read_samples(
                AudioSource(upload.path, upload.name), Span(0, MAX_QUERY_S + 1)
            )
            if not samples.size:
                raise InputError(upload.name, "has no audio")
            if (duration_s := to_seconds(samples.shape[1])) > MAX_QUERY_S:
                advice = "index it, open it under Recordings and select a span"
                raise InputError(upload.name, f"is over {MAX_QUERY_S:.0f} s long; {advice}")
        except InputError:
            self._uploads.delete_upload(upload)
            raise
        loudest_channel = int(samples.var(axis=1).argmax())
        with upload.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        term = self._workers.metadata_worker(
            lambda index: self._clip_terms.choose_term(index, upload.name, digest)
        )
        return schemas.Clip(
            id=upload.id, duration=duration_s, channel=loudest_channel, digest=digest, term=term
        )


def start_decoders() -> None:
    """Start the decoder processes with concurrent reads, so that no request waits for one."""
    deque(zip_longest(*(read_blocks(WARMUP_QUERY) for _ in range(MAX_DECODERS))), 0)


def encode_wav(samples: FloatArray) -> tuple[bytes, float]:
    """Return `samples` as 16-bit WAV, and their original peak amplitude.

    The WAV is peak-normalized, so that a quiet recording keeps its resolution.
    """
    peak, content = float(np.abs(samples).max(initial=0)), io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((len(samples), 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples.T / (peak or 1) * 32767).round().astype(np.int16).tobytes())
    return content.getvalue(), peak


def select_channels(samples: FloatArray, channels: list[int]) -> FloatArray:
    """Select `channels`, with silence for absent ones: a stream can change its channel count."""
    return np.pad(samples, ((0, 1), (0, 0)))[np.minimum(channels, len(samples))]


@contextmanager
def _name_input_errors(source: AudioSource) -> Iterator[None]:
    """Replace the path in an `InputError` with the source's display name."""
    try:
        yield
    except InputError as error:
        raise InputError(source.name, error.cause) from error
