"""Relevance judgments (marks): the hits that a user has marked as right or wrong.

They are stored in a separate file and refer to a recording and a time, never to a catalog row, so
they survive reindexing and `adapt`. Terms are compared by `fold_term`. The file may hold several
spellings of a term, and several rows for one span: the oldest spelling and the newest row apply.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from speechseq.core.hits import Mark, fold_term, normalize_term
from speechseq.errors import CorruptIndexError, IndexAccessError, InputError, OptionError
from speechseq.filesystem.paths import path_exists
from speechseq.index.catalog import CatalogEntry
from speechseq.index.database import Database, DatabaseSchema, open_database
from speechseq.index.layout import MARKS_FILE
from speechseq.index.reader import IndexReader

TABLES = [
    """TABLE marks (
        term TEXT NOT NULL, path BLOB NOT NULL, digest TEXT NOT NULL, duration_s REAL NOT NULL,
        channel INTEGER NOT NULL, start REAL NOT NULL, finish REAL NOT NULL,
        is_right INTEGER NOT NULL
    )""",
    "INDEX marks_of_term ON marks (term)",
]
VERSION_3_TABLES = [
    # The term under which the hits of each query clip were marked. Version 2 may have it.
    "TABLE IF NOT EXISTS clips (digest TEXT PRIMARY KEY, term_key TEXT NOT NULL)",
    # These two refer to a rowid of `marks`; see `judgment_relocation`.
    """TABLE anchors (
        mark INTEGER PRIMARY KEY, path BLOB NOT NULL, digest TEXT NOT NULL,
        duration_s REAL NOT NULL, recording INTEGER NOT NULL, is_mixed INTEGER NOT NULL,
        start_frame INTEGER, frames BLOB
    )""",
    "TABLE lost_marks (mark INTEGER PRIMARY KEY)",
    """TRIGGER delete_mark_state AFTER DELETE ON marks BEGIN
        DELETE FROM anchors WHERE mark = old.rowid;
        DELETE FROM lost_marks WHERE mark = old.rowid;
    END""",
]
JUDGMENT_SCHEMA = DatabaseSchema(
    definitions=[*TABLES, *VERSION_3_TABLES],
    first_version=2,
    migrations=[lambda database: database.create_objects(VERSION_3_TABLES)],
)
MANUAL_REPAIR_ADVICE = "restore it from a backup, or delete it"
COLUMNS = "rowid, term, path, digest, duration_s, channel, start, finish, is_right"
DURATION_TOLERANCE_S = 0.1  # a retagged or re-encoded file keeps its duration, and so its marks
NO_DURATION_S = -1.0  # matches no file's duration, so the row applies only to its own digest
MIX_ONLY_CHANNEL = -1  # of a mark on the mix, which applies only while the index has the mix


class UnknownTermError(OptionError):
    """The term has no marks."""


class TermExistsError(OptionError):
    """The new name of a term is that of another term."""


@dataclass(frozen=True)
class MarkRow:
    """A row of the table `marks`."""

    id: int
    term: str
    path: bytes
    digest: str
    duration_s: float
    channel: int
    start: float
    end: float
    is_right: bool

    def get_channel(self, *, is_mixed: bool) -> int | None:
        """Return the channel in the index's current channel mode, or None if it is unknown."""
        if is_mixed:
            return 0
        return None if self.channel == MIX_ONLY_CHANNEL else self.channel


def read_marks(reader: IndexReader, term: str | None = None) -> list[Mark]:
    """Return the marks of `term`, or of all terms, in indexed recordings, the oldest first."""
    if not path_exists(reader.directory / MARKS_FILE):
        return []
    with _open_marks(reader) as database:
        return _select_current(_resolve_rows(reader, read_rows(database, term)))


