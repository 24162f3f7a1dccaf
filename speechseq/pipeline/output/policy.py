"""The policy that decides which existing files a command may replace; see docs/outputs.md."""

import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from speechseq.errors import STANDARD_OUTPUT, OutputConflictError, name_os_errors
from speechseq.filesystem.atomic import replace_atomically
from speechseq.filesystem.paths import is_directory, is_file, path_exists, stat_or_none
from speechseq.filesystem.scanning import is_media_filename
from speechseq.hashing import compute_file_digest
from speechseq.pipeline.output.journal import JOURNAL_NAME, OutputJournal
from speechseq.pipeline.output.protected_files import contains_audio, find_owning_index

# These lead to a regular file if the shell has redirected the descriptor to one.
DESCRIPTOR_PATH = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")


@dataclass(frozen=True)
class OutputPolicy:
    """A file is replaced only if it is an unedited output of `command`, or with `overwrite`.

    `inputs`, recordings and the files of an index are protected: they are never replaced.
    """

    command: str = ""  # if empty, outputs are not recorded in the journal
    inputs: Sequence[Path] = ()  # "-" is standard input
    overwrite: bool = False

    def is_input(self, path: Path) -> bool:
        return not self._input_identities.isdisjoint(_identify_file(path))

    def check_unprotected(self, path: Path) -> None:
        """Raise `OutputConflictError` if `path`, or the file that it links to, is protected."""
        real_path = Path(os.path.realpath(path))
        check_outside_index(path)
        if is_media_filename(path.name) or is_media_filename(real_path.name):
            cause = "has the extension of a recording"
        elif real_path.name == JOURNAL_NAME:
            cause = "is the journal of the outputs in its directory"
        elif not is_file(path):
            return
        elif self.is_input(path):
            cause = "is an input of this command"
        elif not self._is_unedited_output(path) and contains_audio(path):
            cause = "is a recording"
        else:
            return
        raise OutputConflictError(path, f"{cause}, so it is never written; choose another output")

    def check_new_recording(self, path: Path) -> None:
        """Raise `OutputConflictError` unless a recording may be created at the unused `path`."""
        check_outside_index(path)

    def check_output(self, path: Path) -> None:
        """Raise unless the file `path` may be written. Call it before any slow work."""
        self._check_replaceable(path)
        if not _is_stream(path):
            directory = next(filter(path_exists, Path(os.path.realpath(path)).parents))
            try:
                tempfile.TemporaryFile(dir=directory).close()
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from error

    @contextmanager
    def stage_output(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path, which replaces `path` if the policy still allows that on exit."""
        if _is_stream(path):
            with self.open_output(path) as stream, tempfile.TemporaryDirectory() as directory:
                yield (temporary_path := Path(directory, "output"))
                with temporary_path.open("rb") as file:
                    shutil.copyfileobj(file, stream)
            return
        self._check_replaceable(path)
        with replace_atomically(path) as temporary_path:
            yield temporary_path
            self._check_replaceable(path)
            if self.command:
                real_path = path.resolve()
                # In a shared directory the journal may be another user's. Without an entry, the
                # next run asks for --overwrite, so no data is lost.
                with suppress(PermissionError):
                    journal = OutputJournal(real_path.with_name(JOURNAL_NAME))
                    journal.record_output(
                        real_path.name, compute_file_digest(temporary_path), self.command
                    )

    @contextmanager
    def open_output(self, path: Path | None) -> Iterator[BinaryIO]:
        """Like `stage_output`, but yield an open file. None is standard output."""
        if path is None:
            with name_os_errors(STANDARD_OUTPUT):
                yield sys.stdout.buffer
                sys.stdout.buffer.flush()
        elif _is_stream(path):
            self._check_replaceable(path)
            with name_os_errors(path), path.open("ab") as file:  # "wb" would defeat the shell's >>
                yield file
        else:
            with self.stage_output(path) as temporary_path, temporary_path.open("wb") as file:
                yield file

    def _check_replaceable(self, path: Path) -> None:
        if is_directory(path):
            raise OutputConflictError(path, "is a directory; the output must be a file")
        self.check_unprotected(path)
        status = stat_or_none(path)
        if not status or not status.st_size or self.overwrite or _is_stream(path):
            return
        if not self._is_unedited_output(path):
            raise OutputConflictError(path, self.describe_conflict())

    def _is_unedited_output(self, path: Path) -> bool:
        real_path = path.resolve()
        try:
            journal = OutputJournal(real_path.with_name(JOURNAL_NAME))
        except PermissionError:  # another user's, as in `stage_output`
            return False
        digests = journal.get_digests(real_path.name, self.command)
        return bool(digests) and compute_file_digest(path) in digests

    def describe_conflict(self) -> str:
        return f"exists, and is not an unedited output of `{self.command}`; --overwrite replaces it"

    @cached_property
    def _input_identities(self) -> set[object]:
        identities: set[object] = set()
        for path in self.inputs:
            with suppress(OSError):  # an unreadable input fails when it is read
                identities.update(_identify_file(Path("/dev/stdin") if str(path) == "-" else path))
        return identities


# For the Python API, whose callers name the file to replace.
OVERWRITE_POLICY = OutputPolicy(overwrite=True)


def check_outside_index(path: Path) -> None:
    """Raise `OutputConflictError` if an index reserves the file or directory `path`."""
    for candidate in (os.path.realpath(path), os.path.abspath(path)):  # noqa: PTH100
        if index_directory := find_owning_index(Path(candidate)):
            cause = f"belongs to the index {index_directory}, so it is never written"
            raise OutputConflictError(path, f"{cause}; choose another output")


def _identify_file(path: Path) -> list[object]:
    """Return the inode (shared by hard links) and the real path (stable across replacement)."""
    status = stat_or_none(path)
    return [(status.st_dev, status.st_ino), os.path.realpath(path)] if status else []


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a device or a file descriptor, which is written in place."""
    status = stat_or_none(path)
    is_special = status is not None and not stat.S_ISREG(status.st_mode)
    return is_special or bool(DESCRIPTOR_PATH.fullmatch(str(path)))
