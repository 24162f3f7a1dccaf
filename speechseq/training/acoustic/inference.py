"""Run an acoustic network in torch on cached features."""

import torch

from speechseq.asr.ctc.posteriors import Posteriors
from speechseq.models.acoustic import AcousticNetwork
from speechseq.training.data.feature_cache import CachedExample
from speechseq.training.data.feature_quantization import dequantize_features


def compute_posteriors(network: AcousticNetwork, example: CachedExample) -> Posteriors:
    """Return the letter and HMM-state log posteriors of each encoder frame of `example`."""
    with torch.no_grad():
        letters, states = network.forward_standardized(dequantize_features(example.features)[None])
    return Posteriors(letters[0].numpy(), states[0].numpy())
