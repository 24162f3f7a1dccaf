"""Subsequence DTW, checked against librosa and against the training loss."""

import librosa
import numpy as np
import pytest
import torch

from speechseq.search.acoustic.dtw import WARP_PENALTY, compute_subsequence_dtw
from speechseq.training.embedding.losses import compute_dtw_scores


@pytest.mark.parametrize("seed", range(20))
def test_scores_and_paths_equal_librosa(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(2, 12)
    similarity = rng.uniform(-1, 1, (row_count, 3, row_count + rng.integers(1, 20))).astype(
        np.float32
    )
    scores, paths = compute_subsequence_dtw(similarity)
    for region, (score, path) in enumerate(zip(scores, paths, strict=True)):
        costs, expected = librosa.sequence.dtw(
            C=1 - similarity[:, region].astype(float),
            step_sizes_sigma=np.array([[1, 1], [1, 0], [1, 2]]),
            weights_add=np.array([0, WARP_PENALTY, WARP_PENALTY]),
            weights_mul=np.ones(3),
            subseq=True,
        )
        assert score == pytest.approx(1 - costs[-1].min() / row_count, abs=1e-5)
        assert path.tolist() == expected[::-1, 1].tolist()


def test_dtw_recovers_known_path():
    expected_path = [7, 8, 8, 10, 11, 13, 14]
    similarity = np.zeros((len(expected_path), 1, 30), np.float32)
    similarity[np.arange(len(expected_path)), 0, expected_path] = 1
    assert compute_subsequence_dtw(similarity)[1][0].tolist() == expected_path


def test_padded_training_scores_equal_search_scores():
    torch.manual_seed(0)
    queries, regions = torch.randn(4, 7, 5) / 2, torch.randn(6, 11, 5) / 2
    query_lengths, region_lengths = torch.tensor([7, 3, 5, 3]), torch.tensor([11, 4, 9, 6, 2, 8])
    pairs = torch.randint(6, (4, 3))
    scores = compute_dtw_scores(queries, query_lengths, regions, region_lengths, pairs)
    for (query, pair_index), region in np.ndenumerate(pairs.numpy()):
        cosines = (
            queries[query, : query_lengths[query]] @ regions[region, : region_lengths[region]].T
        )
        assert scores[query, pair_index] == pytest.approx(
            compute_subsequence_dtw(cosines[:, None].numpy())[0][0], abs=1e-5
        )
