"""Logistic models that score each type of text search hit by its probability of being correct.

Every feature vector ends with a constant 1 for the bias. `transcript_terms` are the terms that
the transcript has at the time of the hit.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from rapidfuzz.distance import Indel

from speechseq.core.arrays import FloatArray, sigmoid
from speechseq.index.transcripts import TimedTerm
from speechseq.search.text.keyword_spotting import SpottedKeyword
from speechseq.text.tokenization import strip_diacritics
lazy from speechseq.lm.decoding_graph import RARE_LOG_PROBABILITY, load_english_graph

# Fitted on held-out speakers by pipelines/recipes/typed_search.py.
EXACT_MATCH_WEIGHTS = np.array([0.764, 1.019], np.float32)
KEYWORD_WEIGHTS = np.array([-0.392, 0.41, 4.745, -0.176, -0.272, 2.403, -12.612], np.float32)
EXAMPLE_WEIGHTS = np.array([2.86, 4.03, 1.9, -3.73, -2.26], np.float32)
MAX_CONFIDENCE = 0.997  # keeps the log odds finite


def predict_probability(features: FloatArray, weights: FloatArray) -> float:
    return float(sigmoid(float(features @ weights)))


def score_exact_match(confidence: float) -> float:
    """Calibrate a word confidence. A confidence of 1, that of a user's transcript, stays 1."""
    if confidence == 1:
        return 1.0
    return predict_probability(extract_exact_match_features(confidence), EXACT_MATCH_WEIGHTS)


def extract_exact_match_features(confidence: float) -> FloatArray:
    """Return the features for `EXACT_MATCH_WEIGHTS`."""
    return np.array([_compute_log_odds(confidence), 1], np.float32)


def extract_keyword_features(
    keyword: SpottedKeyword, transcript_terms: Sequence[TimedTerm]
) -> FloatArray:
    """Return the features for `KEYWORD_WEIGHTS`."""
    letter_count, words = len(keyword.spelling), keyword.spelling.split()
    features = [
        keyword.cost,
        keyword.cost / letter_count,
        np.log(letter_count),
        min(map(_get_unigram_log_probability, words)),
        _compute_log_odds(min((term.confidence for term in transcript_terms), default=0.5)),
        _compute_text_similarity(transcript_terms, [words]),
        1,
    ]
    return np.array(features, np.float32)


def extract_example_features(
    acoustic_score: float,
    transcript_terms: Sequence[TimedTerm],
    forms: Sequence[Sequence[str]],
    example_confidence: float,
) -> FloatArray:
    """Return the features for `EXAMPLE_WEIGHTS`.

    `example_confidence` is that of the best exact match that served as a spoken example.
    """
    features = [
        np.log(acoustic_score / (1 - acoustic_score)),
        1 - min(term.confidence for term in transcript_terms),
        _compute_text_similarity(transcript_terms, forms),
        example_confidence,
        1,
    ]
    return np.array(features, np.float32)


def _compute_log_odds(confidence: float) -> float:
    clipped = min(max(confidence, 1 - MAX_CONFIDENCE), MAX_CONFIDENCE)
    return float(np.log(clipped / (1 - clipped)))


def _compute_text_similarity(terms: Sequence[TimedTerm], forms: Sequence[Sequence[str]]) -> float:
    text = strip_diacritics("".join(term.term for term in terms))
    return max(Indel.normalized_similarity(text, strip_diacritics("".join(form))) for form in forms)


@lru_cache(maxsize=1000)
def _get_unigram_log_probability(word: str) -> float:
    """Look up `word` in the English language model. The recognizer tends to miss rare words."""
    graph = load_english_graph()
    word_ids = graph.letter_tree.find_words_by_spelling(word)
    unigrams = graph.ngrams.log_probabilities[1:]
    return float(unigrams[word_ids[0]]) if word_ids else RARE_LOG_PROBABILITY
