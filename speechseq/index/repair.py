"""Repair of an index's corrupt files. Only the process that holds the writer's lock may call it."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from speechseq.errors import CorruptIndexError, ErrorCode, IndexAccessError, ModelError
from speechseq.filesystem.atomic import write_atomically
from speechseq.filesystem.paths import path_exists
from speechseq.index.catalog import ShardEntry
from speechseq.index.catalog_schema import CATALOG_SCHEMA
from speechseq.index.database import Database
from speechseq.index.layout import (
    CATALOG_BACKUP_FILE,
    CATALOG_FILE,
    CORRUPTION_FLAG_FILE,
    MODEL_BACKUP_FILE,
    MODEL_FILE,
    TRANSCRIPTS_FILE,
    TRANSCRIPTS_FLAG_FILE,
    find_checksum_mismatches,
)
from speechseq.index.raw_shard import compute_recording_checksum, read_raw_recordings
from speechseq.index.reader import IndexReader
from speechseq.models.checkpoint import Weights, load_search_weights
from speechseq.parallel import ordered_map
from speechseq.progress import escape_unprintable, get_console
lazy from speechseq.embedding.model import SearchModel
lazy from speechseq.index.shard_writer import add_shard
lazy from speechseq.index.transcripts import salvage_transcripts

DATA_LOST_MESSAGE = "its part of the index was damaged; index it again"


def open_or_restore(directory: Path) -> IndexReader:
    """Open the index, after replacing a corrupt catalog with its backup if necessary."""
    with suppress(CorruptIndexError):
        if not path_exists(directory / CORRUPTION_FLAG_FILE):
            return IndexReader(directory)
    catalog_path = directory / CATALOG_FILE
    try:
        with closing(Database(directory / CATALOG_BACKUP_FILE, CATALOG_SCHEMA)) as backup:
            backup.check_integrity()
            (directory / f"{CATALOG_FILE}-journal").unlink(missing_ok=True)
            backup.copy_to(catalog_path)
    except IndexAccessError as error:
        raise IndexAccessError(
            f"{directory}: its {CATALOG_FILE} is missing or damaged, and {CATALOG_BACKUP_FILE} "
            "cannot replace it; restore the directory from a backup, or create a new index"
        ) from error
    (directory / CORRUPTION_FLAG_FILE).unlink(missing_ok=True)
    get_console().print(f"Restored {escape_unprintable(catalog_path)} from {CATALOG_BACKUP_FILE}")
    return IndexReader(directory)


def restore_model(reader: IndexReader, fallback: Weights) -> None:
    """Replace a corrupt model with its backup or `fallback`, whichever has the catalog's digest."""
    try:
        reader.weights  # noqa: B018
    except CorruptIndexError as error:
        model_path, replacement = reader.directory / MODEL_FILE, fallback
        expected_digest = reader.catalog.get_metadata("model")
        with suppress(ModelError):
            backup = load_search_weights(reader.directory / MODEL_BACKUP_FILE)
            if backup.digest == expected_digest:
                replacement = backup
        if replacement.digest != expected_digest:
            raise IndexAccessError(
                f"{model_path}: is missing or damaged; pass a copy of it with --weights"
            ) from error
        write_atomically(model_path, replacement.path.read_bytes())


def repair_transcripts(reader: IndexReader) -> None:
    """Rebuild the transcript store from its readable rows, if a check has flagged it."""
    path, flag_path = reader.directory / TRANSCRIPTS_FILE, reader.directory / TRANSCRIPTS_FLAG_FILE
    if path_exists(flag_path):
        get_console().print(
            f"Repairing {escape_unprintable(path)}; pass --transcribe to recreate lost transcripts"
        )
        salvage_transcripts(path, sorted({entry.digest for entry in reader.catalog.list_entries()}))
        flag_path.unlink()


def find_corrupt_shards(
    reader: IndexReader, entries: Sequence[ShardEntry], *, verify_crc: bool
) -> list[ShardEntry]:
    """Return the `entries` that a check has flagged, or that fail `find_checksum_mismatches`."""
    return [
        entry
        for entry in entries
        if path_exists((directory := reader.get_shard_directory(entry.name)) / CORRUPTION_FLAG_FILE)
        or find_checksum_mismatches(directory, entry.checksums, verify_crc=verify_crc)
    ]


def salvage_shard(reader: IndexReader, entry: ShardEntry, model: SearchModel, threads: int) -> None:
    """Rebuild the shard from the recordings whose frames are intact. The others become failures."""
    catalog, directory = reader.catalog, reader.get_shard_directory(entry.name)
    unrecovered = catalog.get_checksums(entry.name)
    get_console().print(f"Repairing {escape_unprintable(directory)}")
    model.load_networks()
    with add_shard(reader, model.quantizer, [entry]) as shard:
        for recording_id, segments in read_raw_recordings(directory):
            if unrecovered.get(recording_id) == compute_recording_checksum(segments):
                del unrecovered[recording_id]
                embedded = ordered_map(
                    lambda segment: model.embed_packed_frames(*segment), segments, threads
                )
                shard.add_recording(recording_id, embedded)
        lost_files = [
            file
            for recording_id in unrecovered
            for file in catalog.list_recording_entries(recording_id)
        ]
        catalog.update_files(deleted_paths=[file.real_path for file in lost_files])
        for file in lost_files:
            catalog.set_failure(reader.locate_file(file), DATA_LOST_MESSAGE, ErrorCode.DATA_LOST)
