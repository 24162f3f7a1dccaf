"""The catalog: the files of an index, their recordings, and the shard of each recording.

A recording is a unit of indexed audio. Files with identical content may share one.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from speechseq.core.recording import Recording
from speechseq.embedding.records import EmbeddedRecording
from speechseq.errors import ErrorCode
from speechseq.index.database import Database
from speechseq.index.layout import Checksums

ENTRY_QUERY = """SELECT path, size, modified_ns, changed_ns, folder_id, digest,
    recording, selection, duration_s, damage FROM files JOIN recordings ON id = recording"""
PATH_PREFIX_CONDITION = "(path = ? OR path BETWEEN ? AND ?)"
MAX_SIMILAR_ENTRIES = 8  # a size and mtime that more files share do not identify a file


class CatalogEntry(NamedTuple):
    """The state of a file when it was indexed, joined with its recording."""

    real_path: str
    size: int
    modified_ns: int
    changed_ns: int
    directory_id: str
    digest: str
    recording_id: int
    selection: str  # see `Segmenter`
    duration_s: float
    damage: str | None  # the message of a decode error

    @property
    def file(self) -> Recording:
        return Recording(
            Path(self.real_path),
            "",
            self.real_path,
            size=self.size,
            modified_ns=self.modified_ns,
            changed_ns=self.changed_ns,
            directory_id=self.directory_id,
            digest=self.digest,
        )

    @property
    def is_mixed(self) -> bool:
        return self.selection.startswith("mix")

    @property
    def verified_duration_s(self) -> float:
        """The duration if the file decoded without errors, else 0; see `read_blocks`."""
        return 0 if self.damage else self.duration_s


@dataclass(frozen=True)
class ShardEntry:
    """A row of the table `shards`, with the recordings that are tombstoned in that shard."""

    name: str
    frame_count: int  # including tombstoned frames
    checksums: Checksums
    tombstoned_ids: list[int]
    tombstoned_frame_count: int


class Catalog:
    """Queries on the catalog's tables. Make changes inside a transaction of `database`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._execute, self._fetch_value = database.execute, database.fetch_value

    def get_metadata(self, name: str) -> Any:
        return self._fetch_value("SELECT value FROM facts WHERE name = ?", name)

    def set_metadata(self, name: str, value: object) -> None:
        self._execute("REPLACE INTO facts VALUES (?, ?)", name, value)

    def get_entry(self, real_path: str) -> CatalogEntry | None:
        return next(iter(self._select_entries("path = ?", os.fsencode(real_path))), None)

    def list_entries(self) -> list[CatalogEntry]:
        return self._select_entries("true")

    def list_entries_under(self, real_path: str) -> list[CatalogEntry]:
        """Return the entries at `real_path`, or at any depth below it."""
        return self._select_entries(PATH_PREFIX_CONDITION, *_get_path_bounds(real_path))

    def list_entries_in(self, directory: str) -> list[CatalogEntry]:
        """Return the entries directly in `directory`, without those of its subdirectories."""
        _, low, high = _get_path_bounds(directory)
        condition = "path BETWEEN ? AND ? AND NOT instr(substr(path, ?), ?)"
        return self._select_entries(condition, low, high, len(low) + 1, os.sep.encode())

    def list_recording_entries(self, recording_id: int) -> list[CatalogEntry]:
        return self._select_entries("recording = ?", recording_id)

    def find_entries_by_digest(self, digest: str) -> list[CatalogEntry]:
        return self._select_entries("digest = ?", digest) if digest else []

    def find_similar_entries(self, file: Recording) -> list[CatalogEntry]:
        """Return up to MAX_SIMILAR_ENTRIES entries with the size and mtime of `file`."""
        condition = "size = ? AND modified_ns = ?"
        return self._select_entries(
            condition, file.size, file.modified_ns, limit=MAX_SIMILAR_ENTRIES
        )

    def select_current_paths(self, entries: Iterable[CatalogEntry]) -> list[str]:
        """Return the paths of the `entries` that have not been deleted or replaced since."""
        return [entry.real_path for entry in entries if self.get_entry(entry.real_path) == entry]

    def has_size(self, size: int) -> bool:
        return bool(self._fetch_value("SELECT true FROM files WHERE size = ? LIMIT 1", size))

    def add_recording(self, embedded: EmbeddedRecording, shard_name: str) -> int:
        """Insert a recording and return its ID. A recording without speech has no shard."""
        frame_count = embedded.segments.frame_count
        self._execute(
            "INSERT INTO recordings VALUES (NULL, ?, ?, ?, ?, ?, NULL)",
            embedded.selection,
            embedded.duration_s,
            frame_count,
            embedded.damage,
            shard_name if frame_count else None,
        )
        return int(self._fetch_value("SELECT last_insert_rowid()"))

    def set_checksum(self, recording_id: int, checksum: int) -> None:
        self._execute("UPDATE recordings SET checksum = ? WHERE id = ?", checksum, recording_id)

    def get_checksums(self, shard_name: str | None = None) -> dict[int, int]:
        """Map recording IDs to checksums, for the shard `shard_name` or for all shards."""
        condition, values = ("= ?", [shard_name]) if shard_name else ("IS NOT NULL", [])
        query = f"SELECT id, checksum FROM recordings WHERE shard {condition}"
        return dict(self._execute(query, *values))

    def move_recording(
        self, recording_id: int, shard_name: str, frame_count: int, checksum: int
    ) -> None:
        query = "UPDATE recordings SET shard = ?, n_frames = ?, checksum = ? WHERE id = ?"
        self._execute(query, shard_name, frame_count, checksum, recording_id)

    def add_tombstone(self, recording_id: int, shard_name: str, frame_count: int) -> None:
        query = "INSERT INTO tombstones VALUES (?, ?, ?)"
        self._execute(query, recording_id, frame_count, shard_name)

    def clear_shards(self) -> None:
        self._execute("DELETE FROM tombstones")
        self._execute("DELETE FROM shards")

    def update_files(
        self, links: Iterable[tuple[Recording, int]] = (), deleted_paths: Iterable[str] = ()
    ) -> None:
        """Delete `deleted_paths`, and link each file of `links` to its recording ID.

        The failures of all these paths are cleared. A recording left without files is tombstoned.
        """
        links, unlinked_ids = list(links), set()
        for path in map(os.fsencode, [*deleted_paths, *(file.real_path for file, _ in links)]):
            unlinked_ids.add(self._fetch_value("SELECT recording FROM files WHERE path = ?", path))
            self._execute("DELETE FROM files WHERE path = ?", path)
            self._execute("DELETE FROM failures WHERE path = ?", path)
        for file, recording_id in links:
            state = file.size, file.modified_ns, file.changed_ns, file.directory_id, file.digest
            row = os.fsencode(file.real_path), *state, recording_id
            self._execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
        for recording_id in unlinked_ids - {None}:
            query = "SELECT true FROM files WHERE recording = ? LIMIT 1"
            if not self._fetch_value(query, recording_id):
                self._execute(
                    "INSERT INTO tombstones SELECT id, n_frames, shard FROM recordings "
                    "WHERE id = ? AND shard IS NOT NULL",
                    recording_id,
                )
                self._execute("DELETE FROM recordings WHERE id = ?", recording_id)

    def get_failures(self, path_prefix: str | None = None) -> dict[str, str]:
        """Map each path that failed, optionally at or under `path_prefix`, to its cause."""
        condition = PATH_PREFIX_CONDITION if path_prefix else "true"
        bounds = _get_path_bounds(path_prefix) if path_prefix else ()
        query = f"SELECT path, cause FROM failures WHERE {condition} ORDER BY path"
        return {os.fsdecode(path): cause for path, cause in self._execute(query, *bounds)}

    def find_failed_paths(self, code: ErrorCode) -> set[str]:
        rows = self._execute("SELECT path FROM failures WHERE code = ?", code.value)
        return {os.fsdecode(path) for (path,) in rows}

    def set_failure(self, real_path: str, cause: str, code: ErrorCode | None) -> None:
        row = os.fsencode(real_path), cause, code.value if code else None
        self._execute("REPLACE INTO failures (path, cause, code) VALUES (?, ?, ?)", *row)

    def delete_failure(self, real_path: str) -> None:
        self._execute("DELETE FROM failures WHERE path = ?", os.fsencode(real_path))

    def list_shards(self) -> list[ShardEntry]:
        """Return the shards, the oldest first."""
        tombstones: dict[str, dict[int, int]] = {}
        for recording_id, frame_count, name in self._execute("SELECT * FROM tombstones"):
            tombstones.setdefault(name, {})[recording_id] = frame_count
        return [
            ShardEntry(
                name=name,
                frame_count=frame_count,
                checksums=json.loads(checksums),
                tombstoned_ids=list(tombstones.get(name, {})),
                tombstoned_frame_count=sum(tombstones.get(name, {}).values()),
            )
            for name, frame_count, checksums in self._execute("SELECT * FROM shards ORDER BY rowid")
        ]

    def add_shard(
        self, name: str, frame_count: int, checksums: Checksums, replaced_names: Iterable[str] = ()
    ) -> None:
        """Add a shard, unless it is empty, and move the recordings of `replaced_names` into it."""
        if frame_count:
            row = name, frame_count, json.dumps(checksums)
            self._execute("INSERT INTO shards VALUES (?, ?, ?)", *row)
        for replaced_name in replaced_names:
            self._execute("UPDATE recordings SET shard = ? WHERE shard = ?", name, replaced_name)
            self._execute("DELETE FROM tombstones WHERE shard = ?", replaced_name)
            self._execute("DELETE FROM shards WHERE name = ?", replaced_name)

    def _select_entries(
        self, condition: str, *values: object, limit: int = -1
    ) -> list[CatalogEntry]:
        query = f"{ENTRY_QUERY} WHERE {condition} ORDER BY path LIMIT ?"
        return list(map(_parse_entry, self._execute(query, *values, limit)))


