"""Playlists, trailing tags, empty edits and truncated files."""

import errno
import struct

import av
import numpy as np
import pytest

from speechseq.audio.decoding.bounded_file import BoundedFile
from speechseq.audio.decoding.reader import FULL_SPAN, read_blocks, read_span
from speechseq.audio.decoding.worker import decode_file
from speechseq.core.timing import SAMPLE_RATE, Span
from speechseq.errors import CorruptAudioError, InputError, InterruptedAudioError
from tests.support.audio import make_noise, save_audio

SAMPLES = make_noise(3, 0.1)
COVER_ART = np.random.default_rng(1).bytes(1 << 16)
ID3V1 = b"TAG" + b"title".ljust(125)
ID3V2 = b"ID3\4\0\0" + bytes([0, 4, 0, 0]) + COVER_ART


def make_chunk(name, payload):
    return struct.pack("<4sI", name, len(payload)) + payload + bytes(len(payload) % 2)


def make_ape_marker(flags):
    return struct.pack("<8s4I8x", b"APETAGEX", 2000, len(COVER_ART) + 32, 1, flags)


TRAILERS = {
    "none": b"",
    "id3v1": ID3V1,
    "id3v2": ID3V2,
    "id3v2-and-v1": ID3V2 + ID3V1,
    "id3v2-and-junk": ID3V2 + b"\xff" * 500,
    "ape": make_ape_marker(0xA0000000) + COVER_ART + make_ape_marker(0x80000000) + ID3V1,
    "ape-without-header": COVER_ART + make_ape_marker(0),
    "chunks": make_chunk(b"LIST", b"INFO1") + make_chunk(b"id3 ", ID3V2),
}
PLAYLISTS = {
    "concat": "ffconcat version 1.0\nfile other.mp3\n",
    "hls": "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.mp3\n#EXT-X-ENDLIST\n",
}
CODECS = {
    "aiff": "pcm_s16be",
    "au": "pcm_s16be",
    "caf": "pcm_s16le",
    "mka": "flac",
    "ogg": "flac",
    "opus": "libopus",
    "sox": "pcm_s32le",
    "voc": "pcm_s16le",
    "w64": "pcm_s16le",
    "wav": "pcm_s16le",
}


def count_samples(path):
    return list(read_blocks(path))[-1].end


def write_wav(path, declared_size, trailer=b""):
    content = bytearray(save_audio(path, SAMPLES).read_bytes())
    offset = content.index(b"data") + 4
    struct.pack_into("<I", content, 4, min(declared_size + offset - 4, 0xFFFFFFFF))
    struct.pack_into("<I", content, offset, declared_size)
    path.write_bytes(content + trailer)
    return path


def write_rf64(path):
    header = make_chunk(b"ds64", struct.pack("<3QI", 96_072, 96_000, 48_000, 0))
    header += make_chunk(b"fmt ", struct.pack("<2H2I2H", 1, 1, 16_000, 32_000, 2, 16))
    path.write_bytes(
        b"RF64\xff\xff\xff\xffWAVE" + header + b"data\xff\xff\xff\xff" + b"\1" * 96_000
    )
    return path


def write_sphere(path):
    header = "NIST_1A\n   1024\nsample_count -i 48000\nsample_n_bytes -i 2\nchannel_count -i 1\n"
    header += "sample_byte_format -s2 01\nsample_rate -i 16000\nend_head\n"
    path.write_bytes(header.encode().ljust(1024) + b"\1" * 96_000)
    return path


@pytest.mark.parametrize("name", ["list.wav", "list.m3u8"])
@pytest.mark.parametrize("playlist_format", PLAYLISTS)
def test_playlist_does_not_open_other_files(tmp_path, playlist_format, name):
    save_audio(tmp_path / "other.mp3", SAMPLES, "libmp3lame")
    (tmp_path / name).write_text(PLAYLISTS[playlist_format])
    with pytest.raises(InputError, match=rf"{name}: (is a playlist|not an audio)"):
        next(read_blocks(tmp_path / name))


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize("declared_size", [96_000, 95_000, 2000, 0, 0x7FFFF000, 0xFFFFFFFF])
def test_wav_yields_all_samples_and_no_metadata(tmp_path, declared_size, trailer):
    path = write_wav(tmp_path / "a.wav", declared_size, TRAILERS[trailer])
    assert count_samples(path) == len(SAMPLES)


