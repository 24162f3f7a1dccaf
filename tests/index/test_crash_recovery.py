"""Recovery from a kill, Ctrl-C or a full disk, and concurrent access to an index."""

import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import speechseq
from speechseq.errors import IndexAccessError
from speechseq.index import writer
from speechseq.index.lifecycle import open_writer
from speechseq.pipeline.index_stages import StoreStage
from speechseq.pipeline.runner import run_chain
from speechseq.pipeline.stages.sources import LoadStage
from tests.support.audio import (
    DEMO_NAMES,
    LIGHTHOUSE,
    LIGHTHOUSE_RECORDINGS,
    find_matching_recordings,
)
from tests.support.index import capture_snapshots, read_indexed_frames


def test_rerun_completes_run_killed_at_any_line(workspace, cli, monkeypatch):
    cli(*"run scan --exclude school* --exclude m* corpus segment embed save m.jsonl".split())
    monkeypatch.setattr(writer, "COMMIT_INTERVAL_S", 0)

    def index_and_remove(directory, report):
        run_chain([LoadStage(Path("m.jsonl")), StoreStage(Path(directory))], report, 1)
        assert not speechseq.Index(directory).remove("corpus/storm.opus").failures

    report = speechseq.Report()
    with capture_snapshots(Path("index"), lambda: report.n_done) as snapshots:
        index_and_remove("index", report)
    expected = read_indexed_frames(speechseq.Index("index"))
    assert set(expected) == {"garden", "harbour", "letter"}
    assert len(snapshots) > 50
    assert any(Path(snapshot, "catalogue.sqlite-journal").exists() for snapshot, _ in snapshots)
    for snapshot, done_count in snapshots:
        if done_count or Path(snapshot, "catalogue.sqlite").exists():
            actual = read_indexed_frames(index := speechseq.Index(snapshot))
            assert not index.check()
            assert all(actual[name] == expected[name] for name in sorted(expected)[:done_count])
        index_and_remove(snapshot, speechseq.Report())
        assert read_indexed_frames(index := speechseq.Index(snapshot)) == expected
        assert all(shard.is_live.all() for shard in index.store.open_shards())
        assert len(list(Path(snapshot, "shards").iterdir())) == len(index.store.open_shards())
        assert not list(Path(snapshot).glob(".*"))
        shutil.rmtree(snapshot)


def test_keyboard_interrupt_commits_finished_files(workspace, monkeypatch, cli):
    add_recording = writer.IndexWriter.add_recording

    def add_or_interrupt(self, embedded):
        if embedded.recording.path.stem == "letter":
            raise KeyboardInterrupt
        add_recording(self, embedded)

    with monkeypatch.context() as patch:
        patch.setattr(writer.IndexWriter, "add_recording", add_or_interrupt)
        cli("index", "corpus", code=1)
    assert "2 unchanged" in cli("index", "corpus").stderr


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="requires RLIMIT_FSIZE")
@pytest.mark.parametrize("max_file_bytes", [1000, 60_000, 100_000, 400_000])
def test_full_disk_reports_one_error_and_loses_no_data(workspace, cli, demo_index, max_file_bytes):
    cli("index", "corpus/harbour.opus")
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({max_file_bytes},) * 2)"
    program = f"{limit}; from speechseq.cli.main import main; main(['index', 'corpus'])"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == (1 if max_file_bytes < 400_000 else 0)
    assert len(result.stderr.splitlines()) == 1
    assert "harbour" in find_matching_recordings(speechseq.Index())
    cli("index", "corpus")
    assert read_indexed_frames(speechseq.Index()) == read_indexed_frames(demo_index)


def test_search_succeeds_during_add_merge_and_remove(workspace):
    reader = speechseq.Index()
    reader.add("corpus/storm.opus")

    def modify_index():
        for name in DEMO_NAMES:
            speechseq.Index().add(f"corpus/{name}.opus")
        speechseq.Index().remove("corpus/garden.opus")

    thread = threading.Thread(target=modify_index)
    thread.start()
    while thread.is_alive():
        names = [hit.path.stem for hit in reader.search(LIGHTHOUSE, top=None)]
        assert names.count("storm") == 1
    assert find_matching_recordings(reader) == LIGHTHOUSE_RECORDINGS


def test_second_writer_is_rejected(tmp_path):
    with open_writer(tmp_path), pytest.raises(IndexAccessError, match="another process"):
        speechseq.Index(tmp_path).add(LIGHTHOUSE)
