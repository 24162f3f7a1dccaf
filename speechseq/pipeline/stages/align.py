"""The stage of the `align` command."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from speechseq.pipeline.records import RecognizedRecording
from speechseq.pipeline.stages.base import Requirements, RunContext, Stage
lazy from speechseq.formats.transcript.readers import read_reference_lines
lazy from speechseq.text.alignment.aligner import align_text


@dataclass
class AlignStage(Stage):
    """Replace the recognized words with those of `text_path`, aligned to their timestamps."""

    name = "align"
    input_type = RecognizedRecording
    output_type = RecognizedRecording

    text_path: Path

    def bind_input(self, input_type: type, context: RunContext) -> type:
        self._lines = read_reference_lines(self.text_path)
        return RecognizedRecording

    def run(
        self,
        records: Iterable[RecognizedRecording],
        requirements: Requirements,
        context: RunContext,
    ) -> Iterator[RecognizedRecording]:
        for record in records:
            # Without a job, `transcribe` treats the outputs as user files and keeps them.
            yield replace(record, transcript=align_text(self._lines, record.transcript), job="")
