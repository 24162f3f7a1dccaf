"""The record types that stages exchange. Each record describes one recording."""

from dataclasses import dataclass
from pathlib import Path

from speechseq.audio.segmentation import Segmenter
from speechseq.core.recording import Recording
from speechseq.core.transcript import Transcript
from speechseq.embedding.records import EmbeddedRecording
from speechseq.options import ChannelMode
from speechseq.tagging.results import TaggedDocument


@dataclass(frozen=True)
class SegmentedRecording:
    """A recording and its speech segments, which are decoded when `segmenter` is iterated."""

    recording: Recording
    segmenter: Segmenter
    needs_embedding: bool = False  # whether `recognize` also embeds the segments

    @property
    def damage(self) -> str | None:
        """The decode error, if any. It is known only after `segmenter` has been iterated."""
        return self.segmenter.damage.cause if self.segmenter.damage else None


@dataclass(frozen=True)
class RecognizedRecording:
    """A recording and its transcript."""

    recording: Recording
    transcript: Transcript
    job: str = ""  # see `format_job`; empty if the model and the options are unknown
    damage: str | None = None  # the decode error, if any
    embedded: EmbeddedRecording | None = None
    channels: ChannelMode = "auto"  # the mode used for recognition; a manifest does not store it

    def open_segments(self) -> SegmentedRecording:
        """Return the speech segments, for a later stage that decodes the audio again."""
        return SegmentedRecording(
            self.recording, Segmenter(Path(self.recording.real_path), self.channels)
        )


@dataclass(frozen=True)
class TaggedRecording:
    """A transcribed recording and the labels and slots of its turns."""

    recognized: RecognizedRecording
    tagged: TaggedDocument
    slot_names: list[str]  # all slots of the model, including unfilled ones

    @property
    def recording(self) -> Recording:
        return self.recognized.recording


type Record = (
    Recording | SegmentedRecording | EmbeddedRecording | RecognizedRecording | TaggedRecording
)


def format_job(record: SegmentedRecording, fingerprint: str) -> str:
    """Return the stored text that identifies the processing and the audio of a transcript."""
    return f"{fingerprint} {record.segmenter.selection}"
