import shutil

import pytest

from speechseq.errors import InputError
from speechseq.training.data.corpus import prepare_clips
from speechseq.training.work_directory import TRAINING_DIRECTORY_NAME, create_training_directory
from tests.support.audio import LIGHTHOUSE


def write_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("user data")
    return path


@pytest.fixture
def manifest(tmp_path):
    shutil.copy(LIGHTHOUSE, tmp_path)
    (tmp_path / "text.tsv").write_text(f"path\ttext\n{LIGHTHOUSE.name}\tlighthouse")
    return tmp_path / "text.tsv"


def test_clip_cache_does_not_overwrite_user_files(manifest, tmp_path):
    user_file = write_user_file(tmp_path / "work/clips/foreign/lighthouse.npy")
    (clip,) = prepare_clips(manifest.parent, tmp_path / "work", is_english=False, process_count=1)
    assert clip.load_samples().any()
    assert user_file.read_text() == "user data"


def test_default_work_directory_cleanup_keeps_user_files(manifest, tmp_path, cli):
    user_file = write_user_file(tmp_path / "model.work/recognizer-notes/notes.txt")
    result = cli("train", "recognizer", manifest, "-o", tmp_path / "model", code=1)
    assert "only 1 different utterances" in result.stderr
    assert list((tmp_path / "model.work").iterdir()) == [user_file.parent]
    assert user_file.read_text() == "user data"


def test_training_directory_without_marker_is_rejected(tmp_path):
    user_file = write_user_file(tmp_path / TRAINING_DIRECTORY_NAME / "notes.txt")
    with pytest.raises(InputError, match="did not create"):
        create_training_directory(tmp_path)
    assert list(user_file.parent.iterdir()) == [user_file]
