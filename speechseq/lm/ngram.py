"""A back-off n-gram model (Katz, 1987) as flat arrays, for numba and for memory mapping."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.jit import compile_kernel
from speechseq.lm.array_cache import Arrays

type Int32Array = NDArray[np.int32]
type RecordArray = Any  # a structured array, whose fields numba reads as attributes

NO_CONTEXT = 0


class Ngrams(NamedTuple):
    """All n-grams of one order, with natural logarithms."""

    words: IntArray  # word IDs, shape (count, order), oldest word first
    log_probabilities: FloatArray
    backoffs: FloatArray

    def to_dict(self) -> Arrays:
        """Return the fields under the keys that model files use."""
        return {
            "words": self.words,
            "log_probabilities": self.log_probabilities,
            "backoffs": self.backoffs,
        }

    @classmethod
    def from_dict(cls, stored: Arrays) -> Ngrams:
        """Invert `to_dict`."""
        return cls(
            words=stored["words"],
            log_probabilities=stored["log_probabilities"],
            backoffs=stored["backoffs"],
        )


class NgramModel(NamedTuple):
    """An n-gram trie. Node 0 is the empty context, and node `1 + w` is the unigram of word `w`.

    Attributes:
        words: The last word of each node's n-gram.
        log_probabilities: Log probability of that word after the node's parent.
        backoffs: Log back-off weight of each node as a context.
        child_offsets: The children of node `n` are `range(child_offsets[n], child_offsets[n + 1])`,
            sorted by word.
        suffixes: The node of each n-gram's longest proper suffix in the trie.
    """

    words: Int32Array
    log_probabilities: FloatArray
    backoffs: FloatArray
    child_offsets: Int32Array
    suffixes: Int32Array

    def to_dict(self) -> Arrays:
        """Return the fields under the keys that name the files in the cache."""
        return {
            "words": self.words,
            "log_probabilities": self.log_probabilities,
            "backoffs": self.backoffs,
            "children": self.child_offsets,
            "suffixes": self.suffixes,
        }

    @classmethod
    def from_dict(cls, stored: Arrays) -> NgramModel:
        """Invert `to_dict`."""
        return cls(
            words=stored["words"],
            log_probabilities=stored["log_probabilities"],
            backoffs=stored["backoffs"],
            child_offsets=stored["children"],
            suffixes=stored["suffixes"],
        )


def build_ngram_model(orders: Sequence[Ngrams]) -> NgramModel:
    """Build the trie from the n-grams of each order.

    `orders[0]` must list every word ID in ascending order. An n-gram whose context is missing from
    the lower orders is dropped.
    """
    vocabulary_size = len(orders[0].words)
    keys = np.array([-1])  # parent * vocabulary_size + word for each node, in ascending order
    log_probabilities, backoffs = [np.zeros(1, np.float32)], [np.zeros(1, np.float32)]
    suffixes = [np.zeros(1, np.int64)]

    def find_nodes(words: IntArray) -> IntArray:
        """Return the node of each row of `words`, or -1 if it is not in the trie."""
        nodes = np.zeros(len(words), np.int64)
        for column in words.T:
            query_keys = nodes * vocabulary_size + column
            indices = np.searchsorted(keys, query_keys).clip(max=len(keys) - 1)
            nodes = np.where((nodes >= 0) & (keys[indices] == query_keys), indices, -1)
        return nodes

    for ngrams in orders:
        parents = find_nodes(ngrams.words[:, :-1])
        (valid_rows,) = np.nonzero(parents >= 0)
        new_keys, first_indices = np.unique(
            parents[valid_rows] * vocabulary_size + ngrams.words[valid_rows, -1], return_index=True
        )
        rows = valid_rows[first_indices]
        suffix = np.full(len(rows), -1)
        for suffix_start in range(1, ngrams.words.shape[1] + 1):
            suffix = np.where(suffix < 0, find_nodes(ngrams.words[rows, suffix_start:]), suffix)
        keys = np.concatenate([keys, new_keys])
        log_probabilities.append(ngrams.log_probabilities[rows])
        backoffs.append(ngrams.backoffs[rows])
        suffixes.append(suffix)
    return NgramModel(
        (keys % vocabulary_size).astype(np.int32),
        np.concatenate(log_probabilities, dtype=np.float32),
        np.concatenate(backoffs, dtype=np.float32),
        np.searchsorted(keys, np.arange(len(keys) + 1) * vocabulary_size).astype(np.int32),
        np.concatenate(suffixes).astype(np.int32),
    )


@compile_kernel()
def advance_context(model: NgramModel, context: int, word: int) -> tuple[float, int]:
    """Return log P(word | context), and the shortest equivalent context after `word`."""
    score = 0.0
    node = word + 1
    while context != NO_CONTEXT:
        start, end = model.child_offsets[context], model.child_offsets[context + 1]
        child = start + int(np.searchsorted(model.words[start:end], word))
        if child < end and model.words[child] == word:
            node = child
            break
        score += model.backoffs[context]
        context = model.suffixes[context]
    score += model.log_probabilities[node]
    while (
        node != NO_CONTEXT
        and model.child_offsets[node] == model.child_offsets[node + 1]
        and model.backoffs[node] == 0
    ):
        node = model.suffixes[node]
    return score, node
