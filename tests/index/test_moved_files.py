"""Files that are moved, and then indexed with a different channel mode."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import speechseq
from speechseq.index.writer import IndexWriter
from tests.support.audio import LIGHTHOUSE, load_speech, make_noise, save_audio, stack_channels


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An index of the mix of `rec/call.wav`, with a transcript and a mark on channel 1's speech."""
    monkeypatch.chdir(tmp_path)
    call = stack_channels(np.r_[make_noise(9), load_speech("market")], load_speech("storm"))
    path = save_audio("rec/call.wav", call).resolve()
    Path("typed").mkdir()
    segment = speechseq.Segment(start=1, end=2, channel=0, language="en", text="zentrivo", words=[])
    speechseq.Transcript(Path(), 7, [segment]).save("typed/call.json")
    index = speechseq.Index("index", threads=1)
    assert index.add("rec", channels="mix", transcripts="typed").n_imported == 1
    index.mark("lighthouse", speechseq.Hit(path, 0, 4.55, 5.2, 1))
    return index


def get_directories(items):
    return [item.path.parent.name for item in items]


def list_indexed_directories(index):
    return [path.parent.name for path in index.info().files]


@pytest.mark.parametrize("is_renamed", [True, False])
@pytest.mark.parametrize("argument", ["new", "."])
def test_moved_file_vacates_old_path_and_keeps_marks_and_transcript(index, is_renamed, argument):
    if is_renamed:
        Path("rec").rename("new")
    else:  # as between two disks, so that only the digest identifies the file
        shutil.copytree("rec", "new", copy_function=shutil.copyfile)
        shutil.rmtree("rec")
    report = index.add(argument)
    assert (report.n_done, report.n_missing, report.failures, report.doubts) == (1, 0, [], [])
    assert list_indexed_directories(index) == ["new"]
    assert set(get_directories(index.search(LIGHTHOUSE))) == {"new"}
    assert [(mark.path.parent.name, mark.channel) for mark in index.marks()] == [("new", 1)]
    assert get_directories(index.search_text("zentrivo", by_sound=False)) == ["new"]


def test_moved_file_vacates_old_path_when_linked_to_indexed_copy(index):
    index.add(shutil.copytree("rec", "copy"))
    assert list_indexed_directories(index) == ["copy", "rec"]
    Path("rec").rename("z")
    index.add(Path("z/call.wav").rename("z/renamed.wav"))
    assert list_indexed_directories(index) == ["copy", "z"]
    assert [mark.channel for mark in index.marks()] == [1]


def test_old_path_stays_until_moved_file_is_committed(index, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("rec").rename("new")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(IndexWriter, "add_recording", interrupt)
        index.add("new")
    assert list_indexed_directories(index) == get_directories(index.marks()) == ["rec"]
    index.add("new")
    assert list_indexed_directories(index) == get_directories(index.marks()) == ["new"]


def test_swapped_files_keep_both_paths(index):
    index.add(save_audio("rec/other.wav", load_speech("garden")), channels="mix")
    for source, target in [("call", "spare"), ("other", "call"), ("spare", "other")]:
        Path(f"rec/{source}.wav").rename(f"rec/{target}.wav")
    report = index.add("rec")
    assert (report.n_done, report.failures, report.replaced) == (2, [], [])
    assert list_indexed_directories(index) == ["rec", "rec"]
    assert [(mark.path.name, mark.channel) for mark in index.marks()] == [("other.wav", 1)]
