"""Adding transcripts to an index, from the user's files or by recognition."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speechseq.audio.segmentation import Segmenter
from speechseq.core.recording import Recording
from speechseq.core.report import Diagnostic, Report
from speechseq.core.transcript import Segment
from speechseq.errors import CorruptAudioError, InputError, collect_errors
from speechseq.filesystem.change_detection import FileComparator
from speechseq.hashing import compute_digest
from speechseq.index.catalog import Catalog
from speechseq.index.layout import TRANSCRIPTS_FILE
from speechseq.index.reader import IndexReader
from speechseq.index.redaction import is_mostly_redacted
from speechseq.index.transcript_keys import Owner
from speechseq.index.transcript_source import Origin, TranscriptSource
from speechseq.index.transcripts import StoredPosteriors, TranscriptStore
from speechseq.pipeline.records import RecognizedRecording, SegmentedRecording, format_job
from speechseq.pipeline.stages.recognize import RecognizeStage
from speechseq.pipeline.transcript_import.sidecar_files import TranscriptDirectory
from speechseq.pipeline.transcript_import.timestamps import (
    MissingTimestampsError,
    NoTranscriptError,
    compute_transcript_digest,
    read_tracks,
)

type TranscriptFiles = dict[Path, str]  # the transcript files of a recording, with their digests


def update_transcripts(
    records: Sequence[SegmentedRecording],
    reader: IndexReader,
    report: Report,
    directory: Path | None,
    stage: RecognizeStage | None,
    run_task: Callable[[RecognizeStage, list[SegmentedRecording], Report], Iterable[Any]],
) -> None:
    """Import or recognize the transcripts of the indexed `records`, committing each separately.

    Recognition never replaces a user's transcript.

    Args:
        records: The recordings. Those that are not indexed in their current state are skipped.
        reader: The index.
        report: Receives the counts, warnings and failures.
        directory: The directory of transcript files to import, if any.
        stage: Recognizes the recordings that lack a transcript or word timestamps, if given.
        run_task: Runs `stage` on an executor.
    """
    indexed_records = list(_select_indexed(records, reader))

    def handle_failure(error: InputError) -> None:
        if not isinstance(error, CorruptAudioError):  # already reported by indexing
            report.record_failure(error)

    transcript_store = TranscriptStore(reader.directory / TRANSCRIPTS_FILE)
    with closing(transcript_store.database):
        deferred: dict[Recording, TranscriptFiles] = {}  # they need recognized timestamps
        if directory:
            importer = TranscriptImporter(
                TranscriptDirectory(directory), transcript_store, reader.catalog, report
            )
            recordings = [record.recording for record in indexed_records]
            for recording, files in importer.find_files(recordings).items():
                if not importer.import_transcript(recording, files, can_wait=bool(stage)):
                    deferred[recording] = files
        if stage:
            pending: dict[str, SegmentedRecording] = {}  # one file for each digest
            pending_keys: dict[str, set[str]] = {}
            for record in indexed_records:
                recording = record.recording
                key = transcript_store.find_key(
                    reader.catalog, recording.real_path, recording.digest
                )
                source = _read_source(transcript_store, key)
                is_needed = recording in deferred or not source.is_imported
                is_superseded = bool(stage.superseded_fingerprint) and source.has_fingerprint(
                    format_job(record, stage.superseded_fingerprint)
                )
                if is_needed and is_superseded:
                    report.n_superseded += 1
                elif is_needed and not source.has_fingerprint(
                    format_job(record, stage.fingerprint)
                ):
                    pending[recording.digest] = record
                    pending_keys.setdefault(recording.digest, set()).add(key)
            deferred_by_digest: dict[str, list[Recording]] = {}
            for recording in deferred:
                deferred_by_digest.setdefault(recording.digest, []).append(recording)
            recognition_report = Report(
                doubts=report.doubts, on_failure=handle_failure, show_progress=report.show_progress
            )
            for result in run_task(stage, [*pending.values()], recognition_report):
                for key in pending_keys[result.recording.digest]:
                    _store_recognized(result, transcript_store, key)
                for recording in deferred_by_digest.get(result.recording.digest, []):
                    # The stored words may be redacted to an earlier correction.
                    importer.import_transcript(
                        recording,
                        deferred.pop(recording),
                        can_wait=False,
                        recognized_segments=result.transcript.segments,
                    )
                report.n_transcribed += 1
        for recording, files in deferred.items():
            importer.import_transcript(recording, files, can_wait=False)


def _select_indexed(
    records: Sequence[SegmentedRecording], reader: IndexReader
) -> Iterator[SegmentedRecording]:
    """Yield the `records` that are unchanged since indexing, with digests and new segmenters."""
    comparator = FileComparator()
    for record in records:
        entry = reader.catalog.get_entry(record.recording.real_path)
        if entry and entry.digest and comparator.has_same_content(entry.file, record.recording):
            recording = replace(record.recording, digest=entry.digest)
            yield SegmentedRecording(
                recording, Segmenter(recording.path, record.segmenter.channels)
            )


def _read_source(transcript_store: TranscriptStore, key: str) -> TranscriptSource:
    return TranscriptSource.from_text(transcript_store.get_source(key))


def _store_recognized(
    result: RecognizedRecording, transcript_store: TranscriptStore, key: str
) -> None:
    """Store a recognition result. An imported transcript remains the searchable text."""
    recognized_segments = result.transcript.segments
    source = _read_source(transcript_store, key).add_fingerprint(result.job)
    if source.is_imported:
        transcript_store.put_transcript(
            key, source.to_text(), transcript_store.read_tracks(key), recognized_segments
        )
    else:
        posteriors = [
            StoredPosteriors(key, s.channel, s.packed_posteriors)
            for s in recognized_segments
            if s.packed_posteriors
        ]
        transcript_store.put_transcript(
            key, source.to_text(), [recognized_segments], recognized_segments, posteriors
        )


@dataclass
class TranscriptImporter:
    """Imports the transcript files of `directory` into `transcript_store`."""

    directory: TranscriptDirectory
    transcript_store: TranscriptStore
    catalog: Catalog
    report: Report

    def find_files(self, recordings: list[Recording]) -> dict[Recording, TranscriptFiles]:
        """Return the transcript files of each recording that has any, and report unusable ones."""
        files_by_recording: dict[Recording, TranscriptFiles] = {}
        ambiguous: dict[Path, Path] = {}
        problem_count = len(self.report.doubts) + len(self.report.failures)
        for recording in recordings:
            with collect_errors(recording.path, self._report_skipped):
                for path in self.directory.list_transcripts(recording):
                    with collect_errors(path, self._report_skipped):
                        if digest := compute_transcript_digest(path):
                            files_by_recording.setdefault(recording, {})[path] = digest
                ambiguous |= dict.fromkeys(self.directory.list_ambiguous(recording), recording.path)
        matched_paths = {path for files in files_by_recording.values() for path in files}
        for path in sorted(ambiguous.keys() - matched_paths):
            name = ambiguous[path].name + path.suffix
            cause = f"several recordings have this name; include the audio extension, as in {name}"
            self._report_skipped(NoTranscriptError(path, cause))
        is_explained = len(self.report.doubts) + len(self.report.failures) > problem_count
        if recordings and not files_by_recording and not is_explained:
            cause = f"has no transcript of these recordings, such as {recordings[0].name}.srt"
            self.report.record_failure(InputError(self.directory.path, cause))
        self._claim_transcripts(files_by_recording)
        return files_by_recording

    def import_transcript(
        self,
        recording: Recording,
        files: TranscriptFiles,
        *,
        can_wait: bool,
        recognized_segments: Sequence[Segment] = (),
    ) -> bool:
        """Import the best usable file among the `files` whose text has changed.

        User-modified files rank first, then unedited outputs with timestamps; ties go to the
        newest file. `recognized_segments` provides word timestamps, by default the stored ones.

        Returns:
            False if `can_wait` is set and the file needs timestamps from recognition, else True.
        """
        key = self.transcript_store.choose_import_key(recording.real_path, recording.digest)
        source, errors = _read_source(self.transcript_store, key), list[InputError]()
        changed = [path for path, digest in files.items() if not source.has_digest(digest)]
        ranks = {}
        for path in changed:
            with collect_errors(path, errors.append):
                is_user_modified = not self.directory.is_unedited_output(path)
                is_preferred = is_user_modified or path.suffix != ".txt"
                ranks[path] = is_user_modified, is_preferred, path.stat().st_mtime
        for path in sorted(ranks, key=ranks.__getitem__, reverse=True):
            is_user_modified, error_count = ranks[path][0], len(errors)
            if source.origin is Origin.USER_FILE and not is_user_modified:
                if len(ranks) == len(files):
                    cause = "is an unedited output, so the index keeps your earlier transcript"
                    errors.append(NoTranscriptError(path, cause))
                break
            usable = {p: d for p, d in files.items() if all(p != e.path for e in errors)}
            origin = Origin.USER_FILE if is_user_modified else Origin.UNEDITED_OUTPUT
            with collect_errors(path, errors.append):
                self._store_file(path, recording, usable, origin, key, recognized_segments)
            if len(errors) == error_count:
                self.report.n_imported += 1
                break
            if can_wait and isinstance(errors[-1], MissingTimestampsError):
                return False
        for error in errors:
            self._report_skipped(error)
        return True

    def _claim_transcripts(self, files_by_recording: dict[Recording, TranscriptFiles]) -> None:
        """Give each stored transcript without an owner to the file that it was imported for."""
        with self.transcript_store.database.transaction("IMMEDIATE"):
            for recording, files in files_by_recording.items():
                key = self.transcript_store.choose_import_key(recording.real_path, recording.digest)
                if any(map(_read_source(self.transcript_store, key).has_digest, files.values())):
                    self.transcript_store.set_owner(
                        key, Owner(recording.real_path, recording.modified_ns)
                    )

    def _store_file(
        self,
        path: Path,
        recording: Recording,
        files: TranscriptFiles,
        origin: Origin,
        key: str,
        recognized_segments: Sequence[Segment],
    ) -> None:
        recognized_segments = recognized_segments or self.transcript_store.read_recognized_segments(
            self.transcript_store.find_key(self.catalog, recording.real_path, recording.digest)
        )
        is_trusted = origin is Origin.UNEDITED_OUTPUT or self.directory.originated_as_output(path)
        # Restored text cannot be validated against redacted words, so trust the earlier import.
        source, name_digest = _read_source(self.transcript_store, key), compute_digest(path.name)
        is_trusted = is_trusted or (
            source.has_digest(name_digest) and is_mostly_redacted(recognized_segments)
        )
        tracks = read_tracks(
            path,
            recording.path,
            list(files),
            recognized_segments,
            is_trusted=is_trusted,
            on_warning=self._warn_unused,
        )
        if not (tracks or is_trusted or source.origin is Origin.USER_FILE):
            raise NoTranscriptError(path, "is empty")
        owner = Owner(recording.real_path, recording.modified_ns)
        source = TranscriptSource.from_import(origin, [name_digest, *files.values()])
        self.transcript_store.put_transcript(
            key, source.to_text(), tracks, recognized_segments, owner=owner
        )
        self.transcript_store.erase_superseded(self.catalog, recording.real_path)

    def _report_skipped(self, error: InputError) -> None:
        if isinstance(error, NoTranscriptError):
            self._warn_unused(error)
        else:
            self.report.record_failure(error)

    def _warn_unused(self, error: InputError) -> None:
        self.report.doubts.append(Diagnostic(error.path, "unused", error.cause))
