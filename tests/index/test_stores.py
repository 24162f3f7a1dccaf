"""Schema versions, migrations, and the maintenance that covers every store."""

import errno
import io
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import speechseq
from speechseq.errors import ErrorCode, IndexAccessError
from speechseq.filesystem import change_detection
from speechseq.index import layout, stores
from speechseq.index.catalog_schema import CATALOG_SCHEMA
from speechseq.index.database import Database
from speechseq.index.judgments import JUDGMENT_SCHEMA, find_clip_term
from speechseq.index.lifecycle import open_writer
from speechseq.index.provenance import SCHEMA_VERSION, TRAINING_FILES, read_model_settings
from speechseq.index.schema import Schema
from speechseq.index.transcript_source import Origin, TranscriptSource
from speechseq.index.transcripts import TRANSCRIPT_SCHEMA

TESTS = Path(__file__).parents[1]
SCHEMAS = {
    "catalogue.sqlite": CATALOG_SCHEMA,
    "words.sqlite": TRANSCRIPT_SCHEMA,
    "marks.sqlite": JUDGMENT_SCHEMA,
}


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The index that release 0.3.0 wrote, beside its recordings."""
    for name in ("index", "corpus", "card"):
        shutil.copytree(TESTS / "releases/0.3.0" / name, tmp_path / name)
    shutil.copyfile(TESTS / "indexes/model.safetensors", tmp_path / "index/model.safetensors")
    monkeypatch.chdir(tmp_path)
    return speechseq.Index("index", threads=1)


def execute_sql(path, query, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(query, values).fetchall()


def describe_schema(path):
    objects = execute_sql(path, "SELECT type, name FROM sqlite_master")
    columns = {
        item: execute_sql(path, "SELECT * FROM pragma_table_info(?)", item[1]) for item in objects
    }
    return execute_sql(path, "PRAGMA user_version"), columns


@pytest.mark.parametrize(("version", "expected"), [(2, "ab"), (3, "b"), (4, "")])
def test_schema_applies_pending_migrations_in_order(version, expected):
    schema = Schema(first_version=2, migrations=[lambda c: c.append("a"), lambda c: c.append("b")])
    schema.migrate(content := [], version)
    assert ("".join(content), schema.version) == (expected, 4)


def test_migrated_files_have_schema_of_new_files(index):
    with open_writer(index.folder):
        pass
    for name, schema in SCHEMAS.items():
        Database(Path(name), schema, create=True).close()
        assert describe_schema(index.folder / name) == describe_schema(name)
    assert index.info().format == 3


def test_read_only_old_index_is_searched_without_changes(index, monkeypatch):
    execute_sql("index/words.sqlite", "DROP TABLE letters")
    monkeypatch.setattr(os, "access", lambda *_: False)
    contents = {name: Path("index", name).read_bytes() for name in SCHEMAS}
    assert index.search_text("until the rain")[0].path.name == "storm.opus"
    assert len(index.marks("lighthouse")) == 2
    assert find_clip_term(index.store, "0" * 32) is None
    assert {name: Path("index", name).read_bytes() for name in SCHEMAS} == contents


@pytest.mark.parametrize("name", SCHEMAS)
def test_newer_version_of_one_store_is_refused(index, name):
    execute_sql(f"index/{name}", f"PRAGMA user_version = {SCHEMAS[name].version + 1}")
    with pytest.raises(IndexAccessError, match=f"{name}: has format .* upgrade speechseq"):
        index.check()


def test_model_settings_are_migrated_and_versioned(index):
    assert read_model_settings(index.store)[TRAINING_FILES] is None
    index.store.weights.metadata[SCHEMA_VERSION] = 99
    with pytest.raises(IndexAccessError, match=r"model\.safetensors: has format 99"):
        read_model_settings(index.store)


def test_check_reports_corrupt_judgments(index):
    Path("index/marks.sqlite").write_bytes(bytes(range(256)) * 32)
    assert [path.name for path in index.check()] == ["marks.sqlite"]


def test_added_store_takes_part_in_check_repair_and_removal(index, monkeypatch):
    class VoiceManager:
        schema = Schema()
        is_corrupt, is_locked = True, True

        def check(self, _):
            return [Path("voices")] if self.is_corrupt else []

        def repair(self, _):
            self.is_corrupt = False

        def erase(self, _):
            return not self.is_locked

        def synchronize(self, _):
            pass

    monkeypatch.setattr(stores, "STORES", [*stores.STORES, voices := VoiceManager()])
    assert index.check() == [Path("voices")]
    index.remove("corpus/storm.opus")
    assert (index.check(), index.info().is_removal_pending) == ([], True)
    voices.is_locked = False
    with open_writer(index.folder):
        assert not index.info().is_removal_pending


@pytest.mark.parametrize("has_stored_conflict", [True, False])
def test_stored_conflict_is_refused_after_rewording(index, monkeypatch, has_stored_conflict):
    # The file becomes the only one of its directory, so only the stored failure can refuse it.
    catalog, path = "index/catalogue.sqlite", os.fsencode(Path("card/1.opus").resolve())
    execute_sql(catalog, "DELETE FROM facts WHERE name = 'home'")
    query = "UPDATE files SET path = ?, folder_id = '', modified_ns = 0 WHERE path = ?"
    execute_sql(catalog, query, path, b"/archive/card/1.opus")
    if has_stored_conflict:
        execute_sql(
            catalog, "UPDATE failures SET path = ? WHERE path = ?", path, b"/archive/card/1.opus"
        )
    monkeypatch.setattr(change_detection, "CONFLICT_MESSAGE", "reworded")
    for _ in range(2):  # the second run reads the failure that the first one stored
        causes = [error.cause for error in index.add("card/1.opus").failures]
        assert causes == (["reworded"] if has_stored_conflict else [])


def test_lost_data_message_is_migrated_to_code(index):
    message = "its part of the index was damaged; index it again"
    execute_sql("index/catalogue.sqlite", "INSERT INTO failures VALUES (?, ?)", b"/a.wav", message)
    assert index.store.catalog.find_failed_paths(ErrorCode.DATA_LOST) == {"/a.wav"}
    assert execute_sql(
        "index/catalogue.sqlite", "SELECT DISTINCT code FROM failures ORDER BY 1"
    ) == [
        (None,),
        ("conflicting_file",),
        ("data_lost",),
    ]


@pytest.mark.parametrize(
    ("text", "origin", "recognized_text"),
    [
        ("own 1a 2b", Origin.USER_FILE, "own 1a 2b 9f auto"),
        ("output 1a 2b", Origin.UNEDITED_OUTPUT, "output 1a 2b 9f auto"),
        ("3c mix interrupted", Origin.RECOGNIZER, "9f auto"),
        ("", Origin.RECOGNIZER, "9f auto"),
    ],
)
def test_transcript_source_keeps_stored_form(text, origin, recognized_text):
    source = TranscriptSource.from_text(text)
    assert (source.origin, source.to_text()) == (origin, text)
    assert source.add_fingerprint("9f auto").to_text() == recognized_text


def test_row_types_match_released_shard(index):
    (shard,) = Path("index/shards").iterdir()
    assert np.load(shard / "stretches.npy").dtype == layout.SEGMENT_ROW
    assert np.load(shard / "exact.npy").dtype == layout.EXACT_ROW


@pytest.mark.parametrize("name", ["frames.npy", "stretches.npy", "exact.npy", "vectors.faiss"])
def test_full_disk_error_names_shard_file(index, monkeypatch, name):
    class FullFile(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    def open_file(path, mode="r", *args, **kwargs):
        is_full = (path.name, mode) == (name, "wb")
        return FullFile() if is_full else open_path(path, mode, *args, **kwargs)

    open_path = Path.open
    monkeypatch.setattr(Path, "open", open_file)
    with pytest.raises(OSError, match=f"No space.*{name}"), open_writer(index.folder) as writer:
        writer.rewrite_shards(writer.catalog.list_shards())


def test_removal_reports_unreadable_directory(index, monkeypatch):
    def scan_directory(path):
        if str(path).endswith("private"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    scandir = os.scandir
    Path("corpus/private").mkdir()
    monkeypatch.setattr(os, "scandir", scan_directory)
    failures = index.remove("corpus").failures
    assert [(error.path.name, error.cause) for error in failures] == [
        ("private", "permission denied")
    ]


def test_removal_accepts_emptied_directory(index):
    index.add("corpus/storm.opus")
    for path in Path("corpus").iterdir():
        path.unlink()
    removal = index.remove("corpus")
    assert (removal.failures, "storm.opus" in {path.name for path in removal.removed}) == ([], True)
