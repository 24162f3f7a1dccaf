"""Rerunning `transcribe -o`: skipping current outputs, keeping edits and following moves."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from speechseq.core.transcript import Segment, Transcript
from speechseq.errors import format_unwritable_error
from speechseq.pipeline.output import directory as directory_module
from tests.support.stages import stub_recognition


@pytest.fixture
def recognized_stems(workspace, monkeypatch):
    """Stub recognition, and collect the stems of its inputs. Each text is the file size."""
    stems = []

    def transcribe(recording):
        stems.append(recording.path.stem)
        return Transcript(recording.path, 1, [Segment(0, 1, 0, "en", str(recording.size), [])])

    stub_recognition(monkeypatch, transcribe)
    return stems


@pytest.fixture
def rerun(recognized_stems, cli):
    """Transcribe `queries` once. Return a function that reruns and lists the recognized stems."""

    def run(*options, source="queries", code=0):
        recognized_stems.clear()
        run.stderr = cli("transcribe", source, "-o", "out", *options, code=code).stderr
        return list(recognized_stems)

    assert len(run()) == 3
    return run


def test_rerun_processes_only_missing_or_changed_outputs(rerun):
    assert rerun() == rerun("--overwrite") == rerun("--device", "cpu", "--passes", "2") == []
    assert "3 unchanged" in rerun.stderr
    Path("out/village.txt").unlink()
    Path("queries/lighthouse.opus").touch()
    shutil.copyfile("corpus/storm.opus", "queries/umbrella.opus")
    assert rerun() == ["umbrella", "village"]
    assert rerun.stderr.endswith("results were replaced:\n  queries/umbrella.opus\n")
    assert rerun(source=shutil.copytree("queries", "copy")) == []


@pytest.mark.parametrize(
    "options", ["--accurate", "--passes 1", "--language en", "--channels mix", "-f txt,srt"]
)
def test_changed_options_invalidate_outputs(rerun, options):
    assert len(rerun(*options.split())) == 3
    assert rerun(*options.split()) == []


def test_hotword_file_is_fingerprinted_by_content(rerun):
    for word, count in [("Zentrivo", 3), ("Zentrivo", 0), ("Quorlan", 3)]:
        Path("words.txt").write_text(word)
        assert len(rerun("--hotwords", "words.txt")) == count


def test_edited_output_is_kept_without_recognition(rerun):
    Path("out/village.txt").write_text("corrected")
    assert rerun() == []
    assert "2 unchanged; 1 with your own files" in rerun.stderr
    assert "village" not in rerun("--accurate")
    assert Path("out/village.txt").read_text() == "corrected"
    assert rerun("--accurate", "--overwrite") == ["village"]


def test_user_file_is_kept_and_relocated_on_rename(rerun):
    Path("out/village.srt").write_text("mine")
    assert rerun("-f", "srt") == ["lighthouse", "umbrella"]
    assert rerun("-f", "srt,vtt") == ["lighthouse", "umbrella", "village"]
    shutil.copyfile("corpus/storm.opus", "queries/village.opus")
    assert rerun("-f", "srt") == []
    assert "changed; --overwrite replaces them:\n  out/village.srt" in rerun.stderr
    Path("queries/village.opus").rename("queries/town.opus")
    assert rerun("-f", "srt") == []
    assert Path("out/town.srt").read_text() == "mine"


def test_outputs_are_relocated_after_chained_renames_and_name_collision(rerun):
    Path("out/village.txt").write_text("corrected")
    umbrella = Path("out/umbrella.txt").read_text()
    Path("queries/box").mkdir()
    Path("queries/village.opus").rename("queries/box/t.opus")
    Path("queries/umbrella.opus").rename("queries/village.opus")
    assert rerun() == []
    assert "2 moved" in rerun.stderr
    assert Path("out/village.txt").read_text() == umbrella
    assert not Path("out/umbrella.txt").exists()
    shutil.copyfile("corpus/storm.opus", "queries/box/t.ogg")
    assert (rerun(), rerun()) == (["t"], [])
    assert sorted(path.name for path in Path("out/box").iterdir()) == ["t.ogg.txt", "t.opus.txt"]
    assert Path("out/box/t.opus.txt").read_text() == "corrected"


def test_failed_relocation_is_isolated_and_retried(rerun):
    Path("queries/box").mkdir()
    Path("queries/village.opus").rename("queries/box/village.opus")
    Path("out/box").write_text("a file that blocks the directory")
    assert rerun(code=1) == []
    assert "2 unchanged; 1 with errors" in rerun.stderr
    Path("out/box").unlink()
    assert rerun() == []
    assert Path("out/box/village.txt").exists()


def test_copied_recording_gets_copy_of_output(rerun):
    Path("out/village.txt").write_text("corrected")
    shutil.copyfile("queries/village.opus", "queries/copy.opus")
    assert rerun() == []
    assert Path("out/copy.txt").read_text() == Path("out/village.txt").read_text() == "corrected"
    Path("out/copy.txt").unlink()
    assert rerun() == ["copy"]


def test_swapped_names_do_not_reassign_edited_output(rerun):
    Path("out/village.txt").write_text("corrected")
    for old, new in [("village", "x"), ("umbrella", "village"), ("x", "umbrella")]:
        Path(f"queries/{old}.opus").rename(f"queries/{new}.opus")
    rerun(code=1)
    assert "village.txt: was edited, or is not from this recording" in rerun.stderr
    assert Path("out/village.txt").read_text() == "corrected"


@pytest.mark.parametrize(("formats", "rerun_count"), [("srt", 0), ("json,csv", 0), ("csv", 3)])
def test_outputs_moved_with_recordings_get_new_path(recognized_stems, cli, formats, rerun_count):
    Path("tapes").mkdir()
    Path("queries").rename("tapes/old")
    cli("transcribe", "tapes", "-o", "tapes", "-f", formats)
    Path("tapes/old").rename("tapes/new")
    for _ in range(2):
        stderr = cli("transcribe", "tapes", "-o", "tapes", "-f", formats).stderr
    assert (len(recognized_stems), "3 unchanged" in stderr) == (3 + rerun_count, True)
    if "csv" in formats:
        assert "new" in Path("tapes/new/village.csv").read_text()
    if "json" in formats:
        path = json.loads(Path("tapes/new/village.json").read_text())["path"]
        assert Path(path) == Path("tapes/new/village.opus")


def test_unwritable_directory_fails_before_recognition(rerun, cli, monkeypatch):
    error = PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def raise_permission_error(*_, **__):
        raise error

    monkeypatch.setattr(directory_module.FileLock, "acquire", raise_permission_error)
    assert rerun() == rerun("--accurate", code=1) == []
    expected = format_unwritable_error(Path("out"), error)
    assert expected in rerun.stderr
    assert expected.removeprefix("out") in cli("index", "queries", code=1).stderr


def test_different_recordings_with_same_names_require_overwrite(rerun):
    original_text = Path("out/village.txt").read_text()
    for name, source in [
        ("village", "storm"),
        ("umbrella", "garden"),
        ("lighthouse", "letter"),
        ("more", "school"),
    ]:
        shutil.copyfile(f"corpus/{source}.opus", f"queries/{name}.opus")
    assert rerun(code=1) == rerun(code=1) == []
    assert "another card" in rerun.stderr
    assert Path("out/village.txt").read_text() == original_text
    assert len(rerun("--overwrite")) == 4


def test_run_resumes_after_full_disk(rerun, monkeypatch):
    def simulate_disk_full(*_):
        Path("out", directory_module.TEMPORARY_NAME).write_text("partial file left by a crash")
        with Path("out", directory_module.JOURNAL_NAME).open("a") as journal:
            journal.write('\n["truncated')
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(directory_module, "write_atomically", simulate_disk_full)
        assert rerun(source="corpus", code=1) == ["garden"]
    assert not Path("out/garden.txt").exists()
    assert len(rerun(source="corpus")) == 6
    assert rerun(source="corpus") == []
    assert not Path("out", directory_module.TEMPORARY_NAME).exists()


def test_journal_omits_recording_directories(rerun, workspace):
    assert workspace.name not in Path("out", directory_module.JOURNAL_NAME).read_text()
