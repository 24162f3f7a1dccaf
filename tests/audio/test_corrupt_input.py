"""Corrupt files, forged headers, multitrack files and decoder crashes."""

import os
import shutil
import struct
import wave
from dataclasses import replace

import av
import numpy as np
import pytest
from scipy import signal

import speechseq
from speechseq.audio.decoding import process_pool
from speechseq.audio.decoding.reader import read_blocks, read_span
from speechseq.audio.segmentation import Segmenter
from speechseq.core.timing import SAMPLE_RATE, Span
from speechseq.errors import InputError
from speechseq.filesystem.text_files import read_lines
from speechseq.subprocesses import WorkerPool
from tests.support.audio import (
    DEMO_NAMES,
    LIGHTHOUSE,
    find_matching_recordings,
    load_speech,
    save_audio,
    stack_channels,
)

FIRST_TEN_MINUTES = Span(0, 600)
# The real decoder, with faults injected for files named "hang", "crash" and "late".
FAULTY_DECODER_SCRIPT = """
import os, time
from speechseq.audio.decoding import worker

def decode_file(path, *rest, original=worker.decode_file):
    for index, response in enumerate(original(path, *rest)):
        if path.stem == "hang":
            time.sleep(600)
        if (path.stem, index) in [("crash", 0), ("late", 2)]:
            os.abort()
        yield response

worker.decode_file = decode_file
worker.main()
"""


def load_long_speech():
    return np.concatenate([load_speech(name) for name in DEMO_NAMES])


def find_offset_s(excerpt, samples):
    """Return the offset in seconds at which `excerpt` best matches `samples`."""
    return signal.correlate(samples, excerpt, "valid").argmax() / SAMPLE_RATE


def save_wav(path, samples, rate=SAMPLE_RATE):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(samples), 2, rate, 0, "NONE", ""))
        file.writeframes((samples.T * 32767).astype("<i2").tobytes())
    return path


@pytest.mark.parametrize(
    "make_junk", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "noise"]
)
@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.flac", "flac"),
        ("a.mp3", "libmp3lame"),
        ("a.opus", "libopus"),
        ("a.m4a", "aac"),
        ("a.webm", "libopus"),
        ("a.ts", "mp2"),
        ("a.ac3", "ac3"),
        ("a.avi", "libmp3lame"),
    ],
)
def test_corrupt_range_is_skipped_without_shifting_later_audio(tmp_path, name, codec, make_junk):
    path, decode_errors = save_audio(tmp_path / name, load_long_speech(), codec, 48_000), []
    read_span(path, FIRST_TEN_MINUTES, decode_errors.append)
    assert not decode_errors
    content = bytearray(path.read_bytes())
    offset, size = len(content) * 4 // 10, len(content) // 20
    content[offset : offset + size] = make_junk(size)
    path.write_bytes(content)
    decoded = read_span(path, FIRST_TEN_MINUTES, decode_errors.append)[0]
    excerpt = load_long_speech()[38 * SAMPLE_RATE : 42 * SAMPLE_RATE]
    assert find_offset_s(excerpt, decoded) == pytest.approx(38, abs=0.05)
    assert find_offset_s(
        excerpt, read_span(path, Span(36, 44), decode_errors.append)[0]
    ) == pytest.approx(2, abs=0.05)
    (error,) = decode_errors
    start_s, end_s = map(float, error.cause.split()[2].split("-"))
    assert 16.5 < start_s < 19 < 19.5 < end_s < 25.5


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "pcm_s16le"), ("a.mp3", "libmp3lame"), ("a.webm", "libopus"), ("a.flv", "aac")],
)
def test_file_shorter_than_header_duration_is_reported(tmp_path, name, codec):
    path, decode_errors = save_audio(tmp_path / name, load_long_speech(), codec, 48_000), []
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert read_span(path, FIRST_TEN_MINUTES, decode_errors.append).shape[1] > 20 * SAMPLE_RATE
    assert "where it breaks off" in decode_errors[0].cause


def test_padding_and_unfinished_header_are_not_errors(tmp_path):
    padded = save_audio(tmp_path / "a.mp3", load_speech("storm"), "libmp3lame", 44_100)
    padded.write_bytes(padded.read_bytes() + bytes(30_000))
    content = bytearray(save_wav(tmp_path / "a.wav", load_speech("storm")[None]).read_bytes())
    for size in (0, 32_000, 0xFFFFFFFF):
        content[4:8] = content[40:44] = struct.pack("<I", size)
        (tmp_path / f"{size}.wav").write_bytes(content)
    for name in ("late.opus", "late.webm"):
        save_audio(tmp_path / name, load_speech("storm"), "libopus", 48_000, jump=(-1, 5))
    for path in tmp_path.iterdir():
        assert [*read_blocks(path)][-1].end == pytest.approx(len(load_speech("storm")), abs=1000)


