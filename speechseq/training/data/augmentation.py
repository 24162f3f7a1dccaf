"""Waveform augmentation: reverberation, babble, noise, music, filtering and speed perturbation."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, signal
from torch import Tensor
from torchaudio import functional

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import SAMPLE_RATE, to_samples, to_seconds, to_seconds_array


class AudioSource(Protocol):
    """A mono waveform that can be mixed into babble noise."""

    def load_samples(self) -> FloatArray: ...


def degrade_audio(
    samples: FloatArray, rng: Generator, babble_sources: Sequence[AudioSource]
) -> FloatArray:
    """Apply random reverberation, background noise, equalization, clipping and band limiting.

    The length and timing of `samples` are preserved.
    """
    is_telephone = rng.random() < 0.35
    sample_count = len(samples)
    if rng.random() < (0.7 if is_telephone else 0.45):
        samples = add_reverberation(samples, rng)
    background_draw = rng.random()
    if background_draw < (0.65 if is_telephone else 0.25):
        samples = mix_at_snr(
            samples, generate_babble(sample_count, rng, babble_sources), rng.uniform(7, 22)
        )
    elif background_draw < 0.8:
        samples = mix_at_snr(samples, generate_noise(sample_count, rng), rng.uniform(5, 35))
    elif background_draw < 0.9:
        samples = mix_at_snr(samples, generate_music(sample_count, rng), rng.uniform(3, 20))
    samples = apply_random_equalizer(samples, rng)
    if rng.random() < 0.08:
        clipping_level = np.abs(samples).max() * rng.uniform(0.15, 0.6)
        samples = samples.clip(-clipping_level, clipping_level)
    if is_telephone:
        return apply_band_pass(samples, rng.uniform(150, 400), rng.uniform(3200, 3900), rng)
    if rng.random() < 0.2:
        return apply_band_pass(samples, rng.uniform(40, 200), rng.uniform(4000, 7500), rng)
    return samples


def change_speed(samples: FloatArray, percent: int) -> FloatArray:
    """Resample to `percent` percent of the duration, which also shifts pitch and formants."""
    if percent == 100:
        return samples
    # The shipped weights were trained with this anti-aliasing filter.
    resampled = functional.resample(
        _to_tensor(samples),
        orig_freq=100,
        new_freq=percent,
        lowpass_filter_width=10,
        rolloff=1.0,
        resampling_method="sinc_interp_kaiser",
        beta=5.0,
    )
    return _to_float32(resampled.numpy())


def add_reverberation(samples: FloatArray, rng: Generator) -> FloatArray:
    """Convolve with a synthetic impulse response: a direct path and a decaying noise tail."""
    response_length = to_samples(rng.uniform(0.12, 0.7))
    response = rng.standard_normal(response_length) * 1e-3 ** (
        np.arange(response_length) / response_length
    )
    response *= 10 ** (-rng.uniform(-6, 12) / 20) / np.linalg.norm(response)
    response[0] = 1
    # torchaudio's FFT size is the output length, and one with a large prime factor is slow.
    fft_size = fft.next_fast_len(len(samples) + response_length - 1, real=True)
    response = np.pad(response, (0, fft_size - len(samples) - response_length + 1))
    convolved = functional.fftconvolve(_to_tensor(samples), _to_tensor(response))
    return _to_float32(convolved.numpy()[: len(samples)])


def apply_random_equalizer(samples: FloatArray, rng: Generator) -> FloatArray:
    """Simulate a microphone's frequency response with a smooth random gain curve."""
    knots_hz = [0, 150, 400, 900, 1800, 3200, 5000, 8000]
    return _apply_gain_curve(samples, knots_hz, rng.normal(0, 3.5, len(knots_hz)))


