"""CER and WER in a custom alphabet. In an unspaced script, each character counts as a word."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import jiwer

from speechseq.text.alphabet import Alphabet, find_token_starts


class ErrorCounts(NamedTuple):
    """The edit operations at the character and the word level."""

    characters: jiwer.CharacterOutput  # in NFC, including spaces
    words: jiwer.WordOutput

    @property
    def total(self) -> int:
        return sum(counts.substitutions + counts.deletions + counts.insertions for counts in self)

    @property
    def rates(self) -> dict[str, float]:
        return {"character_error_rate": self.characters.cer, "word_error_rate": self.words.wer}


def compute_error_counts(
    alphabet: Alphabet, references: Sequence[str], hypotheses: Sequence[str]
) -> ErrorCounts:
    """Normalize both lists of texts with `alphabet`, and count the edits between each pair."""
    corpora = [[alphabet.split_words(text) for text in texts] for texts in (references, hypotheses)]
    return ErrorCounts(
        jiwer.process_characters(*(list(map(_join_as_nfc, corpus)) for corpus in corpora)),
        jiwer.process_words(*(list(map(format_for_wer, corpus)) for corpus in corpora)),
    )


def format_for_wer(words: Sequence[str]) -> str:
    """Join `words` in NFC, with a space between the characters of unspaced scripts."""
    return _join_as_nfc(
        [
            word[start:end]
            for word in words
            for start, end in pairwise([*find_token_starts(word), len(word)])
        ]
    )


def _join_as_nfc(words: Sequence[str]) -> str:
    return unicodedata.normalize("NFC", " ".join(words))
