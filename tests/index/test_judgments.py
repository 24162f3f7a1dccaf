"""Term management, and relocation of marks after an edit or a change of channel mode."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import speechseq
from speechseq.core.timing import to_samples, to_seconds
from speechseq.index.judgment_relocation import JudgmentRelocator
from speechseq.index.judgments import TermExistsError, delete_term, rename_term
from speechseq.index.lifecycle import open_writer
from tests.support.audio import load_speech, make_noise, save_audio, stack_channels

START_S, END_S = 4.55, 5.2  # "lighthouse" in "storm"


@pytest.fixture
def index(tmp_path):
    return speechseq.Index(tmp_path / "index", threads=1)


def add_mark(index, term, path, *, channel=0, offset_s=0.0, is_right=True):
    hit = speechseq.Hit(path, channel, START_S + offset_s, END_S + offset_s, 1)
    index.mark(term, hit, is_right)


def get_judgments(index, term=None):
    return [(mark.term, mark.channel, mark.is_right) for mark in index.marks(term)]


def get_lost_marks(report):
    return [diagnostic.cause for diagnostic in report.doubts if diagnostic.kind == "marks"]


def test_terms_compare_without_case_and_unicode_form(index, tmp_path):
    index.add(path := save_audio(tmp_path / "a.wav", load_speech("storm")))
    add_mark(index, "Große Café", path)
    add_mark(index, "GROSSE  cafe\u0301", path, offset_s=-2)
    assert get_judgments(index, "große café") == [("Große Café", 0, True)] * 2
    # Earlier versions stored each spelling as a term of its own.
    with closing(sqlite3.connect(index.folder / "marks.sqlite")) as database, database:
        database.execute(
            "INSERT INTO marks SELECT 'große café', path, digest, duration_s, channel, start, "
            "finish, 0 FROM marks WHERE rowid = 1"
        )
    assert get_judgments(index) == [("Große Café", 0, True), ("Große Café", 0, False)]
    add_mark(index, "große café", path, is_right=None)
    assert get_judgments(index) == [("Große Café", 0, True)]


def test_merge_keeps_newer_mark_and_delete_erases_term(index, tmp_path):
    index.add(path := save_audio(tmp_path / "a.wav", load_speech("storm")))
    add_mark(index, "beacon", path)
    add_mark(index, "tower", path, is_right=False)
    rename_term(index.store, "beacon", "Beacon")
    with pytest.raises(TermExistsError):
        rename_term(index.store, "beacon", "TOWER")
    assert get_judgments(index) == [("Beacon", 0, True), ("tower", 0, False)]
    rename_term(index.store, "beacon", "TOWER", merge=True)
    assert get_judgments(index) == [("tower", 0, False)]
    delete_term(index.store, "Tower")
    assert index.marks() == []
    assert b"tower" not in (index.folder / "marks.sqlite").read_bytes()


@pytest.mark.parametrize("cut_s", [1.234, 7.02, 11.5])
def test_mark_follows_trimmed_recording(index, tmp_path, cut_s):
    samples, offset_s = (
        np.r_[load_speech("harbour"), load_speech("storm")],
        to_seconds(len(load_speech("harbour"))),
    )
    index.add(path := save_audio(tmp_path / "a.wav", samples))
    add_mark(index, "lighthouse", path, offset_s=offset_s)
    save_audio(path, samples[to_samples(cut_s) :] / 2)
    assert get_lost_marks(index.add(path)) == []
    (mark,) = index.marks()
    expected = np.array([START_S, END_S]) + offset_s - cut_s
    assert [mark.start, mark.end] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("is_same_duration", [False, True])
def test_mark_of_deleted_audio_is_reported_and_restorable(index, tmp_path, cli, is_same_duration):
    original = np.r_[
        load_speech("storm"), load_speech("harbour")
    ]  # both have the word, in one voice
    index.add(path := save_audio(tmp_path / "a.wav", original))
    add_mark(index, "lighthouse", path)
    save_audio(
        path,
        np.r_[
            load_speech("harbour"), np.zeros(len(load_speech("storm")) if is_same_duration else 0)
        ],
    )
    output = cli("index", path, "-i", index.folder).stderr
    assert 'a.wav: "lighthouse", marked right at 0:04.55' in output
    assert index.marks() == []
    index.add(save_audio(path, original))
    assert [mark.start for mark in index.marks()] == [START_S]


def test_marks_follow_channels_into_and_out_of_mix(index, tmp_path):
    call = stack_channels(np.r_[make_noise(9), load_speech("market")], load_speech("storm"))
    index.add(path := save_audio(tmp_path / "call.wav", call))
    add_mark(index, "before", path, channel=1)
    add_mark(index, "before", path, channel=0, is_right=False)
    assert get_lost_marks(index.add(path, channels="mix")) == []
    add_mark(index, "during", path)
    assert get_judgments(index) == [("before", 0, True), ("during", 0, True)]
    index.add(path, channels="separate")
    assert get_judgments(index) == [("before", 1, True), ("before", 0, False), ("during", 1, True)]


def test_marks_are_relocated_after_kill_that_follows_commit(index, tmp_path, monkeypatch):
    def copy_committed_index(relocator):
        shutil.copytree(index.folder, tmp_path / "killed")
        monkeypatch.undo()
        return relocator.relocate_marks()

    offset_s = to_seconds(len(load_speech("harbour")))
    index.add(
        path := save_audio(tmp_path / "a.wav", np.r_[load_speech("harbour"), load_speech("storm")])
    )
    add_mark(index, "kept", path, offset_s=offset_s)
    add_mark(index, "deleted", path, offset_s=-3)
    save_audio(path, load_speech("storm"))
    monkeypatch.setattr(JudgmentRelocator, "relocate_marks", copy_committed_index)
    expected_lost = get_lost_marks(index.add(path))
    killed_index = speechseq.Index(tmp_path / "killed", threads=1)
    with open_writer(killed_index.folder):  # a writer without a report leaves the lost marks listed
        assert killed_index.marks() == index.marks()
    assert [mark.start for mark in killed_index.marks()] == pytest.approx([START_S], abs=0.05)
    assert len(expected_lost) == 1
    assert get_lost_marks(killed_index.add(path)) == expected_lost
    assert get_lost_marks(killed_index.add(path)) == []
