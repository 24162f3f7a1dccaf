"""Tokenization of reference text and recognized words into keys that ignore spelling variants."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from speechseq.core.transcript import Segment, Transcript, Word
from speechseq.text.characters import fold_text, is_unspaced, keep_word_characters
from speechseq.text.chinese import convert_script
from speechseq.text.normalization import verbalize_word

SPEAKER = r"^[^\W\d][\w.'-]*(?: [A-Z\d][\w.'-]*){0,2}:(?=\s)"  # Dr. Lee:
TIME = r"^\(?\d+:\d\d(?::\d\d)?\)?(?=\s)"  # 00:12:30
ANNOTATION = r"\[[^\]]{0,80}\]"  # [laughs]
TOKEN = re.compile(rf"(?P<annotation>{SPEAKER}|{TIME}|{ANNOTATION})|[^\s\[\u2014]+\u2014?")


class ReferenceToken(NamedTuple):
    """A word of the reference, as character offsets into its line."""

    line_index: int
    start: int
    end: int


class HypothesisUnit(NamedTuple):
    """One spoken word of a recognized `word`, with times in seconds. "25" has two units."""

    key: str
    start: float
    end: float
    word: Word
    segment: Segment


def get_alignment_keys(word: str, is_english: bool) -> list[str]:
    """Return the keys by which `word` is compared, without case or punctuation.

    English is verbalized, and unspaced scripts give one key per character.
    """
    folded = keep_word_characters(fold_text(word))
    if any(map(is_unspaced, folded)):
        return list(convert_script(folded, "Hans"))
    spoken = verbalize_word(word)[0].replace("'", "").split() if is_english else []
    return spoken or ([folded] if folded else [])


def tokenize_reference(lines: Sequence[str]) -> Iterator[ReferenceToken]:
    """Yield the words of `lines`, except speaker labels, timestamps and bracketed annotations."""
    for line_index, line in enumerate(lines):
        for match in TOKEN.finditer(line):
            if not match["annotation"]:
                boundaries = (
                    offset
                    for offset in range(match.start() + 1, match.end())
                    if is_unspaced(line[offset])
                )
                for start, end in pairwise([match.start(), *boundaries, match.end()]):
                    if get_alignment_keys(line[start:end], is_english=False):
                        yield ReferenceToken(line_index, start, end)


def split_hypothesis(transcript: Transcript) -> Iterator[HypothesisUnit]:
    """Yield the units of each recognized word, dividing its duration by key length."""
    for segment in transcript.segments:
        for word in segment.words:
            if keys := get_alignment_keys(word.word, segment.language == "en"):
                fractions = np.cumsum([0, *map(len, keys)]) / sum(map(len, keys))
                edges = pairwise((word.start + fractions * (word.end - word.start)).tolist())
                for key, (start, end) in zip(keys, edges, strict=True):
                    yield HypothesisUnit(key, start, end, word, segment)
