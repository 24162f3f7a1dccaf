"""An error of `stat` or of listing a directory affects only its own path."""

import errno
import os

import pytest

from speechseq.filesystem.scanning import find_recordings


@pytest.fixture(autouse=True)
def create_recordings(tmp_path):
    for name in ("a/x.wav", "a/x.mp3", "a/y.wav", "b/z.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"audio")


def inject_error(monkeypatch, function_name, failing_path, code=errno.EIO):
    function = getattr(os, function_name)

    def call_or_fail(path, **options):
        if os.fspath(path) == str(failing_path):
            raise OSError(code, os.strerror(code))
        return function(path, **options)

    monkeypatch.setattr(os, function_name, call_or_fail)


def scan_paths(*paths):
    errors = []
    names = [recording.name for recording in find_recordings(paths, errors.append)]
    return names, [error.path for error in errors]


@pytest.mark.parametrize("name", ["b", "b/z.wav"])
def test_stat_error_keeps_other_output_names(tmp_path, monkeypatch, name):
    inject_error(monkeypatch, "stat", tmp_path / name)
    assert scan_paths(tmp_path / "a/y.wav", tmp_path / name) == (["a/y"], [tmp_path / name])


def test_listing_error_is_reported_once(tmp_path, monkeypatch):
    inject_error(monkeypatch, "scandir", tmp_path / "a")
    assert scan_paths(tmp_path / "a") == ([], [tmp_path / "a"])
    assert scan_paths(tmp_path) == (["b/z"], [tmp_path / "a"])


def test_listing_error_does_not_shorten_output_name(tmp_path, monkeypatch):
    inject_error(monkeypatch, "listdir", tmp_path / "a")
    paths = tmp_path / "a/x.wav", tmp_path / "b/z.wav"
    assert scan_paths(*paths) == (["b/z"], [paths[0]])


def test_directory_without_read_permission_keeps_output_names(tmp_path, monkeypatch):
    inject_error(monkeypatch, "listdir", tmp_path / "a", errno.EACCES)
    assert scan_paths(tmp_path / "a/x.wav", tmp_path / "a/y.wav") == (["x.wav", "y"], [])


def test_unreadable_directory_link_is_reported(tmp_path, monkeypatch):
    link = tmp_path / "b/2026.01"
    link.symlink_to(tmp_path / "a")
    inject_error(monkeypatch, "stat", link)
    assert scan_paths(tmp_path / "b") == (["z"], [link])
