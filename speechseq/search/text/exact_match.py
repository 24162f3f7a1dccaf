"""Find the exact occurrences of a phrase in the stored transcripts."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from speechseq.index.transcripts import TEXT_CHUNK_TERMS, TimedTerm, TranscriptStore
from speechseq.text.tokenization import matches_term

MAX_PAUSE_S = 10.0  # between consecutive terms of a phrase


class ExactMatch(NamedTuple):
    """An occurrence of a phrase in the transcript `key`. Times are in seconds."""

    key: str
    channel: int
    start: float
    end: float
    confidence: float  # the minimum over its words
    has_exclusive_span: bool  # no adjacent word overlaps its span


def find_exact_matches(
    transcripts: TranscriptStore, forms: Sequence[Sequence[str]]
) -> list[ExactMatch]:
    """Return the occurrences of any of `forms`, the term sequences that a phrase expands to.

    Of nested matches, such as those on a segment tier and on its word tier, the innermost is kept.
    """
    matches = []
    for key, channel, terms in transcripts.find_chunks(forms):
        for start, end in find_phrase_ranges(forms, terms):
            phrase = terms[start:end]
            start_s, end_s = phrase[0].start, max(term.end for term in phrase)
            adjacent = terms[max(0, start - 1) : start] + terms[end : end + 1]
            is_exclusive = not any(term.start < end_s and start_s < term.end for term in adjacent)
            confidence = min(term.confidence for term in phrase)
            matches.append(ExactMatch(key, channel, start_s, end_s, confidence, is_exclusive))
    kept: list[ExactMatch] = []
    for match in sorted(matches, key=lambda m: (m.key, m.channel, m.end, -m.start)):
        if not (kept and kept[-1][:2] == match[:2] and kept[-1].start >= match.start):
            kept.append(match)
    return kept


def find_phrase_ranges(
    forms: Sequence[Sequence[str]], terms: Sequence[TimedTerm]
) -> Iterator[tuple[int, int]]:
    """Yield each (start, end) range of a text chunk's `terms` that matches one of `forms`.

    A range that starts after the first `TEXT_CHUNK_TERMS` terms belongs to the next chunk.
    """
    for start, first_term in enumerate(terms[:TEXT_CHUNK_TERMS]):
        for form in forms:
            if not matches_term(form[0], first_term.term):
                continue
            phrase = terms[start : start + len(form)]
            if (
                len(phrase) == len(form)
                and all(b.start - a.end <= MAX_PAUSE_S for a, b in pairwise(phrase))
                and all(map(matches_term, form, (term.term for term in phrase), strict=True))
            ):
                yield start, start + len(form)
