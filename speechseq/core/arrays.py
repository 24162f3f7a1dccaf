"""Array types and small array operations."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float32]
type IntArray = NDArray[np.int64]
type ByteArray = NDArray[np.uint8]


def find_runs(mask: NDArray[np.bool_], margin: int = 0, min_gap: int = 1) -> list[tuple[int, int]]:
    """Return the (start, end) of each run of true values in the 1-D `mask`. `end` is exclusive.

    Runs are extended by `margin` on both sides, then merged if less than `min_gap` apart.
    """
    runs: list[tuple[int, int]] = []
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    for rising, falling in edges.reshape(-1, 2):
        start, end = max(0, int(rising) - margin), min(len(mask), int(falling) + margin)
        if runs and start - runs[-1][1] < min_gap:
            start = runs.pop()[0]
        runs.append((start, end))
    return runs


def sigmoid[T: (float, FloatArray)](log_odds: T) -> T:
    """Return the logistic function of a number, or of each element in the array's own dtype.

    `scipy.special.expit` would add SciPy's import time to every search.
    """
    return cast("T", 1 / (1 + np.exp(-log_odds)))
