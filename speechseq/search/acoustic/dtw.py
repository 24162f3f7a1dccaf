"""Subsequence dynamic time warping (Müller, 2007), vectorized over many regions."""

import numpy as np

from speechseq.core.arrays import FloatArray, IntArray

WARP_PENALTY = 0.05
MASKED_SIMILARITY = -1e4  # excludes a column from every path


def compute_subsequence_dtw(similarity: FloatArray) -> tuple[FloatArray, IntArray]:
    """Align a whole query with the best subsequence of each region.

    `similarity` is (query frames, regions, region frames). Each query frame advances by 0, 1
    or 2 region frames, so a row depends only on the previous row and is one vector operation:

        D[i, j] = S[i, j] + max(D[i-1, j] - p, D[i-1, j-1], D[i-1, j-2] - p),  D[0, j] = S[0, j]

    Returns the score of each best path divided by the query length, (regions,), and the path's
    columns, (regions, query frames).
    """
    row_count, region_count, column_count = similarity.shape
    totals = np.full((row_count, region_count, column_count + 2), -np.inf, np.float32)
    totals[0, :, 2:] = similarity[0]
    for row in range(1, row_count):
        previous, current = totals[row - 1], totals[row, :, 2:]
        np.maximum(previous[:, 2:], previous[:, :-2], out=current)
        current -= WARP_PENALTY
        np.maximum(current, previous[:, 1:-1], out=current)
        current += similarity[row]
    regions = np.arange(region_count)
    steps = np.array([1, 0, 2])
    penalties = np.array([0, WARP_PENALTY, WARP_PENALTY], np.float32)
    paths = np.empty((region_count, row_count), np.int64)
    paths[:, -1] = totals[-1].argmax(axis=1)
    for row in range(row_count - 1, 0, -1):
        step_scores = totals[row - 1][regions[:, None], paths[:, row, None] - steps] - penalties
        paths[:, row - 1] = paths[:, row] - steps[step_scores.argmax(axis=1)]
    return totals[-1].max(axis=1) / np.float32(row_count), paths - 2
