"""Format transcripts as tables: TSV and CSV with a row per segment, NIST CTM per word."""

import re
from collections.abc import Iterator, Sequence
from statistics import fmean

from speechseq.core.transcript import Transcript
from speechseq.formats.delimited import (
    BYTE_ORDER_MARK,
    escape_formula,
    format_delimited,
    format_relative_path,
)

COLUMNS = ("path", "start", "end", "speaker", "language", "confidence", "text")


def format_tsv(transcript: Transcript) -> str:
    return format_delimited(_iter_rows(transcript), "\t")


def format_csv(transcript: Transcript) -> str:
    return BYTE_ORDER_MARK + format_delimited(_iter_rows(transcript))


def format_ctm(transcript: Transcript, recording_name: str) -> str:
    """Return a line for each timed word; a translation has none.

    `recording_name` is the name of the recording's outputs, such as `a/x`, or empty if unknown.
    """
    name = format_ctm_name(recording_name or transcript.path.stem)
    return "".join(
        f"{name} {_format_ctm_channel(segment.channel)} "
        f"{word.start:.3f} {word.end - word.start:.3f} "
        f"{''.join(word.word.split())} {word.confidence:.3f}\n"
        for segment in sorted(transcript.segments, key=lambda segment: segment.channel)
        for word in segment.words
    )


def format_ctm_name(recording_name: str) -> str:
    """Return a name that is one field and does not start a comment."""
    return re.sub(r"\s|^;", "_", recording_name)


def _format_ctm_channel(channel: int) -> str:
    return chr(ord("A") + channel) if channel < 26 else str(channel)


def _iter_rows(transcript: Transcript) -> Iterator[Sequence[str]]:
    path, is_multichannel = format_relative_path(transcript.path), transcript.is_multichannel
    yield COLUMNS
    for segment in transcript.segments:
        times = f"{segment.start:.3f}", f"{segment.end:.3f}"
        speaker = escape_formula(segment.format_source(channel=is_multichannel))
        language, text = escape_formula(segment.language), escape_formula(segment.text)
        confidence = (
            f"{fmean(word.confidence for word in segment.words):.3f}" if segment.words else ""
        )
        yield path, *times, speaker, language, confidence, text
