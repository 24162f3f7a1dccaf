"""Existence checks for which only "not found" means absent.

`Path.exists`, `Path.is_file`, `os.path.isdir` and the like return False on any `OSError`, so one
I/O or permission error would make an existing file look free to be replaced. These functions
raise such errors instead.
"""

import os
import stat
from collections.abc import Callable
from os import PathLike

type PathArgument = str | PathLike[str]


def stat_or_none(path: PathArgument, *, follow_symlinks: bool = True) -> os.stat_result | None:
    """Return the status of `path`, or None if it is not found. Raise any other `OSError`."""
    try:
        return os.stat(path, follow_symlinks=follow_symlinks)  # noqa: PTH116
    except FileNotFoundError, NotADirectoryError, ValueError:  # ValueError: a NUL in the name
        return None


def path_exists(path: PathArgument, *, follow_symlinks: bool = True) -> bool:
    return stat_or_none(path, follow_symlinks=follow_symlinks) is not None


def is_file(path: PathArgument) -> bool:
    status = stat_or_none(path)
    return status is not None and stat.S_ISREG(status.st_mode)


def is_directory(path: PathArgument) -> bool:
    status = stat_or_none(path)
    return status is not None and stat.S_ISDIR(status.st_mode)


def is_confirmed(check: Callable[[PathArgument], bool], path: PathArgument) -> bool:
    """Return `check(path)`, or False if it raises `OSError`.

    Use it only where False is harmless: the path is opened next, which reports the error, or it
    is one of several candidates to read.
    """
    try:
        return check(path)
    except OSError:
        return False


def is_missing(path: PathArgument, *, follow_symlinks: bool = True) -> bool:
    """Return True only if `path` is known not to exist: an unreadable path is not missing."""
    try:
        return not path_exists(path, follow_symlinks=follow_symlinks)
    except OSError:
        return False
