"""Decoding and line streaming of users' text files."""

import codecs
import os
import random
import tracemalloc
from pathlib import Path

import pytest

from speechseq.errors import InputError
from speechseq.filesystem import text_files
from speechseq.filesystem.text_files import decode_text, read_lines
from speechseq.tagging.formats.readers import find_text_files

WESTERN_SAMPLES = [
    "Où est l'hôtel? Ça coûte 12 €, mon cœur…",
    "Größere Übungen für Bären „zitiert“",
    "¿Qué año? ¡Él soñó! Ação, coração, às três",
    "Þórður á Ísafirði; blåbærsyltetøy; hyvää yötä",
    "-1.25\t<s> #!@ $$$ {[(|)]} 00:01:02,500 --> charset=cp1252",
]
OTHER_SAMPLES = [
    "Zażółć gęślą jaźń; İstanbul'da yağmur; Tiếng Việt",
    "Съешь ещё этих булок; Καλημέρα κόσμε",
    "مرحبا بالعالم שלום עולם",
    "नमस्ते दुनिया ਪੰਜਾਬੀ สวัสดีครับ",
    "上海的轮廓 こんにちは 안녕하세요",
    "θŋk ʃʷə̃ 🙂🎉 \u2028\u200f",
]


def sample_texts(samples):
    generator = random.Random(7)
    for sample in samples:
        for length in [1, 2, 3, 5, 8, 20, 200, 4000] * 5:
            start = generator.randrange(len(sample))
            yield (f"{sample}\r\n" * 300)[start : start + length]


@pytest.mark.parametrize(
    ("encoding", "bom"),
    [
        ("utf_8", b""),
        ("utf_8", codecs.BOM_UTF8),
        ("utf_16_le", codecs.BOM_UTF16_LE),
        ("utf_16_be", codecs.BOM_UTF16_BE),
    ],
)
def test_decode_text_round_trips_unicode(encoding, bom):
    for text in ["", *sample_texts(WESTERN_SAMPLES + OTHER_SAMPLES)]:
        assert decode_text(Path("a"), bom + text.encode(encoding)) == (text, encoding, bom)


def test_decode_text_round_trips_windows_1252():
    for text in sample_texts(WESTERN_SAMPLES):
        encoding = "utf_8" if text.isascii() else "cp1252"
        assert decode_text(Path("a"), text.encode("cp1252")) == (text, encoding, b"")


@pytest.mark.parametrize("content", [b"RIFF\0\0\0\0WAVE", random.Random(1).randbytes(5000)])
def test_read_lines_rejects_binary_file(tmp_path, content):
    (path := tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.txt: is not UTF-8, UTF-16 or Windows-1252 text"):
        list(read_lines(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_lines_is_independent_of_block_size(tmp_path, monkeypatch, encoding, newline):
    lines = ["plain\n"] * 9 + [f"{sample}\n" for sample in WESTERN_SAMPLES] + ["\n", "né"]
    (path := tmp_path / "a.txt").write_text("".join(lines), encoding, newline=newline)
    for block_bytes in range(2, 30):
        monkeypatch.setattr(text_files, "BLOCK_BYTES", block_bytes)
        assert list(read_lines(path)) == lines


def test_read_lines_limit_counts_characters(tmp_path):
    (path := tmp_path / "a.txt").write_text("上海\n上海市\n", "utf-8")
    lines = read_lines(path, 2)
    assert next(lines) == "上海\n"
    with pytest.raises(InputError, match="line 2 is over 2 characters"):
        next(lines)


def test_read_lines_yields_before_pipe_is_closed(monkeypatch):
    reader, writer = os.pipe()
    with os.fdopen(reader) as stdin, os.fdopen(writer, "wb", buffering=0) as pipe:
        monkeypatch.setattr("sys.stdin", stdin)
        lines = read_lines(Path("-"))
        for line in ["first\n", "zweite Größe\n"]:
            pipe.write(line.encode())
            assert next(lines) == line


def test_read_lines_memory_is_independent_of_file_size(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(("é" + "x" * 997 + "\n").encode() * 40_000)
    tracemalloc.start()
    line_count = sum(1 for _ in read_lines(path))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert line_count == 40_000
    assert peak_bytes < 15_000_000


def test_find_text_files_distinguishes_utf16_from_audio(tmp_path):
    (text := tmp_path / "notes").write_text("book a table\n", "utf-16")
    (audio := tmp_path / "tape").write_bytes(b"RIFF\x24\0\0\0WAVE")
    assert (find_text_files(text), find_text_files(audio)) == ([text], [])


def test_read_lines_removes_terminal_color_codes(tmp_path):
    (path := tmp_path / "a.txt").write_text("\x1b[38;5;71mgreen\x1b[0m [0m tea\n")
    assert list(read_lines(path)) == ["green [0m tea\n"]
