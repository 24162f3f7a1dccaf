"""Parakeet's input: a log-mel spectrogram, standardized over each chunk."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechseq.audio.features import compute_power_spectrum
from speechseq.audio.mel_filters import load_mel_filters
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import MEL_HOP

MEL_BIN_COUNT = 128
WINDOW_SAMPLES, FFT_SIZE = 400, 512
PREEMPHASIS = np.float32(0.97)
POWER_FLOOR, DEVIATION_FLOOR = np.float32(2**-24), np.float32(1e-5)
SUBSAMPLING_FACTOR = 8  # mel frames in an encoder frame of 80 ms
MAX_ENCODER_FRAMES = 288  # 23.04 s: the extent of the precomputed relative positions


def compute_log_mel(samples: FloatArray, mel_bin_count: int = MEL_BIN_COUNT) -> FloatArray:
    """Return (frames, mel_bin_count) log powers. Frame `i` is centered on sample `i * MEL_HOP`."""
    emphasized = np.append(samples[:1], samples[1:] - PREEMPHASIS * samples[:-1])
    padded = np.pad(emphasized, WINDOW_SAMPLES // 2)
    frames = sliding_window_view(padded, WINDOW_SAMPLES)[::MEL_HOP][: len(samples) // MEL_HOP]
    power = compute_power_spectrum(frames, np.hanning(WINDOW_SAMPLES), FFT_SIZE)
    return np.log(power @ load_mel_filters(mel_bin_count, FFT_SIZE) + POWER_FLOOR, dtype=np.float32)


def standardize_features(log_mel: FloatArray) -> FloatArray:
    """Give each bin zero mean and unit variance over the frames, which must not include padding."""
    deviation = log_mel.std(axis=0, ddof=1) + DEVIATION_FLOOR
    return np.asarray((log_mel - log_mel.mean(axis=0)) / deviation, np.float32)
