"""From a transducer's tokens to timed words, in the script of the requested languages."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from speechseq.asr.postprocessing import TimedWord
from speechseq.asr.transducer.search import Emission
from speechseq.core.arrays import FloatArray

NON_LATIN_SCRIPTS = {"bg": "CYRILLIC", "ru": "CYRILLIC", "uk": "CYRILLIC", "el": "GREEK"}
FINAL_SIGMA = re.compile(r"(?<=\w)\u03c3\b")  # the vocabulary lacks the final form
MAX_LOOP_FRAMES = 2  # from the start of a word to that of its repetition
PUNCTUATION = ",.?!"


def create_script_bias(token_texts: Sequence[str], languages: Sequence[str]) -> FloatArray:
    """Return -inf for each token in a non-Latin script that none of `languages` uses, else 0.

    Latin letters are always allowed, because names and acronyms use them in every language.
    """
    allowed = {NON_LATIN_SCRIPTS.get(code) for code in languages}
    forbidden = tuple(set(NON_LATIN_SCRIPTS.values()) - allowed) if languages else ()
    is_forbidden = [
        any(unicodedata.name(character, "").startswith(forbidden) for character in text)
        for text in token_texts
    ]
    return np.where(is_forbidden, np.float32(-np.inf), np.float32(0))


def join_words(emissions: Sequence[Emission], token_texts: Sequence[str]) -> list[TimedWord]:
    """Group tokens into words. Punctuation affects neither a word's time nor its confidence.

    The confidence is the product of the token probabilities.
    """
    starts = [
        index
        for index, emission in enumerate(emissions)
        if index == 0 or token_texts[emission.token].startswith(" ")
    ]
    words: list[TimedWord] = []
    for start, end in pairwise([*starts, len(emissions)]):
        tokens = emissions[start:end]
        text = FINAL_SIGMA.sub("\u03c2", "".join(token_texts[token.token] for token in tokens))
        spoken = [token for token in tokens if any(map(str.isalnum, token_texts[token.token]))]
        if spoken:
            end_frame = spoken[-1].frame + max(1, spoken[-1].duration)
            start_frame = max(spoken[0].frame, words[-1].end_frame) if words else spoken[0].frame
            confidence = math.prod(token.probability for token in spoken)
            words.append(TimedWord(text, start_frame, max(end_frame, start_frame + 1), confidence))
        elif words:
            words[-1] = words[-1]._replace(text=words[-1].text + text.rstrip())
    return list(_merge_loops(words))


def _merge_loops(words: Sequence[TimedWord]) -> Iterator[TimedWord]:
    """Write a word once if it is repeated faster than anyone speaks, as digits sometimes are."""
    starts = [
        index
        for index, word in enumerate(words)
        if index == 0
        or word.start_frame - words[index - 1].start_frame > MAX_LOOP_FRAMES
        or _fold_word(word.text) != _fold_word(words[index - 1].text)
    ]
    for start, end in pairwise([*starts, len(words)]):
        first, last = words[start], words[end - 1]
        text = first.text.rstrip(PUNCTUATION) + last.text[len(last.text.rstrip(PUNCTUATION)) :]
        yield first._replace(text=text, end_frame=last.end_frame)


def _fold_word(text: str) -> str:
    return text.rstrip(PUNCTUATION).casefold()
