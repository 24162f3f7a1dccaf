"""Erasure of removed recordings and of deleted text, including after interruptions."""

import errno
import json
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest

import speechseq
from speechseq.core.transcript import Transcript
from speechseq.errors import SpeechseqError
from speechseq.index import transcripts
from speechseq.index.provenance import TRAINING_FILES, list_training_files
from speechseq.index.writer import IndexWriter
from speechseq.models.checkpoint import save_weights
from speechseq.models.pretrained import SEARCH_ENCODER
from speechseq.web.services.transcripts import read_transcript_lines
from tests.support.audio import LIGHTHOUSE, find_matching_recordings
from tests.support.index import capture_snapshots, read_indexed_frames
from tests.support.segments import make_word_segments
from tests.support.stages import RECOGNIZED_TEXT, create_stubbed_recording
from tests.support.weights import SHIPPED_WEIGHTS, begin_model_swap

UNIQUE_WORDS = {"storm": "zentrivo", "harbour": "quorlan", "garden": "mellivor"}


def read_all_bytes(directory):
    return b"".join(path.read_bytes() for path in Path(directory).rglob("*") if path.is_file())


def save_transcript(path, text):
    Transcript(Path(), 7, make_word_segments(text)).save(path)


def find_text(index, phrase):
    hits = index.search_text(phrase, by_sound=False, top=None)
    return sorted(os.path.relpath(hit.path) for hit in hits)


@pytest.fixture
def recognized_names(workspace, monkeypatch):
    return create_stubbed_recording(monkeypatch)


@pytest.fixture
def index(workspace):
    Path("tapes").mkdir()
    for name, word in UNIQUE_WORDS.items():
        shutil.copyfile(f"corpus/{name}.opus", f"tapes/{name}.opus")
        save_transcript(f"tapes/{name}.json", word)
    index = speechseq.Index("index", threads=1)
    assert not index.add("tapes", transcripts="tapes").failures
    return index


def install_adapted_model(index, weights, training_names):
    """With `training_names` None, the model has no provenance, as in the first release."""
    settings = {"calibration": weights.metadata["calibration"]}
    if training_names is not None:
        recording_ids = [
            index.store.find_entry_at(f"tapes/{name}.opus").recording_id for name in training_names
        ]
        settings[TRAINING_FILES] = list_training_files(index.store, recording_ids)
    save_weights(weights.path, SEARCH_ENCODER, "search", weights.arrays, **settings)
    begin_model_swap(index.folder, weights)
    index.adapt()


def get_weight_bytes(weights):
    return weights.arrays["projection.frame.weight"].tobytes()[:256]


def test_next_writer_completes_removal_killed_at_any_line(index, negated_weights):
    install_adapted_model(index, negated_weights, ["storm"])
    index.mark("confidential", index.search(LIGHTHOUSE, within="storm.opus")[0])
    secrets = [b"entrivo", b"storm", b"confidential", get_weight_bytes(negated_weights)]
    secrets.append(read_indexed_frames(index)["storm"][480:576])
    assert all(secret in read_all_bytes("index") for secret in secrets)
    with capture_snapshots(Path("index"), lambda: None) as snapshots:
        assert not index.remove("tapes/storm.opus").failures
    pending_count = 0
    for directory, _ in snapshots:
        # At its original path, the index needs no relocation.
        index.close()
        shutil.rmtree("index")
        Path(directory).rename("index")
        info = index.info()
        if len(info.files) == len(UNIQUE_WORDS):
            continue
        if info.is_removal_pending:
            pending_count += 1
            if pending_count % 4 != 1:  # each completion embeds the other recordings
                continue
            if pending_count % 8 == 1:
                index.remove("never-indexed.opus")
            else:
                index.add("tapes")
        content = read_all_bytes("index")
        assert [secret for secret in secrets if secret in content] == []
        assert not index.info().is_removal_pending
        assert find_text(index, "quorlan") == ["tapes/harbour.opus"]
    assert pending_count > 20


