"""Search examples, hits and relevance judgments. Times are presentation times in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from unicodedata import normalize

from speechseq.core.suppression import list_cells, suppress_overlaps

GOOD_SCORE = 0.5


@dataclass(frozen=True)
class Example:
    """A spoken example of a word or phrase: a file, or its span `at` = (start, end)."""

    path: str | Path
    at: tuple[float, float] | None = None
    channel: int | None = None


@dataclass(frozen=True)
class Hit:
    """A span that may contain the query, with a calibrated `score` from 0 to 1."""

    path: Path
    channel: int
    start: float
    end: float
    score: float
    found_by: Literal["sound", "text"] = "sound"

    @property
    def is_good(self) -> bool:
        return self.score >= GOOD_SCORE


@dataclass(frozen=True)
class Mark:
    """A user's relevance judgment: `is_right` says whether `term` is spoken in this span."""

    term: str
    path: Path
    channel: int
    start: float
    end: float
    is_right: bool

    def covers_span(self, path: Path, channel: int, start: float, end: float) -> bool:
        """Return whether the spans, on one channel, share more than half of the shorter one.

        Equality would be too strict: each search finds a word with slightly different boundaries.
        """
        overlap = min(end, self.end) - max(start, self.start)
        is_overlapping = 2 * overlap > min(end - start, self.end - self.start)
        return is_overlapping and (path, channel) == (self.path, self.channel)


def merge_hits(hit_lists: Sequence[Sequence[Hit]]) -> list[Hit]:
    """Return the hits of several searches as one ranking, best first.

    A hit is dropped if its midpoint lies inside a better hit of another list, on the same channel
    of the same file. Hits of one list never suppress each other.
    """
    ranked = sorted(
        ((hit, list_index) for list_index, hits in enumerate(hit_lists) for hit in hits),
        key=lambda pair: (-pair[0].score, pair[0].path, pair[0].channel, pair[0].start),
    )
    cell_s = max([1.0, *(hit.end - hit.start for hit, _ in ranked)])

    def get_buckets(pair: tuple[Hit, int]) -> list[tuple[Path, int, int]]:
        hit = pair[0]
        return [(hit.path, hit.channel, cell) for cell in list_cells(hit.start, hit.end, cell_s)]

    def covers_midpoint(kept: tuple[Hit, int], candidate: tuple[Hit, int]) -> bool:
        (better, better_index), (hit, list_index) = kept, candidate
        return better_index != list_index and better.start < (hit.start + hit.end) / 2 < better.end

    return [hit for hit, _ in suppress_overlaps(ranked, get_buckets, covers_midpoint)]


def normalize_term(term: str) -> str:
    """Return the spelling that is stored: NFC, with single spaces."""
    return " ".join(normalize("NFC", term).split())


def fold_term(term: str) -> str:
    """Return the key by which terms compare: Unicode's canonical caseless form."""
    return normalize_term(normalize("NFD", term).casefold())
