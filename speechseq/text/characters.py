"""The character classes and the scanner on which the tokenizers are built.

Search terms, alignment keys and tagger tokens agree on what a word character is. They differ in
how they join and fold characters, and must stay so: indexes store the terms, and taggers were
trained on the tokens.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
WORD_CLASSES = frozenset("0aUm")


def is_unspaced(character: str) -> bool:
    """Return whether `character` is a letter of a script that puts no spaces between words."""
    return character.isalpha() and unicodedata.name(character, "").startswith(UNSPACED_SCRIPTS)


@cache
def classify_character(character: str) -> str:
    """Return the symbol that stands for `character` in a pattern of `scan_spans`.

    `0` is a decimal digit, `U` a letter of an unspaced script, `a` any other letter or numeral,
    and `m` a combining mark. Every other character stands for itself.
    """
    if character.isdecimal():
        return "0"
    match unicodedata.category(character)[0]:
        case "L" | "N":
            return "U" if is_unspaced(character) else "a"
        case "M":
            return "m"
        case _:
            return character


def scan_spans(text: str, pattern: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """Return the (start, end) offsets of each match of `pattern` in the classes of `text`."""
    return (match.span() for match in pattern.finditer("".join(map(classify_character, text))))


def fold_text(text: str) -> str:
    """Return `text` without case or compatibility forms, such as ligatures."""
    return unicodedata.normalize("NFKC", text).casefold()


def keep_word_characters(text: str) -> str:
    """Return only the letters, numerals and combining marks of `text`."""
    return "".join(character for character in text if classify_character(character) in WORD_CLASSES)
