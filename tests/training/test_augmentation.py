import numpy as np
import pytest
from scipy import signal

from speechseq.core.timing import SAMPLE_RATE, to_samples
from speechseq.training.data import augmentation
from tests.support.audio import load_speech


def assert_min_snr(actual, expected, min_snr_db):
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    assert np.linalg.norm(actual - expected) <= np.linalg.norm(expected) * 10 ** (-min_snr_db / 20)


@pytest.fixture(params=[641, 20_011])
def samples(request):
    """Read-only, reversed, and with peaks above full scale."""
    excerpt = load_speech("storm")[SAMPLE_RATE:][: request.param]
    scaled = (3 * excerpt / np.abs(excerpt).max())[::-1]
    scaled.flags.writeable = False
    return scaled


@pytest.mark.parametrize("percent", [86, 94, 100, 106, 114])
def test_change_speed_equals_scipy(samples, percent):
    expected = signal.resample_poly(samples, percent, 100)
    assert_min_snr(augmentation.change_speed(samples, percent), expected, 60)


@pytest.mark.parametrize("seed", range(12))
def test_reverberation_equals_convolution_with_its_impulse_response(samples, seed):
    impulse = signal.unit_impulse(to_samples(0.7), dtype=np.float32)
    response = augmentation.add_reverberation(impulse, np.random.default_rng(seed))
    assert response[0] == pytest.approx(1, abs=1e-4)
    expected = signal.fftconvolve(samples, response)[: len(samples)]
    assert_min_snr(
        augmentation.add_reverberation(samples, np.random.default_rng(seed)), expected, 90
    )


@pytest.mark.parametrize("band_hz", [(40, 7500), (400, 3200)])
@pytest.mark.parametrize("seed", range(3))
def test_band_pass_equals_scipy(samples, band_hz, seed):
    order = np.random.default_rng(seed).integers(3, 10)
    sections = signal.butter(order, band_hz, "band", fs=SAMPLE_RATE, output="sos")
    actual = augmentation.apply_band_pass(samples, *band_hz, np.random.default_rng(seed))
    assert_min_snr(actual, signal.sosfilt(sections, samples), 120)
