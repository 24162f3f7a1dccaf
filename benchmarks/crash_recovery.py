"""Kill a writer 100 times, at random moments, and count lost or duplicated recordings.

Usage: python benchmarks/crash_recovery.py SPEECH

The writer indexes short files, one directory at a time, and removes one file of each. It commits
after every file, so that many kills interrupt a commit, a merge or a removal. Each new writer
repeats the same calls. One signal in five is SIGINT, and the others are SIGKILL.
"""

import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import speechseq
from speechseq.index import writer

KILL_COUNT, DIRECTORY_COUNT, FILES_PER_DIRECTORY = 100, 4, 10
MAX_KILL_DELAY_S = 2.0


def run_writer(corpus: Path, index_directory: Path) -> None:
    writer.COMMIT_INTERVAL_S, index = 0, speechseq.Index(index_directory)
    commit = writer.IndexWriter.commit

    def commit_and_log(self: writer.IndexWriter) -> None:
        pending_paths = [item.recording.real_path for item in self._pending]
        commit(self)
        sys.stdout.write("".join(f"done {path}\n" for path in pending_paths))
        sys.stdout.flush()

    writer.IndexWriter.commit = commit_and_log
    import_module("speechseq.embedding.model")  # a kill during imports would test nothing

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    print("ready", flush=True)
    for directory in sorted(corpus.iterdir()):
        index.add(directory)
        index.remove(directory / "0.opus")
        print("removed", directory / "0.opus", flush=True)


def read_frames_by_path(directory: Path) -> dict[Path, bytes]:
    """Return the searchable frames of each file. Raise if any are orphaned or duplicated."""
    store, frames = speechseq.Index(directory).store, {}
    for shard in store.open_shards():
        live_segments = shard.segments[shard.is_live]
        for recording_id in set(live_segments["recording"].tolist()):
            (entry,) = store.catalog.list_recording_entries(recording_id)
            rows = live_segments[live_segments["recording"] == recording_id]
            assert entry.file.path not in frames
            frames[entry.file.path] = b"".join(
                shard.frames[row["first"] :][: row["n_frames"]].tobytes() for row in rows
            )
    assert set(frames) == {entry.file.path for entry in store.catalog.list_entries()}
    return frames


def is_consistent(index_directory: Path, log_lines: list[str], expected: dict[Path, bytes]) -> bool:
    """Whether the index holds what the writer logged as committed, and nothing that it removed."""
    committed, removed = (
        {Path(line.split(" ", 1)[1]) for line in log_lines if line.startswith(prefix)}
        for prefix in ("done", "removed")
    )
    if not (index_directory / "catalogue.sqlite").exists():
        return not committed
    try:
        frames = read_frames_by_path(index_directory)
    except speechseq.SpeechseqError, AssertionError, ValueError:
        return False
    return (
        not speechseq.Index(index_directory).check()
        and frames.items() <= expected.items()
        and {path for path in committed if path.name != "0.opus"} <= frames.keys()
        and not removed & frames.keys()
        and len(committed) == sum(line.startswith("done") for line in log_lines)
    )


def main(speech_directory: Path, temporary_directory: Path) -> None:
    corpus = temporary_directory / "corpus"
    index_directory = temporary_directory / "index"
    rng = random.Random(0)
    paths = sorted((speech_directory / "crowd/audio").iterdir())
    for n, path in enumerate(paths[: DIRECTORY_COUNT * FILES_PER_DIRECTORY]):
        (corpus / str(n % DIRECTORY_COUNT)).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, corpus / f"{n % DIRECTORY_COUNT}/{n // DIRECTORY_COUNT}.opus")
    speechseq.Index(temporary_directory / "whole").add(corpus)
    expected, log_lines = read_frames_by_path(temporary_directory / "whole"), []
    kill_count = fault_count = finished_count = interrupted_write_count = 0
    while kill_count < KILL_COUNT:
        arguments = [sys.executable, __file__, corpus, index_directory]
        child = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        child.stdout.readline()
        time.sleep(rng.uniform(0, MAX_KILL_DELAY_S))
        child.send_signal(signal.SIGKILL if kill_count % 5 else signal.SIGINT)
        log_lines += child.communicate()[0].decode().splitlines()
        partial_files = [*index_directory.glob("*-journal"), *index_directory.glob(".*.part")]
        interrupted_write_count += bool(partial_files)
        fault_count += child.returncode > 0 or not is_consistent(
            index_directory, log_lines, expected
        )
        kill_count += child.returncode != 0
        if not child.returncode:
            fault_count += (
                len(read_frames_by_path(index_directory)) != len(expected) - DIRECTORY_COUNT
            )
            finished_count, log_lines = finished_count + 1, []
            shutil.rmtree(index_directory)
    print(f"{fault_count} of {kill_count} kills lost or duplicated data.")
    print(f"{interrupted_write_count} interrupted a write; {finished_count} indexes were finished.")


if __name__ == "__main__":
    if sys.argv[2:]:
        run_writer(*map(Path, sys.argv[1:]))
    else:
        with tempfile.TemporaryDirectory() as directory:
            main(Path(sys.argv[1]), Path(directory).resolve())
