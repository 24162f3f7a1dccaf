"""Write access to an index: batched commits, and size-tiered merging of shards.

Each change is one catalog transaction, which commits after its data has been flushed to disk.
"""

import gc
import math
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path

from speechseq.embedding.records import FRAMES_PER_HOUR, EmbeddedRecording
from speechseq.errors import CorruptIndexError, IndexAccessError
from speechseq.filesystem.atomic import TEMPORARY_FILE_PATTERN, write_atomically
from speechseq.filesystem.paths import path_exists
from speechseq.index.catalog import CatalogEntry, ShardEntry
from speechseq.index.layout import (
    CATALOG_BACKUP_FILE,
    IS_ERASING,
    MODEL_BACKUP_FILE,
    MODEL_FILE,
    SHARDS_DIRECTORY,
    STAGING_DIRECTORY,
    list_matching,
)
from speechseq.index.reader import IndexReader
from speechseq.index.repair import find_corrupt_shards, salvage_shard
lazy from speechseq.embedding.model import SearchModel
lazy from speechseq.index.shard_writer import add_shard

COMMIT_INTERVAL_S = 10.0
MAX_PENDING_FRAMES = 8 * FRAMES_PER_HOUR

MERGE_WIDTH = 4  # the number of shards in one merge, and the size ratio between tiers
SMALLEST_TIER_FRAMES = FRAMES_PER_HOUR // 2
FULL_SHARD_FRAMES = 64 * FRAMES_PER_HOUR  # never merged again, which bounds a merge's memory
# A merge may cover this multiple of the frames that the run added: a tenth of the run's time.
MERGE_BUDGET_RATIO = 50
MIN_MERGE_BUDGET_FRAMES = 8 * FRAMES_PER_HOUR


def select_shards_to_merge(
    entries: Sequence[ShardEntry], added_frame_count: int
) -> list[ShardEntry]:
    """Return a shard that is at least half tombstones, or MERGE_WIDTH shards of one tier, or [].

    A merge that exceeds the budget for `added_frame_count` is postponed to a longer run, until its
    tier has twice MERGE_WIDTH shards.
    """
    tiers: dict[int, list[ShardEntry]] = {}
    for entry in entries:
        if 2 * entry.tombstoned_frame_count >= entry.frame_count:
            return [entry]
        if entry.frame_count < FULL_SHARD_FRAMES:
            level = int(math.log(max(1, entry.frame_count / SMALLEST_TIER_FRAMES), MERGE_WIDTH))
            tiers.setdefault(level, []).append(entry)
    budget_frames = max(MIN_MERGE_BUDGET_FRAMES, MERGE_BUDGET_RATIO * added_frame_count)
    for tier in tiers.values():
        is_within_budget = sum(entry.frame_count for entry in tier[:MERGE_WIDTH]) <= budget_frames
        if len(tier) >= (MERGE_WIDTH if is_within_budget else 2 * MERGE_WIDTH):
            return tier[:MERGE_WIDTH]
    return []


