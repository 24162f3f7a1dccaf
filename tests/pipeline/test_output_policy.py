"""The output policy: which existing files a command replaces, and how write errors appear."""

import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import speechseq
from speechseq import plots
from speechseq.core.transcript import Segment, Transcript
from speechseq.embedding.records import EmbeddedSegment, SegmentSpool
from speechseq.errors import ModelError, OutputConflictError
from speechseq.index.lifecycle import open_writer
from speechseq.models.checkpoint import read_metadata
from speechseq.pipeline.output.journal import JOURNAL_NAME
from speechseq.pipeline.output.policy import OutputPolicy
from speechseq.pipeline.stages import align as align_stage
from tests.support.audio import LIGHTHOUSE
from tests.support.stages import stub_recognition

TRAIN_LM = ("train", "lm", "minutes.txt", "-o")
# The tests append an output path. Every command fails before any slow processing.
FILE_COMMANDS = [
    "search queries/village.opus -i index -o",
    "terms -i index -o",
    "tag minutes.txt --model minutes.txt -f csv -o",
    "plot map -i index -o",
    "plot dtw queries/village.opus -i index -o",
    "plot spectrogram queries/village.opus -o",
    "train lm minutes.txt -o",
    "train tagger minutes.txt -o",
    "train recognizer minutes.txt -o",
    "train search corpus --work work -o",
    "train acoustic corpus --work work -o",
    "run scan corpus segment save",
]
needs_full_device = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")


@pytest.fixture(autouse=True)
def create_text_and_index(workspace):
    Path("minutes.txt").write_text("The storm came early.\n")
    Path("index/shards").mkdir(parents=True)
    Path("index/catalogue.sqlite").write_text("catalog")


def add_overwrite(command):
    """Put the option before the output, since a stage takes none after its argument."""
    *arguments, last = command.split()
    return [*arguments, "--overwrite", last] if last == "-o" else [*arguments, last, "--overwrite"]


def create_transcript(path, text):
    return Transcript(path, 1, [Segment(0, 1, 0, "en", text, [])])


@pytest.fixture
def recognized_paths(monkeypatch):
    """Replace recognition and alignment with stubs. Collects the recordings that they receive."""
    paths = []

    def transcribe(recording):
        paths.append(recording.path)
        return create_transcript(recording.path, "recognized")

    def align_text(lines, transcript):
        return create_transcript(
            transcript.path, " ".join(getattr(line, "text", line) for line in lines)
        )

    stub_recognition(monkeypatch, transcribe)
    monkeypatch.setattr(align_stage, "align_text", align_text)
    Path("d").mkdir()
    shutil.copyfile(LIGHTHOUSE, "d/a.opus")
    return paths


@pytest.mark.parametrize("command", FILE_COMMANDS)
def test_command_refuses_to_replace_user_file(cli, command):
    Path("notes.svg").write_text("notes")
    assert "--overwrite replaces it" in cli(*command.split(), "notes.svg", code=2).stderr
    assert Path("notes.svg").read_text() == "notes"


@pytest.mark.parametrize("command", FILE_COMMANDS)
def test_overwrite_refuses_recording_and_index_file(cli, command):
    shutil.copyfile(LIGHTHOUSE, "tape.svg")
    assert "is a recording" in cli(*add_overwrite(command), "tape.svg", code=2).stderr
    assert Path("tape.svg").read_bytes() == LIGHTHOUSE.read_bytes()
    Path("link.svg").symlink_to("index/catalogue.sqlite")
    assert "belongs to the index" in cli(*add_overwrite(command), "link.svg", code=2).stderr


def test_train_ranges_checks_outputs_before_reading_clips(cli):
    error = cli(*"train ranges corpus --work work -o index/shards".split(), code=2).stderr
    assert "belongs to the index" in error


def test_rerun_replaces_only_unedited_output_of_same_command(cli):
    cli(*TRAIN_LM, "out/lm")
    Path("minutes.txt").write_text("The harbour is calm.\n")
    cli(*TRAIN_LM, "out/lm")
    assert "harbour" in Path("out/lm").read_text()
    cli("run", "scan", "corpus", "save", "out/lm", code=2)
    Path("out/lm").write_text("edited")
    cli(*TRAIN_LM, "out/lm", code=2)
    cli(*TRAIN_LM, "out/lm", "--overwrite")
    assert "harbour" in Path("out/lm").read_text()
    assert [
        json.loads(line)[::2] for line in Path("out", JOURNAL_NAME).read_text().split("\n")[1:]
    ] == [["lm", "train lm"]] * 2


