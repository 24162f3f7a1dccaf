"""Exceptions for errors that a user can fix. The command line prints each as one line."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path

STANDARD_OUTPUT = "standard output"  # the path of stdout in error messages


class ErrorCode(Enum):
    """Identifies a failure that a later run acts on. The values are stored in indexes."""

    CONFLICTING_FILE = "conflicting_file"  # possibly another medium's file under a known path
    DATA_LOST = "data_lost"  # the recording's part of the index was corrupt


class SpeechseqError(Exception):
    """The base class of all errors that speechseq raises deliberately."""


class InputError(SpeechseqError):
    """A file cannot be used. The message names the file and the cause."""

    code: ErrorCode | None = None

    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = Path(path)
        self.cause = cause

    @classmethod
    def from_os_error(cls, path: str | Path, error: OSError) -> InputError:
        return cls(path, (error.strerror or "cannot be read").lower())

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class ConflictingFileError(InputError):
    """The file may be a different recording from the one processed earlier at its path."""

    code = ErrorCode.CONFLICTING_FILE


class CorruptAudioError(InputError):
    """Part of a recording is unreadable. The rest was used."""


class InterruptedAudioError(CorruptAudioError):
    """The decoder or the disk failed partway, so a retry may read more."""


class IndexAccessError(SpeechseqError):
    """An index is missing, locked, corrupt or in an unsupported format."""


class CorruptIndexError(IndexAccessError):
    """Part of an index is corrupt."""


class ModelError(SpeechseqError):
    """A model cannot be downloaded or loaded."""


class EncoderMismatchError(ModelError):
    """The weights were trained on a different frozen encoder than this version uses."""


class ClusterError(SpeechseqError):
    """A cluster is unreachable or cannot run the job."""


class OptionError(SpeechseqError, ValueError):
    """An option is invalid, or conflicts with another option."""


class OutputConflictError(InputError, OptionError):
    """The output policy forbids writing to a path."""


class ChainError(SpeechseqError):
    """The stages of a chain have incompatible input and output types."""


def format_unwritable_error(directory: Path, error: OSError) -> str:
    cause = InputError.from_os_error(directory, error).cause
    return f"{directory}: this directory cannot be written: {cause}"


@contextmanager
def name_os_errors(path: str | Path, temporary_path: Path | None = None) -> Iterator[None]:
    """Set an `OSError`'s file name to `path` if it is `temporary_path`, or unset (disk full)."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and str(error.filename) != str(temporary_path):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def collect_errors(path: Path, on_error: Callable[[InputError], None]) -> Iterator[None]:
    """Pass an `InputError`, or an `OSError` on `path`, to `on_error` instead of raising it."""
    try:
        yield
    except InputError as error:
        on_error(error)
    except OSError as error:
        on_error(InputError.from_os_error(path, error))
