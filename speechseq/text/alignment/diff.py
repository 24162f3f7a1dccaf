"""Word alignment of two long texts: patience diff, then edit distance between its anchors."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rapidfuzz.distance import Levenshtein

ANCHOR_WORDS = 3
MAX_SHORT_GAP_WORDS = 12  # in a longer gap, an isolated matching word is coincidental


def match_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[int, int]]:
    """Return the (reference index, hypothesis index) of matching words. Both increase."""
    anchors = [(0, 0), *_find_anchors(reference, hypothesis), (len(reference), len(hypothesis))]
    pairs = []
    for (i, j), (next_i, next_j) in pairwise(anchors):
        is_short_gap = max(next_i - i, next_j - j) <= MAX_SHORT_GAP_WORDS
        for block in Levenshtein.opcodes(
            reference[i:next_i], hypothesis[j:next_j]
        ).as_matching_blocks():
            if is_short_gap or block.size > 1:
                pairs += [
                    (i + block.a + offset, j + block.b + offset) for offset in range(block.size)
                ]
    return pairs


def find_increasing_subsequence(values: Sequence[int]) -> list[int]:
    """Return the indices of a longest strictly increasing subsequence, by patience sorting."""
    pile_tops: list[int] = []
    top_indices: list[int] = []
    predecessors = []
    for index, value in enumerate(values):
        pile = bisect_left(pile_tops, value)
        predecessors.append(top_indices[pile - 1] if pile else -1)
        pile_tops[pile : pile + 1], top_indices[pile : pile + 1] = [value], [index]
    indices = top_indices[-1:]
    while indices and predecessors[indices[-1]] >= 0:
        indices.append(predecessors[indices[-1]])
    return indices[::-1]


def _find_anchors(reference: Sequence[str], hypothesis: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Return the index pairs of the longest ordered chain of n-grams unique in both texts."""
    reference_ngrams = _index_unique_ngrams(reference)
    hypothesis_ngrams = _index_unique_ngrams(hypothesis)
    shared = [
        (i, hypothesis_ngrams[ngram])
        for ngram, i in reference_ngrams.items()
        if ngram in hypothesis_ngrams
    ]
    return (shared[index] for index in find_increasing_subsequence([j for _, j in shared]))


def _index_unique_ngrams(words: Sequence[str]) -> dict[tuple[str, ...], int]:
    ngrams = list(zip(*(words[offset:] for offset in range(ANCHOR_WORDS)), strict=False))
    counts = Counter(ngrams)
    return {ngram: index for index, ngram in enumerate(ngrams) if counts[ngram] == 1}
