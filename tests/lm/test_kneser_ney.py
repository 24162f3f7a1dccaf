"""N-gram estimation with Kneser-Ney smoothing."""

import numpy as np
import pytest

from speechseq.lm.kneser_ney import estimate_ngrams
from speechseq.lm.ngram import NO_CONTEXT, advance_context, build_ngram_model


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_probabilities_sum_to_one_in_every_context(order):
    rng = np.random.default_rng(order)
    sentences = [rng.integers(5, size=rng.integers(1, 7)).tolist() for _ in range(40)]
    model = build_ngram_model(estimate_ngrams(sentences, 6, order))
    context = advance_context(model, NO_CONTEXT, 6)[1]
    for word in rng.integers(6, size=40).tolist():
        total = sum(np.exp(advance_context(model, context, word_id)[0]) for word_id in range(8))
        assert total == pytest.approx(1, abs=1e-5)
        context = advance_context(model, context, word)[1]


def test_unigrams_use_continuation_counts():
    san, francisco, glasses = 0, 1, 2
    sentences = [[san, francisco]] * 9 + [[previous, glasses] for previous in (3, 4, 5)]
    unigrams = estimate_ngrams(sentences, 6, 2)[0].log_probabilities
    assert unigrams[glasses] > unigrams[francisco]
