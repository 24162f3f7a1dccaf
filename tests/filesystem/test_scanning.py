"""Which files a scan finds, and their output names."""

from pathlib import Path

import pytest

from speechseq.filesystem.scanning import find_recordings


def create_and_scan(root, files, arguments):
    """Create `files` under `root` and scan `arguments`. Return output names and error causes."""
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    failures = []
    recordings = find_recordings([root / path for path in arguments], failures.append)
    return [recording.name for recording in recordings], [error.cause for error in failures]


@pytest.mark.parametrize(
    ("files", "arguments", "expected"),
    [
        (["a/b.mp3", "a/c/d.WAV", "a/e.pdf", "a/.f.wav", "a/.g/h.wav"], ["a"], ["b", "c/d"]),
        (["a/b.mp3", "a/B.wav"], ["a"], ["B.wav", "b.mp3"]),
        (["a/b.mp3", "a/b.wav"], ["a/b.wav"], ["b.wav"]),
        (["b.mp3", "b.wav", "b.mp3.flac"], ["."], ["b.mp3", "b.mp3.flac", "b.wav"]),
        (["x/a.wav", "y/a.wav"], ["x", "y"], ["x/a", "y/a"]),
        (["x/a.wav"], ["x", "x/a.wav", "x/../x"], ["a"]),
        (["tape.001"], ["tape.001"], ["tape.001"]),
    ],
)
def test_scan_finds_each_recording_once_with_unique_output_name(
    tmp_path, files, arguments, expected
):
    assert create_and_scan(tmp_path, files, arguments) == (expected, [])


def test_scan_terminates_on_symlink_loops(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    (tmp_path / "self").symlink_to(Path("self"))
    assert create_and_scan(tmp_path, ["a.wav"], ["."]) == (["a"], [])


def test_scan_reports_missing_path_and_empty_directory(tmp_path):
    output_names, causes = create_and_scan(
        tmp_path, ["a/notes.txt", "b.wav"], ["a", "gone.wav", "x" * 300, "b.wav"]
    )
    assert output_names == ["b"]
    assert causes == [
        "there are no recordings in this directory",
        "no such file or directory",
        "file name too long",
    ]


def test_scan_reports_dangling_directory_link_but_not_loop(tmp_path):
    (tmp_path / "a.wav").touch()
    for name, target in {"disk": "gone/tapes", "loop": "loop", "notes.txt": "gone.txt"}.items():
        (tmp_path / name).symlink_to(target)
    assert len(find_recordings([tmp_path], (failures := []).append)) == 1
    assert [error.path.name for error in failures] == ["disk"]
