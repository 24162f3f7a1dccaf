"""Relevance feedback: a term's judgments supply query examples, and demote known false hits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from speechseq.core.hits import Example, Hit, Mark
from speechseq.limits import MAX_QUERY_SPEECH_S

MAX_POSITIVE_EXAMPLES, MAX_NEGATIVE_EXAMPLES = 8, 3  # each example costs one search
# A near copy scores within this margin of the judged span. On training speakers, that held for
# 67 of 75 copies with another gain, offset and codec, and once for the best other hit.
NEAR_COPY_MARGIN = 0.05

type ExampleLoader = Callable[[Mark], Example | None]  # None if the audio is unavailable


class JudgedHit(NamedTuple):
    """A hit with the relevance feedback that applies to it."""

    hit: Hit
    is_right: bool | None  # its newest judgment
    is_near_negative: bool  # it has no judgment, and is a near copy of a negative span


def load_positive_examples(judgments: Sequence[Mark], load_example: ExampleLoader) -> list[Example]:
    """Return the audio of the newest positive `judgments`, which are given oldest first."""
    loaded = _load_examples([judgment for judgment in judgments if judgment.is_right], load_example)
    return [example for _, example in islice(loaded, MAX_POSITIVE_EXAMPLES)]


def find_near_copies(
    judgments: Sequence[Mark], load_example: ExampleLoader, search: Callable[[Example], list[Hit]]
) -> list[Mark]:
    """Return the spans that repeat the audio of the newest negative `judgments`.

    Such spans occur in a second copy of a tape, or in a repeated announcement. `search` returns
    the hits of one example, best first.
    """
    negatives = [judgment for judgment in judgments if not judgment.is_right]
    copies = []
    for judgment, example in islice(_load_examples(negatives, load_example), MAX_NEGATIVE_EXAMPLES):
        hits = search(example)
        if judged_hit := next((hit for hit in hits if _covers_hit(judgment, hit)), None):
            copies += [
                Mark(judgment.term, hit.path, hit.channel, hit.start, hit.end, False)
                for hit in hits
                if hit.score > judged_hit.score - NEAR_COPY_MARGIN
            ]
    return copies


def judge_hit(hit: Hit, judgments: Sequence[Mark], near_copies: Sequence[Mark]) -> JudgedHit:
    """Return `hit` with the newest of `judgments` that covers it, if there is one."""
    is_right = next((j.is_right for j in reversed(judgments) if _covers_hit(j, hit)), None)
    is_near_negative = is_right is None and any(_covers_hit(copy, hit) for copy in near_copies)
    return JudgedHit(hit, is_right, is_near_negative)


def demote_negatives(hits: Iterable[JudgedHit]) -> list[JudgedHit]:
    """Move near copies, and after them the negative hits, to the end. The sort is stable."""
    return sorted(hits, key=lambda judged: (judged.is_right is False, judged.is_near_negative))


def _load_examples(
    judgments: Sequence[Mark], load_example: ExampleLoader
) -> Iterator[tuple[Mark, Example]]:
    for judgment in reversed(judgments):
        is_short_enough = judgment.end - judgment.start <= MAX_QUERY_SPEECH_S
        if is_short_enough and (example := load_example(judgment)):
            yield judgment, example


def _covers_hit(judgment: Mark, hit: Hit) -> bool:
    return judgment.covers_span(hit.path, hit.channel, hit.start, hit.end)
