"""The CTC Viterbi recurrence, against exhaustive search and against its closed form."""

from itertools import groupby, product

import numpy as np
import pytest

from speechseq.asr.ctc.keyword_spotting import compute_path_costs
from speechseq.asr.ctc.viterbi import score_labels
from speechseq.text.units import BLANK


@pytest.mark.parametrize("seed", range(8))
def test_score_labels_matches_exhaustive_search(seed):
    rng, frame_count = np.random.default_rng(seed), 6
    scores = rng.normal(size=(3, frame_count)).astype(np.float32)
    entry_scores = rng.normal(size=frame_count + 1)
    labels = rng.integers(1, 3, rng.integers(1, 4), dtype=np.int32)
    expected = np.full((2, frame_count + 1), -np.inf)
    for start in range(frame_count):
        for end in range(start + 1, frame_count + 1):
            for path in product(range(3), repeat=end - start):
                collapsed = [unit for unit, _ in groupby(path) if unit != BLANK]
                if path[0] != BLANK and collapsed == labels.tolist():
                    total = entry_scores[start] + scores[path, range(start, end)].sum()
                    state = int(path[-1] == BLANK)
                    expected[state, end] = max(expected[state, end], total)
    np.testing.assert_allclose(
        score_labels(entry_scores, labels, scores, -np.inf), expected, atol=1e-5
    )


@pytest.mark.parametrize("seed", range(8))
def test_keyword_spotting_matches_recurrence(seed):
    rng = np.random.default_rng(seed)
    costs = rng.integers(0, 13, (4, 60), dtype=np.uint8)
    labels = rng.integers(1, 4, 6, dtype=np.int32)
    label_ends, _ = score_labels(np.zeros(61), labels, -costs.astype(np.float32), -np.inf)
    is_reachable = np.isfinite(label_ends[1:])
    actual = compute_path_costs(costs, labels.tolist())
    np.testing.assert_array_equal(actual[is_reachable], -label_ends[1:][is_reachable])
