"""Replacing the model of an index, which requires embedding every recording again.

STAGING_DIRECTORY holds the new model and each finished shard, so an interrupted run can resume.
Beside each shard is a JSON manifest, whose "recordings" are rows of
[recording ID, checksum under the old model, checksum under the new model, frame count].
"""

import json
import shutil
import uuid
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from speechseq.embedding.ivfpq import Quantizer
from speechseq.embedding.records import FRAMES_PER_HOUR, SegmentSpool
from speechseq.filesystem.atomic import fsync_directory, write_atomically
from speechseq.filesystem.paths import path_exists
from speechseq.index.layout import (
    MODEL_FILE,
    STAGING_DIRECTORY,
    find_checksum_mismatches,
    list_matching,
)
from speechseq.index.shard_writer import open_shard_writer
from speechseq.index.writer import IndexWriter
from speechseq.models.checkpoint import Weights, load_search_weights

SHARD_FRAMES = 2 * FRAMES_PER_HOUR  # about one minute of computation


class ModelSwap:
    """Call `begin`, then `add_recordings` until none is pending, then `commit`."""

    def __init__(self, writer: IndexWriter) -> None:
        self._writer, self._catalog = writer, writer.catalog
        self.directory = writer.reader.directory / STAGING_DIRECTORY

    @property
    def weights(self) -> Weights | None:
        """The staged model, or None if no swap is in progress."""
        path = self.directory / MODEL_FILE
        return load_search_weights(path) if path_exists(path) else None

    def abort(self) -> None:
        if path_exists(self.directory):
            shutil.rmtree(self.directory)

    def begin(self, weights: Path) -> None:
        """Discard any unfinished swap, and stage the model file `weights`."""
        self.abort()
        write_atomically(self.directory / MODEL_FILE, weights.read_bytes())

    def find_pending_recordings(self) -> set[int]:
        """Return the IDs of the recordings that the staged model has not embedded yet."""
        checksums = self._catalog.get_checksums()
        staged_ids = {
            recording_id
            for _, manifest in self._read_staged_shards()
            for recording_id, old_checksum, *_ in manifest["recordings"]
            if checksums.get(recording_id) == old_checksum
        }
        return checksums.keys() - staged_ids

    def add_recordings(
        self, recordings: Iterable[tuple[int, SegmentSpool]], quantizer: Quantizer
    ) -> None:
        """Write (recording ID, segments) pairs to staged shards of about SHARD_FRAMES each."""
        remaining, old_checksums = iter(recordings), self._catalog.get_checksums()
        for first in remaining:
            directory, rows = self.directory / uuid.uuid4().hex, []
            with open_shard_writer(directory, quantizer) as shard:
                for recording_id, segments in chain([first], remaining):
                    old_checksum = old_checksums[recording_id]
                    checksum = shard.add_recording(recording_id, segments)
                    rows.append([recording_id, old_checksum, checksum, segments.frame_count])
                    if shard.frame_count >= SHARD_FRAMES:
                        break
            manifest = {"recordings": rows, "checksums": shard.checksums}
            write_atomically(directory.with_suffix(".json"), json.dumps(manifest).encode())

    def commit(self) -> None:
        """Switch to the staged shards and model in one transaction. Recording IDs do not change."""
        writer, catalog, weights = self._writer, self._catalog, self.weights
        assert weights and not self.find_pending_recordings()
        checksums, staged_shards = catalog.get_checksums(), list(self._read_staged_shards())
        with writer.transaction():
            catalog.clear_shards()
            for directory, manifest in staged_shards:
                name, rows = directory.name, manifest["recordings"]
                directory.rename(target := writer.reader.get_shard_directory(name))
                fsync_directory(target.parent)
                catalog.add_shard(name, sum(row[-1] for row in rows), manifest["checksums"])
                for recording_id, old_checksum, checksum, frame_count in rows:
                    if checksums.get(recording_id) == old_checksum:
                        catalog.move_recording(recording_id, name, frame_count, checksum)
                    else:  # it was replaced while the swap was interrupted
                        catalog.add_tombstone(recording_id, name, frame_count)
            catalog.set_metadata("model", weights.digest)
        writer.install_model(sum(entry.frame_count for entry in catalog.list_shards()))

    def _read_staged_shards(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Yield the directory and the manifest of each complete shard."""
        for path in list_matching(self.directory, "*.json"):
            manifest, directory = json.loads(path.read_bytes()), path.with_suffix("")
            if not find_checksum_mismatches(directory, manifest["checksums"], verify_crc=False):
                yield directory, manifest
