"""The subset of an index that one search covers."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from speechseq.core.arrays import ByteArray
from speechseq.core.timing import Span
from speechseq.errors import OptionError
from speechseq.filesystem.patterns import compile_path_patterns
from speechseq.index.layout import FRAME_BYTES, find_frame_ranges
from speechseq.index.reader import IndexReader
from speechseq.index.transcript_keys import get_digest
lazy from speechseq.index.transcripts import TranscriptStore


class SearchScope:
    """A snapshot of the shards, restricted to some files, with cached catalog lookups."""

    def __init__(self, reader: IndexReader, within: Sequence[str] = ()) -> None:
        """`within` lists files, directories or patterns. If it is empty, all files are in scope."""
        self._reader, self.shards = reader, reader.open_shards()
        self._selected_files: dict[str, int] | None = None  # real path to recording ID
        if within:
            self._selected_files = {
                real_path: recording_id
                for pattern in within
                for real_path, recording_id in self._match_files(pattern)
            }
            recording_ids = np.array(list(self._selected_files.values()))
            self.shards = [shard.select_recordings(recording_ids) for shard in self.shards]
        self.shards = [shard for shard in self.shards if shard.is_live.any()]
        self.list_files = cache(self._list_files)
        self.find_recording_ids = cache(self._find_recording_ids)
        # These three cover the paths that `list_files` has returned so far.
        self.digests: dict[Path, str] = {}
        self.recording_ids: dict[Path, int] = {}
        self._real_paths: dict[Path, str] = {}
        self._transcript_keys: dict[str, dict[str, str]] = {}  # by digest, then by real path

    def find_transcript_key(self, transcripts: TranscriptStore, path: Path) -> str:
        """Return the key of the transcript of a `path` that `list_files` has returned."""
        if (digest := self.digests[path]) not in self._transcript_keys:
            copies = self._reader.catalog.find_entries_by_digest(digest)
            self._transcript_keys[digest] = transcripts.find_keys(copies)
        return self._transcript_keys[digest].get(self._real_paths[path], digest)

    def find_transcript_files(self, transcripts: TranscriptStore, key: str) -> list[Path]:
        """Return the files in the scope that use the transcript with `key`."""
        return [
            path
            for recording_id in self.find_recording_ids(get_digest(key))
            for path, _ in self.list_files(recording_id)
            if self.find_transcript_key(transcripts, path) == key
        ]

    def read_frames_by_digest(self, digest: str, channel: int, span: Span) -> ByteArray:
        """Return the packed frames (frames, 48) in `span`. Pauses have no stored frames."""
        return self._read_frames(self.find_recording_ids(digest)[:1], channel, span)

    def read_frames_by_path(self, path: Path, channel: int, span: Span) -> ByteArray:
        """Like `read_frames_by_digest`, for the file at `path`."""
        entry = self._reader.find_entry_at(path)
        return self._read_frames([entry.recording_id] if entry else [], channel, span)

    def _read_frames(self, recording_ids: list[int], channel: int, span: Span) -> ByteArray:
        parts = [np.zeros((0, FRAME_BYTES), np.uint8)]
        for shard in self.shards:
            table = shard.segments
            is_selected = np.isin(table["recording"], recording_ids) & (table["channel"] == channel)
            ranges = find_frame_ranges(table[is_selected], span)
            parts += [shard.frames[start:end] for start, end in ranges]
        return np.concatenate(parts)

    def _match_files(self, pattern: str) -> list[tuple[str, int]]:
        """Return (real path, recording ID) pairs.

        `pattern` is used as a glob only if no indexed file is at or under it as a literal path.
        """
        reader, real_path = self._reader, os.path.realpath(pattern)
        entries = reader.catalog.list_entries_under(real_path)
        if reader.has_moved or not entries:
            paths = {entry: reader.locate_file(entry) for entry in reader.catalog.list_entries()}
            prefix = real_path.rstrip(os.sep) + os.sep
            regex = compile_path_patterns([pattern], match_descendants=True)
            entries = [entry for entry, path in paths.items() if (path + os.sep).startswith(prefix)]
            entries = entries or [entry for entry, path in paths.items() if regex.search(path)]
        if not entries:
            raise OptionError(f"no recording in the index matches the path or pattern {pattern!r}")
        return [(entry.real_path, entry.recording_id) for entry in entries]

    def _list_files(self, recording_id: int) -> list[tuple[Path, float]]:
        """Return (path, duration in seconds) for each file of the recording that is in scope.

        The list is empty if a concurrent writer has replaced the recording.
        """
        files = []
        for entry in self._reader.catalog.list_recording_entries(recording_id):
            if self._selected_files is None or entry.real_path in self._selected_files:
                path = Path(self._reader.locate_file(entry))
                files.append((path, entry.duration_s))
                self.digests[path] = entry.digest
                self.recording_ids[path] = recording_id
                self._real_paths[path] = entry.real_path
        return files

    def _find_recording_ids(self, digest: str) -> list[int]:
        entries = self._reader.catalog.find_entries_by_digest(digest)
        return list(filter(self.list_files, sorted({entry.recording_id for entry in entries})))
