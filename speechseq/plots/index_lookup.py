"""Open an index, and look up a recording's catalog entry and transcript."""

from pathlib import Path

from speechseq.api.index import Index
from speechseq.core.transcript import Segment
from speechseq.errors import InputError
from speechseq.index.catalog import CatalogEntry


def ensure_index(index: Index | str | Path) -> Index:
    return index if isinstance(index, Index) else Index(index, threads=1)


def get_entry(index: Index, path: Path) -> CatalogEntry:
    if not (entry := index.store.find_entry_at(path)):
        raise InputError(path, f"is not in the index {index.folder}")
    return entry


def read_indexed_tracks(index: Index, path: Path) -> list[list[Segment]]:
    """Return the transcript tracks that the index stores for `path`, if any."""
    entry = get_entry(index, path)
    with index.store.open_transcripts() as transcripts:
        if not transcripts:
            return []
        return transcripts.read_tracks(
            transcripts.find_key(index.store.catalog, entry.real_path, entry.digest)
        )
