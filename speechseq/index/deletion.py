"""Removal of files from an index."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from speechseq.core.recording import Recording, get_directory_id
from speechseq.errors import ErrorCode, InputError, collect_errors
from speechseq.filesystem.change_detection import FileComparator
from speechseq.filesystem.paths import is_directory, is_file, is_missing
from speechseq.filesystem.scanning import find_recordings
from speechseq.index.judgments import delete_judgments
from speechseq.index.layout import IS_ERASING
from speechseq.index.stores import erase_removed_data
from speechseq.index.writer import IndexWriter

ERASURE_PENDING_MESSAGE = (
    "is no longer searched, but still holds removed audio and cannot be deleted; stop the "
    "processes that have the index open, such as `speechseq serve`, and run this command again"
)
REMAINING_COPY_MESSAGE = (
    "is a copy of a removed file, so its audio stays in the index; remove this file too"
)


@dataclass
class RemovalResult:
    """The result of `Index.remove`."""

    removed: list[Path] = field(default_factory=list)
    failures: list[InputError] = field(default_factory=list)


def remove_files(writer: IndexWriter, paths: Sequence[Path]) -> RemovalResult:
    """Remove the files at or under `paths`, and add them to the denylist.

    They are not indexed again, under any name, until they are restored.
    """
    catalog, denylist, result = writer.catalog, writer.reader.denylist, RemovalResult()
    comparator, find_copies = FileComparator(), cache(catalog.find_entries_by_digest)

    def resolve_digest(file: Recording) -> Recording:
        entry = catalog.get_entry(file.real_path)
        return comparator.resolve_digest(entry.file if entry else None, file)

    denied_files: set[Recording] = set()
    deleted_paths: set[str] = set()
    for path in paths:
        real_path = os.path.realpath(path)
        failure_count = len(result.failures)
        scanned_files = _scan_path(path, result.failures.append)
        files = [resolve_digest(file) for file in scanned_files]
        for file in scanned_files:
            with collect_errors(file.path, result.failures.append):
                comparator.check_readable(file)  # an unreadable file may be an indexed one's copy
        is_unreadable = len(result.failures) > failure_count
        entries = catalog.list_entries_under(real_path)
        # Symbolic links can point outside `real_path`.
        entries += filter(None, (catalog.get_entry(file.real_path) for file in files))
        failed_paths = catalog.get_failures(real_path)
        had_marks = delete_judgments(writer.reader, real_path)
        if entries or failed_paths or any(find_copies(file.digest) for file in files):
            denied_files.update(files, (entry.file for entry in entries))
            deleted_paths.update(failed_paths, (entry.real_path for entry in entries))
        elif not (had_marks or is_unreadable) and not any(
            denylist.match_file(file, resolve_digest)
            for file in files or [Recording(path, "", real_path)]
        ):
            result.failures.append(InputError(path, "is not in the index"))
    denied_digests = {file.digest for file in denied_files}
    for entry in sorted({entry for digest in denied_digests for entry in find_copies(digest)}):
        if comparator.is_vacated(entry.file):  # the path from which a removed file was moved
            deleted_paths.add(entry.real_path)
        elif entry.real_path not in deleted_paths:
            result.failures.append(InputError(entry.real_path, REMAINING_COPY_MESSAGE))
    return _commit_removal(writer, deleted_paths, denied_files, result)


def remove_missing_files(writer: IndexWriter, directories: Sequence[Path]) -> RemovalResult:
    """Remove the files that no longer exist under `directories`, without denylisting them."""
    result, deleted_paths = RemovalResult(), set[str]()
    is_mounted = cache(_is_volume_mounted)
    for directory in directories:
        real_path = os.path.realpath(directory)
        indexed = [entry.file for entry in writer.catalog.list_entries_under(real_path)]
        missing = [file for file in indexed if is_missing(file.real_path, follow_symlinks=False)]
        confirmed = {f.real_path for f in missing if is_mounted(f.path.parent, f.directory_id)}
        if len(missing) == len(indexed):
            confirmed.clear()
        if kept_count := len(missing) - len(confirmed):
            cause = f"{kept_count} missing files are kept, as their disk may only be unplugged"
            result.failures.append(InputError(directory, cause))
        else:
            failed_paths = writer.catalog.get_failures(real_path)
            deleted_paths.update(p for p in failed_paths if is_missing(p, follow_symlinks=False))
        deleted_paths |= confirmed
    return _commit_removal(writer, deleted_paths, [], result)


def _is_volume_mounted(directory: Path, recorded_id: str) -> bool:
    """Return False if the nearest existing directory is empty, or an ancestor on another device."""
    nearest = next((path for path in [directory, *directory.parents] if is_directory(path)), None)
    if not nearest or not any(nearest.iterdir()):
        return False
    recorded_device = recorded_id.partition(":")[0]
    current_device = get_directory_id(str(nearest)).partition(":")[0]
    return nearest == directory or recorded_device in ("", current_device)


def _commit_removal(
    writer: IndexWriter,
    real_paths: Collection[str],
    denied_files: Collection[Recording],
    result: RemovalResult,
) -> RemovalResult:
    catalog = writer.catalog
    lost_paths = catalog.find_failed_paths(ErrorCode.DATA_LOST)
    with writer.transaction():
        for file in denied_files:
            writer.reader.denylist.add_entry(file)
        if any(catalog.get_entry(path) or path in lost_paths for path in real_paths):
            catalog.set_metadata(IS_ERASING, True)
        catalog.update_files(deleted_paths=real_paths)
    erase_removed_data(writer)
    result.removed += map(Path, sorted(real_paths))
    return result


def _scan_path(path: Path, on_error: Callable[[InputError], None]) -> list[Recording]:
    """Return the recordings at or under `path`, which may be missing or hold none."""
    if is_directory(path):
        return find_recordings([path], on_error, allow_empty=True)
    return [Recording.from_path(path)] if is_file(path) else []
