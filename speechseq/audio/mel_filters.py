"""librosa's mel filter banks.

Importing librosa takes longer than a search, so the banks that the shipped models need are stored
in `mel_filters.safetensors`. `pipelines/recipes/mel_filters.py` writes that file.
"""

from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
lazy import librosa

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import SAMPLE_RATE

STORED_FILTERS_PATH = Path(__file__).with_name("mel_filters.safetensors")


@cache
def load_mel_filters(mel_count: int, fft_size: int) -> FloatArray:
    """Return the result of `compute_mel_filters`, from the stored file if it has this size."""
    stored = load_file(STORED_FILTERS_PATH).get(format_tensor_name(mel_count, fft_size))
    return compute_mel_filters(mel_count, fft_size) if stored is None else stored


def compute_mel_filters(mel_count: int, fft_size: int) -> FloatArray:
    """Return Slaney-normalized triangular filters, shaped (fft_size // 2 + 1, mel_count)."""
    filters = librosa.filters.mel(
        sr=SAMPLE_RATE, n_fft=fft_size, n_mels=mel_count, dtype=np.float64
    )
    return np.ascontiguousarray(filters.T, np.float32)


def format_tensor_name(mel_count: int, fft_size: int) -> str:
    """Return the key of a filter bank in the stored file."""
    return f"mel{mel_count}_fft{fft_size}"