class IndexWriter:
    """The only writer of an index. Get one from `open_writer`, which holds the lock."""

    def __init__(self, reader: IndexReader, threads: int) -> None:
        self.reader, self.catalog, self.threads = reader, reader.catalog, threads
        self.on_commit: Callable[[Sequence[EmbeddedRecording]], None] = lambda _: None
        self._pending: list[EmbeddedRecording] = []
        self._vacated_entries: dict[str, Sequence[CatalogEntry]] = {}  # by the new real path
        self._pending_frame_count = self._added_frame_count = 0
        self._change_count_at_backup = -1
        self._last_commit_s = time.monotonic()

    @cached_property
    def model(self) -> SearchModel:
        return SearchModel(self.reader.weights, self.threads)

    def transaction(self) -> AbstractContextManager[None]:
        return self.reader.database.transaction("IMMEDIATE")

    def add_recording(self, embedded: EmbeddedRecording) -> None:
        """Queue `embedded`, and commit after MAX_PENDING_FRAMES or COMMIT_INTERVAL_S."""
        if embedded.model_digest != self.reader.weights.digest:
            raise IndexAccessError(
                f"{embedded.recording.path}: was embedded with another model than that of "
                f"{self.reader.directory}; run `embed` and `store` in one chain"
            )
        self._pending.append(embedded)
        self._pending_frame_count += embedded.segments.frame_count
        is_full = self._pending_frame_count >= MAX_PENDING_FRAMES
        if is_full or time.monotonic() - self._last_commit_s > COMMIT_INTERVAL_S:
            self.commit()
            self.merge_shards()

    def schedule_move(self, real_path: str, vacated_entries: Sequence[CatalogEntry]) -> None:
        """Delete `vacated_entries` in the transaction that adds the recording at `real_path`."""
        self._vacated_entries[real_path] = vacated_entries

    def commit(self) -> None:
        """Make the queued recordings searchable atomically, as one new shard."""
        batch, self._pending, self._pending_frame_count = self._pending, [], 0
        if batch:
            with add_shard(self.reader, self.model.quantizer) as shard:
                for embedded in batch:
                    recording_id = self.catalog.add_recording(embedded, shard.directory.name)
                    checksum = shard.add_recording(recording_id, embedded.segments)
                    self.catalog.set_checksum(recording_id, checksum)
                    vacated_entries = self._vacated_entries.pop(embedded.recording.real_path, ())
                    self.catalog.update_files(
                        [(embedded.recording, recording_id)],
                        self.catalog.select_current_paths(vacated_entries),
                    )
            self._added_frame_count += shard.frame_count
        self._last_commit_s = time.monotonic()
        self.on_commit(batch)

    def merge_shards(self) -> None:
        while shards := select_shards_to_merge(self.catalog.list_shards(), self._added_frame_count):
            self.rewrite_shards(shards)

    def install_model(self, added_frame_count: int = 0) -> None:
        """Move the model of a committed `ModelSwap` out of the staging directory.

        `added_frame_count`, the size of the swap's shards, is added to the merge budget's base.
        """
        directory = self.reader.directory
        self.reader.reload_weights()
        if (staged_path := self.reader.weights.path) != directory / MODEL_FILE:
            self.back_up_catalog()  # the previous backup refers to the previous model
            write_atomically(directory / MODEL_BACKUP_FILE, staged_path.read_bytes())
            staged_path.replace(directory / MODEL_FILE)
            shutil.rmtree(directory / STAGING_DIRECTORY)
            self.reader.reload_weights()
            self.__dict__.pop("model", None)
            self._added_frame_count += added_frame_count

    def update_transcripts(self) -> None:
        """Migrate the transcript store, update moved owners, and purge replaced terms."""
        # Corruption is reported by `info --check` and by the commands that need the transcripts.
        with (
            suppress(CorruptIndexError),
            self.reader.open_transcripts(read_only=False) as transcripts,
        ):
            if transcripts:
                if not self.catalog.get_metadata(IS_ERASING):
                    transcripts.update_owners(self.catalog)
                transcripts.purge_terms()

    def delete_orphan_shards(self) -> list[Path]:
        """Delete the shards that the catalog does not list, and temporary files left by a crash.

        Returns the shard directories that could not be deleted.
        """
        listed_names = {entry.name for entry in self.catalog.list_shards()}
        directories = list_matching(self.reader.directory / SHARDS_DIRECTORY, "[0-9a-f]" * 32)
        if orphans := [path for path in directories if path.name not in listed_names]:
            self.back_up_catalog(best_effort=True)  # the previous backup may list them
        for directory in orphans:
            shutil.rmtree(directory, ignore_errors=True)
            if path_exists(directory):
                # Windows cannot delete a mapped file, and a finished search may still map it.
                gc.collect()
                shutil.rmtree(directory, ignore_errors=True)
        for temporary_path in list_matching(self.reader.directory, f"{TEMPORARY_FILE_PATTERN}*"):
            temporary_path.unlink()
        return [directory for directory in orphans if path_exists(directory)]

    def back_up_catalog(self, *, best_effort: bool = False) -> None:
        """Copy the catalog if it has changed. `best_effort` ignores all errors but corruption."""
        database = self.reader.database
        try:
            if database.change_count > self._change_count_at_backup:
                database.copy_to(self.reader.directory / CATALOG_BACKUP_FILE)
                self._change_count_at_backup = database.change_count
        except (OSError, IndexAccessError) as error:
            if not best_effort or isinstance(error, CorruptIndexError):
                raise

    def rewrite_shards(self, entries: Sequence[ShardEntry]) -> None:
        """Replace `entries` with one shard without tombstones, or only repair the corrupt ones."""
        live = [entry for entry in entries if entry.tombstoned_frame_count < entry.frame_count]
        # Otherwise corrupt data would be copied and get a valid checksum.
        if corrupt_shards := find_corrupt_shards(self.reader, live, verify_crc=True):
            for entry in corrupt_shards:
                salvage_shard(self.reader, entry, self.model, self.threads)
        else:
            with add_shard(self.reader, self.model.quantizer, entries) as shard:
                for entry in live:
                    shard.add_shard(self.reader.open_shard(entry))
        self.delete_orphan_shards()
