"""Whisper's input: a log-mel spectrogram, normalized for the recording's level."""

import numpy as np

from speechseq.audio.features import compute_mel_power
from speechseq.core.arrays import FloatArray

MEL_BIN_COUNT = 80
MAX_ENCODER_FRAMES = 1500  # encoder frames in Whisper's window of 30 s
REFERENCE_LEVEL = 0.6  # log10 power of the loud frames in well-recorded speech
DYNAMIC_RANGE = 7.5  # decades of power kept below the reference level
SILENCE_LEVEL = (REFERENCE_LEVEL - DYNAMIC_RANGE + 4) / 4  # the feature value of silence


def compute_log_mel(samples: FloatArray, mel_bin_count: int = MEL_BIN_COUNT) -> FloatArray:
    """Return (frames, mel_bin_count) features, with frame `i` centered on sample `i * MEL_HOP`.

    The 95th percentile of the frames' peak power is shifted to `REFERENCE_LEVEL`, and the result
    is scaled as Whisper scales it: (log10 power + 4) / 4.
    """
    log_power = np.log10(
        np.maximum(compute_mel_power(samples - samples.mean(), mel_bin_count), 1e-14)
    )
    level = max(float(np.percentile(log_power.max(axis=1), 95)), float(log_power.max()) - 3, -6.5)
    scaled = (log_power + np.float32(REFERENCE_LEVEL - level + 4)) / 4
    return np.maximum(scaled, SILENCE_LEVEL, dtype=np.float32)
