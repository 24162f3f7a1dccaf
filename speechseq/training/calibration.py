"""Logistic calibration of raw scores into hit scores and word confidences."""

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from speechseq.core.arrays import FloatArray
from speechseq.errors import ModelError


def fit_logistic_regression(
    features: FloatArray, is_correct: NDArray[np.bool_], sample_weights: FloatArray | None = None
) -> list[float]:
    """Return the weight of each column of `features`, (examples, features), in the log odds.

    No intercept is fitted: pass a constant column for one.
    """
    if not len(features):
        raise ModelError("the held-out clips gave no results to calibrate on; increase --steps")
    # Add one positive and one negative at the mean (Laplace's rule): a small set may lack a class.
    features = np.vstack([features, [features.mean(axis=0)] * 2])
    is_correct = np.r_[is_correct, True, False]
    sample_weights = None if sample_weights is None else np.r_[sample_weights, 1, 1]
    classifier = LogisticRegression(alpha=0.01, fit_intercept=False, max_iter=1000).fit(
        features, is_correct, sample_weights
    )
    return [round(float(weight), 3) for weight in classifier.coef_[0]]
