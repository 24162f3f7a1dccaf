"""Neural voice activity detection."""

from itertools import pairwise

import numpy as np
import pytest

from speechseq.asr.neural_vad import detect_speech
from speechseq.audio.buffers import SpeechSegment
from speechseq.models.pyannote import SegmentationModel
from tests.support.audio import load_speech, make_noise


@pytest.fixture(scope="module")
def model():
    return SegmentationModel(1).compute_speech_probability


@pytest.mark.parametrize("seed", range(10))
def test_speech_keeps_its_channel_position_and_order(seed):
    """The scripted model reads the probability from the samples, which are 1 in speech."""
    rng = np.random.default_rng(seed)
    tracks = (rng.random((2, 100)) < 0.3).repeat(6400, axis=1).astype(np.float32)
    edges = [0, *sorted(rng.choice(np.arange(1, 100), 12, replace=False) * 6400), 640_000]
    segments = [
        SpeechSegment(channel, start, tracks[channel, start : end - 100])
        for start, end in pairwise(edges)
        for channel in (0, 1)
    ]
    remaining, ends = np.zeros_like(tracks), [0, 0]
    for item in segments:
        remaining[item.channel, item.start : item.start + len(item.samples)] = item.samples
    for item in detect_speech(segments, lambda samples, hop: samples[::hop], 2):
        assert item.start >= ends[item.channel]
        ends[item.channel] = item.start + len(item.samples)
        assert item.samples[:4000].any()
        assert item.samples[-4000:].any()
        remaining[item.channel, item.start : ends[item.channel]] -= item.samples
    assert not remaining.any()


def test_model_finds_speech_between_loud_noises(model):
    speech = load_speech("storm")
    samples = np.concatenate([make_noise(7, 0.05), speech, make_noise(9, 0.05)])
    spans = [item.span for item in detect_speech([SpeechSegment(0, 0, samples)], model, 1)]
    assert spans[0].start == pytest.approx(7, abs=0.6)
    assert spans[-1].end == pytest.approx(7 + len(speech) / 16_000, abs=0.6)


@pytest.mark.parametrize("level", [1, 0.003])
def test_model_keeps_single_word_in_silence(model, level):
    samples = np.pad(load_speech("village", "queries") * np.float32(level), 48_000)
    (segment,) = detect_speech([SpeechSegment(0, 0, samples)], model, 1)
    assert np.square(segment.samples).sum() > 0.99 * np.square(samples).sum()
    assert len(segment.samples) < 32_000


@pytest.mark.parametrize("sample_count", [0, 1, 990])
def test_model_accepts_input_shorter_than_its_receptive_field(model, sample_count):
    segment = SpeechSegment(0, 0, np.zeros(sample_count, np.float32))
    assert not list(detect_speech([segment], model, 1))


def test_short_doubtful_clip_is_scored_again_with_silence():
    def score_samples(samples, hop):
        return (samples[::hop] != 0) * (0.5 if len(samples) < 64_000 else 0.9)

    (speech,) = detect_speech([SpeechSegment(0, 0, make_noise(2, 0.1))], score_samples, 1)
    assert len(speech.samples) == 32_000
