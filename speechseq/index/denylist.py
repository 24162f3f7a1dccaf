"""The denylist of removed files. It stores only digests, so the index retains no file name."""

from collections.abc import Callable
from typing import Literal

from speechseq.core.recording import Recording
from speechseq.hashing import compute_digest
from speechseq.index.database import Database


class Denylist:
    """The catalog's table `removals`."""

    def __init__(self, database: Database) -> None:
        self._execute, self._fetch_value = database.execute, database.fetch_value

    def __len__(self) -> int:
        return int(self._fetch_value("SELECT count(DISTINCT path_digest) FROM removals"))

    def add_entry(self, file: Recording) -> None:
        row = compute_digest(file.real_path), file.size, file.digest
        self._execute("INSERT INTO removals VALUES (?, ?, ?)", *row)

    def has_entry(self, real_path: str, digest: str) -> bool:
        """Return whether an entry has either `real_path` or the content `digest`."""
        query = "SELECT true FROM removals WHERE path_digest = ? OR digest = ?"
        return bool(self._fetch_value(query, compute_digest(real_path), digest or None))

    def has_digest(self, digest: str) -> bool:
        return bool(self._fetch_value("SELECT true FROM removals WHERE digest = ?", digest or None))

    def match_file(
        self, file: Recording, add_digest: Callable[[Recording], Recording]
    ) -> Literal["file", "name"] | None:
        """Return "file" if `file` was removed under any path, or "name" if only its path matches.

        `add_digest` is called only if an entry has the size of `file`.
        """
        query = "SELECT size FROM removals WHERE path_digest = ?"
        sizes = [size for (size,) in self._execute(query, compute_digest(file.real_path))]
        if file.size in sizes:
            return "file"
        query = "SELECT true FROM removals WHERE size = ?"
        if file.size and self._fetch_value(query, file.size):
            content = file.size, add_digest(file).digest or None
            if self._fetch_value(f"{query} AND digest = ?", *content):
                return "file"
        return "name" if sizes else None

    def remove_entry(self, file: Recording) -> None:
        """Allow the content and the path of `file`. Other content from that path stays denied."""
        content = file.size, file.digest or None
        self._execute("DELETE FROM removals WHERE size = ? AND digest = ?", *content)
        query = "UPDATE removals SET path_digest = digest WHERE path_digest = ?"
        self._execute(query, compute_digest(file.real_path))
        self._execute("DELETE FROM removals WHERE path_digest = ''")
