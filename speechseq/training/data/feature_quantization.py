"""Standardized encoder features as int8, the form in which training stores them."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from speechseq.core.arrays import FloatArray

type QuantizedFeatures = NDArray[np.int8]  # (..., features)
QUANTIZATION_SCALE = 24  # per standard deviation, so that 127 corresponds to `Standardize.LIMIT`


def quantize_features(features: FloatArray, statistics: FloatArray) -> QuantizedFeatures:
    """Standardize and round `features`. `statistics` is (2, features): mean and deviation."""
    mean, deviation = statistics
    scaled = features - mean
    scaled *= QUANTIZATION_SCALE / deviation  # in place: one cache file holds hundreds of MB
    return np.asarray(scaled.round(out=scaled).clip(-127, 127, out=scaled), np.int8)


def dequantize_features(quantized: QuantizedFeatures) -> Tensor:
    """Return standardized float32 features."""
    return torch.tensor(quantized, dtype=torch.float32).div_(QUANTIZATION_SCALE)
