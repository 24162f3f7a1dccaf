"""A resumable output directory that mirrors the directory tree of the recordings."""

import errno
import os
import stat
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from speechseq.core.recording import Recording
from speechseq.errors import (
    CorruptAudioError,
    InputError,
    OutputConflictError,
    SpeechseqError,
    collect_errors,
    format_unwritable_error,
)
from speechseq.filesystem.atomic import write_atomically
from speechseq.filesystem.change_detection import Change, ChangeTracker, build_conflict_error
from speechseq.filesystem.paths import is_directory
from speechseq.formats.transcript.readers import read_transcript
from speechseq.hashing import compute_digest
from speechseq.pipeline.output.journal import JOURNAL_NAME, JournalEntry, OutputJournal
from speechseq.pipeline.output.policy import OutputPolicy, check_outside_index
from speechseq.pipeline.output.relinking import RELINKED_SUFFIXES, relink_output
from speechseq.pipeline.output.relocation import OutputRelocator, may_be_file
from speechseq.pipeline.output.serializers import TRANSCRIPT_SERIALIZER, Serializer
from speechseq.progress import escape_unprintable, get_console

LOCK_NAME = ".speechseq-lock"
TEMPORARY_NAME = ".speechseq-draft"
OUTPUT_CONFLICT = "was edited, or is not from this recording; --overwrite replaces it"


class OutputState(NamedTuple):
    """The state of an existing output file, relative to one recording.

    Attributes:
        content_digest: The digest of the file, or "" if it is unreadable.
        entry: The journal entry, if the file was written for this recording's path or content.
        previous_recording: The recording as of `entry`, if it has changed since.
        is_user_modified: Whether a user wrote or edited the file, or another command wrote it.
    """

    content_digest: str
    entry: JournalEntry | None = None
    previous_recording: Recording | None = None
    is_user_modified: bool = False


class OutputPlan(NamedTuple):
    """The work that one recording needs, determined before recognition."""

    recording: Recording
    needs_update: bool
    errors: list[InputError]
    has_moved: bool = False
    kept_paths: Sequence[Path] = ()  # user-modified files and inputs, which are not replaced
    outdated_paths: Sequence[Path] = ()  # the kept files whose recording has changed
    is_superseded: bool = False  # the outputs are from the earlier default model


