"""Repair of corrupt indexes, rejection of incompatible ones, and reading of earlier formats."""

import math
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

import speechseq
from speechseq.errors import IndexAccessError, SpeechseqError
from speechseq.index.catalog_schema import CATALOG_SCHEMA
from speechseq.index.lifecycle import open_writer
from speechseq.models import checkpoint
from tests.support.audio import LIGHTHOUSE, LIGHTHOUSE_RECORDINGS, find_matching_recordings

FIXTURES = Path(__file__).parents[1] / "indexes"


def flip_bits(path):
    content = bytearray(path.read_bytes())
    offset = 4096 * 3 if path.suffix == ".sqlite" else len(content) * 9 // 10
    content[offset : offset + 8] = bytes(byte ^ 0x55 for byte in content[offset : offset + 8])
    path.write_bytes(content)


def truncate_file(path):
    os.truncate(path, path.stat().st_size * 9 // 10)


@pytest.fixture
def index(workspace, monkeypatch):
    """An index with one shard, whose recordings are in path order, even on a slow machine."""
    monkeypatch.setattr("speechseq.index.writer.COMMIT_INTERVAL_S", math.inf)
    index = speechseq.Index(threads=1)
    index.add("corpus")
    return index


@pytest.mark.parametrize("corrupt_file", [flip_bits, truncate_file, Path.unlink])
@pytest.mark.parametrize(
    ("filename", "reindexed_counts"),
    [
        ("frames.npy", [1]),
        ("stretches.npy", [1, 2]),
        ("vectors.faiss", [0]),
        ("exact.npy", [0]),
        ("catalogue.sqlite", [0]),
        ("model.safetensors", [0]),
    ],
)
def test_check_names_corrupt_file_and_only_lost_data_is_reindexed(
    index, cli, filename, reindexed_counts, corrupt_file
):
    expected_hits = index.search(LIGHTHOUSE, top=3)
    cli("info", "--check")
    corrupt_file(next(index.folder.rglob(filename)))
    assert filename in cli("info", "--check", code=1).stderr
    if (filename, corrupt_file) != ("catalogue.sqlite", flip_bits):
        assert "index again" in cli("search", LIGHTHOUSE, code=1).stderr
    is_shard_lost = reindexed_counts != [0] and corrupt_file is Path.unlink
    assert index.add("corpus").n_done in ([6] if is_shard_lost else reindexed_counts)
    cli("info", "--check")
    actual_hits = speechseq.Index().search(LIGHTHOUSE, top=3)
    assert [(hit.path, hit.start) for hit in actual_hits] == [
        (hit.path, hit.start) for hit in expected_hits
    ]


def test_shard_rewrite_does_not_propagate_corruption(index):
    flip_bits(next(index.folder.rglob("frames.npy")))
    index.remove("corpus/garden.opus")
    (failure,) = index.info().failures
    assert (failure.path.stem, index.check()) == ("storm", [])
    index.add("corpus")
    assert find_matching_recordings(index) == LIGHTHOUSE_RECORDINGS


@pytest.mark.parametrize("page", range(3, 17, 2))
def test_corrupt_catalog_never_overwrites_backup(index, page):
    with (index.folder / "catalogue.sqlite").open("rb+") as file:
        file.seek(4096 * page)
        file.write(bytes(4096))
    with suppress(IndexAccessError):
        index.add("queries/village.opus")
    assert index.check()
    index.add("queries/village.opus")
    assert len(index.info().files) == 7


def test_backup_is_valid_after_kill_following_merge(index):
    for name in ("village", "umbrella"):
        index.add(f"queries/{name}.opus")
    with open_writer(index.folder) as writer:
        writer.rewrite_shards(writer.catalog.list_shards())
        killed_index = speechseq.Index(shutil.copytree(index.folder, "killed"))
    (killed_index.folder / "catalogue.sqlite").unlink()
    assert killed_index.add("corpus").n_unchanged == 6


def test_newer_format_is_rejected(index):
    with closing(sqlite3.connect(index.folder / "catalogue.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    for operation in (index.add, index.search, index.remove, lambda _: index.check()):
        with pytest.raises(IndexAccessError, match="has format 99"):
            operation(LIGHTHOUSE)


def test_index_of_different_encoder_is_rejected(index):
    path = index.folder / "model.safetensors"
    revision = checkpoint.SEARCH_ENCODER.revision[:7].encode()
    path.write_bytes(path.read_bytes().replace(revision, b"1234567", 1))
    for operation in (index.add, index.search):
        with pytest.raises(SpeechseqError, match=r"made for the encoder .*@1234567"):
            operation(LIGHTHOUSE)


@pytest.fixture(params=range(1, CATALOG_SCHEMA.version))
def legacy_index(request, workspace):
    shutil.copytree(FIXTURES / f"format-{request.param}", "old/index")
    shutil.copy(FIXTURES / "model.safetensors", "old/index")
    return speechseq.Index("old/index")


def test_earlier_format_is_searchable_and_writable(legacy_index):
    (hit,) = legacy_index.search(LIGHTHOUSE, top=None)
    assert (hit.path.name, hit.start, hit.end) == ("storm.opus", 4.52, 5.24)
    assert hit.score == pytest.approx(0.595, abs=0.02)
    assert not legacy_index.check()
    for path in Path("corpus").iterdir():
        os.utime(path, (1_700_000_000,) * 2)
    report = legacy_index.add("corpus")
    assert (report.n_moved, report.n_done, len(legacy_index.info().files)) == (3, 3, 6)
    legacy_index.remove("corpus/school.opus")
    assert find_matching_recordings(legacy_index) == LIGHTHOUSE_RECORDINGS


def test_earlier_format_is_searchable_on_read_only_disk(legacy_index, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    original_bytes = (legacy_index.folder / "catalogue.sqlite").read_bytes()
    assert find_matching_recordings(legacy_index) == {"storm"}
    assert (legacy_index.folder / "catalogue.sqlite").read_bytes() == original_bytes
