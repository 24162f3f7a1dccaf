"""Incremental updates of an index whose files are edited, moved, deleted and removed."""

import json
import os
import shutil
from pathlib import Path

import pytest

import speechseq
from speechseq.core.recording import Recording
from tests.support.audio import (
    DEMO,
    LIGHTHOUSE,
    LIGHTHOUSE_RECORDINGS,
    find_matching_recordings,
    load_speech,
    save_audio,
)


@pytest.fixture
def index(workspace):
    index = speechseq.Index("index")
    index.add("corpus")
    return index


def find_hit_directories(index):
    return {hit.path.parent.relative_to(Path.cwd()).as_posix() for hit in index.search(LIGHTHOUSE)}


def insert_card(*names, directory="card"):
    """Simulate swapping memory cards, whose files have equal names, sizes and mtimes."""
    Path(directory).mkdir(exist_ok=True)
    for path in Path(directory).iterdir():
        path.unlink()
    for number, name in enumerate(names):
        os.utime(save_audio(f"{directory}/REC{number}.wav", load_speech(name)[:90_000]), (0, 0))


def test_only_new_and_changed_files_are_decoded(index, decoded, cli):
    shutil.copyfile("queries/village.opus", "corpus/new.opus")
    shutil.copyfile("queries/umbrella.opus", "corpus/storm.opus")
    Path("corpus/letter.opus").touch()
    stderr = cli("index", "corpus", "-i", "index").stderr
    assert decoded == ["new", "storm"]
    assert "5 unchanged" in stderr
    assert stderr.endswith("results were replaced:\n  corpus/storm.opus\n")
    assert find_matching_recordings(index) == {"harbour", "letter"}


def test_edit_with_equal_size_and_mtime_is_detected(workspace):
    index, samples = speechseq.Index(), load_speech("storm").copy()
    os.utime(save_audio("a.wav", samples), (0, 0))
    index.add("a.wav")
    samples[70_000:86_000] = 0
    os.utime(save_audio("a.wav", samples), (0, 0))
    assert index.add("a.wav").replaced == [Path("a.wav")]
    assert find_matching_recordings(index) == set()


def test_corrupt_file_is_reported_again_without_decoding(workspace, decoded, cli):
    path = save_audio("a.flac", load_speech("storm"), "flac")
    path.write_bytes(path.read_bytes()[:50_000])
    decoded.clear()
    for _ in range(2):
        assert "a.flac: damaged at" in cli("index", path, code=1).stderr
    assert decoded == ["a"]


def test_renamed_directory_is_linked_without_hashing(index, monkeypatch):
    Path("corpus").rename("moved")
    monkeypatch.setattr(Recording, "with_digest", lambda _: pytest.fail("a file was read"))
    report = index.add("moved")
    assert (report.n_done, report.n_moved) == (0, 6)
    assert find_hit_directories(index) == {"moved"}


def test_copied_and_swapped_files_are_not_decoded(index, decoded):
    shutil.copytree("corpus", "copy", copy_function=shutil.copyfile)
    assert index.add("copy").n_moved == 6
    assert find_hit_directories(index) == {"corpus", "copy"}
    for old, new in [("storm", "spare"), ("garden", "storm"), ("spare", "garden")]:
        Path(f"copy/{old}.opus").rename(f"copy/{new}.opus")
    assert not index.add("copy").replaced
    assert find_matching_recordings(index, within="copy") == {"harbour", "letter", "garden"}
    assert not decoded


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_index_locates_corpus_moved_with_it(index, decoded, transfer):
    Path("disk").mkdir()
    transfer("index", "disk/index")
    transfer("corpus", "disk/corpus")
    moved = speechseq.Index("disk/index")
    assert find_hit_directories(moved) == {"disk/corpus"}
    assert find_matching_recordings(moved, within="disk/corpus") == LIGHTHOUSE_RECORDINGS
    assert moved.add("disk/corpus").n_unchanged == len(moved.info().files) == 6
    shutil.move("disk/index", "far/away/index")
    assert find_hit_directories(speechseq.Index("far/away/index")) == {"disk/corpus"}
    assert not decoded


def test_files_of_unmounted_disk_stay_indexed(index, cli):
    Path("corpus").rename("away")
    Path("corpus").mkdir()
    cli("index", "corpus", "-i", "index", code=1)
    assert "unplugged" in cli("remove", "--missing", "corpus", "-i", "index", code=1).stderr
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS
    index.add("queries")
    cli("remove", "--missing", ".", "-i", "index", code=1)
    assert len(index.info().missing) == 6


def test_deleted_file_stays_until_remove_missing(index, cli):
    Path("corpus/storm.opus").rename("storm.opus")
    assert "1 missing" in cli("index", "corpus", "-i", "index").stderr
    cli("remove", "--missing", "corpus", "-i", "index")
    assert find_matching_recordings(index) == {"harbour", "letter"}
    assert index.add("storm.opus").n_done == 1


def test_conflicting_card_requires_replace_option(workspace, cli):
    index = speechseq.Index()
    insert_card("storm", "garden")
    index.add("card")
    insert_card("market", "school", "letter")
    for _ in range(2):
        assert "another card" in cli("index", "card", code=1).stderr
        assert find_matching_recordings(index) == {"REC0"}
    index.add("card/REC2.wav")
    assert len(index.add("card").failures) == 2
    insert_card("storm", "garden")
    assert index.add("card").n_unchanged == 2
    assert not index.info().failures
    insert_card("market", "school")
    assert "card/REC0.wav" in cli("index", "card", "--replace").stderr
    assert "REC0" not in find_matching_recordings(index)


