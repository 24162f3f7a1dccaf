"""A plausibility check of an untimed reference text against the recognized words."""

import re
from collections.abc import Sequence
from math import sqrt

from anyascii import anyascii
from rapidfuzz.distance import Indel

from speechseq.core.transcript import Segment
from speechseq.text.alignment.tokens import get_alignment_keys, tokenize_reference

# A partial transcript has a low similarity, but shares character n-grams with the hypothesis.
NGRAM_LENGTH, MIN_SHARED_NGRAM_FRACTION = 12, 0.2
# Tuned on training clips in 21 languages, alone and concatenated, against other clips' texts.
MIN_SIMILARITY = 0.55  # unrelated texts of one length have about 0.4
MIN_MARGIN, MARGIN_SCALE = 0.04, 1.6  # over chance, whose deviation falls as 1/sqrt(length)


def is_plausible_transcript(lines: Sequence[str], segments: Sequence[Segment]) -> bool:
    """Return whether `lines` resemble the recognized words more than an unrelated text would.

    The recognizer's confidence is not used: where it is low, the words still resemble the
    audio, though often in another language's spelling or script. So both texts are romanized.
    """
    reference_words = _romanize_words(
        [lines[token.line_index][token.start : token.end] for token in tokenize_reference(lines)]
    )
    hypothesis_words = _romanize_words(
        [word.word for segment in segments for word in segment.words]
    )
    reference, hypothesis = "".join(reference_words), "".join(hypothesis_words)
    if not (reference and hypothesis):
        return False
    ngrams = _collect_ngrams(reference)
    if len(ngrams & _collect_ngrams(hypothesis)) > MIN_SHARED_NGRAM_FRACTION * len(ngrams):
        return True
    if (similarity := Indel.normalized_similarity(reference, hypothesis)) >= MIN_SIMILARITY:
        return True
    chance_similarity = Indel.normalized_similarity(reference, "".join(reversed(hypothesis_words)))
    margin = MIN_MARGIN + MARGIN_SCALE / sqrt(len(reference) + len(hypothesis))
    return similarity >= chance_similarity + margin


def _romanize_words(words: Sequence[str]) -> list[str]:
    keys = (key for word in words for key in get_alignment_keys(word, is_english=True))
    return [re.sub("[^a-z0-9]", "", anyascii(key).lower()) for key in keys]


def _collect_ngrams(letters: str) -> set[str]:
    return {
        letters[start : start + NGRAM_LENGTH] for start in range(len(letters) - NGRAM_LENGTH + 1)
    }
