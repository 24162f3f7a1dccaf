"""Construction of lexical prefix trees and their look-ahead scores."""

from itertools import product

import numpy as np
import pytest

from speechseq.lm.prefix_tree import EMPTY_TREE, ROOT, extend_tree


@pytest.mark.parametrize("seed", range(6))
def test_extended_tree_has_every_word_and_correct_lookahead(seed):
    rng = np.random.default_rng(seed)
    sequences = [tuple(rng.integers(1, 4, size=rng.integers(1, 5)).tolist()) for _ in range(30)]
    unigrams, entries = -rng.random(30, np.float32), list(enumerate(sequences))
    tree = extend_tree(extend_tree(EMPTY_TREE, entries[:12], unigrams), entries[12:], unigrams)
    for prefix in (p for length in range(1, 5) for p in product((1, 2, 3), repeat=length)):
        assert sorted(tree.find_words(prefix)) == [i for i, units in entries if units == prefix]
        if scores := [unigrams[i] for i, units in entries if units[: len(prefix)] == prefix]:
            node = ROOT
            for unit in prefix:
                node = tree.find_child(node, unit)
            assert tree.lm_lookahead[node] == max(scores)
