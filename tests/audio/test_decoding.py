"""Decoding of common formats, seeking, and log-mel features."""

import os

import numpy as np
import pytest
from scipy import signal
from transformers import WhisperFeatureExtractor

from speechseq.audio.buffers import BLOCK_DURATION_S
from speechseq.audio.decoding.reader import read_blocks, read_span
from speechseq.core.timing import SAMPLE_RATE, Span
from speechseq.errors import CorruptAudioError, InputError
from speechseq.models.whisper.features import SILENCE_LEVEL, compute_log_mel
from tests.support.audio import DEMO, DEMO_NAMES, load_speech, save_audio

FIRST_TEN_MINUTES = Span(0, 600)


def measure_lag_s(decoded, original):
    """Return the offset in seconds of `original` within `decoded`, by cross-correlation."""
    return (signal.correlate(decoded, original).argmax() - len(original) + 1) / SAMPLE_RATE


@pytest.mark.parametrize(
    ("name", "codec", "rate", "container"),
    [
        ("a.wav", "pcm_u8", 11_025, None),
        ("a.wav", "pcm_s24le", 48_000, None),
        ("a.flac", "flac", 44_100, None),
        ("a.mp3", "libmp3lame", 44_100, None),
        ("a.m4a", "aac", 48_000, None),
        ("a.webm", "libopus", 48_000, None),
        ("a.ul", "pcm_mulaw", 8_000, "mulaw"),
        ("misnamed.wav", "libmp3lame", 32_000, "mp3"),
        ("10:30 été.wav", "pcm_s16le", 16_000, None),
    ],
)
def test_formats_preserve_duration_timing_and_level(tmp_path, name, codec, rate, container):
    original = load_speech("harbour")
    actual = read_span(
        save_audio(tmp_path / name, original, codec, rate, container), FIRST_TEN_MINUTES
    )[0]
    assert len(actual) == pytest.approx(len(original), abs=0.1 * SAMPLE_RATE)
    assert abs(measure_lag_s(actual, original)) < 0.01
    assert actual.std() == pytest.approx(original.std(), rel=0.15)


def test_non_utf8_tags_are_ignored(tmp_path):
    path = save_audio(tmp_path / "tagged.wav", load_speech("harbour"))
    content = path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", b"\xe9t\xe9\xff"))
    assert read_span(path, FIRST_TEN_MINUTES).shape[1] == len(load_speech("harbour"))


def test_blocks_are_bounded_and_contiguous(tmp_path):
    original = np.concatenate([load_speech(name) for name in DEMO_NAMES])
    blocks = list(read_blocks(save_audio(tmp_path / "long.flac", original, "flac")))
    assert max(block.samples.shape[1] for block in blocks) < (BLOCK_DURATION_S + 1) * SAMPLE_RATE
    assert [block.start for block in blocks[1:]] == [block.end for block in blocks[:-1]]
    np.testing.assert_allclose(
        np.hstack([block.samples for block in blocks])[0], original, atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "pcm_s16le"), ("a.mp3", "libmp3lame"), ("a.opus", "libopus"), ("a.m4a", "aac")],
)
def test_seek_matches_sequential_decoding(tmp_path, name, codec):
    path = save_audio(
        tmp_path / name,
        np.concatenate([load_speech(speech_name) for speech_name in DEMO_NAMES]),
        codec,
        48_000,
    )
    all_samples = read_span(path, FIRST_TEN_MINUTES)[0]
    for start_s in (1.05, 24):
        span_samples = read_span(path, Span(start_s, start_s + 3))[0]
        assert len(span_samples) == 3 * SAMPLE_RATE
        assert measure_lag_s(all_samples, span_samples) == pytest.approx(start_s, abs=0.001)
    assert not read_span(path, Span(70, 71), pytest.fail).size


def test_span_of_chained_ogg_matches_sequential_decoding(tmp_path):
    path = tmp_path / "joined.opus"
    path.write_bytes(
        b"".join((DEMO / f"corpus/{name}.opus").read_bytes() for name in DEMO_NAMES[:3])
    )
    all_samples = read_span(path, FIRST_TEN_MINUTES)[0]
    for start_s in (4, 12, 18):
        span_samples = read_span(path, Span(start_s, start_s + 2))[0]
        assert measure_lag_s(all_samples, span_samples) == pytest.approx(start_s, abs=0.008)


def test_timestamp_jump_delays_later_audio(tmp_path):
    original = load_speech("storm")
    actual = read_span(
        save_audio(tmp_path / "a.mka", original, "flac", jump=(3, 5)), FIRST_TEN_MINUTES
    )[0]
    assert measure_lag_s(actual, original[4 * SAMPLE_RATE :]) == pytest.approx(9, abs=0.005)


def test_concatenated_mp3_files_decode_without_error(tmp_path):
    parts = [
        save_audio(tmp_path / f"{rate}.mp3", load_speech("storm"), "libmp3lame", rate)
        for rate in (44_100, 22_050)
    ]
    (tmp_path / "joined.mp3").write_bytes(b"".join(part.read_bytes() for part in parts))
    *_, last_block = read_blocks(tmp_path / "joined.mp3")
    assert last_block.end == pytest.approx(2 * len(load_speech("storm")), abs=0.2 * SAMPLE_RATE)


def test_truncated_file_yields_blocks_before_raising(tmp_path):
    path = save_audio(tmp_path / "a.flac", load_speech("harbour"), "flac")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    blocks = []
    with pytest.raises(CorruptAudioError, match=r"damaged at [2-4]\.\d s"):
        blocks.extend(read_blocks(path))
    assert read_span(path, FIRST_TEN_MINUTES).shape[1] == blocks[-1].end > 2 * SAMPLE_RATE


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"<html>404</html>", "not an audio"), (None, "no such file")],
)
def test_unreadable_file_error_has_path_and_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.mp3").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.mp3: .*{cause}"):
        list(read_blocks(tmp_path / "a.mp3"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.wav")
    with pytest.raises(InputError, match="not a regular file"):
        list(read_blocks(tmp_path / "a.wav"))


def test_log_mel_equals_whisper_up_to_a_constant():
    samples = load_speech("market") - load_speech("market").mean()
    extractor = WhisperFeatureExtractor()
    expected = extractor(samples, sampling_rate=SAMPLE_RATE, padding=False).input_features[0].T
    actual = compute_log_mel(samples)[: len(expected)]
    is_audible = (actual > SILENCE_LEVEL) & (expected > expected.min())
    assert is_audible.mean() > 0.3
    assert np.ptp((actual - expected)[is_audible]) < 0.01


def test_log_mel_ignores_level_and_offset():
    samples = load_speech("market")
    np.testing.assert_allclose(
        compute_log_mel(samples * 0.01 + 0.003), compute_log_mel(samples), atol=0.01
    )
