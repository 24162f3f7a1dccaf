"""Identify, list and describe the index's recordings. Only indexed files have an ID."""

import os
import shlex
import subprocess
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

import numpy as np
from fastapi import HTTPException

from speechseq.api.index import Index
from speechseq.core.timing import EMBEDDING_HOP, SAMPLE_RATE
from speechseq.filesystem.paths import is_missing
from speechseq.index.catalog import CatalogEntry
from speechseq.index.inspection import count_untranscribed_files
from speechseq.index.layout import SEGMENT_ROW
from speechseq.progress import escape_unprintable
from speechseq.web import schemas


def encode_recording_id(entry: CatalogEntry) -> str:
    return urlsafe_b64encode(os.fsencode(entry.real_path)).decode().rstrip("=")


def get_entry_by_id(index: Index, recording_id: str) -> CatalogEntry:
    """Look up a base64 catalog key, or raise HTTP 404. The file system is never accessed."""
    with suppress(ValueError):
        if entry := index.store.catalog.get_entry(
            os.fsdecode(urlsafe_b64decode(recording_id + "=="))
        ):
            return entry
    raise HTTPException(
        404, "this recording is not in the index under this path; if it has moved, search again"
    )


def find_entry_by_path(index: Index, path: Path) -> CatalogEntry | None:
    """Return the entry for the path of a hit or a mark, or None if it was just removed."""
    return index.store.catalog.get_entry(str(path)) or index.store.find_entry_at(path)


def get_recording_path(index: Index, entry: CatalogEntry) -> Path:
    return Path(index.store.locate_file(entry))


def describe_recording(index: Index, entry: CatalogEntry) -> schemas.Recording:
    path = get_recording_path(index, entry)
    return schemas.Recording(
        id=encode_recording_id(entry),
        name=escape_unprintable(path.name),
        folder=escape_unprintable(path.parent),
        duration=entry.duration_s,
        damage=entry.damage,
        is_missing=is_missing(path),
    )


def quote_index_path(index: Index) -> str:
    """Return the index directory as one argument of a shell command."""
    path = escape_unprintable(index.store.directory)
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(path)


def summarize_index(index: Index) -> schemas.Summary:
    entries = index.store.catalog.list_entries()
    # The entries are sorted by path, so the first and the last determine the common parent.
    directories = {get_recording_path(index, entry).parent for entry in entries[:1] + entries[-1:]}
    root = ""
    with suppress(ValueError):  # no entries, or paths on several drives
        root = os.path.commonpath(directories)
    return schemas.Summary(
        name=escape_unprintable(index.store.directory.name),
        path=escape_unprintable(index.store.directory),
        quoted_path=quote_index_path(index),
        root=escape_unprintable(root),
        recordings=len(entries),
        duration=sum(entry.duration_s for entry in entries),
        transcripts=len(entries) - count_untranscribed_files(index.store, within=()),
    )


def list_recordings(index: Index, path_filter: str, offset: int, limit: int) -> schemas.Recordings:
    """Return one page of the recordings whose paths contain every word of `path_filter`."""
    entries: Sequence[CatalogEntry] = index.store.catalog.list_entries()
    for word in _fold_case(path_filter).split():
        entries = [entry for entry in entries if word in _fold_case(entry.real_path)]
    page = [describe_recording(index, entry) for entry in entries[offset : offset + limit]]
    return schemas.Recordings(total=len(entries), recordings=page)


def list_speech_segments(index: Index, entry: CatalogEntry) -> list[schemas.Channel]:
    """Return each channel's speech segments, in seconds, from the shards without decoding."""
    rows_by_shard = [
        shard.segments[shard.segments["recording"] == entry.recording_id]
        for shard in index.store.open_shards()
    ]
    rows = np.concatenate([np.zeros(0, SEGMENT_ROW), *rows_by_shard])
    spans = (
        np.stack([rows["start"], rows["start"] + rows["n_frames"] * EMBEDDING_HOP], 1) / SAMPLE_RATE
    )
    return [
        schemas.Channel(channel=channel, speech=spans[rows["channel"] == channel].round(2).tolist())
        for channel in np.unique(rows["channel"]).tolist() or [0]
    ]


def _fold_case(text: str) -> str:
    return normalize("NFC", text).casefold()
