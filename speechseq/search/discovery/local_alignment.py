"""Banded local alignment (Smith and Waterman, 1981), which extends seeds to similar spans."""

import numpy as np

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.jit import compile_kernel

RADIUS_FRAMES = 24  # on each side of a seed
BAND_FRAMES = 5  # the maximum distance of a path from the seed's diagonal
WARP_COST = 0.1


@compile_kernel(fastmath=True)
def align_locally(
    frames: FloatArray, baselines: FloatArray, bounds: IntArray, seeds: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return the best pair of spans near each seed, (seeds, 2, 2), and its gain, (seeds,).

    `seeds` is (seeds, 2), pairs of rows of `frames`. A span stays within the (start, end) that
    `bounds` gives for its seed row. The gain G of a cell is the cosine of its two frames minus
    the mean of their `baselines`, and a path may start at any cell:

        D[i, j] = G[i, j] + max(0, D[i-1, j-1], D[i-1, j-2] - c, D[i-2, j-1] - c)
    """
    spans, gains = np.zeros((len(seeds), 2, 2), np.int64), np.zeros(len(seeds), np.float32)
    size = 2 * RADIUS_FRAMES + 3
    totals, origins = np.zeros((size, size), np.float32), np.zeros((size, size), np.int64)
    for seed in range(len(seeds)):
        row_a, row_b = seeds[seed]
        offset_a, offset_b = row_a - RADIUS_FRAMES - 2, row_b - RADIUS_FRAMES - 2
        totals[:] = 0
        for i in range(max(2, bounds[row_a, 0] - offset_a), min(size, bounds[row_a, 1] - offset_a)):
            frame_a = frames[offset_a + i]
            band_start = max(2, i - BAND_FRAMES, bounds[row_b, 0] - offset_b)
            band_end = min(size, i + BAND_FRAMES + 1, bounds[row_b, 1] - offset_b)
            for j in range(band_start, band_end):
                frame_b, cosine = frames[offset_b + j], np.float32(0)
                for k in range(len(frame_a)):
                    cosine += frame_a[k] * frame_b[k]
                best, origin = 0.0, i * size + j
                for step_i, step_j in ((1, 1), (1, 2), (2, 1)):
                    cost = WARP_COST if step_i != step_j else 0.0
                    previous = totals[i - step_i, j - step_j] - cost
                    if previous > best:
                        best, origin = previous, origins[i - step_i, j - step_j]
                baseline = (baselines[offset_a + i] + baselines[offset_b + j]) / 2
                totals[i, j] = best + cosine - baseline
                origins[i, j] = origin
                if totals[i, j] > gains[seed]:
                    gains[seed] = totals[i, j]
                    spans[seed, 0, 0] = offset_a + origin // size
                    spans[seed, 0, 1] = offset_a + i + 1
                    spans[seed, 1, 0] = offset_b + origin % size
                    spans[seed, 1, 1] = offset_b + j + 1
    return spans, gains
