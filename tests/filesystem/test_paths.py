"""Only "not found" means absent."""

import ast
import errno
import os
from pathlib import Path

import pytest

import speechseq
from speechseq.filesystem.paths import is_confirmed, is_directory, is_file, is_missing, path_exists

ERROR_HIDING_CHECKS = {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir"}


@pytest.mark.parametrize("check", [path_exists, is_file, is_directory])
def test_checks_return_false_only_for_absent_paths(tmp_path, monkeypatch, check):
    (tmp_path / "file").touch()
    assert check(tmp_path if check is is_directory else tmp_path / "file")
    assert not any(check(tmp_path / name) for name in ("absent", "file/child", "nul\0"))

    def fail_stat(path, **_):
        raise OSError(errno.EIO, "Input/output error", path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", fail_stat)
        with pytest.raises(OSError, match="Input/output"):
            check(tmp_path)
        assert not is_confirmed(check, tmp_path)
        assert not is_missing(tmp_path / "absent")


def test_source_uses_no_check_that_hides_errors():
    """`os.DirEntry`, which the source always names `entry`, raises as it should."""
    uses = [
        f"{path.name}:{node.lineno}"
        for path in Path(speechseq.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and node.attr in ERROR_HIDING_CHECKS
        if ast.unparse(node.value) != "entry"
    ]
    assert uses == []
