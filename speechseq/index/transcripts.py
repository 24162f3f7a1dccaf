"""An index's transcripts, and the FTS5 table of their terms.

They are stored in a separate file, which acoustic search never opens. They are keyed by the content
of a recording, so they survive moves and reindexing. The `digest` columns hold transcript keys; see
`transcript_keys`.
"""

import json
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from speechseq.core.transcript import Segment, Transcript, Word
from speechseq.errors import CorruptIndexError
from speechseq.filesystem.atomic import replace_atomically
from speechseq.index.catalog import Catalog, CatalogEntry
from speechseq.index.database import Database, DatabaseSchema, open_database
from speechseq.index.denylist import Denylist
from speechseq.index.redaction import redact_segments
from speechseq.index.transcript_keys import (
    KEY_SEPARATOR,
    Owner,
    assign_keys,
    get_digest,
    match_owners,
)
from speechseq.limits import MAX_PHRASE_TERMS
from speechseq.text.tokenization import extract_terms, strip_diacritics

TABLES = [
    """TABLE transcripts (
        id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, source TEXT NOT NULL,
        content TEXT NOT NULL, recognised TEXT
    )""",
    "TABLE languages (code TEXT PRIMARY KEY)",
    """VIRTUAL TABLE passages USING fts5(
        terms, channel UNINDEXED, start UNINDEXED, finish UNINDEXED, units UNINDEXED,
        tokenize = ascii, columnsize = 0
    )""",
]
# Files of version 2 differ in which of these they have.
VERSION_3_TABLES = [
    """TABLE IF NOT EXISTS letters (
        digest TEXT NOT NULL, channel INTEGER NOT NULL, steps BLOB NOT NULL
    )""",
    "INDEX IF NOT EXISTS letters_by_digest ON letters (digest)",
    """TABLE IF NOT EXISTS owners (
        transcript TEXT PRIMARY KEY, path BLOB NOT NULL, modified_ns INTEGER NOT NULL
    )""",
    "INDEX IF NOT EXISTS owners_by_path ON owners (path)",
    "TABLE IF NOT EXISTS pending_purges (transcript TEXT PRIMARY KEY)",
]
POSTERIOR_BATCH_ROWS = 500  # a few hours of audio
TEXT_CHUNK_TERMS = 256  # each chunk also repeats the next MAX_PHRASE_TERMS terms
ROWS_PER_TRANSCRIPT = 1 << 24
type Tracks = Sequence[Sequence[Segment]]  # a phrase may cross the segments of one track


class TimedTerm(NamedTuple):
    """A term, with the time of its word or, if words have no times, of its segment."""

    term: str
    start: float
    end: float
    confidence: float


class TextChunk(NamedTuple):
    """One FTS5 row: consecutive terms of one channel of the transcript with `key`."""

    key: str
    channel: int
    terms: list[TimedTerm]


class StoredPosteriors(NamedTuple):
    """The compressed CTC log posteriors of one audio chunk."""

    key: str
    channel: int
    payload: bytes


def _add_owners_and_redact(database: Database) -> None:
    """Version 2 to 3, which no longer keeps the text that a correction deleted."""
    database.create_objects(VERSION_3_TABLES)
    for (key,) in database.execute("SELECT digest FROM transcripts WHERE recognised NOT NULL"):
        query = "SELECT content, recognised FROM transcripts WHERE digest = ?"
        tracks, recognized = map(_parse_tracks, database.execute(query, key)[0])
        redacted = _serialize_tracks([redact_segments(next(iter(recognized), []), tracks)])
        database.execute("UPDATE transcripts SET recognised = ? WHERE digest = ?", redacted, key)
    database.execute("REPLACE INTO pending_purges VALUES ('')")


TRANSCRIPT_SCHEMA = DatabaseSchema(
    definitions=[*TABLES, *VERSION_3_TABLES], first_version=2, migrations=[_add_owners_and_redact]
)


