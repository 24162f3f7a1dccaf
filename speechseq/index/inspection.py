"""Statistics and integrity checks of an index, for `speechseq info`."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from speechseq.errors import CorruptIndexError, InputError
from speechseq.filesystem.paths import is_file, is_missing, path_exists
from speechseq.index.catalog import CatalogEntry
from speechseq.index.layout import (
    CATALOG_FILE,
    CORRUPTION_FLAG_FILE,
    IS_ERASING,
    IS_RESETTING_MODEL,
    MODEL_FILE,
    STAGING_DIRECTORY,
)
from speechseq.index.reader import IndexReader
from speechseq.index.transcript_keys import get_digest
from speechseq.models.checkpoint import SEARCH_WEIGHTS, load_search_weights
lazy from speechseq.index.scope import SearchScope
lazy from speechseq.index.stores import check_stores, flag_corruption


@dataclass(frozen=True)
class IndexInfo:
    """The result of `Index.info`."""

    files: list[Path]
    hours: float
    size_bytes: int
    failures: list[InputError]  # files whose current content is not indexed, or only in part
    missing: list[Path]  # indexed files that no longer exist at their paths
    n_removed: int  # files on the denylist
    format: int  # the catalog's schema version
    model: str  # "shipped" or "own", and whether `adapt` is replacing it
    n_with_words: int  # files that have a transcript
    is_removal_pending: bool  # removed data, or a model trained on it, is still on disk


def describe_index(reader: IndexReader) -> IndexInfo:
    catalog = reader.catalog
    with reader.database.transaction():
        entries, causes = catalog.list_entries(), catalog.get_failures()
    paths = [reader.locate_file(entry) for entry in entries]
    decode_errors = {path: e.damage for path, e in zip(paths, entries, strict=True) if e.damage}
    for path in causes.keys() & paths:
        causes[path] += "; its previous audio stays in the index"
    return IndexInfo(
        files=[Path(path) for path in paths],
        hours=sum(entry.duration_s for entry in entries) / 3600,
        size_bytes=sum(map(_get_file_size, reader.directory.rglob("*"))),
        failures=[InputError(*failure) for failure in sorted((decode_errors | causes).items())],
        missing=[Path(path) for path in paths if is_missing(path)],
        n_removed=len(reader.denylist),
        format=reader.database.version,
        model=_describe_model(reader),
        n_with_words=len(entries) - len(_select_untranscribed(reader, entries)),
        is_removal_pending=any(map(catalog.get_metadata, (IS_ERASING, IS_RESETTING_MODEL))),
    )


def count_untranscribed_files(reader: IndexReader, within: Sequence[str]) -> int:
    """Count the files without a transcript in the `SearchScope` that `within` defines."""
    entries = _select_untranscribed(reader, reader.catalog.list_entries())
    if not (within and entries):
        return len(entries)
    scope = SearchScope(reader, within)
    recording_ids = {entry.recording_id for entry in entries}
    return sum(len(scope.list_files(recording_id)) for recording_id in recording_ids)


def find_corrupt_files(directory: Path) -> list[Path]:
    """Verify every byte of an index. Return the corrupt files, and flag them for repair."""
    try:
        reader = IndexReader(directory)
        with closing(reader.database):
            return check_stores(reader)
    except CorruptIndexError:
        flag_corruption(directory / CORRUPTION_FLAG_FILE)
        return [directory / CATALOG_FILE]


def _select_untranscribed(reader: IndexReader, entries: list[CatalogEntry]) -> list[CatalogEntry]:
    digests = set()
    # Corruption is reported by `info --check`.
    with suppress(CorruptIndexError), reader.open_transcripts() as transcripts:
        digests = set(map(get_digest, transcripts.list_keys() if transcripts else []))
    return [entry for entry in entries if entry.digest not in digests]


def _describe_model(reader: IndexReader) -> str:
    shipped_digest = load_search_weights(SEARCH_WEIGHTS).digest
    origin = "shipped" if reader.catalog.get_metadata("model") in (None, shipped_digest) else "own"
    is_swap_pending = path_exists(reader.directory / STAGING_DIRECTORY / MODEL_FILE)
    return f"{origin}, with an unfinished `adapt`" if is_swap_pending else origin


def _get_file_size(path: Path) -> int:
    with suppress(FileNotFoundError):  # a concurrent writer has deleted it
        return path.stat().st_size if is_file(path) else 0
    return 0
