"""Serializers that convert a result to the files of an output directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from speechseq.core.transcript import Transcript
from speechseq.formats.transcript.writers import FORMATS, SUBTITLE_FORMATS, render_transcript
from speechseq.options import DEFAULT_SUBTITLE_OPTIONS, SubtitleOptions


class Serializer[Result](Protocol):
    def get_extension(self, format_name: str) -> str:
        """Return what follows the recording's name and a dot in the name of the output."""

    def describe_options(self, format_name: str) -> str:
        """Return a stored text that identifies the options of this format; "" for the defaults."""

    def serialize_result(
        self, result: Result, format_name: str, directory: Path, recording_name: str
    ) -> bytes:
        """Return the content of the output, which is saved in `directory`.

        `recording_name` is `Recording.name`, for the formats that refer to their recording.
        """


@dataclass(frozen=True)
class TranscriptSerializer:
    """The `Serializer` of transcripts."""

    subtitles: SubtitleOptions = DEFAULT_SUBTITLE_OPTIONS

    def get_extension(self, format_name: str) -> str:
        return FORMATS[format_name].extension

    def describe_options(self, format_name: str) -> str:
        if format_name not in SUBTITLE_FORMATS or self.subtitles == DEFAULT_SUBTITLE_OPTIONS:
            return ""
        return f"cues={self.subtitles.line_length},{self.subtitles.cue_duration_s:g}"

    def serialize_result(
        self, result: Transcript, format_name: str, directory: Path, recording_name: str
    ) -> bytes:
        return render_transcript(result, format_name, directory, recording_name, self.subtitles)


TRANSCRIPT_SERIALIZER = TranscriptSerializer()
