"""Files written by release 0.3.0 load without loss, and no recording is recognized again."""

import json
import shutil
from pathlib import Path

import pytest

import speechseq
from speechseq.errors import IndexAccessError
from speechseq.index import judgments
from tests.support.audio import LIGHTHOUSE

TESTS_DIRECTORY = Path(__file__).parent


@pytest.fixture(autouse=True)
def release_directory(tmp_path, monkeypatch):
    shutil.copytree(TESTS_DIRECTORY / "releases/0.3.0", tmp_path, dirs_exist_ok=True)
    shutil.copyfile(
        TESTS_DIRECTORY / "indexes/model.safetensors", tmp_path / "index/model.safetensors"
    )
    for manifest in (tmp_path / "manifests").iterdir():
        manifest.write_text(manifest.read_text().replace("/archive", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)


def read_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_index_keeps_audio_words_marks_and_failures():
    index = speechseq.Index("index")
    assert index.check() == []
    assert index.search(LIGHTHOUSE)[0].path.name == "storm.opus"
    for phrase, name in [("until the rain", "storm.opus"), ("tiny garden", "garden.opus")]:
        assert [hit.path.name for hit in index.search_text(phrase, by_sound=False)] == [name]
    marks = index.marks("lighthouse")
    assert marks[0].path.name == "storm.opus"
    assert [mark.is_right for mark in marks] == [True, False]
    info = index.info()
    assert (len(info.files), info.n_with_words, info.n_removed) == (4, 4, 1)
    causes = {error.path.name: error.cause for error in info.failures}
    assert causes.keys() == {"1.opus", "2.opus", "broken.wav"}
    assert "--replace" in causes["1.opus"]


def test_index_update_recognizes_and_imports_nothing_again(decoded):
    report = speechseq.Index("index").add("corpus", transcribe=True, transcripts="typed")
    counts = report.n_done, report.n_transcribed, report.n_imported
    assert (counts, report.n_unchanged, report.n_removed) == ((0, 0, 0), 2, 1)
    assert set(decoded) <= {"broken"}


@pytest.mark.parametrize(
    "arguments",
    [
        "transcribe corpus/storm.opus corpus/garden.opus -o transcripts -f txt,json,srt,eaf",
        "transcribe corpus/storm.opus --weights models/recognizer.safetensors -o custom -f txt",
    ],
    ids=["default", "custom"],
)
def test_output_directory_is_up_to_date(cli, decoded, arguments):
    texts = {path: path.read_bytes() for path in Path().rglob("*.txt")}
    assert "Transcribed 0 recordings" in cli(*arguments.split()).stderr
    assert decoded == []
    assert {path: path.read_bytes() for path in texts} == texts


def test_custom_recognizer_reproduces_transcript():
    transcript = speechseq.transcribe("corpus/storm.opus", weights="models/recognizer.safetensors")
    assert transcript.segments[0].text == Path("custom/storm.txt").read_text().splitlines()[0]
    assert transcript.segments[0].language == "qaa"


def test_tagger_reproduces_slots():
    (stored,) = read_json_lines(Path("tags/2.tags.json").read_text())
    tagged = speechseq.Tagger("models/tagger.safetensors").tag_text(stored["turns"][0]["text"])
    assert [(slot.name, slot.text) for slot in tagged.slots] == [
        (slot["name"], slot["text"]) for slot in stored["slots"]
    ]
    assert tagged.label == stored["label"] == "trip"


@pytest.mark.parametrize("stage", ["scanned", "segmented", "embedded", "recognized", "tagged"])
def test_manifest_round_trip_keeps_every_field(cli, stage):
    manifest = Path("manifests", f"{stage}.jsonl")
    saved = cli("run", "load", manifest, "save", "-").stdout
    assert read_json_lines(saved) == read_json_lines(manifest.read_text())


def test_embedded_manifest_is_stored(cli):
    cli("run", "load", "manifests/embedded.jsonl", "store", "-i", "new")
    assert speechseq.Index("new").search("card/2.opus", at=(1.0, 1.6))[0].is_good


def test_index_update_needs_no_write_access_to_marks(monkeypatch):
    def refuse_write(reader):
        raise IndexAccessError("attempt to write a readonly database")

    monkeypatch.setattr(judgments, "edit_marks", refuse_write)
    shutil.copyfile(LIGHTHOUSE, "new.opus")
    assert speechseq.Index("index").add("new.opus").n_done == 1
