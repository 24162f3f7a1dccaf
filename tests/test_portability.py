"""Windows and macOS behavior, as far as Linux can simulate it."""

import ntpath
import os
import re
import subprocess
import sys
import unicodedata
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import threadpoolctl

import speechseq
from speechseq.filesystem import patterns, scanning
from speechseq.runtime.openmp import get_openmp_thread_count
from tests.support.audio import DEMO, LIGHTHOUSE

MEMORY_MAPS = Path("/proc/self/maps")


def run_python(code, *arguments, **variables):
    run = partial(subprocess.run, capture_output=True, env=os.environ | variables)
    return run([sys.executable, "-c", code, *arguments])


def test_first_run_converts_models_without_importing_torch(tmp_path):
    code = """
import sys, speechseq
index = speechseq.Index(sys.argv[1], threads=1)
index.add(sys.argv[2])
print(index.search(sys.argv[3])[0].path.name, {"faiss", "torch", "sklearn"} & set(sys.modules))
"""
    paths = tmp_path / "указатель #1%20?", DEMO / "corpus/harbour.opus", LIGHTHOUSE
    result = run_python(code, *paths, SPEECHSEQ_CACHE=str(tmp_path / "缓存"))
    assert b"Converting openai/whisper-base" in result.stderr
    assert result.stdout.split() == [b"harbour.opus", b"{'faiss'}"], result.stderr


@pytest.mark.parametrize(
    ("prefixes", "expected"), [(["libomp"] * 2, 1), (["libomp"], 4), (["libgomp"] * 2, 4)]
)
def test_duplicate_llvm_openmp_runtimes_use_one_thread(monkeypatch, prefixes, expected):
    def load_libraries(controller):
        controller.lib_controllers += [SimpleNamespace(prefix=prefix) for prefix in prefixes]

    monkeypatch.setattr(threadpoolctl.ThreadpoolController, "_load_libraries", load_libraries)
    assert get_openmp_thread_count(4) == expected


@pytest.fixture
def locked_mapped_files(monkeypatch):
    """Refuse to delete a memory-mapped file, as Windows does."""
    if not MEMORY_MAPS.exists():
        pytest.skip("requires /proc/self/maps")
    unlink = os.unlink

    def unlink_unless_mapped(path, *, dir_fd=None):
        real_path = os.path.realpath(f"/proc/self/fd/{dir_fd}/{path}" if dir_fd else path)
        if real_path in MEMORY_MAPS.read_text():
            raise PermissionError(13, "The file is being used by another process", path)
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink_unless_mapped)


def list_shards(index):
    return set((index.folder / "shards").iterdir())


@pytest.fixture
def searched_index(workspace):
    index = speechseq.Index("index", threads=1)
    index.add("corpus/harbour.opus", "corpus/storm.opus")
    assert index.search(LIGHTHOUSE)[0].path.stem == "harbour"
    return index


def test_remove_deletes_shards_mapped_by_same_index(searched_index, locked_mapped_files):
    before = list_shards(searched_index)
    assert not searched_index.remove("corpus").failures
    assert before and not list_shards(searched_index)


def test_remove_reports_shards_locked_by_another_reader(searched_index, locked_mapped_files, cli):
    before, command = list_shards(searched_index), ("remove", "corpus/harbour.opus", "-i", "index")
    for _ in range(2):
        assert "still holds removed audio" in cli(*command, code=1).stderr
    cli("index", "corpus/letter.opus", "-i", "index", "--threads", "1", code=1)  # still pending
    assert "harbour" not in {hit.path.stem for hit in searched_index.search(LIGHTHOUSE)}
    searched_index.close()
    cli(*command)
    assert not before <= list_shards(searched_index)


def test_piped_output_is_utf8_under_legacy_code_page(tmp_path):
    (tmp_path / "запись.opus").write_bytes(LIGHTHOUSE.read_bytes())
    program = "from speechseq.cli.main import main; main()"
    result = run_python(
        program,
        "run",
        "scan",
        tmp_path / "запись.opus",
        tmp_path / "录音.wav",
        PYTHONIOENCODING="cp1252",
    )
    assert "录音.wav" in result.stderr.decode()
    assert b"Traceback" not in result.stderr


@pytest.fixture
def windows_paths(monkeypatch):
    for module in (patterns, scanning):
        monkeypatch.setattr(module, "os", SimpleNamespace(path=ntpath, sep="\\", curdir="."))


@pytest.mark.parametrize("pattern", ["2019/*.wav", r"2019\a.wav", r"d:\tapes\**\a.wav", "*.WAV"])
def test_patterns_match_windows_paths(windows_paths, pattern):
    assert patterns.compile_path_patterns([pattern]).search(r"D:\tapes\2019\a.wav")
    assert not patterns.compile_path_patterns([pattern]).search(r"D:\tapes\2019\a.wav\b.mp3")


def test_recordings_on_different_drives_get_unique_names(windows_paths):
    directories = [r"C:\tapes", r"D:\tapes", r"\\server\share\tapes"]
    root = scanning.find_common_directory(directories)
    names = ["/".join(scanning.get_relative_parts(root, directory)) for directory in directories]
    assert names == ["C/tapes", "D/tapes", "server/share/tapes"]


def test_scan_treats_nfc_and_nfd_names_as_equal(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    for name in ("café.wav", f"{decomposed}.mp3"):
        (tmp_path / name).touch()
    find_recordings = partial(scanning.find_recordings, [tmp_path], pytest.fail)
    assert all(re.search(r"\.(wav|mp3)$", recording.name) for recording in find_recordings())
    assert [recording.path.suffix for recording in find_recordings(["café.mp3"])] == [".wav"]
