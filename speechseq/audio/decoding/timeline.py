"""The presentation time of a track during decoding, and the gaps that decode errors leave."""

import math
from collections.abc import Iterable

from speechseq.core.timing import Span

MIN_GAP_S = 0.1  # smaller timestamp jumps are rounding by the container
MIN_JUNK_S = 0.5  # a shorter gap at an elementary stream's edge is padding or half a frame
GAP_MERGE_DISTANCE_S = 1.0  # gaps closer than this are merged
MAX_REPORTED_GAPS = 5


class Timeline:
    """A track's decoding position and gaps. Timestamps after `max_timestamp_s` are ignored."""

    def __init__(self, max_timestamp_s: float) -> None:
        self.position_s = 0.0
        self.gaps: list[Span] = []
        self._max_timestamp_s = max_timestamp_s
        self._last_warning_s = -math.inf

    def advance_to_timestamp(self, timestamp_s: float | None) -> None:
        """Move to `timestamp_s` if it is more than `MIN_GAP_S` ahead.

        A jump is a pause in the recording, unless it closely follows a warning: then it is a gap.
        """
        if (
            timestamp_s is not None
            and self.position_s + MIN_GAP_S < timestamp_s <= self._max_timestamp_s
        ):
            if self.position_s - self._last_warning_s < GAP_MERGE_DISTANCE_S:
                self.record_gap(timestamp_s - self.position_s)
            self.position_s = timestamp_s

    def record_warning(self) -> None:
        self._last_warning_s = self.position_s

    def record_gap(self, duration_s: float) -> None:
        """Record a gap of `duration_s` at the current position, and advance past it."""
        start_s = self.position_s
        if self.gaps and start_s - self.gaps[-1].end < GAP_MERGE_DISTANCE_S:
            start_s = self.gaps.pop().start
        self.position_s += duration_s
        self.gaps.append(Span(start_s, self.position_s))
        self.record_warning()

    def mark_truncated(self) -> None:
        self.record_gap(math.inf)

    def discard_gaps_after(self, end_s: float) -> None:
        """Discard the trailing gap if it starts at `end_s` or later: it is a tag or padding."""
        if self.gaps and self.gaps[-1].start > end_s - MIN_GAP_S:
            self.gaps = [gap for gap in self.gaps if gap.end < self.position_s]

    def discard_edge_gaps(self) -> None:
        """Discard gaps shorter than `MIN_JUNK_S` at the start and the end of the track."""
        self.gaps = [
            gap
            for gap in self.gaps
            if gap.end - gap.start >= MIN_JUNK_S or 0 < gap.start <= gap.end < self.position_s
        ]


def describe_gaps(gaps: Iterable[Span]) -> str:
    """Return the cause for a `CorruptAudioError`, with at most `MAX_REPORTED_GAPS` entries."""
    descriptions = [
        f"{start:.1f} s, where it breaks off" if end == math.inf else f"{start:.1f}-{end:.1f} s"
        for start, end in sorted(gaps)
    ]
    if len(descriptions) > MAX_REPORTED_GAPS:
        descriptions[MAX_REPORTED_GAPS - 2 : -1] = [
            f"{len(descriptions) - MAX_REPORTED_GAPS + 1} more places"
        ]
    return f"damaged at {', '.join(descriptions)}; the readable part was used"