class TranscriptStore:
    """A connection to an index's transcripts, their full-text index and CTC posteriors."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        """Unless `read_only` is set, a missing file is created and an outdated one is migrated."""
        self.database = open_database(path, TRANSCRIPT_SCHEMA, read_only=read_only)
        self._execute, self._fetch_value = self.database.execute, self.database.fetch_value

    def list_keys(self) -> list[str]:
        return [key for (key,) in self._execute("SELECT digest FROM transcripts")]

    def get_owners(self, digest: str) -> dict[str, Owner | None]:
        """Map the key of each transcript of the content `digest` to its owner, if it has one."""
        bounds = digest, f"{digest}{KEY_SEPARATOR}~"
        query = "SELECT digest FROM transcripts WHERE digest BETWEEN ? AND ? ORDER BY digest"
        owners: dict[str, Owner | None] = {key: None for (key,) in self._execute(query, *bounds)}
        query = "SELECT * FROM owners WHERE transcript BETWEEN ? AND ?"
        for key, path, modified_ns in self._execute(query, *bounds):
            owners[key] = Owner(real_path=os.fsdecode(path), modified_ns=modified_ns)
        return owners

    def find_keys(self, copies: Sequence[CatalogEntry]) -> dict[str, str]:
        """Map each path of `copies`, all the files with one digest, to its transcript's key."""
        return assign_keys(_to_owners(copies), self.get_owners(copies[0].digest)) if copies else {}

    def find_key(self, catalog: Catalog, real_path: str, digest: str) -> str:
        """Return the key of a file's transcript, or `digest` if it has none yet."""
        if len(owners := self.get_owners(digest)) < 2:
            return next(iter(owners), digest)
        return self.find_keys(catalog.find_entries_by_digest(digest)).get(real_path, digest)

    def choose_import_key(self, real_path: str, digest: str) -> str:
        """Return the key that the file owns, else one without an owner, else a new one."""
        owners = self.get_owners(digest)
        keys = {owner and owner.real_path: key for key, owner in owners.items()}
        new_key = f"{digest}{KEY_SEPARATOR}{uuid.uuid4().hex}" if owners else digest
        return keys.get(real_path) or keys.get(None) or new_key

    def set_owner(self, key: str, owner: Owner) -> None:
        row = key, os.fsencode(owner.real_path), owner.modified_ns
        self._execute("REPLACE INTO owners VALUES (?, ?, ?)", *row)

    def update_owners(self, catalog: Catalog) -> None:
        """Record the current path of each owner that was moved or renamed."""
        with self.database.transaction("IMMEDIATE"):
            for key, path, modified_ns in self._execute("SELECT * FROM owners"):
                digest, entry = get_digest(key), catalog.get_entry(os.fsdecode(path))
                if not entry or (entry.digest, entry.modified_ns) != (digest, modified_ns):
                    files = _to_owners(catalog.find_entries_by_digest(digest))
                    if owner := match_owners(files, self.get_owners(digest)).get(key):
                        self.set_owner(key, owner)

    def list_languages(self) -> list[str]:
        return [code for (code,) in self._execute("SELECT code FROM languages")]

    def get_source(self, key: str) -> str:
        """Return the stored form of the `TranscriptSource`, which is empty for an unknown `key`."""
        return str(self._fetch_value("SELECT source FROM transcripts WHERE digest = ?", key) or "")

    def read_tracks(self, key: str) -> list[list[Segment]]:
        return _parse_tracks(
            self._fetch_value("SELECT content FROM transcripts WHERE digest = ?", key)
        )

    def read_recognized_segments(self, key: str) -> list[Segment]:
        """Return the recognizer's output. After an import it is redacted, and times corrections."""
        query = "SELECT coalesce(recognised, content) FROM transcripts WHERE digest = ?"
        return next(iter(_parse_tracks(self._fetch_value(query, key))), [])

    def put_transcript(
        self,
        key: str,
        source: str,
        tracks: Tracks,
        recognized: Sequence[Segment] = (),
        posteriors: Sequence[StoredPosteriors] = (),
        owner: Owner | None = None,
    ) -> None:
        """Store a transcript. The terms of the one that it replaces stay until `purge_terms`."""
        row = (
            key,
            source,
            _serialize_tracks(tracks),
            None
            if [recognized] == tracks
            else _serialize_tracks([redact_segments(recognized, tracks)]),
        )
        with self.database.transaction("IMMEDIATE"):
            self._delete_rows(key)
            if owner:
                self.set_owner(key, owner)
            self._execute("INSERT INTO transcripts VALUES (NULL, ?, ?, ?, ?)", *row)
            first_row_id = self._fetch_value("SELECT last_insert_rowid()") * ROWS_PER_TRANSCRIPT
            query = """INSERT INTO passages (rowid, terms, channel, start, finish, units)
                VALUES (?, ?, ?, ?, ?, ?)"""
            for row_id, (channel, timed_terms) in enumerate(_split_chunks(tracks), first_row_id):
                text = " ".join(strip_diacritics(timed_term.term) for timed_term in timed_terms)
                times = timed_terms[0].start, max(timed_term.end for timed_term in timed_terms)
                self._execute(query, row_id, text, channel, *times, _serialize_terms(timed_terms))
            for code in {segment.language for track in tracks for segment in track}:
                self._execute("INSERT OR IGNORE INTO languages VALUES (?)", code)
            for chunk in posteriors:
                values = chunk.key, chunk.channel, chunk.payload
                self._execute("INSERT INTO letters VALUES (?, ?, ?)", *values)

    def read_posteriors(self, key: str) -> list[StoredPosteriors]:
        rows = self._execute("SELECT channel, steps FROM letters WHERE digest = ?", key)
        return [
            StoredPosteriors(key=key, channel=channel, payload=payload) for channel, payload in rows
        ]

    def iterate_posterior_batches(self) -> Iterator[list[StoredPosteriors]]:
        """Yield the posteriors of all transcripts, POSTERIOR_BATCH_ROWS at a time."""
        query, last_row_id = (
            "SELECT rowid, * FROM letters WHERE rowid > ? ORDER BY rowid LIMIT ?",
            0,
        )
        while rows := self._execute(query, last_row_id, POSTERIOR_BATCH_ROWS):
            last_row_id = rows[-1][0]
            yield [
                StoredPosteriors(key=key, channel=channel, payload=payload)
                for _, key, channel, payload in rows
            ]

    def erase_transcripts(self, keys: Sequence[str]) -> None:
        with self.database.transaction("IMMEDIATE"):
            for key in keys:
                self._delete_rows(key)
                self._execute("DELETE FROM owners WHERE transcript = ?", key)
        self.purge_terms()

    def erase_removed(self, catalog: Catalog, denylist: Denylist) -> None:
        """Erase each transcript that no indexed file uses, or whose owner was removed."""
        keys = []
        for digest in set(map(get_digest, self.list_keys())):
            copies = catalog.find_entries_by_digest(digest)
            used_keys, paths = set(self.find_keys(copies).values()), {c.real_path for c in copies}
            keys += [
                key
                for key, owner in self.get_owners(digest).items()
                if key not in used_keys
                or (
                    owner
                    and owner.real_path not in paths
                    and denylist.has_entry(owner.real_path, digest)
                )
            ]
        self.erase_transcripts(keys)

    def erase_superseded(self, catalog: Catalog, real_path: str) -> None:
        """Erase the transcripts that were imported for earlier content of `real_path`."""
        rows = self._execute("SELECT transcript FROM owners WHERE path = ?", os.fsencode(real_path))
        if keys := [key for (key,) in rows if not catalog.find_entries_by_digest(get_digest(key))]:
            self.erase_transcripts(keys)

    def purge_terms(self) -> None:
        """Rewrite the FTS5 index if rows were deleted: it keeps their terms until then."""
        if self._fetch_value("SELECT true FROM pending_purges"):
            with self.database.transaction("IMMEDIATE"):
                self._execute("INSERT INTO passages (passages) VALUES ('optimize')")
                self._execute("DELETE FROM pending_purges")

    def find_chunks(self, phrases: Sequence[Sequence[str]]) -> Iterator[TextChunk]:
        """Return the chunks that contain any of `phrases`, ignoring diacritics."""
        # Terms consist of letters, digits and combining marks, so they need no escaping.
        query = " OR ".join(f'"{" ".join(map(strip_diacritics, phrase))}"' for phrase in phrases)
        rows = self._execute(
            "SELECT digest, channel, units FROM passages JOIN transcripts "
            "ON id = passages.rowid / ? WHERE passages MATCH ?",
            ROWS_PER_TRANSCRIPT,
            query,
        )
        return (TextChunk(key, channel, _parse_terms(stored)) for key, channel, stored in rows)

    def find_terms_at(self, key: str, channel: int, start: float, end: float) -> list[TimedTerm]:
        """Return the terms on `channel` that overlap the span from `start` to `end` seconds."""
        rows = self._execute(
            "SELECT units FROM passages WHERE rowid BETWEEN ? AND ? "
            "AND channel = ? AND start < ? AND finish > ?",
            *self._get_row_range(key),
            channel,
            end,
            start,
        )
        # The terms after TEXT_CHUNK_TERMS also begin the next chunk.
        timed_terms = (
            timed_term
            for (stored,) in rows
            for timed_term in _parse_terms(stored)[:TEXT_CHUNK_TERMS]
        )
        return [
            timed_term
            for timed_term in timed_terms
            if timed_term.start < end and start < timed_term.end
        ]

    def _get_row_range(self, key: str) -> tuple[int, int]:
        transcript_id = self._fetch_value("SELECT id FROM transcripts WHERE digest = ?", key) or 0
        return transcript_id * ROWS_PER_TRANSCRIPT, (transcript_id + 1) * ROWS_PER_TRANSCRIPT - 1

    def _delete_rows(self, key: str) -> None:
        self._execute(
            "REPLACE INTO pending_purges SELECT digest FROM transcripts WHERE digest = ?", key
        )
        self._execute("DELETE FROM letters WHERE digest = ?", key)
        self._execute("DELETE FROM passages WHERE rowid BETWEEN ? AND ?", *self._get_row_range(key))
        self._execute("DELETE FROM transcripts WHERE digest = ?", key)


