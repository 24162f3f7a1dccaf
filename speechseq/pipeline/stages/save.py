"""The `save` stage."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speechseq.audio.segmentation import FixedSegmenter
from speechseq.core.recording import Recording
from speechseq.core.report import Report
from speechseq.core.timing import Span
from speechseq.pipeline.manifest import STANDARD_STREAM, write_manifest
from speechseq.pipeline.output.policy import OutputPolicy
from speechseq.pipeline.records import SegmentedRecording
from speechseq.pipeline.scheduling import map_segments
from speechseq.pipeline.stages.base import AudioStage, OutputStage, Requirements, RunContext


@dataclass
class SaveStage(OutputStage):
    """Write records of any type to the manifest `path`, and pass them on."""

    name = "save"
    input_type = object
    output_type = object
    saves_records = True

    path: Path
    policy: OutputPolicy

    def check_outputs(self) -> None:
        if self.path != STANDARD_STREAM:
            self.policy.check_output(self.path)

    def bind_input(self, input_type: type, context: RunContext) -> type:
        self._record_type = input_type
        return input_type

    def plan_requirements(self, requirements: Requirements, context: RunContext) -> Requirements:
        """A manifest lists every recording in order, whichever of them the sink needs."""
        return replace(requirements, select_recordings=None, is_ordered=True)

    def run(
        self, records: Iterable[Any], requirements: Requirements, context: RunContext
    ) -> Iterable[Any]:
        if self._record_type is SegmentedRecording:
            records = DetectSpeechStage().run(records, Requirements(), context)
        records = write_manifest(records, self.path, self.policy)
        # Small records are buffered, so that the progress bars of later stages know the total.
        return list(records) if self._record_type in (Recording, SegmentedRecording) else records


@dataclass
class DetectSpeechStage(AudioStage[None]):
    """Decode each recording now, and keep only the times of its speech segments."""

    name = "segment"
    progress_title = "Segmenting"
    input_type = SegmentedRecording
    output_type = SegmentedRecording

    def load_models(self, threads: int) -> None:
        return None

    def process_records(
        self, models: None, records: Iterable[SegmentedRecording], report: Report, threads: int
    ) -> Iterator[SegmentedRecording]:
        create_collector = list[tuple[int, Span]]
        for record, spans in map_segments(
            records,
            lambda segment: (segment.channel, segment.span),
            threads,
            self.progress_title,
            report,
            create_collector,
        ):
            segmenter = FixedSegmenter(record.recording.path, record.segmenter.channels, spans)
            segmenter.working_directory = record.segmenter.working_directory
            segmenter.duration_s = record.segmenter.duration_s
            yield SegmentedRecording(record.recording, segmenter)
