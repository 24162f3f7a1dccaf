"""Incremental indexing: which scanned files must be embedded, and which only need a new link."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from speechseq.core.recording import Recording
from speechseq.core.report import Diagnostic, Report
from speechseq.embedding.records import EmbeddedRecording
from speechseq.errors import CorruptAudioError, ErrorCode, collect_errors
from speechseq.filesystem.change_detection import Change, ChangeTracker, build_conflict_error
from speechseq.filesystem.paths import is_confirmed, is_directory, is_missing
from speechseq.filesystem.scanning import is_media_filename
from speechseq.index.catalog import CatalogEntry, CatalogHistory
from speechseq.index.judgment_relocation import JudgmentRelocator
from speechseq.index.writer import IndexWriter

type IngestionCandidate = tuple[Recording, str]  # a file and its selection; see `Segmenter`


@dataclass
class IngestionPlan:
    """The classification of one batch of candidates."""

    unchanged: list[tuple[Recording, CatalogEntry]] = field(default_factory=list)
    # Every other accepted file, with an entry of equal content and selection if there is one.
    duplicates: dict[Recording, CatalogEntry | None] = field(default_factory=dict)
    changed: dict[Recording, CatalogEntry] = field(default_factory=dict)  # with the outdated entry
    restored: list[Recording] = field(default_factory=list)  # to be taken off the denylist


class IngestionPlanner:
    """Plans one indexing run, and updates `report` and the catalog's failures on each commit."""

    def __init__(
        self, writer: IndexWriter, report: Report, *, replace: bool = False, restore: bool = False
    ) -> None:
        """`replace` accepts conflicting files, and `restore` accepts denylisted ones."""
        self._writer, self._catalog, self._report = writer, writer.catalog, report
        self._replace, self._restore = replace, restore
        self._tracker = ChangeTracker(CatalogHistory(self._catalog))
        self._overwritten_paths: set[str] = set()
        self._accepted_paths: set[Path] = set()
        self._deferred_copies: list[IngestionCandidate] = []
        # For a file that is new at its path: an entry with its content for each other selection.
        self._other_selections: dict[Recording, set[CatalogEntry]] = {}
        self._vacated_paths: set[str] = set()  # to be deleted when the moved file is committed
        self._stored_failure_count = 0
        self._previous_failures = self._catalog.get_failures()
        self._previous_conflicts = self._catalog.find_failed_paths(ErrorCode.CONFLICTING_FILE)
        self._delete_stale_failures()
        self._relocator = JudgmentRelocator(writer.reader)
        writer.on_commit = self._record_commit

    def select_files_to_embed(self, candidates: Sequence[IngestionCandidate]) -> set[Recording]:
        """Link the moved and copied files among `candidates`, and return those to be embedded."""
        self._tracker.refresh()
        plan = self._build_plan(candidates)
        self._reject_conflicts(plan)
        vacated_entries = self._find_vacated_entries(self._get_other_selections(plan.duplicates))
        vacated_paths = {entry.real_path for entry in vacated_entries}
        self._vacated_paths |= vacated_paths
        self._relocator.save_anchors(vacated_paths | {file.real_path for file in plan.duplicates})
        self._link_files(plan)
        self._accepted_paths.update(file.path for file in plan.duplicates)
        new_files = {file for file, duplicate in plan.duplicates.items() if not duplicate}
        originals = self._defer_copies([pair for pair in candidates if pair[0] in new_files])
        for file in originals & self._other_selections.keys():
            # The old paths stay searchable until the commit, in case the embedding fails.
            vacated_entries = self._find_vacated_entries(self._other_selections[file])
            self._writer.schedule_move(file.real_path, vacated_entries)
        return originals

    def link_copies(self) -> set[Recording]:
        """Link the deferred copies to their originals. Return those whose original failed."""
        candidates, self._deferred_copies = self._deferred_copies, []
        if not candidates:
            return set()
        self._writer.commit()
        self._tracker.refresh()
        duplicates = {file: self._find_duplicate(file, selection) for file, selection in candidates}
        self._link_files(IngestionPlan(duplicates=duplicates))
        return {file for file, duplicate in duplicates.items() if not duplicate}

    def count_missing(self, directories: Sequence[Path], scanned: Sequence[Recording]) -> None:
        """Report how many indexed files are missing from `directories`.

        They stay in the index, because their disk may only be unmounted.
        """
        scanned_paths = {file.real_path for file in scanned}
        self._report.n_missing += sum(
            entry.real_path not in scanned_paths
            and entry.real_path not in self._vacated_paths
            and is_missing(entry.real_path)
            for directory in set(map(os.path.realpath, directories))
            for entry in self._catalog.list_entries_under(directory)
        )

    def _defer_copies(self, candidates: Sequence[IngestionCandidate]) -> set[Recording]:
        """Return one file of each group with equal content and selection, and defer the others."""
        size_counts = Counter(file.size for file, _ in candidates)
        originals: dict[tuple[str, str], Recording] = {}
        for file, selection in candidates:
            digest = self._tracker.add_digest(file).digest if size_counts[file.size] > 1 else ""
            if originals.setdefault((digest or file.real_path, selection), file) != file:
                self._deferred_copies.append((file, selection))
        return set(originals.values())

    def _build_plan(self, candidates: Sequence[IngestionCandidate]) -> IngestionPlan:
        plan = IngestionPlan()
        with self._writer.reader.database.transaction():
            for file, selection in candidates:
                with collect_errors(file.path, self._report.record_failure):
                    self._classify_file(file, selection, plan)
        return plan

    def _classify_file(self, file: Recording, selection: str, plan: IngestionPlan) -> None:
        tracker, entry = self._tracker, self._catalog.get_entry(file.real_path)
        if entry and tracker.classify(entry.file, file) is Change.UNCHANGED:
            if entry.selection == selection:
                plan.unchanged.append((file, entry))
            else:
                plan.duplicates[file] = self._find_duplicate(file, selection)
            return
        denylist_match = self._writer.reader.denylist.match_file(file, tracker.add_digest)
        tracker.check_readable(file)
        if denylist_match and not self._restore:
            self._report.n_removed += 1
            if denylist_match == "name":
                self._report.doubts.append(Diagnostic(file.path, "removed", "has changed"))
            return
        if denylist_match:
            plan.restored.append(file)
        if entry:
            plan.changed[file] = entry
        sources = {variant: group[0] for variant, group in tracker.find_sources(file).items()}
        plan.duplicates[file] = sources.pop(selection, None)
        if sources:
            self._other_selections[file] = set(sources.values())

    def _find_duplicate(self, file: Recording, selection: str) -> CatalogEntry | None:
        return next(iter(self._tracker.find_sources(file).get(selection, ())), None)

    def _get_other_selections(self, files: Iterable[Recording]) -> set[CatalogEntry]:
        return {entry for file in files for entry in self._other_selections.get(file, ())}

    def _list_copies(self, digest: str) -> list[CatalogEntry]:
        return [entry for group in self._tracker.group_records(digest).values() for entry in group]

    def _reject_conflicts(self, plan: IngestionPlan) -> None:
        """Drop from `plan` the files of another medium that would overwrite indexed audio."""
        sources = [*plan.duplicates.values(), *self._get_other_selections(plan.duplicates)]
        retained_ids = {entry.recording_id for entry in sources if entry}
        outdated_entries = set(plan.changed.values())
        lost_digests = {
            digest
            for digest in {entry.digest for entry in outdated_entries}
            if outdated_entries.issuperset(self._list_copies(digest))
        }
        overwrites = [
            (entry.file, file)
            for file, entry in plan.changed.items()
            if entry.recording_id not in retained_ids and entry.digest in lost_digests
        ]
        self._overwritten_paths.update(file.real_path for _, file in overwrites)
        if not self._replace:
            is_conflict = self._tracker.find_conflicts(overwrites, len(plan.unchanged))
            rejected = {f for _, f in overwrites if f.real_path in self._previous_conflicts}
            for file in [f for f in plan.duplicates if is_conflict(f) or f in rejected]:
                del plan.duplicates[file]
                self._report.record_failure(build_conflict_error(file, "indexed", "--replace"))

    def _link_files(self, plan: IngestionPlan) -> None:
        """Commit the changes that need no embedding: new paths, timestamps and digests."""
        tracker, report = self._tracker, self._report
        moved = [(file, entry) for file, entry in plan.duplicates.items() if entry]
        links = [
            (
                replace(file, digest=entry.digest or tracker.add_digest(file).digest),
                entry.recording_id,
            )
            for file, entry in plan.unchanged + moved
            if (file.real_path, file.directory_id) != (entry.real_path, entry.directory_id)
            or file.stat_signature != entry.file.stat_signature
            or file.real_path in self._previous_failures
            or not entry.digest
        ]
        sources = {entry for _, entry in moved} | self._get_other_selections(f for f, _ in moved)
        vacated_paths = self._catalog.select_current_paths(self._find_vacated_entries(sources))
        with self._writer.transaction():
            self._catalog.update_files(links, vacated_paths)
            for file in plan.restored:
                if file in plan.duplicates:
                    self._writer.reader.denylist.remove_entry(tracker.add_digest(file))
        report.n_unchanged += len(plan.unchanged)
        report.n_moved += len(moved)
        report.replaced += [f.path for f, _ in moved if f.real_path in self._overwritten_paths]
        for file, entry in plan.unchanged + moved:
            if entry.damage:
                report.record_failure(CorruptAudioError(file.path, entry.damage))

    def _find_vacated_entries(self, sources: set[CatalogEntry]) -> list[CatalogEntry]:
        """Return the entries of the recordings of `sources` whose path has lost that content."""
        recording_ids = {source.recording_id for source in sources}
        digests = {source.digest for source in sources}
        return [
            entry
            for entry in sources.union(*map(self._list_copies, digests))
            if entry.recording_id in recording_ids and self._tracker.is_vacated(entry.file)
        ]

    def _record_commit(self, committed: Sequence[EmbeddedRecording]) -> None:
        report = self._report
        for embedded in committed:
            report.record_success(embedded.duration_s)
            if embedded.recording.real_path in self._overwritten_paths:
                report.replaced.append(embedded.recording.path)
        lost_marks = self._relocator.relocate_marks()
        report.doubts += [Diagnostic(path, "marks", cause) for path, cause in lost_marks]
        self._store_new_failures()

    def _store_new_failures(self) -> None:
        errors = self._report.failures[self._stored_failure_count :]
        self._stored_failure_count = len(self._report.failures)
        with self._writer.transaction():
            for error in errors:
                path = error.path
                is_audio_input = (  # as opposed to a manifest or a transcript
                    path in self._accepted_paths
                    or is_media_filename(path.name)
                    or is_confirmed(is_directory, path)
                )
                if (
                    is_audio_input
                    and not is_missing(path, follow_symlinks=False)
                    and not isinstance(error, CorruptAudioError)
                ):
                    self._catalog.set_failure(os.path.realpath(path), error.cause, error.code)

    def _delete_stale_failures(self) -> None:
        """Delete the failures of deleted files, and of directories, which each run scans again."""
        lost_paths = self._catalog.find_failed_paths(ErrorCode.DATA_LOST)
        with self._writer.transaction():
            for path in self._previous_failures:
                is_deleted = is_missing(path, follow_symlinks=False) and not is_missing(
                    Path(path).parent, follow_symlinks=False
                )
                if (is_deleted and path not in lost_paths) or is_confirmed(is_directory, path):
                    self._catalog.delete_failure(path)
