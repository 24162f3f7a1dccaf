"""The stores of an index, and the maintenance that applies to all of them.

To add a store, implement `StoreManager` and add an instance to `STORES`.
"""

import shutil
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Protocol

from speechseq.errors import CorruptIndexError, IndexAccessError
from speechseq.filesystem.paths import path_exists
from speechseq.index.catalog import ShardEntry
from speechseq.index.catalog_schema import CATALOG_SCHEMA
from speechseq.index.database import Database, DatabaseSchema
from speechseq.index.judgment_relocation import complete_relocation
from speechseq.index.judgments import (
    JUDGMENT_SCHEMA,
    MANUAL_REPAIR_ADVICE,
    delete_judgments,
    update_mark_sources,
)
from speechseq.index.layout import (
    CORRUPTION_FLAG_FILE,
    IS_ERASING,
    IS_RESETTING_MODEL,
    MARKS_FILE,
    MODEL_FILE,
    STAGING_DIRECTORY,
    TRANSCRIPTS_FILE,
    TRANSCRIPTS_FLAG_FILE,
    find_checksum_mismatches,
)
from speechseq.index.provenance import MODEL_SCHEMA, is_trained_on_removed_audio
from speechseq.index.reader import IndexReader
from speechseq.index.repair import find_corrupt_shards, repair_transcripts, salvage_shard
from speechseq.index.schema import Schema
from speechseq.index.transcripts import TRANSCRIPT_SCHEMA
from speechseq.index.writer import IndexWriter
from speechseq.progress import escape_unprintable, get_console, iter_with_progress


class StoreManager(Protocol):
    """Maintains one store of an index. Its files may be absent; every method is idempotent."""

    @property
    def schema(self) -> Schema[Any]:
        """The version and migrations that the store applies when it opens its files."""

    def check(self, reader: IndexReader) -> list[Path]:
        """Verify every byte. Return the corrupt files, and flag them for `repair`."""

    def repair(self, writer: IndexWriter) -> None:
        """Recover from flagged corruption and from a killed writer. Called when a writer opens."""

    def erase(self, writer: IndexWriter) -> bool:
        """Erase what derives from removed recordings. Return False if some of it remains."""

    def synchronize(self, writer: IndexWriter) -> None:
        """Follow moved and replaced files. Called before and after a writer's work."""


class ModelManager:
    """The index's model, which `adapt` may have trained on its recordings."""

    schema = MODEL_SCHEMA

    def check(self, reader: IndexReader) -> list[Path]:
        try:
            reader.reload_weights()
        except CorruptIndexError:
            return [reader.directory / MODEL_FILE]
        return []

    def repair(self, writer: IndexWriter) -> None:
        if path_exists(writer.reader.directory / STAGING_DIRECTORY):
            writer.install_model()

    def erase(self, writer: IndexWriter) -> bool:
        """Abort an unfinished model swap, and request a reset, which has to decode audio."""
        if path_exists(writer.reader.directory / STAGING_DIRECTORY):
            shutil.rmtree(writer.reader.directory / STAGING_DIRECTORY)
        if is_trained_on_removed_audio(writer.reader):
            writer.catalog.set_metadata(IS_RESETTING_MODEL, True)
        return True

    def synchronize(self, writer: IndexWriter) -> None:
        """Do nothing: the model identifies its training files by their digests."""


class TranscriptManager:
    """The `TranscriptStore`."""

    schema = TRANSCRIPT_SCHEMA

    def check(self, reader: IndexReader) -> list[Path]:
        if corrupt_paths := check_database(reader.directory / TRANSCRIPTS_FILE, self.schema):
            flag_corruption(reader.directory / TRANSCRIPTS_FLAG_FILE)
        return corrupt_paths

    def repair(self, writer: IndexWriter) -> None:
        repair_transcripts(writer.reader)

    def erase(self, writer: IndexWriter) -> bool:
        with writer.reader.open_transcripts(read_only=False) as transcripts:
            if transcripts:
                transcripts.erase_removed(writer.catalog, writer.reader.denylist)
        return True

    def synchronize(self, writer: IndexWriter) -> None:
        writer.update_transcripts()


