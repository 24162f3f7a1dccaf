"""The `segment` stage."""

from collections.abc import Iterable
from dataclasses import dataclass

from speechseq.audio.segmentation import Segmenter
from speechseq.core.recording import Recording
from speechseq.options import ChannelMode
from speechseq.pipeline.records import SegmentedRecording
from speechseq.pipeline.stages.base import Requirements, RunContext, Stage


@dataclass
class SegmentStage(Stage):
    """Attach a segmenter to each recording. The next stage decodes the audio as it iterates."""

    name = "segment"
    input_type = Recording
    output_type = SegmentedRecording

    channels: ChannelMode = "auto"

    def run(
        self, records: Iterable[Recording], requirements: Requirements, context: RunContext
    ) -> list[SegmentedRecording]:
        return [
            SegmentedRecording(recording, Segmenter(recording.path, self.channels))
            for recording in records
        ]
