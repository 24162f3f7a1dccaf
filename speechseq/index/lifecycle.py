"""Opening an index for writing: locking, creation, crash recovery and the final commit."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from speechseq.errors import IndexAccessError, format_unwritable_error
from speechseq.filesystem.atomic import replace_atomically, write_atomically
from speechseq.filesystem.paths import path_exists
from speechseq.index.catalog import Catalog
from speechseq.index.catalog_schema import CATALOG_SCHEMA
from speechseq.index.database import Database
from speechseq.index.layout import (
    CATALOG_BACKUP_FILE,
    CATALOG_FILE,
    LOCK_FILE,
    MODEL_FILE,
    SHARDS_DIRECTORY,
    STAGING_DIRECTORY,
)
from speechseq.index.repair import open_or_restore, restore_model
from speechseq.index.stores import erase_removed_data, repair_stores, synchronize_stores
from speechseq.index.writer import IndexWriter
from speechseq.models.checkpoint import SEARCH_WEIGHTS, Weights, load_search_weights


@contextmanager
def open_writer(
    directory: Path, weights: Path | None = None, threads: int = 1
) -> Iterator[IndexWriter]:
    """Lock the index in `directory` and yield its writer.

    A missing index is created with a copy of `weights`, by default the shipped model. An existing
    index must have been made with `weights`, if they are given.
    """
    requested_weights = load_search_weights(weights or SEARCH_WEIGHTS)
    is_index = _contains_any(directory, CATALOG_FILE, CATALOG_BACKUP_FILE, LOCK_FILE)
    if not is_index and _contains_any(directory, MODEL_FILE, SHARDS_DIRECTORY, STAGING_DIRECTORY):
        raise IndexAccessError(
            f"{directory}: is not an index, but contains {MODEL_FILE}, {SHARDS_DIRECTORY} or "
            f"{STAGING_DIRECTORY}, which an index would overwrite"
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise IndexAccessError(f"{directory}: another process is writing to this index") from error
    except OSError as error:
        raise IndexAccessError(format_unwritable_error(directory, error)) from error
    with lock:
        if not _contains_any(directory, CATALOG_FILE, CATALOG_BACKUP_FILE, SHARDS_DIRECTORY):
            _create_index(directory, requested_weights)
        reader = open_or_restore(directory)
        with closing(reader.database):
            restore_model(reader, requested_weights)
            if weights and requested_weights.digest != reader.weights.digest:
                raise IndexAccessError(f"{directory}: was made with other weights than {weights}")
            writer = IndexWriter(reader, threads)
            try:
                repair_stores(writer)
                erase_removed_data(writer)  # first, or a moved copy could inherit removed data
                _update_location(writer)
                synchronize_stores(writer)
                try:
                    yield writer
                finally:  # on Ctrl-C too, so that the finished files are kept
                    writer.commit()
                    synchronize_stores(writer)
                writer.merge_shards()
            finally:
                writer.delete_orphan_shards()
                if reader.database.change_count:
                    writer.back_up_catalog(best_effort=True)


def _contains_any(directory: Path, *names: str) -> bool:
    return any(path_exists(directory / name) for name in names)


def _create_index(directory: Path, weights: Weights) -> None:
    write_atomically(directory / MODEL_FILE, weights.path.read_bytes())
    with (
        replace_atomically(directory / CATALOG_FILE) as temporary_path,
        closing(Database(temporary_path, CATALOG_SCHEMA, create=True)) as database,
    ):
        Catalog(database).set_metadata("model", weights.digest)


def _update_location(writer: IndexWriter) -> None:
    """Store the index's current path, and the new paths of the files that moved with it."""
    reader, catalog = writer.reader, writer.catalog
    if catalog.get_metadata("home") and not reader.has_moved:
        return
    moved = [
        (entry, path)
        for entry in (catalog.list_entries() if reader.has_moved else [])
        if (path := reader.locate_file(entry)) != entry.real_path and not catalog.get_entry(path)
    ]
    with writer.transaction():
        catalog.update_files(
            [(replace(entry.file, real_path=path), entry.recording_id) for entry, path in moved],
            [entry.real_path for entry, _ in moved],
        )
        catalog.set_metadata("home", os.fsencode(reader.directory))
        catalog.set_metadata("model", reader.weights.digest)
    reader.last_index_path = str(reader.directory)