def salvage_transcripts(path: Path, digests: Sequence[str]) -> None:
    """Rebuild the corrupt file at `path` from its readable transcripts of `digests`."""
    with (
        replace_atomically(path) as temporary_path,
        closing((rebuilt := TranscriptStore(temporary_path)).database),
        suppress(CorruptIndexError),
        closing((corrupt := TranscriptStore(path, read_only=True)).database),
    ):
        for digest in digests:
            owners: dict[str, Owner | None] = {digest: None}
            with suppress(CorruptIndexError):
                owners = corrupt.get_owners(digest)
            for key, owner in owners.items():
                with suppress(CorruptIndexError, LookupError, TypeError, ValueError):
                    if source := corrupt.get_source(key):
                        posteriors = []
                        with suppress(CorruptIndexError):
                            posteriors = corrupt.read_posteriors(key)
                        rebuilt.put_transcript(
                            key,
                            source,
                            corrupt.read_tracks(key),
                            corrupt.read_recognized_segments(key),
                            posteriors,
                            owner,
                        )


def _to_owners(entries: Sequence[CatalogEntry]) -> list[Owner]:
    return [Owner(entry.real_path, entry.modified_ns) for entry in entries]


def _split_chunks(tracks: Tracks) -> Iterator[tuple[int, list[TimedTerm]]]:
    for track in tracks:
        for channel, segments in groupby(
            sorted(track, key=lambda s: s.channel), lambda s: s.channel
        ):
            timed_terms = [
                TimedTerm(term, word.start, word.end, word.confidence)
                for segment in segments
                for word in _get_timed_words(segment)
                for term in extract_terms(word.word, segment.language)
            ]
            for start in range(0, len(timed_terms), TEXT_CHUNK_TERMS):
                yield channel, timed_terms[start : start + TEXT_CHUNK_TERMS + MAX_PHRASE_TERMS]


def _get_timed_words(segment: Segment) -> list[Word]:
    """Without word times, each word gets the times of `segment`."""
    return segment.words or [
        Word(text, segment.start, segment.end, 1) for text in segment.text.split()
    ]


def _serialize_tracks(tracks: Tracks) -> str:
    return json.dumps([Transcript(Path(), 0, list(track)).to_dict() for track in tracks])


def _parse_tracks(stored: str | None) -> list[list[Segment]]:
    return [Transcript.from_dict(track).segments for track in json.loads(stored or "[]")]


def _serialize_terms(timed_terms: Sequence[TimedTerm]) -> str:
    return json.dumps(
        [
            [timed_term.term, timed_term.start, timed_term.end, timed_term.confidence]
            for timed_term in timed_terms
        ]
    )


def _parse_terms(stored: str) -> list[TimedTerm]:
    return [
        TimedTerm(term=term, start=start, end=end, confidence=confidence)
        for term, start, end, confidence in json.loads(stored)
    ]
