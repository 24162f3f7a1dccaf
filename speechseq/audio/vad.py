"""Voice activity detection (VAD): a two-state HMM over the local signal-to-noise ratio.

The SNR is measured per band against the local noise floor, so it is independent of the speaker's
level and of stationary noise. Other non-stationary audio, such as music, counts as speech: a false
alarm costs time, while a miss loses words. Frames are encoder frames of 20 ms.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechseq.audio.features import compute_power_spectrum
from speechseq.audio.mel_filters import load_mel_filters
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import ENCODER_HOP

BAND_COUNT = 16
TOP_BAND_COUNT = 4
SMOOTHING_FRAMES = 5
NOISE_FLOOR_RADIUS_FRAMES = 75
MIN_BAND_POWER = 1e-10  # just below the quantization noise of 16-bit samples
# Gaussian emissions of the (pause, speech) states. Stationary noise of any color lies 3 to 6 dB
# above its own minimum.
MEANS_DB = np.array([4.5, 11.0])
DEVIATIONS_DB = np.array([1.5, 3.0])
MAX_SNR_DB = 12.0  # a higher SNR is no further evidence of speech
SWITCH_PROBABILITY = 0.01  # per frame, from either state; the initial distribution is uniform


def compute_band_powers(samples: FloatArray) -> FloatArray:
    """Map (channels, samples) to mel band powers (channels, frames, bands), smoothed over 0.1 s."""
    padded = np.pad(samples, ((0, 0), (0, -samples.shape[1] % ENCODER_HOP)), mode="edge")
    frames = padded.reshape(len(samples), -1, ENCODER_HOP)
    spectra = compute_power_spectrum(frames - frames.mean(axis=2, keepdims=True))
    powers = spectra @ load_mel_filters(BAND_COUNT, ENCODER_HOP)
    return compute_moving_mean(powers, SMOOTHING_FRAMES) + np.float32(MIN_BAND_POWER)


def estimate_snr_db(powers: FloatArray) -> FloatArray:
    """Return the mean SNR of each frame's `TOP_BAND_COUNT` best bands, as (channels, frames).

    A band's noise floor is its minimum power within `NOISE_FLOOR_RADIUS_FRAMES`.
    """
    subsampled = powers[:, ::SMOOTHING_FRAMES]
    radius = NOISE_FLOOR_RADIUS_FRAMES // SMOOTHING_FRAMES
    noise_floor = (
        get_sliding_windows(subsampled, 2 * radius + 1)
        .min(axis=-1)
        .repeat(SMOOTHING_FRAMES, axis=1)
    )
    band_snr_db = np.sort(10 * np.log10(powers / noise_floor[:, : powers.shape[1]]), axis=2)
    return np.asarray(band_snr_db[:, :, -TOP_BAND_COUNT:].mean(axis=2), np.float32)


def compute_speech_probability(snr_db: FloatArray) -> FloatArray:
    """Return the posterior of the speech state for `snr_db`. Both are (channels, frames).

    This is the forward-backward algorithm in odds form. The chain is symmetric, so the backward
    pass is the forward pass over the reversed sequence. It equals hmmlearn's
    `GaussianHMM.predict_proba`, whose import of scikit-learn takes longer than a search.
    """
    deviations = (snr_db.clip(MEANS_DB[0], MAX_SNR_DB)[..., None] - MEANS_DB) / DEVIATIONS_DB
    likelihoods = np.exp(-(deviations**2) / 2) / DEVIATIONS_DB
    ratios = likelihoods[..., 1] / likelihoods[..., 0]
    rows = ratios.tolist()
    forward = np.array([_predict_odds(row) for row in rows])
    backward = np.array([_predict_odds(row[::-1]) for row in rows])[:, ::-1]
    odds = forward * ratios * backward
    return np.asarray(odds / (1 + odds), np.float32)


def _predict_odds(likelihood_ratios: list[float]) -> list[float]:
    """Return the odds of speech at each frame, given the likelihood ratios of earlier frames.

    With switch probability p and filtered odds f = odds[t] * likelihood_ratios[t]:

        odds[t + 1] = ((1 - p) f + p) / (p f + 1 - p)

    The odds stay within [p / (1 - p), (1 - p) / p], so they need no scaling.
    """
    switch, stay = SWITCH_PROBABILITY, 1 - SWITCH_PROBABILITY
    odds, predictions = 1.0, []
    for ratio in likelihood_ratios:
        predictions.append(odds)
        filtered = odds * ratio
        odds = (stay * filtered + switch) / (switch * filtered + stay)
    return predictions


def compute_moving_mean(values: FloatArray, width: int) -> FloatArray:
    """Return the centered moving average over `width` frames along axis 1, which is time."""
    windows = get_sliding_windows(values, width)
    return np.asarray(sum(windows[..., i] for i in range(width)) / width, np.float32)


def get_sliding_windows(values: FloatArray, width: int) -> FloatArray:
    """Return centered windows of `width` frames along axis 1, in a new last axis."""
    padding = [(0, 0), (width // 2, width // 2)] + [(0, 0)] * (values.ndim - 2)
    return sliding_window_view(np.pad(values, padding, mode="symmetric"), width, axis=1)
