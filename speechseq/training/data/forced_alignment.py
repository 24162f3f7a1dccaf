"""Word and phone alignment of English training clips with PocketSphinx's GMM-HMM."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from pocketsphinx import Decoder

from speechseq.core.arrays import FloatArray
from speechseq.lm.g2p import load_english_g2p
from speechseq.text.units import LETTERS


@dataclass(frozen=True)
class AlignedWord:
    """A word whose phone `i` spans mel frames `boundaries[i]` to `boundaries[i + 1]`."""

    text: str
    phones: list[str]
    boundaries: list[int]
    is_oov: bool  # out of vocabulary: the times are reliable, the predicted phones are not

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object stored in clip alignments and feature caches."""
        return {
            "text": self.text,
            "phones": self.phones,
            "edges": self.boundaries,
            "guessed": self.is_oov,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["text"], stored["phones"], stored["edges"], stored["guessed"])


def align_words(samples: FloatArray, text: str) -> list[AlignedWord]:
    """Force-align `text` to `samples`. Return an empty list if the alignment fails."""
    if not len(samples) or not set(text) <= set(LETTERS[1:]):
        return []
    decoder = _get_decoder()
    pcm = (samples * 32767).clip(-32767, 32767).astype(np.int16).tobytes()

    def run_decoder() -> None:
        decoder.start_utt()
        decoder.process_raw(pcm, full_utt=True)
        decoder.end_utt()

    try:
        decoder.set_align_text(" ".join(_ensure_dictionary_entry(word) for word in text.split()))
        run_decoder()
        decoder.set_alignment()
        run_decoder()
    except RuntimeError:
        return []
    words = []
    for word in decoder.get_alignment():
        if word.name[0] not in "<[":
            phones = [(phone.name, phone.start) for phone in word]
            words.append(
                AlignedWord(
                    re.sub(r"\(\d+\)|\?", "", word.name),
                    [name for name, _ in phones],
                    [start for _, start in phones] + [word.start + word.duration],
                    is_oov=word.name.endswith("?"),
                )
            )
    return words if [word.text for word in words] == text.split() else []


@cache
def _get_decoder() -> Decoder:
    # Scoring the two best Gaussians on every other frame halves the time.
    return Decoder(lm=None, bestpath=False, topn=2, ds=2, loglevel="FATAL")


def _ensure_dictionary_entry(word: str) -> str:
    """Return the dictionary key of `word`. An OOV word is added first, with the suffix `?`."""
    decoder = _get_decoder()
    if decoder.lookup_word(word):
        return word
    if not decoder.lookup_word(f"{word}?"):
        decoder.add_word(
            f"{word}?", " ".join(load_english_g2p().predict_pronunciations(word)[0]), update=False
        )
    return f"{word}?"
