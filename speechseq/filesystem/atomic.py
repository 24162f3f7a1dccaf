"""Atomic writes: a file is written under a temporary name, flushed, and then renamed."""

import gc
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from speechseq.errors import name_os_errors
from speechseq.filesystem.paths import is_file, path_exists

TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 32}.part"  # a glob for the files that a crash leaves


@contextmanager
def replace_atomically(path: Path, temporary_name: str | None = None) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block raises no exception."""
    real_path = path.resolve()
    real_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = real_path.with_name(temporary_name or f".{uuid.uuid4().hex}.part")
    try:
        with name_os_errors(path, temporary_path):
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(OSError):  # keep the permissions that the user has set
                shutil.copymode(real_path, temporary_path)
            try:
                temporary_path.replace(real_path)
            except PermissionError:
                # Windows cannot replace an open file, such as a database that failed to load.
                gc.collect()
                temporary_path.replace(real_path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def open_atomically(path: Path, temporary_name: str | None = None) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` on success. Write directly to a pipe or device."""
    if path_exists(path) and not is_file(path):
        with name_os_errors(path), path.open("wb") as file:
            yield file
    else:
        with (
            replace_atomically(path, temporary_name) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            yield file


def write_atomically(path: Path, content: bytes, temporary_name: str | None = None) -> None:
    with open_atomically(path, temporary_name) as file:
        file.write(content)


def fsync_directory(directory: Path) -> None:
    """Make new entries of `directory` survive a power failure, where the system supports it."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
