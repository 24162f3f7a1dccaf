"""A `SearchModel` backed by a torch network that is being trained."""

import copy

import numpy as np
import torch

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.embedding.model import SearchModel
from speechseq.models.autoencoder import SearchNetwork
from speechseq.models.checkpoint import Weights
from speechseq.training.data.feature_quantization import QuantizedFeatures, dequantize_features

CHUNK_FRAMES = 2048


class CandidateModel(SearchModel):
    """A frozen copy of a network. It runs in torch, to avoid converting one that is discarded."""

    def __init__(self, network: SearchNetwork, weights: Weights, threads: int) -> None:
        """`weights` supply the quantizer and the score calibration."""
        super().__init__(weights, threads)
        self._network = copy.deepcopy(network).eval().requires_grad_(False)

    def embed_windows(self, frames: FloatArray, starts: IntArray, ends: IntArray) -> FloatArray:
        lengths = np.minimum(ends, len(frames)) - starts
        windows = frames.take(starts[:, None] + np.arange(lengths.max()), axis=0, mode="clip")
        return np.asarray(
            self._network.encoder(torch.from_numpy(windows), torch.from_numpy(lengths))
        )

    def project_quantized(self, features: QuantizedFeatures) -> tuple[FloatArray, FloatArray]:
        """Return the embedding and the speech logit of each frame of cached `features`."""
        chunks = [
            self._network.projection.forward_standardized(
                dequantize_features(features[start : start + CHUNK_FRAMES])
            )
            for start in range(0, len(features), CHUNK_FRAMES)
        ]
        frames, speech_logits = (np.concatenate(outputs) for outputs in zip(*chunks, strict=True))
        return frames, speech_logits
