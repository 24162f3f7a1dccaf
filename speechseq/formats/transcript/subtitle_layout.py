"""Lay out a transcript as subtitle cues: short lines, broken at sentences, clauses and pauses."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from speechseq.core.transcript import Segment, Transcript
from speechseq.options import MIN_CUE_S, SubtitleOptions

WORD_JOINER = "\u2060"  # invisible; the only way to escape a tag in SubRip
MIN_TEXT_CHARACTERS = 12  # after a label; the excess of a longer label does not count as length
CHARACTERS_PER_S = 17  # the reading speed for which a cue is extended into a following pause
CLAUSE_ENDS = tuple(",;:\u2014\u3001\uff0c\u060c")
# A break after one of these costs twice as much.
FUNCTION_WORDS = frozenset(
    "a an the of to in on at for with and or but my your his her its our".split()
)


@dataclass(frozen=True)
class Cue:
    """One or two lines of subtitles. Times are in seconds."""

    start: float
    end: float
    lines: list[str]
    speaker: str | None = None


class TimedText(NamedTuple):
    """The smallest unit of layout: a word, or part of a word that is longer than a line."""

    text: str  # including the preceding space
    start: float
    end: float


def build_cues(
    transcript: Transcript, options: SubtitleOptions, *, label_speakers: bool = True
) -> list[Cue]:
    """Return the cues by start time. With `label_speakers`, each begins with its speaker's name."""
    label_channels = transcript.is_multichannel
    cues = []
    for segment in transcript.segments:
        label = segment.format_label(channel=label_channels, speaker=label_speakers)
        cues += _split_segment(segment, label, options)
    cues.sort(key=lambda cue: cue.start)
    max_ends = [*(cue.start for cue in cues[1:]), transcript.duration]
    return [
        _extend_cue(cue, min(max_end, cue.start + options.cue_duration_s))
        for cue, max_end in zip(cues, max_ends, strict=False)
    ]


def _extend_cue(cue: Cue, max_end: float) -> Cue:
    reading_s = max(MIN_CUE_S, sum(map(len, cue.lines)) / CHARACTERS_PER_S)
    end = max(cue.end, min(max_end, cue.start + reading_s))
    # A cue with no duration and no pause after it overlaps the next one, so that it is shown.
    return replace(cue, end=end if end > cue.start else cue.start + MIN_CUE_S)


def _split_segment(segment: Segment, label: str, options: SubtitleOptions) -> list[Cue]:
    """Return the minimum-cost split into cues, by dynamic programming over the words."""
    excess = max(0, len(label) + MIN_TEXT_CHARACTERS - options.line_length)
    label_overflow, label = label[:excess], label[excess:]
    words = list(_iter_timed_words(segment, options.line_length - len(label)))
    # For each prefix of `words`: its cost, and the start index and the lines of its last cue.
    best: list[tuple[float, int, list[str]]] = [(0, 0, [])]
    for end in range(1, len(words) + 1):
        candidates = []
        for start in range(end - 1, -1, -1):
            if end - start > 1 and words[end - 1].end - words[start].start > options.cue_duration_s:
                break
            if not (wrapped := _wrap_lines(words[start:end], label, options.line_length)):
                break
            cost, lines = wrapped
            cost += 3 + 20 / sum(map(len, lines)) + 2 * _compute_break_cost(words, start)
            candidates.append((best[start][0] + cost, start, lines))
        best.append(min(candidates))
    cues, end = [], len(words)
    while end:
        _, start, lines = best[end]
        lines = [label_overflow + lines[0], *lines[1:]]
        cues.append(Cue(words[start].start, words[end - 1].end, lines, segment.speaker))
        end = start
    return cues[::-1]


def _wrap_lines(
    words: list[TimedText], label: str, line_length: int
) -> tuple[float, list[str]] | None:
    """Return the cost and the text of the best one or two lines, or None if `words` do not fit."""
    text = "".join(word.text for word in words)
    if len(line := label + text.strip()) <= line_length:
        return 0, [line]
    candidates, offset = [], 0
    for index, word in enumerate(words[:-1], 1):
        offset += len(word.text)
        upper, lower = label + text[:offset].strip(), text[offset:].strip()
        if max(len(upper), len(lower)) <= line_length:
            cost = _compute_break_cost(words, index) / 2 + abs(len(upper) - len(lower)) / 30
            candidates.append((cost, [upper, lower]))
    return min(candidates, default=None)


def _compute_break_cost(words: list[TimedText], index: int) -> float:
    """Return the cost of a break before `words[index]`. It decays with the pause there."""
    if index == 0 or (previous := words[index - 1]).text.endswith(CLAUSE_ENDS):
        return 0
    base_cost = 4 if previous.text.strip().lower() in FUNCTION_WORDS else 2
    return base_cost * math.exp(-4 * max(0, words[index].start - previous.end))


def _iter_timed_words(segment: Segment, max_characters: int) -> Iterator[TimedText]:
    """Split the segment's text after each word. Missing word times are interpolated."""
    text, offset = " ".join(segment.text.split()), 0
    words = []
    for word, _, end_offset in replace(segment, text=text).iter_word_offsets():
        words.append(TimedText(text[offset:end_offset], word.start, word.end))
        offset = end_offset
    if not words:
        texts = [f" {token}" for token in text.split()]
        words = list(_interpolate_times(texts, segment.start, segment.end))
    elif text[offset:]:
        words[-1] = words[-1]._replace(text=words[-1].text + text[offset:])
    for timed in words:
        if len(timed.text.strip()) <= max_characters:
            yield timed
        else:
            parts = textwrap.wrap(timed.text, max_characters, drop_whitespace=False)
            yield from _interpolate_times([*filter(str.strip, parts)], timed.start, timed.end)


def _interpolate_times(texts: list[str], start: float, end: float) -> Iterator[TimedText]:
    """Divide the interval among `texts` in proportion to their lengths."""
    character_s = (end - start) / max(1, sum(map(len, texts)))
    for text in texts:
        text_end = start + character_s * len(text)
        yield TimedText(text, start, text_end)
        start = text_end
