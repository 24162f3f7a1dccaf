"""Tokenize text into spoken-form words, independent of case, punctuation and number format."""

import re
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from speechseq.text.alignment.tokens import get_alignment_keys
from speechseq.text.characters import scan_spans
from speechseq.text.normalization import DIGIT_NAMES

MAX_TOKENS = 200  # per network input
MAX_WORD_CHARACTERS = 40
UNIT_ABBREVIATIONS = {
    "oz": "ounce",
    "lb": "pound",
    "lbs": "pounds",
    "ml": "milliliters",
    "ft": "feet",
}
# Matches the character classes of `scan_spans`. A number is one word: $1,200.50, 9:30, 2nd,
# 555-0100, 10%.
WORD_PATTERN = re.compile(
    r"[$£€]?0(?:[.,:/-]?0)*(?:[am]{1,2}(?![am])|[%&+@°])?|[am](?:\.[am](?![am]))+|[am]+|[U%&+@°]"
)
# A code that is read digit by digit. A round number such as 12000 is an amount.
DIGIT_CODE_PATTERN = re.compile(r"\d{3,}(?<!00)(?<=\d{5})")
ZERO_WORDS, MIN_CODE_DIGITS = frozenset(["zero", "oh", "o"]), 3
DIGIT_WORDS = ZERO_WORDS.union(DIGIT_NAMES)
APOSTROPHE_PATTERN = re.compile("['\u2019][a-zA-Z]")  # o'clock


class Token(NamedTuple):
    key: str
    start: int  # character range of the written word; both tokens of "25" have the same range
    end: int


def tokenize_text(text: str) -> list[Token]:
    """Return the spoken-form tokens of `text`, with their character offsets."""
    tokens = [
        Token(key, chunk.start() + start, chunk.start() + end)
        for chunk in re.finditer(r"\S+", text)
        for key, start, end in _tokenize_chunk(chunk[0])
    ]
    runs = groupby(
        tokens, lambda t: t.key in DIGIT_WORDS and not APOSTROPHE_PATTERN.match(text, t.end)
    )
    return [
        t for is_code, run in runs for t in (_normalize_zeros(text, [*run]) if is_code else run)
    ]


def _normalize_zeros(text: str, run: list[Token]) -> list[Token]:
    """Replace "oh" with "zero" in a digit sequence, except as in "oh, one two" or "oh oh oh"."""
    has_punctuation = [text.startswith((",", "!", "."), token.end) for token in run[:2]]
    start = int(
        run[0].key != "zero" and run[0].key in ZERO_WORDS and has_punctuation == [True, False]
    )
    if len(run) - start < MIN_CODE_DIGITS or not any(token.key in DIGIT_NAMES for token in run):
        return run
    return run[:start] + [t._replace(key="zero") if t.key in ZERO_WORDS else t for t in run[start:]]


def to_spoken_words(text: str) -> tuple[str, ...]:
    return tuple(token.key for token in tokenize_text(text))


@lru_cache(maxsize=50_000)
def _tokenize_chunk(chunk: str) -> list[Token]:
    return [
        Token(key, start, end)
        for word_start, word_end in scan_spans(chunk, WORD_PATTERN)
        for start in range(word_start, word_end, MAX_WORD_CHARACTERS)
        for end in [min(start + MAX_WORD_CHARACTERS, word_end)]
        for key in _verbalize_word(chunk[start:end])
    ]


def _verbalize_word(word: str) -> list[str]:
    if word.isascii() and DIGIT_CODE_PATTERN.fullmatch(word):
        return [DIGIT_NAMES[int(digit)] for digit in word]
    if word[0].isalpha():
        word = word.replace(".", "")  # p.m.
    is_latin = all(c < "\u0250" or "\u0300" <= c < "\u0370" or c == "€" for c in word)
    return [UNIT_ABBREVIATIONS.get(key, key) for key in get_alignment_keys(word, is_latin)]
