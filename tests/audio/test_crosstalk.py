"""Removal of crosstalk between the channels of a recording."""

import numpy as np
import pytest

from speechseq.audio.buffers import SpeechSegment
from speechseq.audio.crosstalk import remove_crosstalk
from speechseq.core.timing import SAMPLE_RATE
from speechseq.training.data import augmentation
from tests.support.audio import DEMO_NAMES, load_speech, make_noise


def count_retained_samples(first_channel, second_channel, start=0):
    """Return how many samples of `second_channel` remain. All of `first_channel` must remain."""
    noisy = second_channel + make_noise(len(second_channel) / SAMPLE_RATE, 1e-4)
    segments = [SpeechSegment(0, 0, first_channel), SpeechSegment(1, start, noisy)]
    retained = list(remove_crosstalk(segments))
    assert [len(s.samples) for s in retained if s.channel == 0] == [len(first_channel)]
    return sum(len(s.samples) for s in retained if s.channel == 1)


@pytest.mark.parametrize("seed", range(24))
def test_quiet_overlapping_word_is_retained(seed):
    rng = np.random.default_rng(seed)
    query_name = rng.choice(["village", "umbrella", "lighthouse"])
    word = 0.2 * load_speech(query_name, "queries")[6000:-6000]
    loud_speech = load_speech(rng.choice(DEMO_NAMES))
    assert count_retained_samples(loud_speech, word, 640 * rng.integers(20, 90)) == len(word)


@pytest.mark.parametrize(("gain", "delay"), [(0.3, 0), (0.03, 100), (0.1, 4000)])
def test_crosstalk_is_removed_at_any_gain_reverberation_and_delay(gain, delay):
    source = load_speech("storm")
    crosstalk = augmentation.add_reverberation(np.roll(source, delay), np.random.default_rng(delay))
    assert not count_retained_samples(source, gain * crosstalk * source.std() / crosstalk.std())


@pytest.mark.parametrize("gain", [0.2, 0.05, 0.02])
def test_faint_crosstalk_is_trimmed_from_segment_with_direct_speech(gain):
    direct, source = load_speech("market"), load_speech("storm")
    crosstalk = augmentation.add_reverberation(source, np.random.default_rng(0))
    first_channel = np.r_[make_noise(len(direct) / SAMPLE_RATE), source]
    second_channel = np.r_[direct, gain * crosstalk * direct.std() / crosstalk.std()]
    retained_count = count_retained_samples(first_channel, second_channel)
    assert retained_count == pytest.approx(len(direct), abs=1.5 * SAMPLE_RATE)


def test_first_of_two_duplicate_channels_is_retained():
    assert not count_retained_samples(load_speech("storm"), 1.1 * load_speech("storm"))