def apply_band_pass(
    samples: FloatArray, low_hz: float, high_hz: float, rng: Generator
) -> FloatArray:
    """Apply a Butterworth band-pass filter of random order, as a cascade of biquads."""
    order = int(rng.integers(3, 10))
    sections = signal.butter(order, [low_hz, high_hz], "band", fs=SAMPLE_RATE, output="sos")
    filtered = _to_tensor(samples)
    for numerator, denominator in torch.from_numpy(sections).reshape(-1, 2, 3):
        filtered = functional.lfilter(filtered, denominator, numerator, clamp=False)
    return _to_float32(filtered.numpy())


def mix_at_snr(speech: FloatArray, background: FloatArray, snr_db: float) -> FloatArray:
    """Add `background`, scaled to give a signal-to-noise ratio of `snr_db`."""
    gain = speech.std() / (background.std() + 1e-9) * 10 ** (-snr_db / 20)
    return _to_float32(speech + gain * background)


def generate_noise(sample_count: int, rng: Generator) -> FloatArray:
    """Return noise with a spectral slope between white and brown, and a drifting level."""
    knots_hz = [0, 125, 250, 500, 1000, 2000, 4000, 8000]
    slope_db = -rng.uniform(0, 6) * np.arange(8) + rng.normal(0, 3, 8)
    stationary = _apply_gain_curve(
        rng.standard_normal(sample_count, np.float32), knots_hz, slope_db
    )
    drift_db = rng.normal(0, rng.uniform(0, 5), 2 + int(to_seconds(sample_count)))
    positions = np.linspace(0, len(drift_db) - 1, sample_count)
    return _to_float32(
        stationary * np.interp(positions, np.arange(len(drift_db)), 10 ** (drift_db / 20))
    )


def generate_babble(
    sample_count: int, rng: Generator, sources: Sequence[AudioSource]
) -> FloatArray:
    """Sum two to six random `sources`, each shifted, looped and scaled to unit variance."""
    babble = np.zeros(sample_count, np.float32)
    for source_index in rng.integers(len(sources), size=rng.integers(2, 7)):
        speech = sources[source_index].load_samples()
        speech = np.resize(np.roll(speech, rng.integers(len(speech))), sample_count) / speech.std()
        babble += speech
    return babble


def generate_music(sample_count: int, rng: Generator) -> FloatArray:
    """Synthesize chords of decaying harmonic notes on a steady beat.

    With a single harmonic, the result resembles a ringtone.
    """
    beat_samples = to_samples(rng.uniform(0.15, 0.9))
    time_s = to_seconds_array(np.arange(beat_samples, dtype=np.float32))
    envelope = np.exp(-time_s * rng.uniform(0, 8)) * np.minimum(1, time_s * 100)
    harmonics = np.arange(1, rng.integers(2, 8), dtype=np.float32)
    chords = []
    for _ in range(6):
        pitches_hz = _to_float32(110 * 2 ** (rng.integers(0, 38, rng.integers(0, 4)) / 12))
        phases = 2 * np.pi * pitches_hz[:, None, None] * harmonics[:, None] * time_s
        chords.append(envelope * (np.sin(phases) / harmonics[:, None]).sum(axis=(0, 1)))
    order = rng.integers(len(chords), size=sample_count // beat_samples + 1)
    return _to_float32(np.concatenate([chords[i] for i in order])[:sample_count])


def _apply_gain_curve(
    samples: FloatArray, knots_hz: Sequence[int], gains_db: NDArray[Any]
) -> FloatArray:
    fft_size = fft.next_fast_len(len(samples), real=True)
    gains = np.interp(fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), knots_hz, 10 ** (gains_db / 20))
    return _to_float32(
        fft.irfft(fft.rfft(samples, fft_size) * _to_float32(gains), fft_size)[: len(samples)]
    )


def _to_tensor(samples: NDArray[Any]) -> Tensor:
    """Copy `samples` to a float64 tensor.

    In float32, poles near 40 Hz are imprecise, and the inverse real FFT of torch 2.16 is off by
    several percent at some sizes, such as 22,500.
    """
    return torch.from_numpy(np.array(samples, np.float64, order="C"))


def _to_float32(values: NDArray[Any]) -> FloatArray:
    return values.astype(np.float32, copy=False)