def test_unknown_trailing_chunk_is_not_audio(tmp_path):
    path = write_wav(tmp_path / "a.wav", 96_000, make_chunk(b"Xy 1", COVER_ART))
    assert count_samples(path) == len(SAMPLES)


def test_concatenated_wav_files_are_both_read(tmp_path):
    path = save_audio(tmp_path / "a.wav", SAMPLES)
    path.write_bytes(2 * path.read_bytes())
    assert count_samples(path) == pytest.approx(2 * len(SAMPLES), abs=50)


@pytest.mark.parametrize("delay_s", [0.064, 2, 20])
def test_leading_empty_edit_delays_audio(tmp_path, delay_s):
    path = save_audio(tmp_path / "a.m4a", SAMPLES, "alac", jump=(0, delay_s))
    assert next(read_blocks(path)).start == round(delay_s * SAMPLE_RATE)
    for offset_s in (-0.05, 1):
        span = Span(delay_s + offset_s, delay_s + 2)
        actual = read_span(path, span)[0, -SAMPLE_RATE:]
        np.testing.assert_allclose(actual, SAMPLES[SAMPLE_RATE : 2 * SAMPLE_RATE], atol=1e-3)


@pytest.mark.parametrize("removed_size", [300, 9000])
@pytest.mark.parametrize("extension", [*CODECS, "rf64", "sph"])
def test_only_truncated_file_is_reported(tmp_path, extension, removed_size):
    path = tmp_path / f"a.{extension}"
    if extension in CODECS:
        save_audio(path, SAMPLES, CODECS[extension])
    else:
        {"rf64": write_rf64, "sph": write_sphere}[extension](path)
    assert count_samples(path) == pytest.approx(len(SAMPLES), abs=1000)
    path.write_bytes(path.read_bytes()[:-removed_size])
    with pytest.raises(CorruptAudioError, match="breaks off"):
        count_samples(path)


def test_ogg_without_last_page_is_reported(tmp_path):
    path = save_audio(tmp_path / "a.opus", SAMPLES, "libopus")
    path.write_bytes(path.read_bytes().rpartition(b"OggS")[0])
    with pytest.raises(CorruptAudioError, match="breaks off"):
        count_samples(path)


def test_chained_and_tagged_ogg_decodes_completely(tmp_path):
    links = [
        save_audio(tmp_path / name, SAMPLES, "libopus").read_bytes() for name in ("a.ogg", "b.ogg")
    ]
    (tmp_path / "c.ogg").write_bytes(b"".join(links) + ID3V1)
    assert count_samples(tmp_path / "c.ogg") == pytest.approx(2 * len(SAMPLES), abs=1000)


@pytest.mark.parametrize("extension", ["au", "caf", "mka", "ogg", "sox", "wav"])
def test_file_written_to_pipe_decodes_completely(tmp_path, extension):
    source = save_audio(tmp_path / f"a.{extension}", SAMPLES, CODECS[extension])
    path = tmp_path / f"piped.{extension}"
    with path.open("wb") as file, av.open(source) as reader:
        pipe = type("Pipe", (), {"write": file.write, "name": path.name})()
        with av.open(pipe, "w") as writer:
            stream = writer.add_stream_from_template(reader.streams.audio[0])
            for packet in filter(lambda packet: packet.size, reader.demux()):
                packet.stream = stream
                writer.mux(packet)
    assert count_samples(path) == pytest.approx(len(SAMPLES), abs=1000)


@pytest.mark.filterwarnings("ignore:The demuxer did not use")
def test_disk_error_interrupts_decoding(tmp_path, monkeypatch):
    path = save_audio(tmp_path / "a.wav", make_noise(60, 0.1))
    read = BoundedFile.read

    def read_or_fail(file, byte_count):
        if 1_500_000 < file.tell() < file.size:
            raise OSError(errno.EIO, "Input/output error")
        return read(file, byte_count)

    monkeypatch.setattr(BoundedFile, "read", read_or_fail)
    with pytest.raises(InterruptedAudioError, match=r"damaged at 4\d\.\d s"):
        list(decode_file(path, FULL_SPAN))
