"""The registry of transcript formats, and the plain text and JSON writers."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from speechseq.core.transcript import Transcript
from speechseq.options import DEFAULT_SUBTITLE_OPTIONS, SubtitleOptions
lazy from speechseq.formats.annotations.writers import format_eaf, format_textgrid
lazy from speechseq.formats.transcript.subtitles import format_srt, format_vtt
lazy from speechseq.formats.transcript.tables import format_csv, format_ctm, format_tsv


def format_txt(transcript: Transcript) -> str:
    """Return a line per segment, labeled with any speaker, and the channel if there are several."""
    label_channels = transcript.is_multichannel
    return "".join(
        f"{segment.format_label(channel=label_channels)}{segment.text}\n"
        for segment in transcript.segments
    )


def format_json(transcript: Transcript) -> str:
    return json.dumps(transcript.to_dict(), ensure_ascii=False) + "\n"


class RenderContext(NamedTuple):
    """What some formats need besides the transcript."""

    directory: Path  # media links are relative to it
    recording_name: str  # `Recording.name`, for CTM
    subtitles: SubtitleOptions


class TranscriptFormat(NamedTuple):
    """An output format for transcripts."""

    extension: str
    header_lines: int | None  # None if a file can hold only one recording
    # Lambdas defer each lazy import until used.
    format_text: Callable[[Transcript, RenderContext], str]


SUBTITLE_FORMATS = ("srt", "vtt")
FORMATS = {
    "txt": TranscriptFormat("txt", 0, lambda transcript, _: format_txt(transcript)),
    "json": TranscriptFormat("json", 0, lambda transcript, _: format_json(transcript)),
    "tsv": TranscriptFormat("tsv", 1, lambda transcript, _: format_tsv(transcript)),
    "csv": TranscriptFormat("csv", 1, lambda transcript, _: format_csv(transcript)),
    "srt": TranscriptFormat(
        "srt", None, lambda transcript, context: format_srt(transcript, context.subtitles)
    ),
    "vtt": TranscriptFormat(
        "vtt", None, lambda transcript, context: format_vtt(transcript, context.subtitles)
    ),
    "ctm": TranscriptFormat(
        "ctm", 0, lambda transcript, context: format_ctm(transcript, context.recording_name)
    ),
    "textgrid": TranscriptFormat(
        "TextGrid", None, lambda transcript, _: format_textgrid(transcript)
    ),
    "eaf": TranscriptFormat(
        "eaf", None, lambda transcript, context: format_eaf(transcript, context.directory)
    ),
}


def render_transcript(
    transcript: Transcript,
    format_name: str,
    directory: Path = Path(),
    recording_name: str = "",
    subtitles: SubtitleOptions = DEFAULT_SUBTITLE_OPTIONS,
) -> bytes:
    """Return `transcript` as UTF-8 in one of `FORMATS`. `RenderContext` describes the rest."""
    context = RenderContext(directory, recording_name, subtitles)
    text = FORMATS[format_name].format_text(transcript, context)
    # The surrogates of a file name that is not valid UTF-8 become JSON escapes.
    return text.encode(errors="backslashreplace")
