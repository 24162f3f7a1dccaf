"""The part of a `--work` directory that training owns.

The user may name any directory, so training writes and deletes only inside one subdirectory,
which a marker file identifies as its own.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from speechseq.errors import InputError
from speechseq.filesystem.paths import path_exists

TRAINING_DIRECTORY_NAME = "speechseq-training"
MARKER_NAME = ".created-by-speechseq"


def create_training_directory(work_directory: Path) -> Path:
    """Return the subdirectory of `work_directory` for caches and checkpoints, creating both.

    Raises `InputError` if the subdirectory already has files but no marker.
    """
    directory = work_directory / TRAINING_DIRECTORY_NAME
    directory.mkdir(parents=True, exist_ok=True)
    if not path_exists(directory / MARKER_NAME):
        if any(directory.iterdir()):
            cause = "has files that speechseq did not create; pass another directory to --work"
            raise InputError(directory, cause)
        (directory / MARKER_NAME).touch()
    return directory


def delete_training_runs(directory: Path, pattern: str) -> None:
    """Delete the subdirectories of a training `directory` whose names match the glob `pattern`.

    `directory`, and then the work directory around it, are deleted too if nothing else is in them.
    """
    for run_directory in directory.glob(pattern):
        shutil.rmtree(run_directory, ignore_errors=True)
    with suppress(OSError):
        if [path.name for path in directory.iterdir()] == [MARKER_NAME]:
            (directory / MARKER_NAME).unlink()
            directory.rmdir()
            directory.parent.rmdir()
