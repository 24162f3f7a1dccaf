"""Bucketed non-maximum suppression equals the comparison of all pairs."""

from pathlib import Path

import numpy as np
import pytest

from speechseq.core.hits import Hit, merge_hits
from speechseq.core.suppression import list_cells, suppress_overlaps
from speechseq.search.acoustic.reranking import MATCH_DTYPE, MAX_OVERLAP, select_distinct_matches

pytestmark = pytest.mark.parametrize("seed", range(5))


def suppress_by_brute_force(ranked, suppresses, already_kept=()):
    kept = []
    for candidate in ranked:
        if not any(suppresses(other, candidate) for other in [*already_kept, *kept]):
            kept.append(candidate)
    return kept


def sample_spans(rng, count):
    starts = rng.integers(0, 400, count)
    return np.stack([starts, starts + rng.integers(1, 30, count)], axis=1).tolist()


def compute_overlap(first, second):
    return len(set(range(*first)) & set(range(*second)))


@pytest.mark.parametrize("width", [1, 7, 1000])
def test_suppress_overlaps_equals_brute_force(seed, width):
    rng = np.random.default_rng(seed)
    ranked, already_kept = sample_spans(rng, 100), sample_spans(rng, 5)

    def suppresses(kept, span):
        return 3 * compute_overlap(kept, span) > span[1] - span[0]

    actual = suppress_overlaps(ranked, lambda s: list_cells(*s, width), suppresses, already_kept)
    assert list(actual) == suppress_by_brute_force(ranked, suppresses, already_kept)


def test_merge_hits_suppresses_only_across_lists_on_one_channel(seed):
    rng = np.random.default_rng(seed)
    hit_lists = [
        [
            Hit(Path(rng.choice(["a", "b"])), rng.integers(2), start / 10, end / 10, rng.random())
            for start, end in sample_spans(rng, 80)
        ]
        for _ in range(3)
    ]
    list_indices = {hit: index for index, hits in enumerate(hit_lists) for hit in hits}

    def suppresses(kept, hit):
        return (
            list_indices[kept] != list_indices[hit]
            and (kept.path, kept.channel) == (hit.path, hit.channel)
            and kept.start < (hit.start + hit.end) / 2 < kept.end
        )

    ranked = sorted(list_indices, key=lambda hit: -hit.score)
    assert merge_hits(hit_lists) == suppress_by_brute_force(ranked, suppresses)


def test_select_distinct_matches_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    spans, matches = sample_spans(rng, 100), np.zeros(100, MATCH_DTYPE)
    matches["first"], matches["last"] = np.transpose(spans)
    matches["shard"], matches["dtw"] = rng.integers(2, size=100), rng.random(100)

    def suppresses(kept, index):
        shorter = min(end - start for start, end in (spans[kept], spans[index]))
        is_same_shard = matches["shard"][kept] == matches["shard"][index]
        return is_same_shard and compute_overlap(spans[kept], spans[index]) > MAX_OVERLAP * shorter

    expected = suppress_by_brute_force(np.argsort(-matches["dtw"]).tolist(), suppresses)
    assert select_distinct_matches(matches).tolist() == expected
