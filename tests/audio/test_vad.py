"""The VAD's forward-backward algorithm, compared with hmmlearn's."""

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM

from speechseq.audio import vad


@pytest.mark.parametrize("frame_count", [1, 2, 7, 300, 1530])
@pytest.mark.parametrize("snr_range_db", [(5, 9), (0, 40), (0, 4), (20, 40)])
def test_speech_posterior_equals_hmmlearn(frame_count, snr_range_db):
    rng = np.random.default_rng(frame_count)
    snr_db = rng.uniform(*snr_range_db, (3, frame_count)).astype(np.float32)
    switch = vad.SWITCH_PROBABILITY
    hmm = GaussianHMM(2)
    hmm.startprob_, hmm.transmat_ = [0.5, 0.5], [[1 - switch, switch], [switch, 1 - switch]]
    hmm.means_, hmm.covars_ = vad.MEANS_DB[:, None], vad.DEVIATIONS_DB[:, None] ** 2
    observations = snr_db.clip(vad.MEANS_DB[0], vad.MAX_SNR_DB).reshape(-1, 1).astype(float)
    expected = hmm.predict_proba(observations, [frame_count] * 3)[:, 1]
    np.testing.assert_allclose(vad.compute_speech_probability(snr_db).ravel(), expected, atol=1e-6)
