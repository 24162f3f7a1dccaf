"""Read SubRip and WebVTT files as segments, with their speakers and word timestamps."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import webvtt

from speechseq.core.timing import parse_time
from speechseq.core.transcript import Segment, Word
from speechseq.errors import InputError
from speechseq.filesystem.text_files import read_lines
from speechseq.formats.delimited import BYTE_ORDER_MARK
from speechseq.formats.transcript.subtitle_layout import WORD_JOINER
from speechseq.limits import MAX_RECORD_CHARACTERS
from speechseq.options import MIN_CUE_S
from speechseq.text.characters import is_unspaced
from speechseq.text.tokenization import UNKNOWN_LANGUAGE

TIMESTAMP = r"\d{1,4}:\d\d?(?::\d\d?(?:[.,]\d{1,9})?|[.,]\d{1,9})"
ARROW = r"[^\S\n]*(?:[-\u2013\u2014]{1,3} ?>|\u2192)[^\S\n]*"  # word processors change `-->`
TIMING_LINE = re.compile(rf"^[^\S\n]*(-?{TIMESTAMP}){ARROW}({TIMESTAMP})(?!\S).*", re.MULTILINE)
CUE_NUMBER = r"(?:\A\n*|\n\n)(?P<number>[^\w\n]*\d+[a-z]?[^\w\n]*\n)"
NUMBERED_CUE = re.compile(rf"{CUE_NUMBER}(?=.*-->)")
# Two times at the start of a block, which the parser would take for a title or for text.
MALFORMED_TIMING = re.compile(
    rf"(?:{CUE_NUMBER}|\A\n*|\n\n)(?!.*-->)(?=[^\w\n]*\d+:\d+[:.,]\d\S*[^\w\n].*\d:\d+[:.,]\d)"
)
# YouTube starts a cue with a line of one space, which editors strip. It does not end the cue.
EMPTY_FIRST_LINE = re.compile(r"(-->.*\n)(?=\n(?!NOTE\b|.*-->|.*\n.*-->).)")
# The parser needs a header or a numbered first cue. Any title in the file becomes part of these.
PREAMBLES = {"vtt": "WEBVTT\n\n0:0:0.0 --> 0:0:0.0\n\n", "srt": "0\n0:0:0,0 --> 0:0:0,0\n-\n\n"}
METADATA_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
# webvtt-py does not expose the timestamps in a cue, and would delete <unintelligible> as a tag.
MARKUP = re.compile(
    rf"<(?P<timestamp>{TIMESTAMP})>"
    r"|(?P<voice><v(?:\.[^\s<>]*)?(?:[ \t](?P<speaker>[^<>]*))?>|</v>)"
    r"|(?P<newline>\n|<br ?/?>)"
    r"|<rt>[^<]*"  # the pronunciation of the preceding characters
    r"|</?(?:[bcisu]|em|strong|font|span|ruby|rt|lang)(?:\.[^\s<>]*)?\s*>"
    r"|<(?:font|span)\s[^<>=]*=[^<>]*>|<lang\s[\w-]+>"
    r"|\{(?:\\[^{}]*|/?[biu]|y:[biu]+)\}",
    re.IGNORECASE,
)
MAX_TRANSITION_S = 0.05  # YouTube scrolls with cues of 10 ms that only repeat a line
MAX_ROLLING_GAP_S = 0.5
MIN_REPEATS = 2  # one repeated line is no evidence of rolling captions


class TextSpan(NamedTuple):
    """The text between two tags of a cue, with the timestamps on either side."""

    text: str
    start: float
    end: float
    speaker: str | None


class ParsedCue(NamedTuple):
    """A cue without its markup. Times are in seconds."""

    start: float
    end: float
    lines: list[list[TextSpan]]  # blank lines are omitted


def read_subtitles(path: Path) -> list[Segment]:
    """Return a segment for each voice of each cue. It has `words` if the cue has timestamps."""
    cues = [cue for cue in _parse_file(path) if cue.lines]
    if not cues:
        raise InputError(path, "has no readable cues")
    return [segment for cue in _remove_rolling_repeats(cues) for segment in _split_voices(cue)]


def _parse_file(path: Path) -> Iterator[ParsedCue]:
    lines = read_lines(path, MAX_RECORD_CHARACTERS)
    # Concatenated files have a byte order mark at the start of each part.
    text = "".join(f"{line.lstrip(BYTE_ORDER_MARK).rstrip()}\n" for line in lines)
    text = NUMBERED_CUE.sub(_normalize_cue_number, TIMING_LINE.sub(_normalize_timing, text))
    if malformed := MALFORMED_TIMING.search(text):
        line_number = text.count("\n", 0, malformed.end()) + 1
        raise InputError(path, f"line {line_number} does not start a cue with valid timestamps")
    format_name = "vtt" if text.lstrip().startswith("WEBVTT") else path.suffix.lower()[1:]
    text = re.sub(r"(?i)<(?=[biu]\s+\w)", f"<{WORD_JOINER}", text)  # <i think> is not italics
    preamble = PREAMBLES[format_name]
    parsed = webvtt.from_string(preamble + EMPTY_FIRST_LINE.sub(r"\1 ", text), format=format_name)
    title_line_count = text.partition("-->")[0].count("\n")
    for issue in parsed.parse_issues:
        line_number = issue.line - preamble.count("\n")
        is_title = line_number <= title_line_count and "-->" not in "".join(issue.lines)
        is_empty_cue = TIMING_LINE.match(issue.lines[-1])
        if not (is_title or is_empty_cue or METADATA_BLOCK.match(issue.lines[0])):
            raise InputError(path, f"line {line_number} does not start a cue with valid timestamps")
    for caption in parsed.captions[1:]:
        payload = caption.raw_text
        if format_name == "srt":  # the parser escapes SubRip text as HTML
            payload = html.unescape(payload).replace("\\N", "\n").replace("\\h", " ")
        if timing := TIMING_LINE.search(payload):
            raise InputError(path, f"the cue at {timing[1]} needs a blank line and a number")
        start, end = (t.in_milliseconds() / 1000 for t in (caption.start_time, caption.end_time))
        yield _parse_payload(payload, start, end if end > start else start + MIN_CUE_S)


def _normalize_timing(match: re.Match[str]) -> str:
    """Editors omit hours or milliseconds, and use either decimal separator in either format."""
    times_s = (0 if time.startswith("-") else parse_time(time) for time in match.groups())
    return " --> ".join(str(webvtt.Timestamp.from_seconds(time_s)) for time_s in times_s)


def _normalize_cue_number(match: re.Match[str]) -> str:
    """The SubRip parser accepts `2`, but not `2.` or `2a`."""
    return match[0].removesuffix(match["number"]) + "0\n"


def _parse_payload(payload: str, start: float, end: float) -> ParsedCue:
    lines: list[list[tuple[str, int, str | None]]] = [[]]
    times, speaker, offset = [start], None, 0
    for tag in MARKUP.finditer(f"{payload}\n"):
        if text := _unescape(payload[offset : tag.start()]):
            lines[-1].append((text, len(times) - 1, speaker))
        offset = tag.end()
        if tag["timestamp"]:
            times.append(min(max(times[-1], round(parse_time(tag["timestamp"]), 3)), end))
        elif tag["voice"]:
            speaker = " ".join(_unescape(tag["speaker"] or "").split()) or None
        elif tag["newline"]:
            lines.append([])
    times.append(end)
    spans = [[TextSpan(t, times[i], times[i + 1], name) for t, i, name in line] for line in lines]
    return ParsedCue(start, end, [line for line in spans if _join_spans(line).strip()])


def _unescape(text: str) -> str:
    return html.unescape(text).replace(WORD_JOINER, "")


def _join_spans(spans: Sequence[TextSpan]) -> str:
    return "".join(span.text for span in spans)


def _remove_rolling_repeats(cues: list[ParsedCue]) -> list[ParsedCue]:
    """In rolling captions, most cues start with the last lines of the preceding cue.

    In any other file, a repeated line was spoken twice.
    """
    counts = [_count_repeated_lines(*pair) for pair in pairwise(cues)]
    repeat_count = sum(map(bool, counts))
    has_transitions = any(cue.end - cue.start <= MAX_TRANSITION_S for cue in cues)
    if 2 * repeat_count < len(counts) or (repeat_count < MIN_REPEATS and not has_transitions):
        return cues
    return [c._replace(lines=c.lines[n:]) for c, n in zip(cues, [0, *counts], strict=True)]


def _count_repeated_lines(previous: ParsedCue, cue: ParsedCue) -> int:
    if cue.start - previous.end > MAX_ROLLING_GAP_S:
        return 0
    previous_lines, lines = (
        [(line[0].speaker, _join_spans(line).split()) for line in c.lines] for c in (previous, cue)
    )
    is_transition = cue.end - cue.start <= MAX_TRANSITION_S
    max_count = min(len(previous_lines), len(lines) if is_transition else len(lines) - 1)
    return next((n for n in range(max_count, 0, -1) if previous_lines[-n:] == lines[:n]), 0)


def _split_voices(cue: ParsedCue) -> Iterator[Segment]:
    spans = [span for line in cue.lines for span in [*line, line[-1]._replace(text="\n")]]
    for speaker, group in groupby(spans, lambda span: span.speaker):
        turn = list(group)
        if text := _join_spans(turn).strip():
            has_timestamps = any((span.start, span.end) != (cue.start, cue.end) for span in turn)
            words = list(_split_words(turn)) if has_timestamps else []
            yield Segment(
                turn[0].start, turn[-1].end, 0, UNKNOWN_LANGUAGE, text, words, speaker=speaker
            )


def _split_words(spans: Sequence[TextSpan]) -> Iterator[Word]:
    """Words between the same two timestamps share that interval. A tag does not end a word."""
    characters = [(character, span) for span in spans for character in span.text]
    for is_space, group in groupby(characters, lambda pair: pair[0].isspace()):
        if is_space:
            continue
        run = list(group)
        boundaries = [
            index
            for index in range(1, len(run))
            if is_unspaced(run[index][0]) and run[index][1].start != run[index - 1][1].start
        ]
        for start, end in pairwise([0, *boundaries, len(run)]):
            text = "".join(character for character, _ in run[start:end])
            yield Word(text, run[start][1].start, run[end - 1][1].end, 1)
