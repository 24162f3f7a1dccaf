"""Speech segmentation and channel selection."""

import numpy as np
import pytest

from speechseq.audio.buffers import AudioBlock
from speechseq.audio.channels import downmix_channels
from speechseq.audio.segmentation import MAX_WINDOW_S, FixedSegmenter, Segmenter, segment_speech
from speechseq.core.arrays import find_runs
from speechseq.core.timing import SAMPLE_RATE, Span
from speechseq.training.data import augmentation
from tests.support.audio import DEMO_NAMES, load_speech, make_noise, save_audio, stack_channels


def collect_segments(samples, channels="auto"):
    samples = np.atleast_2d(samples)
    starts = range(0, samples.shape[1], 70_001)
    return list(
        segment_speech(
            (AudioBlock(start, samples[:, start : start + 70_001]) for start in starts), channels
        )
    )


def compute_rms(samples):
    return np.sqrt(np.convolve(samples**2, np.ones(320) / 320, "same"))


def load_dense_speech(name):
    """Return speech with shortened pauses, so that only the length limit forces a cut."""
    samples = load_speech(name)
    return np.concatenate(
        [samples[start:end] for start, end in find_runs(compute_rms(samples) > 0.01, 2000)]
    )


@pytest.mark.parametrize("background", ["none", "hiss", "music", "changing"])
def test_vad_keeps_quiet_speech_under_background(background):
    rng = np.random.default_rng(0)
    clean = np.concatenate(
        [
            load_speech(name) * 10 ** (-25 / 20 * (index % 2))
            for index, name in enumerate(DEMO_NAMES)
        ]
    )
    is_speech = np.concatenate([compute_rms(load_speech(name)) > 0.02 for name in DEMO_NAMES])
    interference = {
        "none": np.zeros_like(clean),
        "hiss": make_noise(len(clean) / SAMPLE_RATE, 0.001),
        "music": augmentation.mix_at_snr(clean, augmentation.generate_music(len(clean), rng), 20)
        - clean,
        "changing": augmentation.mix_at_snr(clean, augmentation.generate_noise(len(clean), rng), 30)
        - clean,
    }[background]
    is_kept = np.zeros(len(clean), bool)
    for segment in collect_segments(clean + interference):
        assert not is_kept[segment.start : segment.start + len(segment.samples)].any()
        is_kept[segment.start : segment.start + len(segment.samples)] = True
    assert is_kept[is_speech].mean() > 0.998


def test_long_speech_is_split_at_pauses_without_loss():
    samples = np.concatenate([load_dense_speech(name) for name in DEMO_NAMES * 3])
    segments = collect_segments(samples)
    assert len(segments) >= 3
    assert max(len(segment.samples) for segment in segments) <= MAX_WINDOW_S * SAMPLE_RATE
    assert compute_rms(samples)[[segment.start for segment in segments[1:]]].max() < 0.01
    joined = np.concatenate([segment.samples for segment in segments])
    np.testing.assert_array_equal(joined, samples[segments[0].start :][: len(joined)])
    assert len(joined) > len(samples) - 0.2 * SAMPLE_RATE


@pytest.mark.parametrize("level", [0, 0.001, 0.1])
def test_silence_and_stationary_noise_are_skipped(level):
    assert sum(len(segment.samples) for segment in collect_segments(make_noise(70, level))) == 0


@pytest.mark.parametrize(
    ("make_channels", "expected"),
    [
        (lambda a, b: (a, a), {0}),
        (lambda a, b: (a, -a), {0}),
        (lambda a, b: (0.1 * a, a), {1}),
        (lambda a, b: (a, 0.9 * np.roll(a, 40) + make_noise(len(a) / SAMPLE_RATE, 0.002)), {0}),
        (lambda a, b: (0 * a, a), {1}),
        (lambda a, b: (a, make_noise(8, 0.001)), {0}),
        (lambda a, b: (a, b), {0, 1}),
        (lambda a, b: (a, 0.03 * b), {0, 1}),
        (lambda a, b: (a, load_speech("village", "queries")), {0, 1}),
        (lambda a, b: (0 * a, 0 * a, a, 0 * a, 0.3 * a, b), {2, 5}),
    ],
)
def test_auto_mode_keeps_distinct_channels(make_channels, expected):
    samples = stack_channels(*make_channels(load_speech("harbour"), load_speech("storm")))
    assert {segment.channel for segment in collect_segments(samples)} == expected


def test_separate_mode_keeps_duplicate_channels():
    samples = stack_channels(load_speech("harbour"), load_speech("harbour"))
    assert {segment.channel for segment in collect_segments(samples, "separate")} == {0, 1}


def test_downmix_does_not_cancel_inverted_channel():
    samples = load_speech("harbour")
    np.testing.assert_allclose(
        downmix_channels(stack_channels(samples, -samples))[0], samples, atol=1e-6
    )


def test_segmenter_reports_header_duration(tmp_path):
    segmenter = Segmenter(save_audio(tmp_path / "a.wav", make_noise(3, 0.1)))
    list(segmenter)
    assert segmenter.header_duration_s == pytest.approx(3)


def test_fixed_segmenter_reproduces_segments(tmp_path):
    left, right = (
        np.concatenate([load_speech(name) for name in names])
        for names in (DEMO_NAMES, DEMO_NAMES[::-1])
    )
    path = save_audio(tmp_path / "call.wav", stack_channels(left, right))
    expected = list(Segmenter(path))
    actual = list(
        FixedSegmenter(
            path, "auto", [(segment.channel, Span(*segment.span)) for segment in expected]
        )
    )
    assert [(segment.channel, segment.start) for segment in actual] == [
        (segment.channel, segment.start) for segment in expected
    ]
    for expected_segment, actual_segment in zip(expected, actual, strict=True):
        np.testing.assert_array_equal(expected_segment.samples, actual_segment.samples)