def put_mark(reader: IndexReader, mark: Mark, *, is_withdrawn: bool = False) -> None:
    """Replace the term's marks on the span of `mark`. With `is_withdrawn`, only delete them."""
    term = _validate_term(mark.term)
    if not (entry := reader.find_entry_at(mark.path)):
        raise InputError(mark.path, "is not in the index")
    if not (0 <= mark.start < mark.end and mark.start < entry.duration_s and mark.channel >= 0):
        raise InputError(
            mark.path,
            f"has no span {mark.start:g}-{mark.end:g} s on channel {mark.channel} to mark; "
            f"its duration is {entry.duration_s:g} s",
        )
    span = Path(reader.locate_file(entry)), mark.channel, mark.start, mark.end
    with edit_marks(reader) as database:
        existing = _resolve_rows(reader, read_rows(database, term))
        replaced = [previous for _, previous in existing if previous.covers_span(*span)]
        # Rows that a replaced mark superseded are deleted too, or they would apply again.
        _delete_rows(
            database, [row for row, previous in existing if _is_covered(previous, replaced)]
        )
        if not is_withdrawn:
            source = os.fsencode(entry.real_path), entry.digest, entry.duration_s
            spelling = existing[0][1].term if existing else term
            channel = MIX_ONLY_CHANNEL if entry.is_mixed else mark.channel
            values = spelling, *source, channel, mark.start, mark.end, mark.is_right
            database.execute("INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *values)
        _delete_unused_clips(database)


def rename_term(reader: IndexReader, term: str, new_term: str, *, merge: bool = False) -> None:
    """Give all marks of `term` the name `new_term`, in one transaction.

    Another term of that name is an error, unless `merge` is set. Where both terms have a mark on
    one span, the newer mark counts.
    """
    new_term = _validate_term(new_term)
    with edit_marks(reader) as database:
        rows, key, new_key = _require_rows(database, term), fold_term(term), fold_term(new_term)
        existing = _resolve_rows(reader, read_rows(database, new_term)) if key != new_key else []
        if existing and not merge:
            raise TermExistsError(f'the term "{new_term}" exists; set merge to combine the two')
        spelling = existing[0][1].term if existing else new_term
        for row in rows:
            database.execute("UPDATE marks SET term = ? WHERE rowid = ?", spelling, row.id)
        database.execute("UPDATE clips SET term_key = ? WHERE term_key = ?", new_key, key)


def delete_term(reader: IndexReader, term: str) -> None:
    """Delete all marks of `term`, including those of recordings that the index no longer has."""
    with edit_marks(reader) as database:
        _delete_rows(database, _require_rows(database, term))
        _delete_unused_clips(database)


def put_clip_term(reader: IndexReader, digest: str, term: str) -> None:
    """Record that the hits of the query clip with `digest` are marked under `term`."""
    with edit_marks(reader) as database:
        database.execute("REPLACE INTO clips VALUES (?, ?)", digest, fold_term(term))


def find_clip_term(reader: IndexReader, digest: str) -> str | None:
    """Return the term that `put_clip_term` recorded for `digest`, if it still has marks."""
    if not path_exists(reader.directory / MARKS_FILE):
        return None
    with _open_marks(reader) as database:
        query = "SELECT term_key FROM clips WHERE digest = ?"
        key = database.fetch_value(query, digest)
    return next((mark.term for mark in read_marks(reader, key)), None) if key else None


def update_mark_sources(reader: IndexReader) -> None:
    """Store each mark's current path and digest, so that it survives another edit or move."""
    if path_exists(reader.directory / MARKS_FILE):
        with edit_marks(reader) as database:
            sources = database.execute("SELECT DISTINCT path, digest, duration_s FROM marks")
            for path, digest, duration_s in sources:
                entry = find_entry(reader, os.fsdecode(path), digest, duration_s)
                current = (os.fsencode(entry.real_path), entry.digest) if entry else (path, digest)
                if current != (path, digest):
                    query = "UPDATE marks SET path = ?, digest = ? WHERE path = ? AND digest = ?"
                    database.execute(query, *current, path, digest)


def delete_judgments(reader: IndexReader, path_prefix: str | None = None) -> bool:
    """Delete the judgments of denylisted files, or of files under `path_prefix` if it is given.

    Judgments whose audio is still indexed are kept. Returns True if any row was deleted.
    """
    if not path_exists(reader.directory / MARKS_FILE):
        return False
    with edit_marks(reader) as database:
        for path, digest in database.execute("SELECT DISTINCT path, digest FROM marks"):
            real_path = os.fsdecode(path)
            is_selected = (
                Path(real_path).is_relative_to(path_prefix)
                if path_prefix
                else reader.denylist.has_entry(real_path, digest)
            )
            if is_selected and not reader.catalog.find_entries_by_digest(digest):
                database.execute("DELETE FROM marks WHERE path = ? AND digest = ?", path, digest)
        _delete_unused_clips(database)
        return bool(database.change_count)


def read_rows(database: Database, term: str | None = None) -> list[MarkRow]:
    """Return the rows of `term` in any spelling, or of all terms, the oldest first."""
    rows = list(map(_parse_row, database.execute(f"SELECT {COLUMNS} FROM marks ORDER BY rowid")))
    fold_cached = cache(fold_term)
    return [row for row in rows if term is None or fold_cached(row.term) == fold_cached(term)]


def read_file_rows(database: Database, path: bytes, digest: str) -> list[MarkRow]:
    """Return the rows that are stored with both `path` and `digest`, the oldest first."""
    query = f"SELECT {COLUMNS} FROM marks WHERE path = ? AND digest = ? ORDER BY rowid"
    return list(map(_parse_row, database.execute(query, path, digest)))


def read_indexed_rows(reader: IndexReader) -> list[tuple[MarkRow, CatalogEntry]]:
    """Return each row whose recording is indexed, with that recording's entry."""
    if not path_exists(reader.directory / MARKS_FILE):
        return []
    with _open_marks(reader) as database:
        return _attach_entries(reader, read_rows(database))


def has_pending_relocations(reader: IndexReader) -> bool:
    """Return whether any mark has a saved anchor or is lost. This needs no write access."""
    query = "SELECT 1 FROM anchors UNION ALL SELECT 1 FROM lost_marks LIMIT 1"
    with _open_marks(reader) as database:
        return bool(database.execute(query))


def update_row(database: Database, row: MarkRow) -> None:
    source = row.path, row.digest, row.duration_s
    values = row.id, row.term, *source, row.channel, row.start, row.end, row.is_right
    database.execute(f"REPLACE INTO marks ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *values)


@contextmanager
def edit_marks(reader: IndexReader) -> Iterator[Database]:
    """Open the marks file, which is created if needed, for one write transaction."""
    with _open_marks(reader, read_only=False) as database, database.transaction("IMMEDIATE"):
        yield database


def find_entry(
    reader: IndexReader, real_path: str, digest: str, duration_s: float
) -> CatalogEntry | None:
    """Return an entry with `digest` at any path, or else one with `real_path` and `duration_s`."""
    entry = reader.catalog.get_entry(real_path)
    if entry and entry.digest == digest:
        return entry
    if copies := reader.catalog.find_entries_by_digest(digest):
        return copies[0]
    if entry and abs(entry.duration_s - duration_s) < DURATION_TOLERANCE_S:
        return entry
    return None


@contextmanager
def _open_marks(reader: IndexReader, *, read_only: bool = True) -> Iterator[Database]:
    path = reader.directory / MARKS_FILE
    try:
        with closing(open_database(path, JUDGMENT_SCHEMA, read_only=read_only)) as database:
            yield database
    except CorruptIndexError as error:
        raise IndexAccessError(f"{path}: is damaged; {MANUAL_REPAIR_ADVICE}") from error


def _parse_row(values: Sequence[Any]) -> MarkRow:
    """Convert the values of COLUMNS."""
    row_id, term, path, digest, duration_s, channel, start, end, is_right = values
    return MarkRow(
        id=row_id,
        term=term,
        path=path,
        digest=digest,
        duration_s=duration_s,
        channel=channel,
        start=start,
        end=end,
        is_right=is_right,
    )


def _attach_entries(
    reader: IndexReader, rows: Iterable[MarkRow]
) -> list[tuple[MarkRow, CatalogEntry]]:
    find_cached = cache(partial(find_entry, reader))
    return [
        (row, entry)
        for row in rows
        if (entry := find_cached(os.fsdecode(row.path), row.digest, row.duration_s))
    ]


def _resolve_rows(reader: IndexReader, rows: Iterable[MarkRow]) -> list[tuple[MarkRow, Mark]]:
    """Pair each row that applies to an indexed recording with its `Mark`."""
    spellings: dict[str, str] = {}
    resolved = []
    for row, entry in _attach_entries(reader, rows):
        if (channel := row.get_channel(is_mixed=entry.is_mixed)) is not None:
            term = spellings.setdefault(fold_term(row.term), row.term)
            mark = Mark(
                term,
                Path(reader.locate_file(entry)),
                channel,
                row.start,
                row.end,
                bool(row.is_right),
            )
            resolved.append((row, mark))
    return resolved


def _select_current(resolved: list[tuple[MarkRow, Mark]]) -> list[Mark]:
    """Keep the newest mark of each term and span. In a mix, a channel marked right prevails."""
    newest: list[tuple[MarkRow, Mark]] = []
    by_channel = defaultdict[tuple[str, Path, int], list[Mark]](list)
    for row, mark in reversed(resolved):
        if not _is_covered(mark, newer := by_channel[mark.term, mark.path, row.channel]):
            newer.append(mark)
            newest.append((row, mark))
    current: dict[int, Mark] = {}
    by_file = defaultdict[tuple[str, Path], list[Mark]](list)
    for row, mark in sorted(newest, key=lambda pair: not pair[1].is_right):
        if not _is_covered(mark, preferred := by_file[mark.term, mark.path]):
            preferred.append(mark)
            current[row.id] = mark
    return [current[row_id] for row_id in sorted(current)]


def _is_covered(mark: Mark, others: Iterable[Mark]) -> bool:
    return any(other.covers_span(mark.path, mark.channel, mark.start, mark.end) for other in others)


def _require_rows(database: Database, term: str) -> list[MarkRow]:
    if not (rows := read_rows(database, term)):
        raise UnknownTermError(f'the term "{term}" has no marks')
    return rows


def _delete_rows(database: Database, rows: Iterable[MarkRow]) -> None:
    for row in rows:
        database.execute("DELETE FROM marks WHERE rowid = ?", row.id)


def _delete_unused_clips(database: Database) -> None:
    """Delete the clips of terms without marks, whose names must not remain in the file."""
    used_keys = {fold_term(term) for (term,) in database.execute("SELECT DISTINCT term FROM marks")}
    for key in {key for (key,) in database.execute("SELECT term_key FROM clips")} - used_keys:
        database.execute("DELETE FROM clips WHERE term_key = ?", key)


def _validate_term(term: str) -> str:
    if not (normalized := normalize_term(term)):
        raise OptionError(f"term must not be blank, got {term!r}")
    return normalized