@dataclass(frozen=True)
class CatalogHistory:
    """Adapts a `Catalog` to the protocol `FileHistory`."""

    catalog: Catalog

    def get_file(self, real_path: str) -> Recording | None:
        entry = self.catalog.get_entry(real_path)
        return entry.file if entry else None

    def list_files(self, directory: str) -> list[Recording]:
        return [entry.file for entry in self.catalog.list_entries_in(directory)]

    def has_size(self, size: int) -> bool:
        return self.catalog.has_size(size)

    def list_records(self, digest: str) -> list[CatalogEntry]:
        return self.catalog.find_entries_by_digest(digest)

    def find_similar(self, file: Recording) -> dict[CatalogEntry, Recording]:
        return {entry: entry.file for entry in self.catalog.find_similar_entries(file)}

    def get_variant(self, record: CatalogEntry) -> str:
        return record.selection


def _parse_entry(row: Sequence[Any]) -> CatalogEntry:
    """Convert a row of ENTRY_QUERY."""
    path, size, modified_ns, changed_ns, directory_id, digest, *recording = row
    recording_id, selection, duration_s, damage = recording
    return CatalogEntry(
        real_path=os.fsdecode(path),
        size=size,
        modified_ns=modified_ns,
        changed_ns=changed_ns,
        directory_id=directory_id,
        digest=digest,
        recording_id=recording_id,
        selection=selection,
        duration_s=duration_s,
        damage=damage,
    )


def _get_path_bounds(real_path: str) -> tuple[bytes, bytes, bytes]:
    """Return the parameters of PATH_PREFIX_CONDITION.

    Paths are stored as bytes, because a file name need not be valid Unicode.
    """
    prefix = os.fsencode(real_path.rstrip(os.sep) + os.sep)
    return os.fsencode(real_path), prefix, prefix + b"\xff" * 256
