"""Read access to an index: its catalog, model, shards and transcripts."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path

from speechseq.core.recording import Recording
from speechseq.errors import (
    CorruptIndexError,
    EncoderMismatchError,
    IndexAccessError,
    InputError,
    ModelError,
)
from speechseq.filesystem.paths import is_directory, is_file, path_exists
from speechseq.index.catalog import Catalog, CatalogEntry, ShardEntry
from speechseq.index.catalog_schema import open_catalog
from speechseq.index.denylist import Denylist
from speechseq.index.layout import (
    CATALOG_FILE,
    MODEL_FILE,
    REPAIR_ADVICE,
    SHARDS_DIRECTORY,
    STAGING_DIRECTORY,
    TRANSCRIPTS_FILE,
)
from speechseq.models.checkpoint import Weights, load_search_weights
lazy from speechseq.index.shard import Shard
lazy from speechseq.index.transcripts import TranscriptStore


class IndexReader:
    """An open index. It takes no lock, so another process may write to it concurrently."""

    def __init__(self, directory: Path) -> None:
        if not is_file(directory / CATALOG_FILE):
            if is_directory(directory / SHARDS_DIRECTORY):
                raise CorruptIndexError(
                    f"{directory}: its {CATALOG_FILE} is missing; {REPAIR_ADVICE}"
                )
            raise IndexAccessError(
                f"{directory}: there is no index here; make one with `speechseq index`"
            )
        self.directory = directory.resolve()
        self.database = open_catalog(self.directory / CATALOG_FILE)
        self.catalog, self.denylist = Catalog(self.database), Denylist(self.database)
        self.last_index_path = os.fsdecode(self.catalog.get_metadata("home") or self.directory)
        self._shard_cache: dict[tuple[str, int], Shard] = {}  # by name and tombstone count
        self._add_digest = cache(Recording.with_digest)

    @cached_property
    def weights(self) -> Weights:
        """The model of the shards that `open_shards` last returned."""
        expected_digest = self.catalog.get_metadata("model")
        model_path = self.directory / MODEL_FILE
        # Right after a model swap commits, the new model is still in the staging directory.
        staged_path = self.directory / STAGING_DIRECTORY / MODEL_FILE
        for path in [staged_path, model_path] if expected_digest else [model_path]:
            try:
                weights = load_search_weights(path)
                if weights.digest == expected_digest or not expected_digest:
                    return weights
            except ModelError as error:
                if isinstance(error, EncoderMismatchError):
                    raise
        raise CorruptIndexError(f"{model_path}: is missing or damaged; {REPAIR_ADVICE}")

    def open_shards(self) -> list[Shard]:
        """Return the current shards. Their memory maps stay valid if a writer merges them."""
        with self.database.transaction():
            if self.catalog.get_metadata("model") not in (None, self.weights.digest):
                self.reload_weights()
            entries = {(e.name, len(e.tombstoned_ids)): e for e in self.catalog.list_shards()}
            self._shard_cache = {
                key: self._shard_cache.get(key) or self.open_shard(entry)
                for key, entry in entries.items()
            }
        return list(self._shard_cache.values())

    def reload_weights(self) -> None:
        self.__dict__.pop("weights", None)
        self.weights  # noqa: B018

    def open_shard(self, entry: ShardEntry) -> Shard:
        return Shard(self.get_shard_directory(entry.name), entry.checksums, entry.tombstoned_ids)

    def get_shard_directory(self, name: str) -> Path:
        return self.directory / SHARDS_DIRECTORY / name

    @contextmanager
    def open_transcripts(self, *, read_only: bool = True) -> Iterator[TranscriptStore | None]:
        """Yield None if the index has no transcripts.

        Each call opens a new connection, so any thread may call it.
        """
        if path_exists(path := self.directory / TRANSCRIPTS_FILE):
            transcripts = TranscriptStore(path, read_only=read_only)
            with closing(transcripts.database):
                yield transcripts
        else:
            yield None

    @property
    def has_moved(self) -> bool:
        """Whether the index was moved or copied after it was last written."""
        return self.last_index_path != str(self.directory)

    def get_entries_by_path(self) -> dict[Path, CatalogEntry]:
        """Map the current path of each file, as hits report it, to its entry."""
        return {Path(self.locate_file(entry)): entry for entry in self.catalog.list_entries()}

    def find_entry_at(self, path: str | Path) -> CatalogEntry | None:
        """Return the entry of the file that is now at `path`: the inverse of `locate_file`."""
        real_path = os.path.realpath(path)
        if self.has_moved:
            with suppress(ValueError):  # it is on another Windows drive
                relative_path = os.path.relpath(real_path, self.directory)
                previous_path = os.path.normpath(Path(self.last_index_path, relative_path))
                entry = self.catalog.get_entry(previous_path)
                if entry and self.locate_file(entry) == real_path:
                    return entry
        return self.catalog.get_entry(real_path)

    def locate_file(self, entry: CatalogEntry) -> str:
        """Return the file's current path, which differs if it was moved along with the index."""
        if self.has_moved:
            with suppress(InputError, ValueError):
                relative_path = os.path.relpath(entry.real_path, self.last_index_path)
                candidate = Recording.from_path(self.directory / relative_path)
                if candidate.size == entry.size and (
                    candidate.modified_ns == entry.modified_ns
                    or self._add_digest(candidate).digest == entry.digest
                ):
                    return candidate.real_path
        return entry.real_path
