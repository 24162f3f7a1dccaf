"""Reject utterances whose text does not match their audio, and merge adjacent short ones."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from speechseq.core.timing import Span
from speechseq.formats.datasets import Utterance
from speechseq.progress import escape_unprintable, get_console
from speechseq.text.alphabet import Alphabet

MAX_MERGED_S, MAX_GAP_S = 8.0, 0.1  # limits for merging adjacent annotations of a tier
UNINTELLIGIBLE_PATTERN = re.compile(r"\b[xX]{3,}\b|\?{3}|\*{3}")
ENCLOSED_PATTERN = re.compile(r"\[([^\[\]]*)\]|/([^/]*)/")


class RejectedUtterances(defaultdict[str, list[Utterance]]):
    """Rejected utterances, keyed by the reason that is printed."""

    def __init__(self) -> None:
        super().__init__(list)

    def print_summary(self) -> None:
        for reason, (first, *others) in self.items():
            location = f"{escape_unprintable(first.path)} at {first.span.start:g} s"
            get_console().print(
                f"Skipped {1 + len(others)} utterance(s) {reason}, such as {location}"
            )


def strip_phonetic_brackets(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Remove enclosing `[ ]` or `/ /` if most texts have them.

    They then delimit a phonetic transcription rather than a comment.
    """
    matches = [ENCLOSED_PATTERN.fullmatch(u.text.strip()) for u in utterances]
    if 2 * sum(map(bool, matches)) <= len(matches):
        return list(utterances)
    pairs = zip(utterances, matches, strict=True)
    return [u._replace(text=match[0][1:-1]) if match else u for u, match in pairs]


def filter_utterances(
    utterances: Sequence[Utterance], alphabet: Alphabet, rejected: RejectedUtterances
) -> list[Utterance]:
    """Return the usable utterances, normalized and merged, and add the others to `rejected`."""
    kept, overlapping = [], set(_find_overlapping(utterances))
    for utterance in utterances:
        words = alphabet.split_words(utterance.text)
        if not words:
            rejected["without words"].append(utterance)
        elif UNINTELLIGIBLE_PATTERN.search(utterance.text):
            rejected["with xxx, ??? or ***"].append(utterance)
        elif any(re.fullmatch(r"[\d:-]+", word) for word in words):
            rejected["with a number in digits"].append(utterance)
        elif utterance in overlapping:
            rejected["that overlap another for over half their length"].append(utterance)
        else:
            kept.append(utterance._replace(text=" ".join(words)))
    return list(_merge_adjacent(kept))


def _find_overlapping(utterances: Sequence[Utterance]) -> Iterator[Utterance]:
    """Yield the utterances at least half overlapped by another on the same channel."""

    def get_source(utterance: Utterance) -> tuple[Path, int]:
        return utterance.path, -1 if utterance.channel is None else utterance.channel

    for _, source_utterances in groupby(
        sorted(utterances, key=lambda u: (get_source(u), u.span)), get_source
    ):
        active: list[Utterance] = []
        for later in source_utterances:
            active = [u for u in active if u.span.end > later.span.start]
            for earlier in active:
                overlap_s = min(earlier.span.end, later.span.end) - later.span.start
                yield from (
                    u for u in (earlier, later) if 2 * overlap_s >= u.span.end - u.span.start
                )
            active = [*active[-8:], later]


def _merge_adjacent(utterances: list[Utterance]) -> Iterator[Utterance]:
    merged = None
    for utterance in sorted(utterances, key=lambda u: (u.path, u.tier, u.span)):
        if (
            merged
            and utterance.tier
            and (merged.path, merged.tier) == (utterance.path, utterance.tier)
            and utterance.span.start - merged.span.end <= MAX_GAP_S
            and utterance.span.end - merged.span.start <= MAX_MERGED_S
        ):
            span = Span(merged.span.start, utterance.span.end)
            merged = merged._replace(span=span, text=f"{merged.text} {utterance.text}")
            continue
        if merged:
            yield merged
        merged = utterance
    if merged:
        yield merged
