"""Provenance of an index's adapted model: the recordings that it was trained on."""

from collections.abc import Iterable
from typing import Any

from speechseq.filesystem.paths import path_exists
from speechseq.hashing import compute_digest
from speechseq.index.layout import MODEL_BACKUP_FILE, MODEL_FILE
from speechseq.index.reader import IndexReader
from speechseq.index.schema import Schema
from speechseq.models.checkpoint import SEARCH_WEIGHTS, load_search_weights

# A metadata key of the model file: [content digest, path digest] for each training file.
# None means that they are unknown, so the model counts as trained on every recording.
TRAINING_FILES = "adapted_on"
SCHEMA_VERSION = "adaptation_schema"  # the key for the version of MODEL_SCHEMA, if above 1


def _add_training_files(metadata: dict[str, Any]) -> None:
    """Version 1 to 2."""
    metadata.setdefault(TRAINING_FILES, None)


# Migrated only in memory: the catalog and the manifests identify the model by its digest.
MODEL_SCHEMA = Schema(migrations=[_add_training_files])


def read_model_settings(reader: IndexReader) -> dict[str, Any]:
    """Return the metadata of the index's model in the current version of MODEL_SCHEMA."""
    metadata = dict(reader.weights.metadata)
    version = metadata.get(SCHEMA_VERSION, MODEL_SCHEMA.first_version)
    MODEL_SCHEMA.check_version(reader.directory / MODEL_FILE, version)
    MODEL_SCHEMA.migrate(metadata, version)
    return metadata


def build_provenance(reader: IndexReader, recording_ids: Iterable[int]) -> dict[str, Any]:
    """Return the metadata to save with the index's model after training on `recording_ids`."""
    training_files = list_training_files(reader, recording_ids)
    return {SCHEMA_VERSION: MODEL_SCHEMA.version, TRAINING_FILES: training_files}


def has_shipped_model(reader: IndexReader) -> bool:
    return reader.weights.digest == load_search_weights(SEARCH_WEIGHTS).digest


def has_adapted_model(reader: IndexReader) -> bool:
    """Only `adapt` writes MODEL_BACKUP_FILE, so an index made with `--weights` has none."""
    return path_exists(reader.directory / MODEL_BACKUP_FILE) and not has_shipped_model(reader)


def list_training_files(
    reader: IndexReader, recording_ids: Iterable[int]
) -> list[list[str]] | None:
    """Return TRAINING_FILES for the index's model after further training on `recording_ids`."""
    previous_files = (
        read_model_settings(reader)[TRAINING_FILES] if has_adapted_model(reader) else []
    )
    if previous_files is None:
        return None
    entries = (
        entry
        for recording_id in recording_ids
        for entry in reader.catalog.list_recording_entries(recording_id)
    )
    pairs = {(entry.digest, compute_digest(entry.real_path)) for entry in entries}
    return [list(pair) for pair in sorted(pairs.union(map(tuple, previous_files)))]


def is_trained_on_removed_audio(reader: IndexReader) -> bool:
    """Return True if a training file was removed, or is indexed by neither content nor path."""
    if not has_adapted_model(reader):
        return False
    if (training_files := read_model_settings(reader)[TRAINING_FILES]) is None:
        return True
    entries = reader.catalog.list_entries()
    digests = {entry.digest for entry in entries} - {""}
    path_digests = {compute_digest(entry.real_path) for entry in entries}
    return any(
        reader.denylist.has_digest(digest) or not (digest in digests or path_digest in path_digests)
        for digest, path_digest in training_files
    )
