"""The counts, failures and warnings of a run over many files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from speechseq.errors import InputError


class Diagnostic(NamedTuple):
    """A warning about a file that did not fail, but that the user should check."""

    path: Path
    kind: Literal[
        "confidence", "language", "marks", "omission", "outdated", "removed", "silence", "unused"
    ]
    cause: str


def _ignore_error(_: InputError) -> None:
    pass


@dataclass
class Report:
    """The outcome of a run. A file that fails is recorded here, and the run continues."""

    n_done: int = 0
    n_unchanged: int = 0  # already indexed, or with current outputs
    duration_s: float = 0.0  # total audio duration of the `n_done` files
    failures: list[InputError] = field(default_factory=list)
    doubts: list[Diagnostic] = field(default_factory=list)
    on_failure: Callable[[InputError], None] = field(default=_ignore_error, repr=False)
    n_moved: int = 0  # known under another path, so not decoded again
    n_kept: int = 0  # with an output that the user wrote or edited
    n_removed: int = 0  # skipped, because they were removed from the index
    n_transcribed: int = 0  # transcribed for an index
    n_imported: int = 0  # user transcripts imported into an index
    n_missing: int = 0  # indexed, but absent from the scanned directories
    replaced: list[Path] = field(default_factory=list)  # changed files whose results were replaced
    show_progress: bool = field(default=True, repr=False)
    n_superseded: int = 0  # with a transcript from the earlier default model, which is kept

    def record_failure(self, error: InputError) -> None:
        self.failures.append(error)
        self.on_failure(error)

    def record_success(self, duration_s: float) -> None:
        self.n_done += 1
        self.duration_s += duration_s
