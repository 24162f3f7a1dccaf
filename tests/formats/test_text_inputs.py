"""Tagged tables as spreadsheets save them, and directories of text that cannot all be listed."""

import errno
import os
from pathlib import Path

import pytest

from speechseq.errors import InputError
from speechseq.formats.datasets import read_utterances
from speechseq.formats.delimited import detect_delimiter
from speechseq.tagging.formats.conll import is_conll, read_conll
from speechseq.tagging.formats.readers import find_text_files


@pytest.mark.parametrize(
    "text",
    [
        '"word"\t"tag"\n"a"\t"O"\n"12"""\t"B-size"\n\n"tea"\t"B-drink"',
        'tag\tword\nO\ta\nB-size\t12"\n\nB-drink\ttea',
        'Orders\nWord;Tag;Notes\na;O;\n"12""";B-size;check\n;;\ntea;B-drink;',
    ],
)
def test_read_conll_accepts_quoted_and_reordered_columns(text):
    lines = text.splitlines(keepends=True)
    assert is_conll(lines)
    assert [(s.words, s.tags) for s in read_conll(Path("a"), lines)] == [
        (["a", '12"'], ["O", "B-size"]),
        (["tea"], ["B-drink"]),
    ]


@pytest.fixture
def unreadable_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "locked").mkdir()
    scandir = os.scandir

    def deny_directory(path):
        if str(path) == str(directory):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_directory)
    return directory


def test_text_files_lists_unreadable_directory(tmp_path, unreadable_directory):
    (tmp_path / "a.txt").write_text("hello")
    assert find_text_files(tmp_path) == [tmp_path / "a.txt", unreadable_directory]


def test_read_utterances_reports_unreadable_directory(tmp_path, unreadable_directory):
    with pytest.raises(InputError, match="locked: permission denied"):
        read_utterances([tmp_path])


def test_read_utterances_reports_unreadable_media(tmp_path, unreadable_directory, capsys):
    (tmp_path / "a.wav").touch()
    (table := tmp_path / "a.tsv").write_text("path\ttext\na.wav\thello\n")
    assert len(read_utterances([table], media=tmp_path)) == 1
    assert "locked:permissiondenied" in "".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("lines", "expected"),
    [(["a;b\tc"], "\t"), (["a;b", "a;b\tc"], ";"), (["a|b"], ","), ([], ",")],
)
def test_detect_delimiter_prefers_frequent_then_earlier_candidate(lines, expected):
    assert detect_delimiter(lines, "\t;") == expected
