"""N-gram estimation with interpolated Kneser-Ney smoothing (Chen and Goodman, 1998).

    P(w | h) = max(c(h w) - D, 0) / c(h .) + D * N(h .) / c(h .) * P(w | h without its oldest word)

Below the highest order, c is the continuation count: the number of distinct words that precede an
n-gram, except at the start of a sentence. N counts distinct successors, and each order has one
discount D.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from speechseq.core.arrays import IntArray
from speechseq.lm.ngram import Ngrams

START_LOG_PROBABILITY = -99 * np.log(10)  # the ARPA convention for <s>, which is never predicted


def estimate_ngrams(
    sentences: Iterable[Sequence[int]], vocabulary_size: int, order: int
) -> list[Ngrams]:
    """Return the smoothed n-grams of each order from 1 to `order`, as far as any occur.

    Args:
        sentences: Sequences of word IDs below `vocabulary_size`, without sentence boundaries.
        vocabulary_size: In the result, this is the ID of <s>, and the next ID is that of </s>.
        order: The highest n-gram order.
    """
    start_id, id_count = vocabulary_size, vocabulary_size + 2
    corpus = np.fromiter(
        (word for words in sentences for word in (start_id, *words, start_id + 1)), np.int64
    )
    ngram_ids = corpus  # of the n-gram that ends at each position, or -1
    ngram_words, counts = [np.arange(id_count)[:, None]], [np.bincount(corpus, minlength=id_count)]
    contexts: list[IntArray] = [np.zeros(id_count, np.int64)]
    suffixes: list[IntArray] = [np.zeros(id_count, np.int64)]
    for _ in range(1, order):
        positions = 1 + np.flatnonzero((ngram_ids[:-1] >= 0) & (corpus[1:] != start_id))
        if not len(positions):
            break
        _, first_indices, inverse, raw_counts = np.unique(
            ngram_ids[positions - 1] * id_count + corpus[positions],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        first_positions = positions[first_indices]
        contexts.append(ngram_ids[first_positions - 1])
        suffixes.append(ngram_ids[first_positions])
        continuation_counts = np.bincount(suffixes[-1], minlength=len(ngram_words[-1]))
        counts[-1] = np.where(ngram_words[-1][:, 0] == start_id, counts[-1], continuation_counts)
        ngram_words.append(np.c_[ngram_words[-1][contexts[-1]], corpus[first_positions]])
        counts.append(raw_counts)
        ngram_ids = np.full(len(corpus), -1)
        ngram_ids[positions] = inverse
    counts[0][start_id] = 0

    orders: list[Ngrams] = []
    probabilities = np.array([1 / (id_count - 1)])  # of the next lower order; uniform at first
    for words, count, context, suffix in zip(ngram_words, counts, contexts, suffixes, strict=True):
        singletons, doubletons = (count == 1).sum(), (count == 2).sum()
        discount = float(np.clip(singletons / max(1, singletons + 2 * doubletons), 0.3, 0.9))
        totals = np.bincount(context, count, len(probabilities))
        backoffs = discount * np.bincount(context, count > 0, len(probabilities)) / totals.clip(1)
        if orders:
            orders[-1].backoffs[totals > 0] = np.log(backoffs[totals > 0])
        discounted = (count - discount).clip(0) / totals[context]
        probabilities = discounted + backoffs[context] * probabilities[suffix]
        log_probabilities = np.log(probabilities).astype(np.float32)
        orders.append(Ngrams(words, log_probabilities, np.zeros(len(words), np.float32)))
    orders[0].log_probabilities[start_id] = START_LOG_PROBABILITY
    return orders
