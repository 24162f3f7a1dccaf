"""Back-off n-gram scores, against their definition and against PocketSphinx."""

from itertools import product
from pathlib import Path

import numpy as np
import pocketsphinx
import pytest

from speechseq.lm.decoding_graph import load_english_graph
from speechseq.lm.ngram import NO_CONTEXT, Ngrams, advance_context, build_ngram_model
from speechseq.lm.sphinx import LOG_UNIT, read_trie


@pytest.mark.parametrize("seed", range(10))
def test_scores_match_backoff_definition(seed):
    rng = np.random.default_rng(seed)
    max_order, table, orders = rng.integers(1, 5), {(): (0, 0)}, []
    for order in range(1, max_order + 1):
        ngrams = [
            ngram
            for ngram in product(range(4), repeat=order)
            if ngram[:-1] in table and (order == 1 or rng.random() < 0.6)
        ]
        weights = -rng.random((2, len(ngrams)), np.float32)
        has_backoff = rng.random(len(ngrams)) < 0.7
        weights[1] = np.where(has_backoff & (order < max_order), weights[1], 0)
        table |= dict(zip(ngrams, weights.T, strict=True))
        orders.append(Ngrams(np.array(ngrams).reshape(-1, order), *weights))

    def compute_expected_score(ngram):
        if ngram in table:
            return table[ngram][0]
        return table.get(ngram[:-1], (0, 0))[1] + compute_expected_score(ngram[1:])

    model, context, history = build_ngram_model(orders), NO_CONTEXT, ()
    for word in rng.integers(4, size=200).tolist():
        history = (*history, word)[-max_order:]
        score, context = advance_context(model, context, word)
        assert score == pytest.approx(compute_expected_score(history), abs=1e-5)


def test_english_scores_match_pocketsphinx():
    path = pocketsphinx.get_model_path("en-us/en-us.lm.bin")
    reference, model = pocketsphinx.NGramModel.readfile(path), load_english_graph().ngrams
    words, orders = read_trie(Path(path))
    rng = np.random.default_rng(0)
    trigrams = orders[2].words[rng.integers(len(orders[2].words), size=1000)]
    for trigram in [*trigrams, *trigrams[:, [0, 2, 1]], *rng.integers(len(words), size=(500, 3))]:
        context = NO_CONTEXT
        for word in trigram.tolist():
            score, context = advance_context(model, context, word)
        expected = reference.prob([words[word] for word in trigram[::-1]]) * LOG_UNIT
        assert score == pytest.approx(expected, abs=1e-3)
