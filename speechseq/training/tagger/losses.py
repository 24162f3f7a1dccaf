"""The CRF and structured SVM losses of a tag sequence.

Each is a competing score minus the score of the reference path:

    crf: the log partition function, which gives the negative log likelihood.
    svm: the best path once each wrong tag has a margin added (Tsochantaridis et al., 2005).

Either gradient is the competitor's emission and transition counts minus the reference path's.
"""

import numpy as np
import torch
from torch import Tensor

from speechseq.core.arrays import IntArray
from speechseq.tagging.crf import (
    Lattice,
    constrain_transitions,
    count_path_features,
    decode_viterbi,
)

MARGIN = 3.0  # per incorrect tag; at this scale, score differences also serve as log odds


def compute_sequence_loss(
    emissions: Tensor, transitions: Tensor, tags: IntArray, loss_name: str
) -> Tensor:
    """Return the "crf" or "svm" loss, summed over a batch of sentences of equal length.

    `emissions` is (batch, steps, tags), `transitions` is flat, and `tags` is the reference, (batch,
    steps). The gradient is computed in NumPy and attached through a linear surrogate.
    """
    scores, constrained = (
        emissions.detach().numpy(),
        constrain_transitions(transitions.detach().numpy()),
    )
    reference_counts = count_path_features(tags, scores.shape[2])
    if loss_name == "crf":
        lattice = Lattice(scores, constrained)
        competitor_counts, competitor_score = (
            lattice.compute_expected_counts(),
            lattice.log_partition.sum(),
        )
    else:
        augmented_scores = (scores + MARGIN * (1 - reference_counts[0])).astype(np.float32)
        competitor_counts = count_path_features(
            decode_viterbi(augmented_scores, constrained), scores.shape[2]
        )
        competitor_score = (augmented_scores * competitor_counts[0]).sum() + (
            constrained * competitor_counts[1]
        ).sum()
    loss = float(
        competitor_score
        - (scores * reference_counts[0]).sum()
        - (constrained * reference_counts[1]).sum()
    )
    gradients = [
        torch.from_numpy(a - b).float()
        for a, b in zip(competitor_counts, reference_counts, strict=True)
    ]
    surrogate = (emissions * gradients[0]).sum() + (transitions * gradients[1].flatten()).sum()
    return surrogate - surrogate.detach() + loss
