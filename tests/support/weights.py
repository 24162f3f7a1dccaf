"""Search weights for the tests of model swaps."""

from pathlib import Path

import numpy as np

from speechseq.index.lifecycle import open_writer
from speechseq.index.model_swap import ModelSwap
from speechseq.models.checkpoint import SEARCH_WEIGHTS, load_search_weights, save_weights
from speechseq.models.pretrained import SEARCH_ENCODER

SHIPPED_WEIGHTS = load_search_weights(SEARCH_WEIGHTS)


def create_negated_weights(path):
    """Return weights that search as well as the shipped ones, but with incompatible frames."""
    arrays = dict(SHIPPED_WEIGHTS.arrays)
    for name in ("projection.frame.weight", "projection.frame.bias"):
        arrays[name] = -arrays[name]
    for name in ("encoder.gru.weight_ih_l0", "encoder.gru.weight_ih_l0_reverse"):
        arrays[name] = -arrays[name]
    arrays["frame_statistics"] = arrays["frame_statistics"] * np.float16([[-1], [1]])
    arrays["background"] = ~arrays["background"]
    calibration = SHIPPED_WEIGHTS.metadata["calibration"]
    save_weights(path, SEARCH_ENCODER, "search", arrays, calibration=calibration)
    return load_search_weights(path)


def begin_model_swap(index_directory, weights):
    with open_writer(Path(index_directory)) as writer:
        ModelSwap(writer).begin(weights.path)
