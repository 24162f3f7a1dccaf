"""The identity of a recording's file: its paths, file system metadata and digest."""

import os
import stat
from dataclasses import dataclass, replace
from pathlib import Path

from speechseq.errors import InputError
from speechseq.hashing import compute_file_digest


@dataclass(frozen=True)
class Recording:
    """An input file, with the metadata from which changes and moves are detected."""

    path: Path  # as the user gave it
    name: str  # the relative path of its outputs, without an extension
    real_path: str  # absolute, with symbolic links resolved
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0  # `st_ctime_ns`, which programs cannot set
    directory_id: str = ""  # device and inode of the parent directory
    digest: str = ""  # of the whole file; empty until `with_digest` computes it

    @classmethod
    def from_path(cls, path: Path, name: str = "") -> Recording:
        """Resolve `path` and read its metadata. Raise `InputError` if that fails."""
        try:
            real_path = resolve_links(path)
            directory_id = get_directory_id(os.path.dirname(real_path))  # noqa: PTH120
            return cls.from_resolved_path(path, name, real_path, directory_id)
        except OSError as error:
            raise InputError.from_os_error(path, error) from error

    @classmethod
    def from_resolved_path(
        cls, path: Path, name: str, real_path: str, directory_id: str
    ) -> Recording:
        status = os.stat(real_path)  # noqa: PTH116
        return cls(
            path,
            name,
            real_path,
            size=status.st_size,
            modified_ns=status.st_mtime_ns,
            changed_ns=status.st_ctime_ns,
            directory_id=directory_id,
        )

    @property
    def stat_signature(self) -> tuple[int, int, int]:
        return self.size, self.modified_ns, self.changed_ns

    def with_digest(self) -> Recording:
        """Return a copy with `digest`, or `self` if the file is unreadable or has changed."""
        try:
            if self.digest or not stat.S_ISREG(Path(self.real_path).stat().st_mode):
                return self
            digest = compute_file_digest(self.real_path)
            current = Recording.from_resolved_path(self.path, "", self.real_path, "")
        except OSError:
            return self
        is_unchanged = current.stat_signature == self.stat_signature
        return replace(self, digest=digest) if is_unchanged else self


def resolve_links(path: str | Path) -> str:
    """Return the real path. Raise `OSError` rather than leave an unreadable link unresolved."""
    # Strict resolution fails on Windows for volumes that the mount manager does not know.
    return os.path.realpath(path, strict=os.name != "nt")


def get_directory_id(directory: str) -> str:
    """Return `DEVICE:INODE`, which differs between disks that are mounted at one path."""
    status = os.stat(directory)  # noqa: PTH116
    return f"{status.st_dev}:{status.st_ino}"
