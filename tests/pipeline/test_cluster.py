"""`--cluster`, with a real Dask scheduler and workers on loopback."""

import json
import os
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from distributed import Client

import speechseq
from speechseq.index import writer
from speechseq.pipeline.executors import dask as cluster_module
from tests.support.audio import DEMO_NAMES, LIGHTHOUSE, load_speech, save_audio
from tests.support.index import read_indexed_frames


class Cluster:
    def __init__(self, directory):
        self._directory, self.workers = directory, []
        self._scheduler = self._start_process(
            "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0"
        )
        self.client = Client(scheduler_file=str(directory / "scheduler.json"), timeout=120)
        self.address = self.client.scheduler.address

    def start_workers(self):
        """Replace terminated workers, and wait until two are connected."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        options = "--no-nanny", "--nthreads", "2", "--dashboard-address", "127.0.0.1:0"
        self.workers += [
            self._start_process("worker", *options) for _ in range(2 - len(self.workers))
        ]
        self.client.wait_for_workers(2, timeout=120)

    def close(self):
        self.client.close()
        for process in [*self.workers, self._scheduler]:
            process.kill()
            process.wait()

    def _start_process(self, role, *options):
        common_options = (
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--scheduler-file",
            "scheduler.json",
        )
        command = [sys.executable, "-m", "dask", role, *common_options, *options]
        return subprocess.Popen(command, cwd=self._directory, stderr=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.start_workers()
    return shared_cluster


def test_identical_copies_are_embedded_once(workspace, cluster):
    for name in "abc":
        save_audio(f"copies/{name}.wav", load_speech("storm"))
    index = speechseq.Index("remote")
    report = index.add("copies", cluster=cluster.address)
    assert (report.n_done, report.n_moved) == (1, 2)
    assert {hit.path.stem for hit in index.search(LIGHTHOUSE, top=3)} == {"a", "b", "c"}


def test_index_matches_local_index_after_worker_is_killed(workspace, cluster, monkeypatch):
    for copy_index in range(5):
        for name in DEMO_NAMES:
            save_audio(f"corpus/{name}{copy_index}.wav", load_speech(name)[copy_index * 100 :])
    Path("corpus/broken.mp3").write_text("<html>")
    local, remote = speechseq.Index("local"), speechseq.Index("remote")
    expected, add_recording, was_busy = local.add("corpus"), writer.IndexWriter.add_recording, []
    call_indices = count()

    def add_and_kill_worker(self, record):
        if next(call_indices) == 3:
            was_busy.append(all(cluster.client.processing().values()))
            cluster.workers[0].kill()
        add_recording(self, record)

    monkeypatch.setattr(writer.IndexWriter, "add_recording", add_and_kill_worker)
    report = remote.add("corpus", cluster=cluster.address)
    assert was_busy == [True]
    assert (report.n_done, [*map(str, report.failures)]) == (36, [*map(str, expected.failures)])
    assert read_indexed_frames(remote) == read_indexed_frames(local)
    actual_hits, expected_hits = (
        [(h.path, h.start) for h in i.search(LIGHTHOUSE, top=18)] for i in (remote, local)
    )
    assert sorted(actual_hits) == sorted(expected_hits)


def test_transcripts_and_manifests_match_local_run(workspace, cluster, cli):
    Path("words.txt").write_text("Zentrivo")
    remote = "--cluster", cluster.address
    command = "transcribe", "queries", "-f", "json", "--hotwords", "words.txt", "--device", "cpu"
    expected = cli(*command).stdout
    assert cli(*command, *remote).stdout == expected
    cli(*command, *remote, "-o", "out")
    assert json.loads(Path("out/village.json").read_text()) == json.loads(expected.splitlines()[2])
    assert "3 unchanged" in cli(*command, "-o", "out").stderr
    chain = "scan corpus segment save - embed save -".split()
    assert cli("run", *remote, *chain).stdout == cli("run", *chain).stdout


def test_worker_error_propagates_to_command(workspace, cluster, cli):
    Path("bad.arpa").write_text("no model")
    result = cli("transcribe", "queries", "--lm", "bad.arpa", "--cluster", cluster.address, code=1)
    assert "bad.arpa" in result.stderr


def test_worker_os_error_is_not_reported_as_lost_scheduler(workspace, cluster, cli, monkeypatch):
    submit = Client.submit

    def submit_failing_task(client, _task, **options):
        return submit(client, os.stat, "missing-on-worker", **options)

    monkeypatch.setattr(Client, "submit", submit_failing_task)
    output = cli("index", "corpus", "--cluster", cluster.address, code=1).stderr
    assert "a worker failed on" in output
    assert "missing-on-worker" in output


def test_unreachable_scheduler_is_reported(workspace, cli, monkeypatch):
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_S", 1)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        assert "no Dask scheduler" in cli("index", "corpus", "--cluster", address, code=1).stderr
