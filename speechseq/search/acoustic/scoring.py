"""Score calibration, which makes the scores of different queries comparable.

Raw cosines depend on the query's length and audio quality, for true and false matches alike. A
logistic model combines the two cosines of a match with the query's length and with its score on
a fixed background of speech, which is stored with the model.
"""

import numpy as np
from numpy.typing import ArrayLike

from speechseq.core.arrays import FloatArray, sigmoid
from speechseq.embedding.model import SearchModel
from speechseq.search.acoustic.dtw import compute_subsequence_dtw
from speechseq.search.acoustic.query import Query
from speechseq.search.acoustic.reranking import Matches

BACKGROUND_REGION_FRAMES = 100
# Divides the log odds before the sigmoid, so that rounded scores still show their order.
SCORE_TEMPERATURE = 4


def compute_calibrated_scores(query: Query, matches: Matches, model: SearchModel) -> FloatArray:
    """Return a score in [0, 1] per match. In calibration, a third of those at 0.5 were correct."""
    weights = np.array(model.weights.metadata["calibration"], np.float32)
    log_odds = extract_calibration_features(query, matches, model) @ weights
    return np.asarray(sigmoid(log_odds / SCORE_TEMPERATURE), np.float32)


def extract_calibration_features(query: Query, matches: Matches, model: SearchModel) -> FloatArray:
    """Return the inputs of the logistic model, (matches, 5). The last column is the bias."""
    features: list[ArrayLike] = [
        matches["dtw"],
        matches["cosine"],
        compute_background_score(query, model),
        4 / np.sqrt(len(query.frames)),
        1,
    ]
    return np.stack(np.broadcast_arrays(*features), axis=1).astype(np.float32)


def compute_background_score(query: Query, model: SearchModel) -> float:
    """Return the mean DTW score of `query` on the best sixth of the background regions.

    The best region is excluded, because it may be a true match.
    """
    region_frames = max(BACKGROUND_REGION_FRAMES, len(query.frames))
    packed = model.weights.arrays["background"]
    frames = model.codec.unpack_frames(packed[: len(packed) // region_frames * region_frames])
    similarity = (query.frames @ frames.T).reshape(len(query.frames), -1, region_frames)
    scores, _ = compute_subsequence_dtw(similarity)
    return float(np.sort(scores)[::-1][1 : 2 + len(scores) // 6].mean())