def test_overwrite_replaces_binary_file_that_is_not_audio(cli):
    Path("old").write_bytes(bytes(range(256)) * 100)
    cli(*TRAIN_LM, "old", "--overwrite")
    assert "storm" in Path("old").read_text()


def test_empty_file_needs_no_overwrite(cli):
    Path("scratch").touch()
    cli(*TRAIN_LM, "scratch")
    assert "storm" in Path("scratch").read_text()


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
@pytest.mark.parametrize(
    ("command", "target"),
    [
        ("train lm minutes.txt -o", "minutes.txt"),
        ("run load minutes.txt save", "minutes.txt"),
        ("run scan corpus segment recognize --hotwords minutes.txt save", "minutes.txt"),
        ("terms -i index -o", "index/catalogue.sqlite"),
        ("train lm minutes.txt -o", "corpus/storm.opus"),
    ],
)
def test_overwrite_refuses_link_to_protected_file(cli, create_link, command, target):
    create_link(target, "link")
    assert "never written" in cli(*add_overwrite(command), "link", code=2).stderr
    assert Path("link").samefile(target)


@pytest.mark.parametrize(
    "name", ["words.sqlite", "catalogue.sqlite-journal", "damaged", "next/a.json", "shards/a/b"]
)
def test_new_file_with_reserved_index_name_is_refused(cli, name):
    cli(*TRAIN_LM, f"index/{name}", code=2)
    cli(*TRAIN_LM, f"index/my-{name}.arpa")
    cli(*TRAIN_LM, f"elsewhere/{name}")


def test_every_file_of_new_index_is_protected():
    with open_writer(Path("real")):
        pass
    files = [*Path("real").rglob("*")]
    assert len(files) >= 2
    for path in files:
        with pytest.raises(OutputConflictError, match="belongs to the index"):
            OutputPolicy(overwrite=True).check_unprotected(path)


def test_file_created_during_work_is_kept():
    path = Path("out/hits.tsv")
    with pytest.raises(OutputConflictError), OutputPolicy("search").open_output(path):
        path.write_text("typed meanwhile")
    assert [file.read_text() for file in path.parent.iterdir()] == ["typed meanwhile"]


def test_python_api_replaces_any_file_except_protected_ones():
    transcript = create_transcript(Path("a.wav"), "new")
    transcript.save("minutes.txt")
    assert Path("minutes.txt").read_text() == "new\n"
    assert not Path(JOURNAL_NAME).exists()
    shutil.copyfile(LIGHTHOUSE, "tape.txt")
    with pytest.raises(speechseq.SpeechseqError, match="is a recording"):
        transcript.save("tape.txt")
    with pytest.raises(speechseq.SpeechseqError, match="belongs to the index"):
        plots.save(Figure(), "index/shards/a.png")


@pytest.mark.parametrize("user_text", ["Typed words\n", "Typed   words\r\n\r\n"])
def test_align_then_transcribe_keeps_user_text(cli, recognized_paths, user_text):
    Path("d/a.txt").write_bytes(user_text.encode())
    cli(*"align d/a.opus d/a.txt -o d -f txt,srt --overwrite".split())
    assert "1 with your own files" in cli(*"transcribe d -o d -f txt,srt,vtt".split()).stderr
    assert Path("d/a.txt").read_bytes() == user_text.encode()
    assert "Typed words" in Path("d/a.srt").read_text()
    assert "recognized" in Path("d/a.vtt").read_text()
    Path("d/a.txt").write_text("Corrected words\n")
    cli(*"align d/a.opus d/a.txt -o d -f txt,srt".split())
    assert "Corrected words" in Path("d/a.srt").read_text()
    cli(*"transcribe d -o d -f srt --overwrite".split())
    assert "recognized" in Path("d/a.srt").read_text()


def test_aligned_output_survives_rename_of_recording(cli, recognized_paths):
    cli(*"align d/a.opus minutes.txt -o d -f txt".split())
    Path("d/a.opus").rename("d/b.opus")
    cli(*"transcribe d -o d -f txt,srt".split())
    assert Path("d/b.txt").read_text() == "The storm came early.\n"


