"""Selection of a recording's distinct channels, and downmixing to mono."""

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray

# A channel is ranked before one of lower index only if it has this many times its power.
REORDER_POWER_RATIO = 2.0
# A copy may exceed the power of its scaled source by this factor, as codecs and rooms differ.
COPY_POWER_TOLERANCE = 8.0
MIN_INDEPENDENT_FRAMES = 8  # 0.16 s, the length of a word


def select_distinct_channels(powers: FloatArray) -> list[int]:
    """Return the channels that are neither silent nor a copy of a louder one, loudest first.

    `powers` is (channels, frames, bands). Comparing powers instead of samples also detects copies
    that are inverted, delayed or filtered.
    """
    mean_powers = powers.mean(axis=(1, 2))
    capped_powers = np.minimum(mean_powers, mean_powers.max() / REORDER_POWER_RATIO)
    selected: list[int] = []
    for channel in np.argsort(-capped_powers, kind="stable").tolist():
        if selected:
            explained = _estimate_copied_power(powers[channel], powers[selected])
            if detect_independent_frames(powers[channel], explained).sum() < MIN_INDEPENDENT_FRAMES:
                continue
        selected.append(channel)
    return selected


def downmix_channels(samples: FloatArray) -> FloatArray:
    """Average (channels, samples) to (1, samples), inverting out-of-phase channels first."""
    centered = samples - samples.mean(axis=1, keepdims=True)
    covariance = centered @ centered.T
    loudest = covariance.diagonal().argmax()
    is_inverted = covariance[loudest] < -0.5 * np.sqrt(
        covariance.diagonal() * covariance[loudest, loudest]
    )
    signs = np.where(is_inverted, -1, 1).astype(np.float32)
    return np.asarray(signs[None] @ samples / len(samples), np.float32)


def detect_independent_frames(powers: FloatArray, explained: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the frames in which most of `powers` is neither noise nor `explained`.

    Both arguments are (frames, bands).
    """
    total = powers.sum(axis=1)
    allowed = COPY_POWER_TOLERANCE * (explained + np.percentile(powers, 10, axis=0))
    unexplained = (powers - allowed).clip(0).sum(axis=1)
    return np.asarray((unexplained > total / 2) & (total > total.max() * 1e-4))


def _estimate_copied_power(powers: FloatArray, sources: FloatArray) -> FloatArray:
    """Model `powers` (frames, bands) as a sum of `sources`, each with one gain per band."""
    explained = np.zeros_like(powers)
    for source in sources:
        is_loud = source >= np.percentile(source, 70, axis=0)
        gains = [
            np.median((powers / source)[is_loud[:, band], band]) for band in range(source.shape[1])
        ]
        explained += source * np.array(gains)
    return explained
