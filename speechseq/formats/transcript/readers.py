"""Read existing transcripts: speechseq's JSON, subtitles and plain text."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from math import isfinite
from pathlib import Path

from speechseq.core.transcript import ReferenceLine, Segment, Transcript, Word
from speechseq.errors import InputError
from speechseq.filesystem.text_files import read_lines
from speechseq.limits import MAX_RECORD_CHARACTERS
lazy from speechseq.formats.transcript.subtitle_reader import read_subtitles

NOT_JSON = "is not a JSON transcript in speechseq's format"
CHANNEL_LABEL = re.compile(r"^\[channel\s(\d{1,2})\]")
UNSUPPORTED_SUFFIXES = tuple(".doc .docx .rtf .odt .pdf .eaf .textgrid .csv .tsv .ctm".split())


def read_transcript(path: Path) -> Transcript:
    """Read a JSON file that holds exactly one transcript."""
    if len(transcripts := list(read_transcripts(path))) != 1:
        raise InputError(path, f"holds {len(transcripts)} transcripts, expected 1")
    return transcripts[0]


def read_transcripts(path: Path) -> Iterator[Transcript]:
    """Yield the validated transcripts of a file of concatenated JSON objects, in any layout."""
    text, decoder, offset = "".join(read_lines(path, MAX_RECORD_CHARACTERS)), json.JSONDecoder(), 0
    while match := re.compile(r"\S").search(text, offset):
        try:
            fields, offset = decoder.raw_decode(text, match.start())
            transcript = Transcript.from_dict(fields)
        except KeyError as error:
            raise InputError(path, f"{NOT_JSON}: it lacks the field {error}") from error
        except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(path, NOT_JSON) from error
        yield validate_transcript(path, transcript)


def validate_transcript(path: Path, transcript: Transcript) -> Transcript:
    """Return `transcript` if its times are finite and its confidences are in [0, 1]."""
    for segment in transcript.segments:
        items: list[Segment | Word] = [segment, *segment.words]
        if not all(isfinite(item.start) and isfinite(item.end) for item in items):
            raise InputError(path, f"a timestamp of {segment.text[:40]!r} is not a number")
        for word in segment.words:
            if not 0 <= word.confidence <= 1:
                cause = f"{word.word!r} has confidence {word.confidence}, which is not from 0 to 1"
                raise InputError(path, cause)
    return transcript


def split_channel_label(line: str) -> tuple[int | None, str]:
    """Return the channel of a leading label such as "[channel 1]", and the remaining text."""
    line = line.strip()
    if match := CHANNEL_LABEL.match(line):
        return int(match[1]), line[match.end() :].strip()
    return None, line


def parse_channel_name(source: str) -> int | None:
    """Return the channel of a tier name or a table cell such as "channel 1" or "channel 1: Ana"."""
    return split_channel_label(f"[{source.lower().partition(': ')[0]}]")[0]


def parse_source(source: str) -> tuple[int | None, str | None]:
    """Return the channel and the speaker that a result of `Segment.format_source` names."""
    channel = parse_channel_name(source)
    speaker = source if channel is None else source.partition(": ")[2]
    return channel, speaker or None


def is_blank_transcript(path: Path) -> bool:
    """Return whether a text file has only whitespace, after an optional WebVTT signature."""
    return not "".join(read_lines(path, MAX_RECORD_CHARACTERS)).removeprefix("WEBVTT").strip()


def read_cues(path: Path) -> Iterator[Segment]:
    """Yield the segments of a subtitle file, each on the channel that its label names, or on 0."""
    if is_blank_transcript(path):
        return
    for cue in read_subtitles(path):
        channel, text = split_channel_label(cue.text)
        yield replace(cue, channel=channel or 0, text=text)


def read_reference_lines(path: Path) -> list[ReferenceLine]:
    """Return the nonempty lines of plain text, subtitles or JSON, without their timestamps."""
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_SUFFIXES:
        cause = f"{suffix} is not supported; save the transcript as plain text, srt or vtt"
        raise InputError(path, cause)
    if suffix in (".srt", ".vtt"):
        turns = [(segment.text, segment.speaker) for segment in read_subtitles(path)]
    elif suffix == ".json":
        turns = [(segment.text, segment.speaker) for segment in read_transcript(path).segments]
    else:
        turns = [(text, None) for text in "".join(read_lines(path)).splitlines()]
    lines = [
        ReferenceLine(" ".join(split_channel_label(text)[1].split()), speaker)
        for text, speaker in turns
    ]
    if not any(character.isalnum() for line in lines for character in line.text):
        raise InputError(path, "has no words")
    return [line for line in lines if line.text]
