"""Handle search requests: by text, by examples, and with relevance feedback from a term's marks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import HTTPException

from speechseq.api.index import Index
from speechseq.core.hits import Example, Hit, Mark, merge_hits
from speechseq.core.report import Report
from speechseq.core.timing import Span, format_time, to_seconds
from speechseq.errors import InputError, OptionError, name_os_errors
from speechseq.progress import escape_unprintable
from speechseq.search import feedback
from speechseq.search.acoustic.query import CONTEXT_S
from speechseq.web import schemas
from speechseq.web.index_workers import IndexWorkers
from speechseq.web.services.audio import AudioService, encode_wav
from speechseq.web.services.recordings import (
    describe_recording,
    encode_recording_id,
    find_entry_by_path,
)
from speechseq.web.services.transcripts import has_transcripts


@dataclass
class SearchHandler:
    """The state of one request. Example spans are written to `temporary_directory`."""

    workers: IndexWorkers
    audio: AudioService
    temporary_directory: Path
    warnings: list[str] = field(default_factory=list)
    display_names: dict[Path, str] = field(default_factory=dict)

    def handle_request(self, request: schemas.Search) -> schemas.Hits:
        term, metadata_worker = request.term, self.workers.metadata_worker
        marks = metadata_worker(lambda index: index.marks(term)) if term else []
        feedback_marks = marks if request.from_marks else []
        positive_examples = feedback.load_positive_examples(
            feedback_marks, self._load_judged_example
        )
        examples = []
        for example in request.examples:
            # Positive marks suffice if an example is unavailable, as a clip is after a restart.
            with self._collect_warnings() if positive_examples else nullcontext():
                examples.append(self._prepare_example(example))
        examples += positive_examples
        if not (examples or request.text):
            raise OptionError(
                "; ".join(self.warnings) or "this term has no span that is marked right"
            )
        hit_count = request.top + sum(not mark.is_right for mark in feedback_marks)
        hits = self._find_hits(request.text, examples, hit_count)
        near_copies = feedback.find_near_copies(
            feedback_marks,
            self._load_judged_example,
            lambda example: self._search_by_examples([example], hit_count),
        )
        judged = [feedback.judge_hit(hit, marks, near_copies) for hit in hits]
        if request.from_marks:
            judged = feedback.demote_negatives(judged)
        serialized_hits = metadata_worker(lambda index: [*_serialize_hits(index, judged)])
        notes = [*dict.fromkeys(self.warnings)]
        return schemas.Hits(hits=serialized_hits, has_more=len(hits) == hit_count, notes=notes)

    def _find_hits(self, text: str | None, examples: list[Example], top: int) -> list[Hit]:
        hit_lists = [self._search_by_examples(examples, top)] if examples else []
        if text and not has_transcripts(self.workers.reader):
            raise HTTPException(409, "the index has no words; index with --transcribe")
        if text:
            hit_lists.append(
                self.workers.search_worker(lambda index: index.search_text(text, top=top))
            )
        return merge_hits(hit_lists)[:top]

    def _search_by_examples(self, examples: list[Example], top: int) -> list[Hit]:
        report = Report()
        try:
            hits = self.workers.search_worker(
                lambda index: index.search(examples, top=top, report=report)
            )
        except InputError as error:
            raise InputError(self.display_names[error.path], error.cause) from error
        self.warnings += [
            escape_unprintable(f"{self.display_names[e.path]}: {e.cause}") for e in report.failures
        ]
        self.warnings += [
            escape_unprintable(f"{self.display_names[d.path]}: holds no speech")
            for d in report.doubts
        ]
        return hits

    def _load_judged_example(self, mark: Mark) -> Example | None:
        """Return the audio of `mark`, or None if it is unavailable; the cause becomes a warning."""
        if entry := self.workers.metadata_worker(
            lambda index: find_entry_by_path(index, mark.path)
        ):
            with self._collect_warnings():
                span = mark.start, mark.end
                request = schemas.Example(
                    source=encode_recording_id(entry), at=span, channel=mark.channel
                )
                return self._prepare_example(request)
        return None

    def _prepare_example(self, request: schemas.Example) -> Example:
        """Resolve an example, and extract its span to a WAV file if it is from a recording.

        `AudioService` seeks faster than the search does, and does not block the search worker.
        """
        source = self.audio.resolve_source(request.source)
        if not source.entry:
            self.display_names[source.path] = source.name
            return Example(source.path, request.at, request.channel)
        if not request.at:
            raise OptionError("`at` is required for an example from a recording")
        start, end = request.at
        context = Span(max(0, start - CONTEXT_S), end + CONTEXT_S)
        samples = self.audio.read_samples(source, context)
        if context.start + to_seconds(samples.shape[1]) <= start:
            raise InputError(source.name, f"has no audio at {start:g} s")
        path = self.temporary_directory / f"{len(self.display_names)}.wav"
        with name_os_errors(path):
            path.write_bytes(encode_wav(samples)[0])
        self.display_names[path] = f"{source.name} at {format_time(start)}"
        return Example(path, (start - context.start, end - context.start), request.channel)

    @contextmanager
    def _collect_warnings(self) -> Iterator[None]:
        try:
            yield
        except HTTPException as error:
            self.warnings.append(error.detail)
        except InputError as error:
            self.warnings.append(escape_unprintable(error))


def run_search(
    workers: IndexWorkers, audio: AudioService, temporary_directory: Path, request: schemas.Search
) -> schemas.Hits:
    with TemporaryDirectory(dir=temporary_directory) as request_directory:
        return SearchHandler(workers, audio, Path(request_directory)).handle_request(request)


def _serialize_hits(index: Index, hits: Sequence[feedback.JudgedHit]) -> Iterator[schemas.Hit]:
    for hit, is_right, is_like_wrong in hits:
        if entry := find_entry_by_path(index, hit.path):
            yield schemas.Hit(
                recording=describe_recording(index, entry),
                channel=hit.channel,
                start=round(hit.start, 3),
                end=round(hit.end, 3),
                score=round(hit.score, 4),
                is_good=hit.is_good,
                found_by=hit.found_by,
                is_right=is_right,
                is_like_wrong=is_like_wrong,
            )
