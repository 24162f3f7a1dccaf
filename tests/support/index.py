"""Helpers that inspect an index on disk."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

TRACED_MODULES = ("speechseq.index.", "speechseq.filesystem.atomic")
UNTRACED_FUNCTIONS = ("remap_ids",)  # called once for each inverted list, and changes no file


def read_indexed_frames(index):
    """Map each file's stem to its packed frames. Every live segment must have exactly one file."""
    reader, frames = index.store, {}
    for shard in reader.open_shards():
        for row in shard.segments[shard.is_live]:
            (entry,) = reader.catalog.list_recording_entries(int(row["recording"]))
            stem = Path(entry.real_path).stem
            segment_frames = shard.frames[row["first"] :][: row["n_frames"]]
            frames[stem] = frames.get(stem, b"") + segment_frames.tobytes()
    assert len(frames) == len(index.info().files)
    return frames


@contextmanager
def capture_snapshots(directory, get_label):
    """Copy `directory` after each source line that changes it, to simulate a kill at that line.

    Yields a growing list of (path of the copy, result of `get_label()` at that time).
    """
    snapshots, previous_state = [], None

    def trace_line(frame, event, argument):
        nonlocal previous_state
        if not frame.f_globals.get("__name__", "").startswith(TRACED_MODULES):
            return None
        if frame.f_code.co_name in UNTRACED_FUNCTIONS or frame.f_code.co_name[0] == "<":
            return None
        statuses = [(path, path.stat()) for path in directory.rglob("*")]
        state = [(path, status.st_size, status.st_mtime_ns) for path, status in statuses]
        if state and state != previous_state:
            previous_state = state
            snapshots.append((shutil.copytree(directory, f"copy{len(snapshots)}"), get_label()))
        return trace_line

    sys.settrace(trace_line)
    try:
        yield snapshots
    finally:
        sys.settrace(None)
