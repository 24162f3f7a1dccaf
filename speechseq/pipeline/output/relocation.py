"""Relocation of outputs whose recording was renamed, moved or copied, detected by its digest."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from speechseq.core.recording import Recording
from speechseq.filesystem.atomic import write_atomically
from speechseq.filesystem.change_detection import ChangeTracker
from speechseq.filesystem.paths import is_file, path_exists
from speechseq.hashing import compute_digest, compute_file_digest
from speechseq.pipeline.output.journal import JournalEntry, OutputJournal
from speechseq.pipeline.output.policy import OutputPolicy

# These formats do not contain the path of the recording, so they stay valid after a move.
PATHLESS_EXTENSIONS = (".txt", ".srt", ".vtt", ".TextGrid")


class Move(NamedTuple):
    """The move or copy of an existing output to the name `output`, which `recording` needs."""

    recording: Recording
    source_entry: JournalEntry  # of the old output
    output: str


@dataclass
class SourcePool:
    """The outputs of one digest and extension: either those that a user modified, or the others.

    A move that needs any source takes the head of a queue. Heads that no longer qualify are
    dropped, so n identical copies cost O(n) checks in total.
    """

    entries: deque[JournalEntry]
    existing: deque[JournalEntry]
    by_recording: dict[tuple[str, str], list[JournalEntry]]  # by directory digest and file name
    # By the root directory of the recordings.
    orphaned: dict[str, deque[JournalEntry]] = field(default_factory=dict)


@dataclass
class OutputRelocator:
    """Finds and applies the moves within the output directory `directory`."""

    directory: Path
    journal: OutputJournal
    tracker: ChangeTracker[JournalEntry]
    policy: OutputPolicy

    def find_moves(self, recordings: Iterable[Recording]) -> Iterator[Move]:
        """Yield the moves that are possible now, those of user-modified outputs first.

        Apply each move before requesting the next. Moves may make others possible.
        """
        self.tracker.refresh()
        targets = [
            (recording, entries)
            for recording in recordings
            for extension, entries in self.tracker.find_sources(recording).items()
            if len(entries) > 1 or entries[0].output != recording.name + extension
        ]
        groups = {entries[0]: entries for _, entries in targets}
        get_pools = cache(lambda first_entry: self._build_pools(groups[first_entry]))
        for is_modified in (True, False):
            for recording, entries in targets:
                pool = get_pools(entries[0])[is_modified]
                output, digest = recording.name + entries[0].extension, entries[0].digest
                if pool.entries and not self._belongs_to(output, digest):
                    yield from self._select_move(
                        recording, output, self._find_candidates(pool, output)
                    )
                if (
                    pool.entries
                    and self._belongs_to(output, digest)
                    and (
                        not self._output_exists(output)
                        or (is_modified and not self._is_user_modified(output))
                    )
                ):
                    orphans = self._find_orphans(pool, recording)
                    yield from self._select_move(recording, output, orphans)

    def _build_pools(self, entries: Sequence[JournalEntry]) -> dict[bool, SourcePool]:
        pools = {key: SourcePool(deque(), deque(), defaultdict(list)) for key in (True, False)}
        for entry in entries:
            pool = pools[self._is_user_modified(entry.output)]
            pool.entries.append(entry)
            pool.existing.append(entry)
            pool.by_recording[entry.directory_digest, entry.file_name].append(entry)
        return pools

    def _select_move(
        self, recording: Recording, output: str, entries: Iterable[JournalEntry]
    ) -> list[Move]:
        """Return the first needed move to `output` from `entries`, as a list of at most one."""
        move = next(
            filter(self._is_needed, (Move(recording, entry, output) for entry in entries)), None
        )
        return [move] if move else []

    def _find_candidates(self, pool: SourcePool, output: str) -> Iterable[JournalEntry]:
        """Return the candidate sources for an `output` that lacks the pool's digest."""
        if not self._output_exists(output):
            return _drop_until(pool.existing, self._is_available)
        entries = self.journal.get_entries(output)
        if entries and self._compute_content_digest(output) in entries:
            return ()  # the file belongs to another recording, and must be moved first
        return _drop_until(pool.entries, self._is_current)

    def _find_orphans(self, pool: SourcePool, recording: Recording) -> Iterator[JournalEntry]:
        """Yield the outputs that `recording` had under another name, or that have no recording."""
        directory, file_name = os.path.split(recording.real_path)
        yield from pool.by_recording.get((compute_digest(directory), file_name), ())
        if (root := _get_root(recording)) not in pool.orphaned:
            pool.orphaned[root] = deque(filter(partial(self._is_orphaned, root), pool.entries))
        yield from _drop_until(pool.orphaned[root], self._is_available)

    def apply_move(self, move: Move) -> bool:
        """Move or copy the output and update the journal. Return False if `move` is obsolete.

        The new entries are written first and the old ones removed last, so a crash loses no data.
        """
        if not self._is_needed(move):  # an earlier move made it obsolete
            return False
        source_path, target_path = (
            self.directory / move.source_entry.output,
            self.directory / move.output,
        )
        is_abandoned, needs_file = self._is_source_abandoned(move), self._needs_file(move)
        if needs_file:
            self.policy.check_unprotected(target_path)
        for entry in self._reassign_entries(move):
            self.journal.add_entry(entry)
        if needs_file and is_abandoned and not self.policy.is_input(source_path):
            target_path.parent.mkdir(parents=True, exist_ok=True)
            source_path.replace(target_path)
        elif needs_file:
            write_atomically(target_path, source_path.read_bytes())
        if not path_exists(source_path):
            self.journal.remove_output(move.source_entry.output)
        return True

    def _is_needed(self, move: Move) -> bool:
        if move.output == move.source_entry.output or not self._is_current(move.source_entry):
            return False
        if self._needs_file(move):
            return True
        # The file may have been moved with the recording, so that only the journal is outdated.
        latest_entry = self.journal.get_latest_entry(move.output)
        if (
            latest_entry and latest_entry.digest == move.source_entry.digest
        ) or not self._output_exists(move.output):
            return False
        content_digest = self._compute_content_digest(move.output)
        return not latest_entry or (
            content_digest not in self.journal.get_entries(move.output)
            and (
                content_digest in self.journal.get_entries(move.source_entry.output)
                or not self._output_exists(move.source_entry.output)
            )
        )

    def _needs_file(self, move: Move) -> bool:
        """Return whether `move` must transfer the file, as opposed to only journal entries."""
        had_output = self._belongs_to(move.output, move.source_entry.digest)
        if not self._output_exists(move.source_entry.output):
            return False
        if not self._output_exists(move.output):
            return not had_output or self._is_source_abandoned(
                move
            )  # a deleted copy is not recreated
        is_corrected = (
            had_output
            and self._is_source_abandoned(move)
            and self._is_user_modified(move.source_entry.output)
        )
        return is_corrected and not self._is_user_modified(move.output)

    def _is_source_abandoned(self, move: Move) -> bool:
        """Return whether the source's recording no longer exists, or was renamed to this one."""
        root = _get_root(move.recording)
        is_renamed = _locate_source(root, move.source_entry).real_path == move.recording.real_path
        return is_renamed or self._is_orphaned(root, move.source_entry)

    def _is_orphaned(self, root: str, entry: JournalEntry) -> bool:
        """Return False for a recording under another `root`, because its path is unknown."""
        previous = _locate_source(root, entry)
        return bool(previous.real_path) and self.tracker.is_vacated(previous)

    def _reassign_entries(self, move: Move) -> Iterator[JournalEntry]:
        """Yield the journal entries of the source, reassigned to the destination of `move`."""
        for entry in list(self.journal.get_entries(move.source_entry.output).values()):
            if entry.digest == move.source_entry.digest:
                new_entry = entry.reassign(move.output, move.recording)
                old_location = entry.directory_digest, entry.file_name
                has_moved = (new_entry.directory_digest, new_entry.file_name) != old_location
                is_stale = entry.job and has_moved and entry.extension not in PATHLESS_EXTENSIONS
                yield replace(new_entry, has_old_path=True) if is_stale else new_entry

    def _belongs_to(self, output: str, digest: str) -> bool:
        latest_entry = self.journal.get_latest_entry(output)
        return latest_entry is not None and latest_entry.digest == digest

    def _is_current(self, entry: JournalEntry) -> bool:
        return self.journal.get_latest_entry(entry.output) == entry

    def _is_available(self, entry: JournalEntry) -> bool:
        return self._is_current(entry) and self._output_exists(entry.output)

    def _is_user_modified(self, output: str) -> bool:
        if not self._output_exists(output):
            return False
        entry = self.journal.get_entries(output).get(self._compute_content_digest(output))
        return entry is None or entry.is_aligned

    def _output_exists(self, output: str) -> bool:
        return may_be_file(self.directory / output)

    def _compute_content_digest(self, output: str) -> str:
        with suppress(OSError):
            return compute_file_digest(self.directory / output)
        return "unreadable"


def may_be_file(path: Path) -> bool:
    """Like `is_file`, but True if the status is unreadable, so that only this output fails."""
    try:
        return is_file(path)
    except OSError:
        return True


def _drop_until(
    queue: deque[JournalEntry], is_valid: Callable[[JournalEntry], bool]
) -> deque[JournalEntry]:
    """Remove entries from the head of `queue` until one `is_valid`, and return `queue`."""
    while queue and not is_valid(queue[0]):
        queue.popleft()
    return queue


def _get_root(recording: Recording) -> str:
    """Return the directory that `recording.name` is relative to."""
    return os.path.normpath(Path(recording.path, *[os.pardir] * len(Path(recording.name).parts)))


def _locate_source(root: str, entry: JournalEntry) -> Recording:
    """Return the recording of `entry`. Its path is empty unless it was under `root`."""
    return entry.get_recording(os.path.realpath(os.path.normpath(Path(root, entry.output).parent)))
