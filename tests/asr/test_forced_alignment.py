"""CTC forced alignment, against torchaudio."""

import numpy as np
import pytest
import torch
from torchaudio.functional import forced_align

from speechseq.asr.ctc.viterbi import align_letters
from speechseq.text.units import BLANK


@pytest.mark.parametrize("seed", range(20))
def test_ctc_alignment_equals_torchaudio(seed):
    rng = np.random.default_rng(seed)
    targets = rng.integers(1, 4, rng.integers(1, 12), np.int32)  # few labels, so many repeats
    frame_count = 2 * len(targets) + rng.integers(20)
    log_posteriors = torch.from_numpy(rng.standard_normal((frame_count, 4), "f")).log_softmax(1)
    (expected,), _ = forced_align(log_posteriors[None], torch.tensor(targets[None]), blank=BLANK)
    state_labels = np.full(2 * len(targets) + 1, BLANK)
    state_labels[1::2] = targets
    states = align_letters(log_posteriors.numpy(), targets)
    assert state_labels[states].tolist() == expected.tolist()