@pytest.mark.parametrize(("command", "code"), [("adapt --reset", 0), ("index empty", 1)])
def test_info_reports_removal_until_writer_completes_it(index, cli, monkeypatch, command, code):
    def fail_rewrite(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    frames = read_indexed_frames(index)["storm"][480:576]
    with monkeypatch.context() as patch:
        patch.setattr(IndexWriter, "rewrite_shards", fail_rewrite)
        cli("remove", "tapes/storm.opus", "-i", "index", code=1)
    assert "a removal is pending" in cli("info", "-i", "index").stdout
    assert json.loads(cli("info", "-i", "index", "-f", "json").stdout)["is_removal_pending"]
    Path("empty").mkdir()
    cli(*command.split(), "-i", "index", code=code)
    assert "pending" not in cli("info", "-i", "index").stdout
    assert frames not in read_all_bytes("index")


@pytest.mark.parametrize(("training_names", "is_kept"), [(["harbour"], True), (None, False)])
def test_removal_keeps_only_model_known_not_to_use_audio(
    index, negated_weights, training_names, is_kept
):
    install_adapted_model(index, negated_weights, training_names)
    assert not index.remove("tapes/storm.opus").failures
    assert index.store.weights.digest == (negated_weights if is_kept else SHIPPED_WEIGHTS).digest
    assert (get_weight_bytes(negated_weights) in read_all_bytes("index")) == is_kept
    assert find_matching_recordings(index) == {"harbour"}


def test_removal_keeps_users_own_weights(workspace, negated_weights):
    index = speechseq.Index("index", threads=1)
    index.add("corpus/storm.opus", "corpus/harbour.opus", weights=negated_weights.path)
    assert not index.remove("corpus/storm.opus").failures
    assert index.store.weights.digest == negated_weights.digest


def test_model_reset_stays_pending_until_recordings_are_readable(index, negated_weights, cli):
    install_adapted_model(index, negated_weights, ["storm"])
    Path("tapes").rename("moved")
    stderr = cli("remove", "tapes/storm.opus", "-i", "index", code=1).stderr
    assert "the removal is pending" in stderr
    assert index.info().is_removal_pending
    assert b"entrivo" not in read_all_bytes("index")
    cli("adapt", "-i", "index", code=1)
    assert not index.add("moved").failures
    assert not index.info().is_removal_pending
    assert get_weight_bytes(negated_weights) not in read_all_bytes("index")


@pytest.mark.parametrize("extension", ["srt", "txt"])
@pytest.mark.parametrize("is_old_schema", [False, True])
def test_deleted_text_leaves_index(recognized_names, monkeypatch, extension, is_old_schema):
    def import_text(text):
        timing = "1\n00:00:00,000 --> 00:00:13,000\n" if extension == "srt" else ""
        Path(f"tapes/box/t.{extension}").write_text(f"{timing}{text}\n")
        assert index.add("tapes", transcripts="tapes").n_imported == 1

    index = speechseq.Index("index", threads=1)
    index.add("tapes", transcribe=True)
    with monkeypatch.context() as patch:
        if is_old_schema:
            patch.setattr(transcripts, "redact_segments", lambda segments, _: segments)
            patch.setattr(transcripts.TranscriptStore, "purge_terms", lambda _: None)
        import_text(RECOGNIZED_TEXT.replace("morning and the keeper ", ""))
    if is_old_schema:
        with closing(sqlite3.connect("index/words.sqlite")) as database:
            database.executescript(
                "DROP TABLE owners; DROP TABLE pending_purges; PRAGMA user_version = 2"
            )
        assert find_text(index, "storm") == ["tapes/box/t.opus"]
        assert b"eeper" in read_all_bytes("index")
        index.add("tapes")
    content = read_all_bytes("index")
    assert (b"eeper" in content, b"orning" in content, b"lamp" in content) == (False, False, True)
    assert not index.search_text("keeper")
    import_text(RECOGNIZED_TEXT.replace("keeper", "warden"))
    hits = [index.search_text(word, by_sound=False)[0] for word in ("morning", "warden", "lamp")]
    assert [(hit.start, hit.end) for hit in hits] == [(6, 7), (9, 10), (12, 13)]
    assert len(recognized_names) == 1


def test_text_restored_after_deleting_all_gets_word_times(recognized_names):
    index = speechseq.Index("index", threads=1)
    index.add("tapes", transcribe=True)
    for text in (RECOGNIZED_TEXT, "", RECOGNIZED_TEXT):
        Path("tapes/box/t.txt").write_text(text)
        assert index.add("tapes", transcripts="tapes").n_imported == 1
        assert (b"eeper" in read_all_bytes("index")) == bool(text)
    (hit,) = index.search_text("keeper", by_sound=False)
    assert (hit.start, hit.end) == (9, 10)


@pytest.fixture
def index_of_copies(workspace):
    Path("tapes").mkdir()
    for name, word in [("a", "zentrivo"), ("b", "quorlan")]:
        shutil.copyfile("corpus/storm.opus", f"tapes/{name}.opus")
        save_transcript(f"tapes/{name}.json", word)
    return speechseq.Index("index", threads=1)


def test_identical_files_keep_own_transcripts(index_of_copies, decoded):
    def find_both():
        return find_text(index_of_copies, "zentrivo") + find_text(index_of_copies, "quorlan")

    report = index_of_copies.add("tapes", transcripts="tapes")
    assert (decoded, report.n_done, report.n_moved) == (["a"], 1, 1)
    assert find_both() == ["tapes/a.opus", "tapes/b.opus"]
    (line,) = read_transcript_lines(
        index_of_copies.store, index_of_copies.store.find_entry_at("tapes/b.opus"), 0, 9
    )
    assert line.words[0][0] == "quorlan"
    assert index_of_copies.add("tapes", transcripts="tapes").n_imported == 0
    index_of_copies.add(Path("tapes").rename("moved"))
    assert find_both() == ["moved/a.opus", "moved/b.opus"]
    Path("moved/a.opus").rename("moved/z.opus")
    index_of_copies.add("moved")
    assert find_both() == ["moved/z.opus", "moved/b.opus"]
    index_of_copies.remove("moved/z.opus")
    assert find_both() == ["moved/b.opus"]
    assert b"entrivo" not in read_all_bytes("index")


def test_shared_transcript_of_old_schema_is_split_on_import(index_of_copies):
    Path("tapes/a.json").rename("a.json")
    index_of_copies.add("tapes", transcripts="tapes")
    with closing(sqlite3.connect("index/words.sqlite")) as database:
        database.executescript(
            "DROP TABLE owners; DROP TABLE pending_purges; PRAGMA user_version = 2"
        )
    assert find_text(index_of_copies, "quorlan") == ["tapes/a.opus", "tapes/b.opus"]
    Path("a.json").rename("tapes/a.json")
    assert index_of_copies.add("tapes", transcripts="tapes").n_imported == 1
    assert find_text(index_of_copies, "quorlan") == ["tapes/b.opus"]


def test_identical_files_are_transcribed_once(recognized_names):
    shutil.copyfile("tapes/box/t.opus", "tapes/u.opus")
    index = speechseq.Index("index", threads=1)
    index.add("tapes", transcribe=True)
    assert len(recognized_names) == 1
    assert find_text(index, "keeper") == ["tapes/box/t.opus", "tapes/u.opus"]


def test_identical_unreadable_files_are_each_reported(workspace):
    Path("tapes").mkdir()
    for name in "ab":
        Path(f"tapes/{name}.wav").write_bytes(b"not audio" * 100)
    failures = speechseq.Index("index", threads=1).add("tapes").failures
    assert [failure.path.name for failure in failures] == ["a.wav", "b.wav"]


def fail_each_stat(index, monkeypatch, operation):
    """Run `operation` on the same index once per `stat` call, failing it. Yield its path."""

    def fail_once(path, *args, **kwargs):
        if not isinstance(path, int) and os.fsdecode(path).startswith(prefixes):
            calls.append(path)
            if len(calls) == failing_call:
                raise OSError(errno.EIO, "Input/output error", path)
        return real_stat(path, *args, **kwargs)

    real_stat, prefixes = os.stat, (str(Path.cwd()), "index", "tapes")
    shutil.copytree("index", "original")
    for failing_call in count(1):
        calls = []
        with monkeypatch.context() as patch, suppress(OSError, SpeechseqError):
            patch.setattr(os, "stat", fail_once)
            operation()
        index.close()
        if len(calls) < failing_call:
            break
        yield calls[failing_call - 1]
        index.close()
        shutil.rmtree("index")
        shutil.copytree("original", "index")
    assert failing_call > 30


def test_failed_stat_while_indexing_replaces_nothing(index, monkeypatch):
    def get_state():
        hits = {
            word: set(find_text(index, word)) - {"tapes/new.opus"} for word in UNIQUE_WORDS.values()
        }
        return hits, index.store.catalog.list_shards()[0], index.marks(), index.store.weights.digest

    shutil.copyfile("tapes/storm.opus", "tapes/copy.opus")
    index.add("tapes")
    index.mark("term", index.search(LIGHTHOUSE)[0])
    shutil.copyfile("tapes/storm.opus", "tapes/new.opus")
    os.utime("tapes/harbour.opus", (1e9, 1e9))
    expected = get_state()
    for path in fail_each_stat(index, monkeypatch, lambda: index.add("tapes", transcripts="tapes")):
        assert get_state() == expected, path


def test_failed_stat_while_removing_loses_and_hides_nothing(index, monkeypatch):
    shutil.copyfile("tapes/storm.opus", "tapes/copy.opus")
    save_transcript("tapes/copy.json", "tessaly")
    index.add("tapes", transcripts="tapes")
    for path in fail_each_stat(index, monkeypatch, lambda: index.remove("tapes/storm.opus")):
        assert find_text(index, "tessaly") == ["tapes/copy.opus"], path
        info = index.info()
        is_complete = len(info.files) == len(UNIQUE_WORDS) and not info.is_removal_pending
        assert not (is_complete and b"entrivo" in read_all_bytes("index")), path
