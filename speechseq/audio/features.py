"""Power spectra and mel spectrograms."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from speechseq.audio.mel_filters import load_mel_filters
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import MEL_HOP, count_hops

FFT_SIZE = 400


def compute_mel_power(samples: FloatArray, mel_count: int) -> FloatArray:
    """Return the mel power spectrogram of mono `samples`, shaped (mel frames, mel_count)."""
    frame_count = count_hops(len(samples), MEL_HOP)
    padded = np.pad(samples, FFT_SIZE // 2, mode="reflect")
    frames = sliding_window_view(padded, FFT_SIZE)[::MEL_HOP][:frame_count]
    return (compute_power_spectrum(frames) @ load_mel_filters(mel_count, FFT_SIZE)).astype(
        np.float32, copy=False
    )


def compute_power_spectrum(
    frames: FloatArray, window: NDArray[Any] | None = None, fft_size: int | None = None
) -> FloatArray:
    """Return the squared magnitude of the FFT of each windowed frame, along the last axis.

    By default, `window` is the periodic Hann window and `fft_size` is the frame length.
    """
    fft_size = fft_size or frames.shape[-1]
    window = np.hanning(frames.shape[-1] + 1)[:-1] if window is None else window
    # NumPy stays in single precision, which is seven times as fast, only with a scaled transform.
    scaled = frames * (window.astype(np.float32) * fft_size)
    spectrum = np.fft.rfft(scaled, fft_size, norm="forward")
    return np.asarray(spectrum.real**2 + spectrum.imag**2, np.float32)
