"""The catalog's tables, and its migrations. No migration rewrites a shard."""

import json
import os
from pathlib import Path

from speechseq.errors import ErrorCode
from speechseq.filesystem.paths import path_exists
from speechseq.index.database import Database, DatabaseSchema
from speechseq.index.layout import (
    FRAMES_FILE,
    SEGMENTS_FILE,
    SHARDS_DIRECTORY,
    VECTORS_FILE,
    compute_file_checksum,
)
from speechseq.index.raw_shard import compute_recording_checksum, read_raw_recordings

# Unchanged since version 2. The migration from version 1 needs them in that form.
DEFINITIONS = [
    "TABLE facts (name TEXT PRIMARY KEY, value)",
    "TABLE shards (name TEXT PRIMARY KEY, n_frames INTEGER NOT NULL, checksums TEXT NOT NULL)",
    """TABLE recordings (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        selection TEXT NOT NULL,
        duration_s REAL NOT NULL,
        n_frames INTEGER NOT NULL,
        damage TEXT,
        shard TEXT,
        checksum INTEGER
    )""",
    """TABLE files (
        path BLOB PRIMARY KEY,
        size INTEGER NOT NULL,
        modified_ns INTEGER NOT NULL,
        changed_ns INTEGER NOT NULL,
        folder_id TEXT NOT NULL,
        digest TEXT NOT NULL,
        recording INTEGER NOT NULL
    ) WITHOUT ROWID""",
    "TABLE tombstones (recording INTEGER PRIMARY KEY, n_frames INTEGER, shard TEXT)",
    "TABLE removals (path_digest TEXT NOT NULL, size INTEGER NOT NULL, digest TEXT NOT NULL)",
    "INDEX recordings_of_shard ON recordings (shard)",
    "INDEX files_of_recording ON files (recording)",
    "INDEX files_by_stamp ON files (size, modified_ns)",
    "INDEX files_by_digest ON files (digest)",
    "INDEX removals_by_path ON removals (path_digest)",
    "INDEX removals_by_content ON removals (size, digest)",
]
# Version 2 identified these failures by their messages, so the texts must never be reworded here.
VERSION_2_MESSAGES = {
    ErrorCode.CONFLICTING_FILE: (
        "the recordings here are not those that were indexed under these names. If this is "
        "another card or disk, copy or mount it under a name of its own; if they were all edited, "
        "pass --replace"
    ),
    ErrorCode.DATA_LOST: "its part of the index was damaged; index it again",
}


def open_catalog(path: Path) -> Database:
    """Open and migrate the catalog. On a read-only disk, only a copy in memory is migrated."""
    database = Database(path, CATALOG_SCHEMA)
    if database.is_outdated and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
        database.move_to_memory()
    database.migrate()
    return database


def _separate_files_from_recordings(database: Database) -> None:
    """Version 1 to 2, which also adds checksums."""
    tables = ("tombstones", "recordings", "shards")
    last_id = database.fetch_value("SELECT seq FROM sqlite_sequence")
    for table in tables:
        database.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    database.create_objects(
        [*DEFINITIONS, "TABLE failures (path BLOB PRIMARY KEY, cause TEXT NOT NULL)"]
    )
    database.execute("INSERT INTO sqlite_sequence VALUES ('recordings', ?)", last_id or 0)
    for statement in (
        "recordings SELECT id, selection, duration_s, n_frames, damage, shard, NULL",
        "files SELECT path, size, modified_ns, 0, '', '', id",
    ):
        database.execute(f"INSERT INTO {statement} FROM old_recordings")
    database.execute("INSERT INTO tombstones SELECT * FROM old_tombstones")
    for name, frame_count in database.execute(
        "SELECT name, n_frames FROM old_shards ORDER BY rowid"
    ):
        directory = database.path.parent / SHARDS_DIRECTORY / name
        checksums = {
            filename: compute_file_checksum(directory / filename)
            if path_exists(directory / filename)
            else [0, 0]
            for filename in (FRAMES_FILE, SEGMENTS_FILE, VECTORS_FILE)
        }
        database.execute(
            "INSERT INTO shards VALUES (?, ?, ?)", name, frame_count, json.dumps(checksums)
        )
        for recording_id, segments in read_raw_recordings(directory):
            query = "UPDATE recordings SET checksum = ? WHERE id = ? AND n_frames = ?"
            readable_count = sum(len(frames) for _, _, frames in segments)
            database.execute(
                query, compute_recording_checksum(segments), recording_id, readable_count
            )
    for table in tables:
        database.execute(f"DROP TABLE old_{table}")


def _add_error_codes(database: Database) -> None:
    """Version 2 to 3."""
    database.execute("ALTER TABLE failures ADD COLUMN code TEXT")
    for code, message in VERSION_2_MESSAGES.items():
        database.execute("UPDATE failures SET code = ? WHERE cause = ?", code.value, message)


CATALOG_SCHEMA = DatabaseSchema(
    definitions=[
        *DEFINITIONS,
        "TABLE failures (path BLOB PRIMARY KEY, cause TEXT NOT NULL, code TEXT)",
    ],
    migrations=[_separate_files_from_recordings, _add_error_codes],
)