def test_new_card_is_accepted_after_previous_card_is_copied(workspace):
    index = speechseq.Index()
    insert_card("storm", "garden")
    index.add("card")
    index.add(shutil.copytree("card", "first"))
    insert_card("market", "school")
    report = index.add("card")
    assert (report.n_done, report.failures, report.replaced) == (2, [], [])
    assert index.search(LIGHTHOUSE)[0].path.parent.name == "first"


def test_single_file_card_conflict_is_detected_by_directory_id(workspace):
    index = speechseq.Index()
    insert_card("storm")
    index.add("card")
    Path("card").rename("drawer")
    insert_card("market")
    assert "another card" in index.add("card").failures[0].cause


def test_removed_file_is_erased_and_denylisted(index, decoded, cli):
    (shard,) = index.store.open_shards()
    recording_id = index.store.catalog.get_entry(os.path.realpath("corpus/storm.opus")).recording_id
    start_frame = shard.segments[shard.segments["recording"] == recording_id]["first"][0]
    traces = [b"storm", shard.frames[start_frame + 50].tobytes()]
    traces.append(
        shard.exact_vectors["vector"][shard.exact_vectors["id"] == start_frame * 4].tobytes()
    )

    def find_traces():
        content = b"".join(p.read_bytes() for p in Path("index").rglob("*") if p.is_file())
        return [trace in content for trace in traces]

    assert all(find_traces())
    for _ in range(2):
        cli("remove", "corpus/storm.opus", "-i", "index")
    assert not any(find_traces())
    shutil.copyfile("corpus/storm.opus", "corpus/renamed.opus")
    assert "2 removed earlier" in cli("index", "corpus", "-i", "index").stderr
    assert not decoded
    cli(*"run scan corpus segment embed save m.jsonl store -i index".split())
    assert find_matching_recordings(index) == {"harbour", "letter"}
    assert not any(find_traces())
    cli("index", "corpus/storm.opus", "--restore", "-i", "index")
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS


@pytest.mark.parametrize("scenario", ["edited", "moved", "not yet indexed"])
def test_removing_directory_denylists_all_its_files(workspace, scenario):
    index, path = speechseq.Index(), Path("gone/storm.opus")
    path.parent.mkdir()
    Path("corpus/garden.opus").rename("gone/garden.opus")
    Path("corpus/storm.opus").rename(path if scenario == "edited" else "storm.opus")
    index.add(*(["gone", "storm.opus"] if scenario == "moved" else ["gone"]))
    if scenario == "edited":
        path.write_bytes(path.read_bytes() + b"a tag")
    else:
        Path("storm.opus").rename(path)
    assert not index.remove("gone").failures
    assert index.add(Path("gone").rename("renamed")).n_removed == 2
    assert not index.info().files


def test_restoring_new_content_at_removed_path_keeps_old_content_denied(index, cli):
    index.remove("corpus/storm.opus")
    Path("corpus/storm.opus").rename("old.opus")
    shutil.copyfile("queries/village.opus", "corpus/storm.opus")
    assert "storm.opus: has changed" in cli("index", "corpus", "-i", "index").stderr
    report = index.add("corpus", restore=True)
    assert (report.n_done, index.add("old.opus").n_removed) == (1, 1)


def test_remove_rejects_empty_path(index, cli):
    cli("remove", "", "-i", "index", code=2)
    assert len(index.info().files) == 6


def test_copied_index_ignores_different_file_of_equal_size(workspace):
    insert_card("storm")
    speechseq.Index("index").add("card")
    save_audio("other/card/REC0.wav", load_speech("garden")[:90_000])
    copy = speechseq.Index(shutil.copytree("index", "other/index"))
    assert find_hit_directories(copy) == {"card"}
    copy.add("other/card")
    assert find_hit_directories(copy) == {"card", "other/card"}


def test_remove_reports_unknown_paths_and_remaining_copies(index, cli):
    index.add(shutil.copyfile("corpus/storm.opus", "copy.opus"))
    stderr = cli("remove", "corpus", "corp", "-i", "index", code=1).stderr
    assert "corp: is not in the index" in stderr
    assert "copy.opus: is a copy" in stderr
    assert [path.name for path in index.info().files] == ["copy.opus"]
    assert "no index here" in cli("remove", "corpus", "-i", "typo", code=1).stderr
    assert not Path("typo").exists()


def test_info_lists_failures_until_resolved(index, cli):
    Path("corpus/a.mp3").write_text("<html>")
    Path("corpus/b.mp3").touch()
    index.add("corpus", "typo.wav")
    assert "corpus/b.mp3: the file is empty" in cli("info", "-i", "index").stdout
    info = json.loads(cli("info", "-i", "index", "-f", "json").stdout)
    assert (info["files"], len(info["failures"])) == (6, 2)
    assert info["hours"] == pytest.approx(44.6 / 3600, rel=0.01)
    shutil.copyfile(DEMO / "queries/village.opus", "corpus/a.mp3"), Path("corpus/b.mp3").unlink()
    index.add("corpus")
    assert not index.info().failures


def test_exclude_and_in_options_filter_recordings(workspace, cli):
    Path("corpus/Old [1999]").mkdir()
    Path("corpus/storm.opus").rename("corpus/Old [1999]/storm.opus")
    index = speechseq.Index()
    cli("index", "corpus", "--exclude", "old [1999]/", "--exclude", "L*.OPUS", "--exclude", "tmp")
    assert find_matching_recordings(index) == {"harbour"}
    index.add("corpus")
    assert find_matching_recordings(index, within=["corpus/Old [1999]", "h*"]) == {
        "storm",
        "harbour",
    }
    assert "storm" not in cli("search", LIGHTHOUSE, "--in", "*er.opus").stdout
    assert "no recording" in cli("search", LIGHTHOUSE, "--in", "corp", code=2).stderr
