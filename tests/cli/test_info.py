"""`info --check` advises a repair only where `index` can make one."""

from pathlib import Path

import pytest

import speechseq


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["marks.sqlite"], "`index` cannot repair them"),
        (["words.sqlite"], "run `index` again to repair it"),
        (["words.sqlite", "marks.sqlite"], "to repair everything but the marks"),
    ],
)
def test_check_advice_depends_on_damaged_files(cli, monkeypatch, tmp_path, names, advice):
    monkeypatch.setattr(speechseq.Index, "check", lambda _: [Path(name) for name in names])
    assert advice in cli("info", "--check", "-i", tmp_path, code=1).stderr
