"""The grapheme inventory of a custom model: which characters are letters, and their labels.

Letters are NFD code points, so a tone mark is learned once for all its vowels, and Hangul is
modeled by jamo. Decoded text is NFC.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from speechseq.text.characters import is_unspaced
from speechseq.text.units import SPACE

RESERVED_LETTERS = "\0 "  # the CTC blank and the word separator
APOSTROPHES = "'\u2019\u02bc"  # treated as equivalent
LETTER_PUNCTUATION = APOSTROPHES + "\u2018\u0f0b"  # also the okina and the Tibetan tsheg
PREFIX_PUNCTUATION = "!/#?@"  # clicks and glottal stops; letters only before a letter
INFIX_PUNCTUATION = "-\u2010:\u00b7\u200c\u200d"  # letters only between two letters
FORMAT_CHARACTERS = "\u00ad\u0640\u200e\u200f\u2060\ufeff"  # always deleted
ANNOTATION = re.compile(r"\[[^\]]{0,80}\]|<[^>]{0,80}>|\{[^}]{0,80}\}")


@dataclass(frozen=True)
class Alphabet:
    """Text normalization rules and letters. A letter's label is its index in `letters`."""

    letters: str = RESERVED_LETTERS
    extra_letters: str = ""  # punctuation to treat as letters
    ignored: str = ""
    keeps_case: bool = False
    apostrophe: str = "'"
    has_dotless_i: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys that model files use."""
        return {
            "letters": self.letters,
            "extra": self.extra_letters,
            "ignored": self.ignored,
            "keeps_case": self.keeps_case,
            "apostrophe": self.apostrophe,
            "has_dotless_i": self.has_dotless_i,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Alphabet:
        """Invert `to_dict`."""
        return cls(
            letters=stored["letters"],
            extra_letters=stored["extra"],
            ignored=stored["ignored"],
            keeps_case=stored["keeps_case"],
            apostrophe=stored["apostrophe"],
            has_dotless_i=stored["has_dotless_i"],
        )

    def fit_to_texts(self, texts: Sequence[str]) -> Alphabet:
        """Return a copy with the letters, the apostrophe and the casing of "I" that `texts` use."""
        counts = Counter("".join(texts))
        apostrophe = max(APOSTROPHES, key=counts.__getitem__)
        conventions = replace(self, apostrophe=apostrophe, has_dotless_i="\u0131" in counts)
        used_letters = {
            letter for text in texts for word in conventions.split_words(text) for letter in word
        }
        return replace(conventions, letters=RESERVED_LETTERS + "".join(sorted(used_letters)))

    def split_words(self, text: str) -> list[str]:
        """Return the words of `text` in NFD, without annotations or punctuation.

        They are lowercase unless `keeps_case` is set.
        """
        text = unicodedata.normalize("NFD", ANNOTATION.sub(" ", text)).translate(
            self._translation_table
        )
        if not self.keeps_case:
            text = text.replace("I\u0307", "i")
            text = (text.replace("I", "\u0131") if self.has_dotless_i else text).lower()
        characters, is_in_word = list(text), False
        for index in reversed(range(len(text))):
            character = text[index]
            is_in_word = self._is_letter(character) or (
                is_in_word
                and (
                    character in PREFIX_PUNCTUATION
                    or (
                        character in INFIX_PUNCTUATION
                        and index > 0
                        and self._is_letter(text[index - 1])
                    )
                )
            )
            characters[index] = character if is_in_word else " "
        return [word for word in "".join(characters).split() if any(map(str.isalnum, word))]

    def can_spell(self, word: str) -> bool:
        return self._label_by_letter.keys() >= set(word)

    def encode_words(self, words: Iterable[str]) -> list[int]:
        """Return the labels of `words`, with `SPACE` after each word."""
        return [
            label
            for word in words
            for label in (*map(self._label_by_letter.__getitem__, word), SPACE)
        ]

    def decode_labels(self, labels: Iterable[int]) -> str:
        return unicodedata.normalize("NFC", "".join(self.letters[label] for label in labels))

    def _is_letter(self, character: str) -> bool:
        category = unicodedata.category(character)
        return (
            category[0] in "LMN"
            or category in ("Sk", "Sm")
            or character in LETTER_PUNCTUATION + self.extra_letters
        )

    @cached_property
    def _label_by_letter(self) -> dict[str, int]:
        return {letter: label for label, letter in enumerate(self.letters)}

    @cached_property
    def _translation_table(self) -> dict[int, str | None]:
        ignored = FORMAT_CHARACTERS + unicodedata.normalize("NFD", self.ignored)
        if not set(APOSTROPHES).isdisjoint(ignored):
            ignored += APOSTROPHES
        apostrophes = dict.fromkeys(map(ord, APOSTROPHES), self.apostrophe)
        return {**apostrophes, **dict.fromkeys(map(ord, ignored))}


def find_token_starts(word: str) -> list[int]:
    """Return the offsets of the tokens in `word`: one per character in an unspaced script."""
    return [
        index
        for index, letter in enumerate(word)
        if index == 0 or is_unspaced(letter) or (is_unspaced(word[index - 1]) and letter.isalnum())
    ]