def test_align_refuses_transcribe_output_before_recognition(cli, recognized_paths):
    cli(*"transcribe d -o d -f srt".split())
    error = cli(*"align d/a.opus minutes.txt -o d -f srt".split(), code=1).stderr
    assert "a.srt: exists, and is not an unedited output of `align`" in error
    assert len(recognized_paths) == 1


def test_align_fails_if_only_output_is_its_input(cli, recognized_paths):
    Path("d/a.txt").write_text("Typed   words")
    assert "is an input" in cli(*"align d/a.opus d/a.txt -o d -f txt".split(), code=1).stderr


def test_transcribe_overwrite_keeps_hotwords_and_recordings(cli, recognized_paths):
    Path("d/a.txt").write_text("Zentrivo\n")
    Path("d/a.srt").symlink_to("a.opus")
    command = "transcribe d -o d -f txt,srt --hotwords d/a.txt --overwrite"
    assert "a.srt: has the extension of a recording" in cli(*command.split(), code=1).stderr
    assert Path("d/a.txt").read_text() == "Zentrivo\n"
    assert not recognized_paths


def test_unreadable_output_does_not_block_other_recordings(cli, recognized_paths):
    shutil.copyfile("corpus/storm.opus", "d/b.opus")
    Path("d/a.txt").symlink_to("a.txt")
    assert "error: d/a.txt: " in cli(*"transcribe d -o d --overwrite".split(), code=1).stderr
    assert recognized_paths == [Path("d/b.opus")]


def test_write_stage_keeps_loaded_manifest(cli, recognized_paths):
    cli(*"transcribe d -o d -f json".split())
    manifest = json.loads(Path("d/a.json").read_text()) | {"name": "a"}
    Path("d/a.json").write_text(content := json.dumps(manifest))
    cli(*"run load d/a.json write -o d -f json,srt --overwrite".split())
    assert Path("d/a.json").read_text() == content
    assert "recognized" in Path("d/a.srt").read_text()


@needs_full_device
def test_redirected_descriptor_is_appended_to(cli):
    with Path("log").open("a") as log:
        print("earlier", file=log, flush=True)
        cli(*TRAIN_LM, f"/dev/fd/{log.fileno()}")
    cli(*TRAIN_LM, "/dev/null")
    assert Path("log").read_text().startswith("earlier\n\\data\\")
    assert not Path(JOURNAL_NAME).exists()


@needs_full_device
@pytest.mark.parametrize("command", ["train lm minutes.txt -o", "run scan corpus save"])
def test_full_disk_error_names_output(cli, command):
    assert "/dev/full: no space left" in cli(*command.split(), "/dev/full", code=1).stderr


@needs_full_device
def test_full_standard_output_is_reported_once(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with Path("/dev/full").open("wb") as full_device:
        command = [sys.executable, "-m", "speechseq", *"run scan corpus save -".split()]
        result = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, check=False)
    assert result.stderr == b"Error: standard output: no space left on device\n"
    assert result.returncode == 1


@needs_full_device
def test_full_disk_error_names_spool_directory(monkeypatch):
    monkeypatch.setattr(tempfile, "SpooledTemporaryFile", lambda _: Path("/dev/full").open("wb"))  # noqa: SIM115
    frames = np.zeros((1, 48), np.uint8)
    with pytest.raises(OSError, match="No space") as raised:
        SegmentSpool([EmbeddedSegment(0, 0, frames, frames)])
    assert raised.value.filename == tempfile.gettempdir()


def test_full_disk_keeps_previous_output(cli, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("lm").write_text("previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "Error: lm: no space" in cli(*TRAIN_LM, "lm", "--overwrite", code=1).stderr
    assert Path("lm").read_text() == "previous"


def test_deeply_nested_json_error_names_file(cli):
    nested = "[" * 300_000 + "]" * 300_000
    Path("deep.jsonl").write_text(f'{{"path": {nested}}}\n')
    Path(JOURNAL_NAME).write_text(nested)
    error = cli(*"run load deep.jsonl save out.jsonl".split(), code=1).stderr
    assert "deep.jsonl: line 1 is nested too deeply" in error
    cli(*TRAIN_LM, "lm")
    header = json.dumps({"__metadata__": {"speechseq": nested}}).encode()
    Path("deep.model").write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(ModelError, match=r"deep\.model"):
        read_metadata(Path("deep.model"))
