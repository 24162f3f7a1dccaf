"""Validation queries from held-out speech, with their relevant spans."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import IntArray
from speechseq.core.suppression import suppress_overlaps
from speechseq.training.adaptation.labels import TermSpans

MAX_QUERY_COUNT = 300
MAX_EXPANDED_POSITIVES = 50  # per term, positives whose paired spans are looked up


class ValidationQuery(NamedTuple):
    span: IntArray
    relevant_spans: IntArray  # (spans, 2): other occurrences of the term
    ignored_spans: IntArray  # (spans, 2): scored as neither hits nor false alarms
    copy_index: int | None = None  # the augmented copy to take the query from; None for clean


def build_label_queries(
    labeled_terms: Sequence[TermSpans], known_pairs: IntArray, is_held_out: NDArray[np.bool_]
) -> list[ValidationQuery]:
    """Build queries from held-out positives, subsampled to `MAX_QUERY_COUNT`.

    A span that `known_pairs` links to a positive may be relevant too, so it is ignored unless it is
    labeled negative.
    """
    held_out_positives = [
        (term, index)
        for term in labeled_terms
        for index, span in enumerate(term.positives)
        if is_held_out[span[0]]
    ]
    queries = []
    for term, positive_index in held_out_positives[
        :: 1 + len(held_out_positives) // MAX_QUERY_COUNT
    ]:
        paired = np.concatenate(
            [
                _find_paired_spans(span, known_pairs)
                for span in term.positives[:MAX_EXPANDED_POSITIVES]
            ]
        )
        ignored = paired[
            np.array([not _overlaps_any(span, [*term.negatives]) for span in paired], bool)
        ]
        queries.append(
            ValidationQuery(
                term.positives[positive_index],
                np.delete(term.positives, positive_index, 0),
                ignored,
            )
        )
    return queries


def build_pair_queries(
    pairs: IntArray, known_pairs: IntArray, is_held_out: NDArray[np.bool_]
) -> list[ValidationQuery]:
    """Build a query from each disjoint held-out span of `pairs`, up to `MAX_QUERY_COUNT`.

    Spans within two links of it in `known_pairs` may be relevant too, so they are ignored.
    """
    queries: list[ValidationQuery] = []
    spans = pairs.reshape(-1, 2)
    for span in islice(_select_disjoint_spans(spans[is_held_out[spans[:, 0]]]), MAX_QUERY_COUNT):
        relevant = np.array([*_select_disjoint_spans(_find_paired_spans(span, pairs))])
        paired = _find_paired_spans(span, known_pairs)
        ignored = np.concatenate(
            [paired, *(_find_paired_spans(other, known_pairs) for other in paired)]
        )
        queries.append(ValidationQuery(span, relevant, ignored))
    return queries


def _select_disjoint_spans(spans: IntArray) -> Iterator[IntArray]:
    """Yield the rows of `spans`, (spans, 2), that overlap no row yielded before."""
    return suppress_overlaps(spans, lambda _: [None], lambda a, b: a[0] < b[1] and b[0] < a[1])


def _find_paired_spans(span: IntArray, pairs: IntArray) -> IntArray:
    """Return the other side of each pair in which one side covers over two thirds of `span`."""
    overlap = np.minimum(span[1], pairs[..., 1]) - np.maximum(span[0], pairs[..., 0])
    return np.asarray(pairs[:, ::-1][3 * overlap > 2 * (span[1] - span[0])])


def _overlaps_any(span: IntArray, others: Sequence[IntArray]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)
