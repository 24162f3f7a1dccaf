"""The version of a store's file, and the ordered migrations that lead to the current one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from speechseq.errors import IndexAccessError


@dataclass(frozen=True, kw_only=True)
class Schema[Content]:
    """`migrations[i]` changes content of version `first_version + i` to the next one, in place."""

    first_version: int = 1
    migrations: Sequence[Callable[[Content], None]] = ()

    @property
    def version(self) -> int:
        return self.first_version + len(self.migrations)

    def check_version(self, path: Path, version: int) -> None:
        """Raise `IndexAccessError` if a later release wrote the file at `path`."""
        if version > self.version:
            raise IndexAccessError(
                f"{path}: has format {version}, and this speechseq reads formats up to "
                f"{self.version}; upgrade speechseq"
            )

    def migrate(self, content: Content, version: int) -> None:
        """Bring `content` from `version` to the current version."""
        for migration in self.migrations[version - self.first_version :]:
            migration(content)
