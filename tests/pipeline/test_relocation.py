"""The journal's file format, and the cost of relocating outputs of identical recordings."""

import json
from pathlib import Path

import pytest

from speechseq.core.transcript import Transcript
from speechseq.filesystem.scanning import find_recordings
from speechseq.pipeline.output import relocation
from speechseq.pipeline.output.directory import OutputDirectory
from speechseq.pipeline.output.journal import JournalEntry
from speechseq.pipeline.output.policy import OutputPolicy

JOURNAL = Path(__file__).parents[1] / "releases/0.3.0/transcripts/.speechseq-outputs"


@pytest.mark.parametrize("prefix", ["", "moved "])
def test_journal_entry_round_trips_released_line(prefix):
    values = json.loads(JOURNAL.read_text().split("\n")[1])
    job, values[2] = values[2], prefix + values[2]
    entry = JournalEntry.from_list(values)
    assert (entry.file_name, entry.size, entry.job) == ("storm.opus", 18193, job)
    assert (entry.has_old_path, entry.to_list()) == (bool(prefix), values)


def update_outputs():
    """Write the missing or outdated outputs, and return their count."""
    directory = OutputDirectory(Path("out"), ["txt"], OutputPolicy("transcribe"))
    recordings = find_recordings([Path("audio")], pytest.fail)
    pending = [
        plan.recording
        for plan in directory.plan_outputs(dict.fromkeys(recordings, "job"))
        if plan.needs_update
    ]
    for recording in pending:
        directory.write_result(
            recording.with_digest(), Transcript(recording.path, 1, []), "job", None
        )
    return len(pending)


@pytest.mark.parametrize("change", ["none", "move", "copy"])
def test_identical_copies_need_linear_number_of_checks(tmp_path, monkeypatch, change):
    def count_check(path):
        checked_paths.append(path)
        return may_be_file(path)

    monkeypatch.chdir(tmp_path)
    copy_count, checked_paths, may_be_file = 80, [], relocation.may_be_file
    Path("audio/a").mkdir(parents=True)
    for index in range(copy_count):
        Path(f"audio/a/{index}.wav").write_bytes(b"identical")
    assert update_outputs() == copy_count
    if change != "none":
        getattr(Path("audio/a"), change)("audio/b")
    monkeypatch.setattr(relocation, "may_be_file", count_check)
    assert update_outputs() == 0
    expected = {path.relative_to("audio").with_suffix(".txt") for path in Path().rglob("*.wav")}
    assert {path.relative_to("out") for path in Path().rglob("*.txt")} == expected
    assert len(checked_paths) < 30 * copy_count