def test_transient_timestamp_jump_is_ignored(tmp_path):
    path = save_audio(tmp_path / "a.ts", load_long_speech(), "mp2", 48_000)
    content = bytearray(path.read_bytes())
    content[content.index(b"\0\0\1\xc0", len(content) // 3) + 11] += 40  # 7 s later
    path.write_bytes(content)
    excerpt = load_long_speech()[38 * SAMPLE_RATE : 42 * SAMPLE_RATE]
    assert find_offset_s(excerpt, read_span(path, FIRST_TEN_MINUTES)[0]) == pytest.approx(
        38, abs=0.05
    )


def encode_capture(path, samples, start_s, **options):
    frame = av.AudioFrame.from_ndarray(samples[None].copy(), "fltp", "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, start_s * SAMPLE_RATE
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream("mp2", rate=48_000, layout="mono")
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


@pytest.mark.parametrize(
    ("starts_s", "options"),
    [
        ((500, 10), {}),
        ((95_435, 95_455), {}),  # the 33-bit timestamp wraps around
        ((0, 20), {"mpegts_start_pid": "512"}),
        ((500, 10), {"mpegts_start_pid": "512", "mpegts_service_id": "7"}),
    ],
)
def test_concatenated_mpeg_captures_decode_as_one_recording(tmp_path, starts_s, options):
    path, decode_errors, split_sample = tmp_path / "a.ts", [], 20 * SAMPLE_RATE
    first_capture = encode_capture(path, load_long_speech()[:split_sample], starts_s[0])
    path.write_bytes(
        first_capture
        + encode_capture(path, load_long_speech()[split_sample:], starts_s[1], **options)
    )
    decoded = read_span(path, FIRST_TEN_MINUTES)[0]
    excerpt = load_long_speech()[38 * SAMPLE_RATE : 42 * SAMPLE_RATE]
    assert find_offset_s(excerpt, decoded) == pytest.approx(38, abs=0.07)
    span_samples = read_span(
        path, Span(36, 44), decode_errors.append, verified_duration_s=len(decoded) / SAMPLE_RATE
    )[0]
    assert (find_offset_s(excerpt, span_samples), decode_errors) == (pytest.approx(2, abs=0.07), [])


@pytest.mark.parametrize(
    "make_junk", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "noise"]
)
def test_corrupt_bytes_in_raw_aac_become_a_gap(tmp_path, make_junk):
    path, decode_errors = save_audio(tmp_path / "a.aac", load_long_speech(), "aac", 48_000), []
    content = bytearray(path.read_bytes())
    offset, size = len(content) * 4 // 10, len(content) // 10
    content[offset : offset + size] = make_junk(size)
    path.write_bytes(content)
    excerpt = load_long_speech()[38 * SAMPLE_RATE : 42 * SAMPLE_RATE]
    assert find_offset_s(
        excerpt, read_span(path, FIRST_TEN_MINUTES, decode_errors.append)[0]
    ) == pytest.approx(38, abs=0.5)
    assert len(decode_errors) == 1


def test_mp4_without_moov_box_reports_missing_index(tmp_path):
    path = save_audio(tmp_path / "a.m4a", load_long_speech(), "aac")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="lacks its index"):
        read_span(path, FIRST_TEN_MINUTES)


@pytest.mark.parametrize("channel_count", [3, 8, 12, 32])
def test_speech_on_last_of_many_channels_is_kept(tmp_path, channel_count):
    samples = np.zeros((channel_count, len(load_speech("storm"))), np.float32)
    samples[-1] = load_speech("storm")
    segments = list(Segmenter(save_wav(tmp_path / "a.wav", samples)))
    assert {segment.channel for segment in segments} == {channel_count - 1}


def test_tracks_become_channels_except_dubs(tmp_path):
    tracks = stack_channels(load_speech("market"), load_speech("storm"), load_speech("harbour"))
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        streams = [file.add_stream("flac", rate=SAMPLE_RATE, layout="mono") for _ in tracks]
        streams[1].metadata["language"] = "fra"
        streams[2].disposition = av.stream.Disposition.dub
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            file.mux([*stream.encode(frame), *stream.encode(None)])
    np.testing.assert_allclose(
        read_span(tmp_path / "a.mkv", FIRST_TEN_MINUTES), tracks[:2], atol=1e-4
    )
    os.truncate(tmp_path / "a.mkv", (tmp_path / "a.mkv").stat().st_size // 2)
    with pytest.raises(InputError, match="breaks off"):
        list(read_blocks(tmp_path / "a.mkv"))


@pytest.mark.parametrize("gain", [1e-4, 32768, 2**31])
def test_float_files_of_any_scale_are_searchable(tmp_path, gain):
    samples = load_speech("storm") * np.float32(gain)
    samples[[100, 200, 300]] = np.nan, np.inf, 1e30
    index = speechseq.Index(tmp_path / "index")
    index.add(save_audio(tmp_path / "a.wav", samples, "pcm_f32le"))
    assert find_matching_recordings(index) == {"a"}


@pytest.fixture
def faulty_decoder(monkeypatch):
    """Replace the decoder's pool, and return the original."""
    original = process_pool._pool
    pool = WorkerPool(
        replace(process_pool.WORKER_OPTIONS, arguments=("-c", FAULTY_DECODER_SCRIPT), timeout_s=3)
    )
    monkeypatch.setattr(process_pool, "_pool", pool)
    yield original
    pool.close_idle_workers()


def test_decoder_crash_or_hang_fails_only_that_file(workspace, monkeypatch, faulty_decoder):
    for name, source in [("crash", "harbour"), ("hang", "letter")]:
        os.rename(f"corpus/{source}.opus", f"corpus/{name}.opus")  # noqa: PTH104
    save_audio("corpus/late.flac", load_long_speech(), "flac")
    index = speechseq.Index()
    causes = {error.path.stem: error.cause for error in index.add("corpus").failures}
    assert causes.pop("late").startswith("the decoder crashed at 5.")
    assert causes == {"crash": "the decoder crashed", "hang": "the decoder hung"}
    assert "storm" in find_matching_recordings(index)
    monkeypatch.setattr(process_pool, "_pool", faulty_decoder)
    assert index.add("corpus").n_done == 3
    assert not index.info().failures


def test_forged_duration_does_not_inflate_index(tmp_path):
    flac = bytearray(save_audio(tmp_path / "a.flac", load_speech("storm"), "flac").read_bytes())
    flac[21] |= 0x0F
    flac[22:26] = b"\xff" * 4  # 49 days
    (tmp_path / "a.flac").write_bytes(flac)
    save_audio(tmp_path / "b.mka", load_speech("storm"), "flac", jump=(3, 10**7))
    index = speechseq.Index(tmp_path / "index")
    assert index.add(tmp_path / "a.flac", tmp_path / "b.mka").n_done == 2
    assert sum(len(shard.frames) for shard in index.store.open_shards()) < 400
    assert find_matching_recordings(index) == {"a", "b"}


@pytest.mark.parametrize(
    ("channel_count", "rate", "cause"),
    [(65, 8000, "the limit is 64"), (1, 1, "rate of 1 Hz"), (1, 10**9, "must be from 2,000")],
)
def test_unsupported_channel_count_or_sample_rate_is_rejected(tmp_path, channel_count, rate, cause):
    path = save_wav(tmp_path / "a.wav", np.zeros((channel_count, 100_000)), rate)
    with pytest.raises(InputError, match=cause):
        next(read_blocks(path))


def test_read_lines_rejects_overlong_line(tmp_path):
    (tmp_path / "a.txt").write_text("12345\n123456\n")
    assert len(list(read_lines(tmp_path / "a.txt", 6))) == 2
    with pytest.raises(InputError, match="line 2 is over 5 characters"):
        list(read_lines(tmp_path / "a.txt", 5))


def test_search_accepts_truncated_and_stereo_queries(demo_index, tmp_path, cli):
    truncated = save_audio(tmp_path / "cut.flac", load_speech("storm"), "flac")
    truncated.write_bytes(truncated.read_bytes()[: truncated.stat().st_size * 2 // 3])
    result = cli("search", truncated, "-i", demo_index.folder, "--top", "1", code=1)
    assert "storm.opus" in result.stdout
    assert "breaks off" in result.stderr
    stereo_path = save_audio(
        tmp_path / "call.wav", stack_channels(load_speech("market"), load_speech("storm"))
    )
    assert find_matching_recordings(demo_index, stereo_path) == {"market", "storm"}
    assert find_matching_recordings(demo_index, stereo_path, channel=1) == {"storm"}


def test_scan_skips_system_and_non_audio_files(workspace, cli):
    for name in ("notes.pdf", "photo.jpg", ".hidden.wav", "lost+found/a.wav", "$RECYCLE.BIN/a.mp3"):
        (workspace / "corpus" / name).parent.mkdir(exist_ok=True)
        (workspace / "corpus" / name).write_text("no sound")
    (workspace / "corpus/loop").symlink_to(workspace)
    (workspace / "corpus/dangling.wav").symlink_to("nowhere")
    shutil.copyfile(LIGHTHOUSE, os.fsdecode(b"corpus/caf\xe9.opus"))
    errors = cli("index", "corpus", code=1).stderr.splitlines()
    assert errors[0] == "error: corpus/dangling.wav: no such file or directory"
    assert errors[1].startswith("Indexed 7 recordings")
    assert "caf\\udce9.opus" in cli("info", "--files").stdout
