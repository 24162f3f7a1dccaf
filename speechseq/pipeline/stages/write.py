"""The `write` stage."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from speechseq.core.report import Diagnostic, Report
from speechseq.errors import InputError, OptionError
from speechseq.formats.transcript.writers import FORMATS
from speechseq.options import DEFAULT_SUBTITLE_OPTIONS, TAG_FORMATS, SubtitleOptions
from speechseq.pipeline.output.policy import OutputPolicy
from speechseq.pipeline.output.serializers import TranscriptSerializer
from speechseq.pipeline.output.sinks import Sink, TranscriptStdoutSink, parse_format_names
from speechseq.pipeline.records import (
    RecognizedRecording,
    SegmentedRecording,
    TaggedRecording,
    format_job,
)
from speechseq.pipeline.stages.base import OutputStage, Requirements, RunContext
lazy from speechseq.pipeline.output.directory import OutputDirectory
lazy from speechseq.pipeline.output.tag_sinks import TagSerializer, TagStdoutSink


@dataclass
class WriteStage(OutputStage):
    """Write transcripts or tags. `run` yields each record once it has been handled.

    Attributes:
        output: The output directory, or None for standard output.
        formats: Format names separated by commas; by default the first one of the input type.
        policy: Decides which existing files may be replaced.
        has_headings: Whether plain text on standard output names each recording.
        skips_current: Whether recordings with up-to-date outputs are skipped. Otherwise only
            those are skipped whose outputs all conflict with existing files.
        subtitles: The limits of a cue in the subtitle formats.
    """

    name = "write"
    input_type = RecognizedRecording | TaggedRecording
    output_type = None

    output: Path | None
    formats: str | None
    policy: OutputPolicy
    has_headings: bool = True
    skips_current: bool = True
    subtitles: SubtitleOptions = DEFAULT_SUBTITLE_OPTIONS

    def bind_input(self, input_type: type, context: RunContext) -> None:
        self._sink = self._create_sink(is_tagged=input_type is TaggedRecording)

    def plan_requirements(self, requirements: Requirements, context: RunContext) -> Requirements:
        if not (self.output and isinstance(directory := self._sink, OutputDirectory)):
            return requirements
        if not self.skips_current:
            return replace(
                requirements, select_recordings=partial(_select_writable, directory, context.report)
            )
        select = partial(_select_outdated, directory, context.report)
        return Requirements(select, is_ordered=False, needs_fingerprint=True)

    def run(
        self,
        records: Iterable[RecognizedRecording | TaggedRecording],
        requirements: Requirements,
        context: RunContext,
    ) -> Iterator[RecognizedRecording | TaggedRecording]:
        content: object
        for record in records:
            if isinstance(record, TaggedRecording):
                recognized, content = record.recognized, (record.tagged, record.slot_names)
            else:
                recognized, content = record, record.transcript
            try:
                if self._sink.write_result(
                    recognized.recording, content, recognized.job, recognized.damage
                ):
                    context.report.replaced.append(recognized.recording.path)
                context.report.record_success(recognized.transcript.duration)
            except InputError as error:
                context.report.record_failure(error)
            yield record

    def _create_sink(self, *, is_tagged: bool) -> Sink:
        allowed = TAG_FORMATS if is_tagged else tuple(FORMATS)
        format_names = parse_format_names(
            allowed[0] if self.formats is None else self.formats, allowed
        )
        if self.output:
            serializer = TagSerializer() if is_tagged else TranscriptSerializer(self.subtitles)
            return OutputDirectory(self.output, format_names, self.policy, serializer)
        if len(format_names) > 1:
            raise OptionError(
                f"several formats need an output directory, got {format_names}; add -o DIR"
            )
        if is_tagged:
            return TagStdoutSink(format_names[0])
        return TranscriptStdoutSink(
            format_names, has_headings=self.has_headings, subtitles=self.subtitles
        )


def _select_writable(
    directory: OutputDirectory,
    report: Report,
    records: list[SegmentedRecording],
    *_fingerprints: str,
) -> list[SegmentedRecording]:
    """Report output conflicts. Return the records with a writable output, with digests."""
    return [
        replace(record, recording=record.recording.with_digest())
        for record in records
        if directory.check_outputs(record.recording, report.record_failure)
    ]


def _select_outdated(
    directory: OutputDirectory,
    report: Report,
    records: list[SegmentedRecording],
    fingerprint: str,
    superseded_fingerprint: str,
) -> list[SegmentedRecording]:
    """Return the records with missing or outdated outputs, and count the rest in `report`."""
    pending = {record.recording: record for record in records}
    jobs = {recording: format_job(record, fingerprint) for recording, record in pending.items()}
    superseded_jobs = {
        recording: format_job(record, superseded_fingerprint)
        for recording, record in pending.items()
        if superseded_fingerprint
    }
    for plan in directory.plan_outputs(jobs, superseded_jobs):
        report.n_moved += plan.has_moved
        report.n_kept += bool(plan.kept_paths)
        report.doubts += [Diagnostic(path, "outdated", "kept") for path in plan.outdated_paths]
        if not plan.needs_update:
            del pending[plan.recording]
            report.n_unchanged += not (plan.errors or plan.has_moved or plan.kept_paths)
            report.n_superseded += plan.is_superseded
        for error in plan.errors:
            report.record_failure(error)
    return list(pending.values())