class OutputDirectory:
    """A `Sink` that writes one file per recording and format.

    Unless `policy.overwrite` is set, it replaces only its own unedited outputs of the same
    recording. An `output` is a file name relative to `directory`.
    """

    def __init__(
        self,
        directory: Path,
        formats: Sequence[str],
        policy: OutputPolicy,
        serializer: Serializer[Any] = TRANSCRIPT_SERIALIZER,
    ) -> None:
        check_outside_index(directory)
        self.directory, self.formats, self.overwrite = directory, formats, policy.overwrite
        self._policy, self._serializer = policy, serializer
        self._journal = OutputJournal(directory / JOURNAL_NAME)
        self._tracker = ChangeTracker(self._journal)
        self._planned_paths: set[str] = set()
        self._kept_outputs: set[str] = set()

    def plan_outputs(
        self, jobs: Mapping[Recording, str], superseded_jobs: Mapping[Recording, str] = frozendict()
    ) -> list[OutputPlan]:
        """Relocate the outputs of moved recordings, then return a plan for each recording.

        `jobs` maps each recording to the fingerprint that up-to-date outputs must have. Outputs
        that all have the one in `superseded_jobs` are up to date too.
        """
        run_digests = set(map(self._tracker.find_digest, jobs)) - {""}
        moved, relocation_errors = self._relocate_outputs(list(jobs))
        states_by_recording = {
            recording: self._read_states(recording, run_digests) for recording in jobs
        }
        is_conflicting = self._detect_conflicting_recordings(states_by_recording)
        self._planned_paths.update(recording.real_path for recording in jobs)
        plans = []
        for recording, states in states_by_recording.items():
            if recording in relocation_errors or is_conflicting(recording):
                error = relocation_errors.get(recording) or _build_recording_conflict(recording)
                plans.append(OutputPlan(recording, False, [error]))
            else:
                old_job = superseded_jobs.get(recording, "")
                stored_jobs = [s.entry.job for s in states.values() if s.entry and s.entry.job]
                is_superseded = bool(old_job and stored_jobs) and all(
                    job.startswith(old_job) for job in stored_jobs
                )
                job = old_job if is_superseded else jobs[recording]
                plan = self._plan_recording(recording, states, job)
                plans.append(
                    plan._replace(has_moved=recording in moved, is_superseded=is_superseded)
                )
        if any(plan.needs_update for plan in plans) and is_directory(self.directory):
            with self._acquire_lock():  # an unwritable directory fails before recognition
                pass
        return plans

    def _relocate_outputs(
        self, recordings: Sequence[Recording]
    ) -> tuple[set[Recording], dict[Recording, InputError]]:
        """Return the recordings that received outputs, and the error of each that could not."""
        relocator = OutputRelocator(self.directory, self._journal, self._tracker, self._policy)
        moved, errors = set[Recording](), dict[Recording, InputError]()
        for _ in recordings:  # an upper bound on the length of a chain of renames
            moves = (
                move for move in relocator.find_moves(recordings) if move.recording not in errors
            )
            if not (first_move := next(moves, None)):
                break
            with self._acquire_lock():
                for move in chain([first_move], moves):
                    try:
                        if relocator.apply_move(move):
                            moved.add(move.recording)
                    except OutputConflictError as error:
                        errors[move.recording] = error
                    except OSError as error:
                        errors[move.recording] = InputError.from_os_error(
                            self.directory / move.output, error
                        )
        return moved, errors

    def _plan_recording(
        self, recording: Recording, states: dict[str, OutputState], job: str
    ) -> OutputPlan:
        kept = {
            output: state
            for output, state in states.items()
            if (state.is_user_modified and not self.overwrite) or self._is_input(output)
        }
        self._kept_outputs.update(kept)
        unmodified_entries = {
            output: state.entry
            for output, state in states.items()
            if state.entry and not (state.previous_recording or state.is_user_modified)
        }
        expected_jobs = {
            output: self._extend_job(job, format_name)
            for format_name, output in self._get_output_names(recording).items()
        }
        current_entries = [
            entry
            for output, entry in unmodified_entries.items()
            if entry.job == expected_jobs[output] and not entry.has_old_path and output not in kept
        ]
        resolved_outputs = {*kept, *(entry.output for entry in current_entries)}
        errors = [
            conflict
            for output in self._get_output_names(recording).values()
            if output not in resolved_outputs and (conflict := self._find_conflict(output, states))
        ]
        with suppress(OSError):  # optional: avoids hashing in later runs, and enables relocation
            for entry in current_entries:
                self._journal.add_entry(entry.reassign(entry.output, recording))
            for output, state in kept.items():
                digest = state.entry.digest if state.entry and not state.previous_recording else ""
                source = self._tracker.add_digest(replace(recording, digest=digest))
                self._journal.add_entry(JournalEntry.from_recording(output, "", "", None, source))
        needs_update = len(current_entries) + len(errors) + len(kept) < len(self.formats)
        json_entry = unmodified_entries.get(f"{recording.name}.json")
        has_other_options = any(
            entry.job != expected_jobs[output] for output, entry in unmodified_entries.items()
        )
        # In these two cases, the other formats can be rendered from the JSON without recognition.
        if (
            needs_update
            and not errors
            and json_entry
            and (json_entry.has_old_path or has_other_options)
            and json_entry.job == job
        ):
            transcript = replace(
                read_transcript(self.directory / json_entry.output), path=recording.path
            )
            self.write_result(
                replace(recording, digest=json_entry.digest), transcript, job, json_entry.damage
            )
            current_entries, needs_update = [json_entry], False
        decode_errors = [
            CorruptAudioError(recording.path, entry.damage)
            for entry in current_entries
            if entry.damage
        ]
        for output, state in states.items():
            if state.entry and not state.previous_recording and output.endswith(RELINKED_SUFFIXES):
                with collect_errors(self.directory / output, errors.append):
                    self._update_link(recording, output)
        return OutputPlan(
            recording,
            needs_update,
            [] if needs_update else [*decode_errors[:1], *errors[:1]],
            kept_paths=[self.directory / output for output in kept],
            outdated_paths=[
                self.directory / output
                for output, state in kept.items()
                if state.previous_recording
            ],
        )

    def _update_link(self, recording: Recording, output: str) -> None:
        """Update the reference from `output` to `recording`, if either has moved."""
        content = (path := self.directory / output).read_bytes()
        entry = self._journal.get_entries(output).get(compute_digest(content))
        relinked_content = relink_output(path, content, recording, is_edited=entry is None)
        if (
            relinked_content != content
            and path.stat().st_mode & stat.S_IWUSR
            and not self._policy.is_input(path)
        ):
            self._policy.check_unprotected(path)
            with self._acquire_lock():
                if entry:
                    self._journal.add_entry(
                        replace(entry, content_digest=compute_digest(relinked_content))
                    )
                write_atomically(path, relinked_content, TEMPORARY_NAME)

    def check_outputs(self, recording: Recording, on_failure: Callable[[InputError], None]) -> bool:
        """Pass each conflict to `on_failure`. Return whether any output can be written."""
        states = self._read_states(recording)
        if self._detect_conflicting_recordings({recording: states})(recording):
            on_failure(_build_recording_conflict(recording))
            return False
        names = self._get_output_names(recording).values()
        outputs = [name for name in names if not self._is_input(name)]
        conflicts = {
            output: conflict
            for output in outputs
            if (conflict := self._find_conflict(output, states))
        }
        self._kept_outputs.update(conflicts)
        for conflict in conflicts.values():
            on_failure(conflict)
        with self._acquire_lock():  # an unwritable directory fails before recognition
            return not conflicts or len(conflicts) < len(outputs)

    def _is_input(self, output: str) -> bool:
        try:
            return self._policy.is_input(self.directory / output)
        except OSError:  # `_find_conflict` reports it
            return False

    def _find_conflict(self, output: str, states: Mapping[str, OutputState]) -> InputError | None:
        path, state = self.directory / output, states.get(output)
        try:
            self._policy.check_unprotected(path)
        except OutputConflictError as error:
            return error
        except OSError as error:
            return InputError.from_os_error(path, error)
        if not state or self.overwrite or (state.entry and not state.is_user_modified):
            return None
        return OutputConflictError(
            path, self._policy.describe_conflict() if state.is_user_modified else OUTPUT_CONFLICT
        )

    def write_result(self, recording: Recording, result: Any, job: str, damage: str | None) -> bool:
        """Write `result` in each format. Return whether it replaced outputs of different audio.

        Raises:
            InputError: If an output conflicts with an existing file or cannot be written. After a
                conflict, the remaining formats are still written.
        """
        last_conflict = None
        with self._acquire_lock():
            states = self._read_states(recording)
            is_checked = recording.real_path in self._planned_paths or not recording.size
            if not is_checked and self._detect_conflicting_recordings({recording: states})(
                recording
            ):
                raise _build_recording_conflict(recording)
            for format_name, output in self._get_output_names(recording).items():
                path, state = self.directory / output, states.get(output)
                content = self._serializer.serialize_result(
                    result, format_name, path.parent, recording.name
                )
                if conflict := self._find_conflict(output, states):
                    if output in self._kept_outputs or (
                        state and state.content_digest == compute_digest(content)
                    ):
                        continue
                    if len(self.formats) > 1 and self._is_input(output):
                        get_console().print(
                            f"Kept {escape_unprintable(conflict.path)}, which is an input."
                        )
                    else:
                        last_conflict = conflict
                    continue
                digest = compute_digest(content)
                entry = JournalEntry.from_recording(
                    output, digest, self._extend_job(job, format_name), damage, recording
                )
                try:
                    self._journal.add_entry(entry)
                    write_atomically(path, content, TEMPORARY_NAME)
                except OSError as error:
                    if error.errno in (errno.ENOSPC, errno.EDQUOT):
                        raise  # the disk is full, so every later file would fail after recognition
                    raise InputError.from_os_error(path, error) from error
        if last_conflict:
            raise last_conflict
        return bool(recording.size) and any(
            state.previous_recording and state.previous_recording.size for state in states.values()
        )

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                self.directory.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.directory / LOCK_NAME))
            except OSError as error:
                raise SpeechseqError(format_unwritable_error(self.directory, error)) from error
            yield

    def _extend_job(self, job: str, format_name: str) -> str:
        """Append the format's options to `job`. An empty `job` marks an output of `align`."""
        options = self._serializer.describe_options(format_name)
        return f"{job} {options}" if job and options else job

    def _get_output_names(self, recording: Recording) -> dict[str, str]:
        """Return the output name of `recording` for each format."""
        get_extension = self._serializer.get_extension
        return {name: f"{recording.name}.{get_extension(name)}" for name in self.formats}

    def _read_states(
        self, recording: Recording, run_digests: Container[str] = ()
    ) -> dict[str, OutputState]:
        outputs = self._get_output_names(recording).values()
        return {
            output: self._read_state(recording, output, run_digests)
            for output in outputs
            if may_be_file(self.directory / output)
        }

    def _read_state(
        self, recording: Recording, output: str, run_digests: Container[str]
    ) -> OutputState:
        """Classify an existing `output`. `run_digests` identifies the recordings of this run."""
        try:
            content_digest = compute_digest((self.directory / output).read_bytes())
        except OSError:
            return OutputState("")
        entry = self._journal.get_entries(output).get(content_digest)
        is_user_modified = entry is None or entry.is_aligned != (self._policy.command == "align")
        if not (entry := self._journal.get_latest_entry(output) if is_user_modified else entry):
            return OutputState(content_digest, is_user_modified=True)
        previous = entry.get_recording(os.path.dirname(recording.real_path))  # noqa: PTH120
        change = self._tracker.classify(previous, recording)
        if change is Change.UNCHANGED:
            return OutputState(content_digest, entry, None, is_user_modified)
        if change is Change.EDITED and not (is_user_modified and entry.digest in run_digests):
            return OutputState(content_digest, entry, previous, is_user_modified)
        return OutputState(content_digest)

    def _detect_conflicting_recordings(
        self, states_by_recording: Mapping[Recording, dict[str, OutputState]]
    ) -> Callable[[Recording], bool]:
        """Return a predicate for recordings that conflict with earlier ones of the same name."""
        changes, unchanged_count = [], 0
        for recording, states in states_by_recording.items():
            previous_recordings = [
                state.previous_recording
                for state in states.values()
                if state.previous_recording and state.previous_recording.size
            ]
            changes += [
                (previous, recording) for previous in previous_recordings[:1] if not self.overwrite
            ]
            unchanged_count += any(
                state.entry and not state.previous_recording for state in states.values()
            )
        return self._tracker.find_conflicts(changes, unchanged_count)


def _build_recording_conflict(recording: Recording) -> InputError:
    return build_conflict_error(recording, "transcribed", "--overwrite")
