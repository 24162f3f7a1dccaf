"""Labeled training sentences."""

import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from speechseq.tagging.tokenization import MAX_TOKENS

NO_LABEL_NAME = "none"  # in every input format, marks a sentence that must get no label


def normalize_name(name: str) -> str:
    """Return the comparison key of a label or slot name, ignoring case and trailing periods."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


class Phrase(NamedTuple):
    """Consecutive words that fill one slot, or no slot."""

    words: tuple[str, ...]  # normalized by `to_spoken_words`
    slot: str | None = None


class LabeledSentence(NamedTuple):
    phrases: tuple[Phrase, ...]
    label: str | None  # None if the input does not specify it

    @classmethod
    def from_phrases(cls, phrases: Iterable[Phrase], label: str | None) -> LabeledSentence:
        return cls(tuple(phrase for phrase in phrases if phrase.words), label)

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(word for phrase in self.phrases for word in phrase.words)

    def split_chunks(self) -> Iterator[LabeledSentence]:
        """Yield chunks of at most `MAX_TOKENS` words, each with the sentence's label."""
        chunk: list[Phrase] = []
        remaining_tokens = MAX_TOKENS
        for words, slot in self.phrases:
            for start in range(0, len(words), MAX_TOKENS // 4):
                phrase = Phrase(words[start : start + MAX_TOKENS // 4], slot)
                if len(phrase.words) > remaining_tokens:
                    yield LabeledSentence(tuple(chunk), self.label)
                    chunk, remaining_tokens = [], MAX_TOKENS
                chunk.append(phrase)
                remaining_tokens -= len(phrase.words)
        if chunk:
            yield LabeledSentence(tuple(chunk), self.label)
