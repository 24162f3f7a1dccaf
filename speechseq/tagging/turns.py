"""Segment a transcript or a line of text into turns, which are tagged independently."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from speechseq.core.transcript import Segment, Transcript, Word
from speechseq.tagging.tokenization import MAX_TOKENS, Token, tokenize_text
from speechseq.text.normalization import ends_sentence

PAUSE_S, UNFINISHED_PAUSE_S = 1.5, 4.0  # pauses that end a turn: after a sentence, and within one
BACKCHANNEL_WORDS = 2  # a backchannel such as "uh huh" does not end an unfinished sentence
FRAGMENT_TOKENS = 2  # a sentence this short is merged with its neighbor
# These continue a sentence after a period that the recognizer inserted at a pause,
LINKING_WORDS = frozenset("at for from in of on to with without".split())
NON_FINAL_WORDS = LINKING_WORDS | frozenset("a an and is my or ounce some the".split())
# unless they begin one of these phrases, or a clause with its own subject.
SENTENCE_OPENER_PATTERN = re.compile(
    r"(in (addition|fact|any case|that case|the meantime|other words|short|general)|of course"
    r"|for (example|instance|starters|that reason)|on (second thoughts?|top of that|the other hand"
    r"|another note)|to (be (honest|clear|fair|sure|safe)|start with|begin with|sum up)"
    r"|at (any rate|the same time)|from now on|with that said)\b",
    re.IGNORECASE,
)
SUBJECT_PATTERN = re.compile(
    r"[^.?!]{0,100}?(?<!\bif)(?<!\bwhen)(?<!\bthat) "
    r"(i|we|he|she|they|(can|could|would|will) you|please [a-z]+)\b",
    re.IGNORECASE,
)


class TokenizedTurn(NamedTuple):
    """The tagger's input for one turn."""

    text: str
    tokens: list[Token]
    channel: int | None = None
    words: Sequence[Word] = ()  # the timed word of each token; empty for plain text
    speaker: str | None = None


class Document(NamedTuple):
    """The turns of a recording, or of one line of a text file."""

    path: Path
    line: int | None
    turns: list[TokenizedTurn]

    @classmethod
    def from_text(
        cls, path: Path, line: int | None, text: str, channel: int | None = None
    ) -> Document:
        return cls(path, line, [TokenizedTurn(text, tokenize_text(text), channel)])

    @classmethod
    def from_transcript(cls, transcript: Transcript) -> Document:
        return cls(
            transcript.path,
            None,
            [_merge_segments(group.segments) for group in _group_segments(transcript)],
        )


@dataclass
class _SegmentGroup:
    """The segments of one turn."""

    segments: list[Segment] = field(default_factory=list)
    intervening_word_count: int = 0  # spoken by others since the last segment

    def is_continued_by(self, segment: Segment) -> bool:
        pause_s, words = segment.start - self.segments[-1].end, self.segments[-1].text.split()
        if ends_sentence(words[-1]) and words[-1].lower().strip(".") not in NON_FINAL_WORDS:
            return pause_s < PAUSE_S and not self.intervening_word_count
        return pause_s < UNFINISHED_PAUSE_S and self.intervening_word_count <= BACKCHANNEL_WORDS


def _group_segments(transcript: Transcript) -> list[_SegmentGroup]:
    """Group the segments into turns by channel, speaker and pause length."""
    groups: list[_SegmentGroup] = []
    latest_by_source: dict[tuple[int, str | None], _SegmentGroup] = {}
    for segment in sorted(transcript.segments, key=lambda segment: segment.start):
        if not segment.text.strip():
            continue
        source = segment.channel, segment.speaker
        if not (group := latest_by_source.get(source)) or not group.is_continued_by(segment):
            groups.append(group := _SegmentGroup())
            latest_by_source[source] = group
        for other_group in latest_by_source.values():
            other_group.intervening_word_count += len(segment.text.split())
        group.segments.append(segment)
        group.intervening_word_count = 0
    return groups


def _merge_segments(segments: list[Segment]) -> TokenizedTurn:
    """Merge `segments` into a turn. A token without a timed word gets its segment's times."""
    words: list[Word] = []
    for segment in segments:
        word_by_character = [Word(segment.text, segment.start, segment.end, 1)] * len(segment.text)
        for word, start, end in segment.iter_word_offsets():
            word_by_character[start:end] = [word] * (end - start)
        words += [word_by_character[token.start] for token in tokenize_text(segment.text)]
    text = " ".join(segment.text.strip() for segment in segments)
    return TokenizedTurn(text, tokenize_text(text), segments[0].channel, words, segments[0].speaker)


def split_turn(turn: TokenizedTurn, *, by_sentence: bool) -> Iterator[TokenizedTurn]:
    """Yield parts of at most `MAX_TOKENS` tokens: sentences if `by_sentence`, else the fewest."""
    text, tokens = turn.text, turn.tokens
    if not tokens:
        return
    # In cased text, a period before a lowercase letter does not end a sentence.
    is_cased = not (text[tokens[0].start].islower() or re.sub(r"\bI\b", "", text).islower())
    sentence_ends = [
        i
        for i in range(1, len(tokens))
        if (by_sentence or len(tokens) > MAX_TOKENS) and _is_sentence_start(turn, i, is_cased)
    ]
    boundaries = [0]
    for end, next_end in pairwise([*sentence_ends, len(tokens), len(tokens)]):
        while end - boundaries[-1] > MAX_TOKENS:  # split at a word boundary
            limit = boundaries[-1] + MAX_TOKENS
            word_boundaries = (
                i
                for i in range(limit, boundaries[-1], -1)
                if tokens[i].start != tokens[i - 1].start
            )
            boundaries.append(next(word_boundaries, limit))
        is_full_sentence = (
            by_sentence and min(end - boundaries[-1], next_end - end) > FRAGMENT_TOKENS
        )
        if is_full_sentence or end == len(tokens) or next_end - boundaries[-1] > MAX_TOKENS:
            boundaries.append(end)
    offsets = [
        0,
        *(_find_word_start(text, tokens[i - 1], tokens[i]) for i in boundaries[1:-1]),
        len(text),
    ]
    for (token_start, token_end), (text_start, text_end) in zip(
        pairwise(boundaries), pairwise(offsets), strict=True
    ):
        shifted_tokens = [
            Token(t.key, t.start - text_start, t.end - text_start)
            for t in tokens[token_start:token_end]
        ]
        part_text = text[text_start : max(text_end, tokens[token_end - 1].end)].rstrip()
        yield turn._replace(
            text=part_text, tokens=shifted_tokens, words=turn.words[token_start:token_end]
        )


def _is_sentence_start(turn: TokenizedTurn, index: int, is_cased: bool) -> bool:
    previous, token = turn.tokens[index - 1], turn.tokens[index]
    separator = turn.text[previous.end : token.start]
    if not separator.strip() or (is_cased and turn.text[token.start].islower()):
        return False
    last_word = turn.text[previous.start : previous.end] + re.split(r"\s", separator)[0]
    is_separated = not separator.isascii() or any(map(str.isspace, separator))
    if not (is_separated and ends_sentence(last_word)):
        return False
    is_linked = token.key in LINKING_WORDS and not SUBJECT_PATTERN.match(turn.text, token.start)
    return bool(SENTENCE_OPENER_PATTERN.match(turn.text, token.start)) or not (
        is_linked or previous.key in NON_FINAL_WORDS
    )


def _find_word_start(text: str, previous: Token, token: Token) -> int:
    """Return the offset of the word of `token`, including an opening quotation mark."""
    return text.rfind(" ", previous.end, token.start) + 1 or token.start
