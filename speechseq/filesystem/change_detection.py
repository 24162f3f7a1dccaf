"""Detection of moved, copied and edited files, for an index and for an output directory."""

# ruff: noqa: PTH120
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Protocol

from speechseq.core.recording import Recording
from speechseq.errors import ConflictingFileError, InputError
from speechseq.filesystem.paths import is_missing

CONFLICT_MESSAGE = (
    "the recordings here are not those that were {action} under these names. If this is another "
    "card or disk, copy or mount it under a name of its own; if they were all edited, pass {option}"
)
# The timestamp resolution of a memory card. Equal timestamps of this resolution prove nothing.
COARSE_CLOCK_NS = 10_000_000


class Change(Enum):
    """How a file relates to a recorded state of a file."""

    UNCHANGED = auto()  # the same content, at any path
    EDITED = auto()  # different content at the same path
    UNRELATED = auto()


class FileHistory[Record](Protocol):
    """The files that earlier runs processed. A `Record` links one of them to one of its results."""

    def get_file(self, real_path: str) -> Recording | None:
        """Return the recorded state of the file at `real_path`."""

    def list_files(self, directory: str) -> Sequence[Recording]:
        """Return the recorded states of the files directly in `directory`."""

    def has_size(self, size: int) -> bool:
        """Return False only if no recorded file has `size` bytes."""

    def list_records(self, digest: str) -> Sequence[Record]:
        """Return the records of the files with `digest`."""

    def find_similar(self, file: Recording) -> Mapping[Record, Recording]:
        """Map records with the size and mtime of `file` to their files, if paths are recorded."""

    def get_variant(self, record: Record) -> str:
        """Return what distinguishes results for equal content, such as a channel mode or format."""


class FileComparator:
    """Compares file states during one run.

    A file is hashed only if its size and timestamps are inconclusive, and at most once.
    """

    def __init__(self) -> None:
        self.add_digest = cache(self._add_digest)
        self._unreadable_files: set[Recording] = set()

    def has_same_content(self, recorded: Recording, current: Recording) -> bool:
        if recorded.size != current.size:
            return False
        if (
            recorded.changed_ns in (0, current.changed_ns)  # index format 1 stored no ctime
            and recorded.real_path == current.real_path
            and recorded.modified_ns == current.modified_ns
        ):
            return True
        return bool(recorded.digest) and recorded.digest == self.add_digest(current).digest

    def resolve_digest(self, recorded: Recording | None, current: Recording) -> Recording:
        """Return `recorded` if its digest is valid for `current`, else `current` with a digest."""
        if recorded and recorded.digest and self.has_same_content(recorded, current):
            return recorded
        return self.add_digest(current)

    def is_unchanged(self, recorded: Recording) -> bool:
        """Return True only if the path of `recorded` is known to hold the same content."""
        with suppress(InputError):
            return self.has_same_content(recorded, Recording.from_path(Path(recorded.real_path)))
        return False

    def is_vacated(self, recorded: Recording) -> bool:
        """Return True only if the path of `recorded` is known to be missing or to differ."""
        try:
            current = Recording.from_path(Path(recorded.real_path))
        except InputError:
            return is_missing(recorded.real_path)
        return (
            not self.has_same_content(recorded, current) and current not in self._unreadable_files
        )

    def check_readable(self, file: Recording) -> None:
        """Raise InputError if `add_digest` failed to read `file`: no comparison of it is valid."""
        if file in self._unreadable_files:
            try:
                Path(file.real_path).open("rb").close()
            except OSError as error:
                raise InputError.from_os_error(file.path, error) from error
            raise InputError(file.path, "changed or failed while it was being read; try again")

    def _add_digest(self, file: Recording) -> Recording:
        hashed = file.with_digest()
        if not hashed.digest and file.size and not is_missing(file.real_path):
            self._unreadable_files.add(file)
        return hashed


class ChangeTracker[Record](FileComparator):
    """Compares the files of one run with a `FileHistory`.

    The records of a digest are fetched and grouped once, so identical copies cost linear time.
    Call `refresh` after the history has changed.
    """

    def __init__(self, history: FileHistory[Record]) -> None:
        super().__init__()
        self._history = history
        self._list_files = cache(history.list_files)
        self._has_unchanged_sibling = cache(self._find_unchanged_sibling)
        self.group_records = cache(self._group_records)

    def refresh(self) -> None:
        self.group_records.cache_clear()

    def classify(self, recorded: Recording | None, current: Recording) -> Change:
        if recorded is None:
            return Change.UNRELATED
        if self.has_same_content(recorded, current):
            return Change.UNCHANGED
        return Change.EDITED if recorded.real_path == current.real_path else Change.UNRELATED

    def find_digest(self, file: Recording) -> str:
        """Return the digest of `file`, or "" if it is unreadable or its size rules out a match."""
        if not self._history.has_size(file.size):
            return ""
        return self.resolve_digest(self._history.get_file(file.real_path), file).digest

    def find_sources(self, file: Recording) -> Mapping[str, Sequence[Record]]:
        """Return the records from which `file` was copied or moved, grouped by variant.

        A file whose directory was only renamed is not read.
        """
        changed_ns = file.changed_ns if file.changed_ns % COARSE_CLOCK_NS else 0
        renamed = [
            record
            for record, recorded in self._history.find_similar(file).items()
            if recorded.path.name == file.path.name
            and recorded.changed_ns in (0, changed_ns)
            and is_missing(recorded.real_path, follow_symlinks=False)
        ]
        if len(renamed) == 1:
            return {self._history.get_variant(renamed[0]): renamed}
        return self.group_records(self.find_digest(file))

    def find_conflicts(
        self, edits: Sequence[tuple[Recording, Recording]], unchanged_count: int
    ) -> Callable[[Recording], bool]:
        """Return a predicate for the files that may be on another medium than the recorded ones.

        `edits` holds (recorded, current) for each edited file. Recorders reuse file names, and
        cards share a mount point. An unchanged sibling proves that a directory is the recorded
        one. Without one, a file counts as edited only if it was alone there, is newer, has the
        same directory ID, and the run has not found every file changed. New files beside a
        conflicting file conflict too: once accepted, they would count as unchanged siblings.
        """
        is_all_changed = len(edits) > 1 and not unchanged_count
        directories = set()
        for recorded, current in edits:
            directory = os.path.dirname(current.real_path)
            if not self._has_unchanged_sibling(directory, recorded.directory_id) and (
                is_all_changed
                or len(self._list_files(directory)) > 1
                or recorded.directory_id not in ("", current.directory_id)
                or recorded.modified_ns > current.modified_ns
            ):
                directories.add(directory)
        if directories and is_all_changed:
            return lambda _: True
        return lambda file: os.path.dirname(file.real_path) in directories

    def _group_records(self, digest: str) -> Mapping[str, Sequence[Record]]:
        groups: dict[str, list[Record]] = {}
        for record in self._history.list_records(digest) if digest else ():
            groups.setdefault(self._history.get_variant(record), []).append(record)
        return groups

    def _find_unchanged_sibling(self, directory: str, directory_id: str) -> bool:
        return any(
            self.is_unchanged(file)
            for file in self._list_files(directory)
            if directory_id in ("", file.directory_id)
        )


def build_conflict_error(file: Recording, action: str, option: str) -> ConflictingFileError:
    """`action` is what earlier runs did, as a participle; `option` overrides the refusal."""
    return ConflictingFileError(file.path, CONFLICT_MESSAGE.format(action=action, option=option))