class ShardManager:
    """The catalog and the shards that it lists."""

    schema = CATALOG_SCHEMA

    def check(self, reader: IndexReader) -> list[Path]:
        entries = reader.catalog.list_shards()
        progress = iter_with_progress(entries, "Checking", len(entries))
        return [path for entry in progress for path in self._check_shard(reader, entry)]

    def repair(self, writer: IndexWriter) -> None:
        writer.delete_orphan_shards()
        entries = writer.catalog.list_shards()
        for entry in find_corrupt_shards(writer.reader, entries, verify_crc=False):
            salvage_shard(writer.reader, entry, writer.model, writer.threads)

    def erase(self, writer: IndexWriter) -> bool:
        for entry in writer.catalog.list_shards():
            if entry.tombstoned_ids:
                writer.rewrite_shards([entry])
        return not writer.delete_orphan_shards()

    def synchronize(self, writer: IndexWriter) -> None:
        """Do nothing: shards change in the same transactions as the catalog."""

    def _check_shard(self, reader: IndexReader, entry: ShardEntry) -> list[Path]:
        directory = reader.get_shard_directory(entry.name)
        names = find_checksum_mismatches(directory, entry.checksums, verify_crc=True)
        if not names or entry.name not in {
            current.name for current in reader.catalog.list_shards()
        }:
            with suppress(OSError):  # the user restored it, or a writer has merged it meanwhile
                (directory / CORRUPTION_FLAG_FILE).unlink()
            return []
        flag_corruption(directory / CORRUPTION_FLAG_FILE)
        return [directory / name for name in names]


class JudgmentManager:
    """The user's relevance judgments (marks)."""

    schema = JUDGMENT_SCHEMA

    def check(self, reader: IndexReader) -> list[Path]:
        if corrupt_paths := check_database(path := reader.directory / MARKS_FILE, self.schema):
            get_console().print(
                f"{escape_unprintable(path)} cannot be repaired; {MANUAL_REPAIR_ADVICE}"
            )
        return corrupt_paths

    def repair(self, writer: IndexWriter) -> None:
        """Do nothing: judgments cannot be recomputed, so a corrupt file is left to the user."""

    def erase(self, writer: IndexWriter) -> bool:
        delete_judgments(writer.reader)
        return True

    def synchronize(self, writer: IndexWriter) -> None:
        with suppress(IndexAccessError):  # readers of the judgments report corruption
            complete_relocation(writer.reader)
            update_mark_sources(writer.reader)


# The model precedes the shards, whose repair uses it. So do the transcripts, because their repair
# keeps only those of listed files, and a shard's repair may drop files.
STORES: Sequence[StoreManager] = (
    ModelManager(),
    TranscriptManager(),
    ShardManager(),
    JudgmentManager(),
)


def check_stores(reader: IndexReader) -> list[Path]:
    """Return the corrupt files. Raise `CorruptIndexError` if the catalog is corrupt."""
    reader.database.check_integrity()
    return [path for store in STORES for path in store.check(reader)]


def repair_stores(writer: IndexWriter) -> None:
    for store in STORES:
        store.repair(writer)


def erase_removed_data(writer: IndexWriter) -> None:
    """Complete a pending removal. It stays pending until every store has erased its part."""
    if writer.catalog.get_metadata(IS_ERASING):
        writer.back_up_catalog()  # the previous backup lists the removed files
        results = [store.erase(writer) for store in STORES]
        writer.catalog.set_metadata(IS_ERASING, not all(results))


def synchronize_stores(writer: IndexWriter) -> None:
    for store in STORES:
        store.synchronize(writer)


def check_database(path: Path, schema: DatabaseSchema) -> list[Path]:
    """Return `[path]` if that SQLite file exists and is corrupt."""
    try:
        if path_exists(path):
            with closing(Database(path, schema)) as database:
                database.check_integrity()
    except CorruptIndexError:
        return [path]
    return []


def flag_corruption(flag_path: Path) -> None:
    """Create `flag_path`, which tells the next writer to repair the data."""
    with suppress(OSError):  # a read-only index cannot be repaired either
        flag_path.touch()
