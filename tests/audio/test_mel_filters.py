"""The stored mel filter banks, compared with librosa's."""

import librosa
import numpy as np
import pytest

from speechseq.audio import mel_filters
from speechseq.core.timing import SAMPLE_RATE

STORED_SIZES = [(16, 320), (80, 400), (128, 400)]


@pytest.mark.parametrize(("mel_count", "fft_size"), [*STORED_SIZES, (40, 512)])
def test_mel_filters_equal_librosa(mel_count, fft_size):
    expected = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=fft_size, n_mels=mel_count)
    actual = mel_filters.load_mel_filters(mel_count, fft_size)
    np.testing.assert_allclose(actual.T, expected, atol=1e-8, strict=True)


@pytest.mark.parametrize(("mel_count", "fft_size"), STORED_SIZES)
def test_stored_filters_load_without_librosa(mel_count, fft_size, monkeypatch):
    monkeypatch.setattr(mel_filters, "librosa", None)
    filters = mel_filters.load_mel_filters.__wrapped__(mel_count, fft_size)
    assert filters.shape == (fft_size // 2 + 1, mel_count)
