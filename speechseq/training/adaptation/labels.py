"""User-supplied term labels (marks and annotations), mapped to frames of the corpus sample."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speechseq.core.arrays import IntArray
from speechseq.core.timing import Span, to_samples
from speechseq.search.discovery.sampling import get_block_id
from speechseq.training.adaptation.dataset import AdaptationDataset

MIN_FRAMES = 4
MAX_WORD_S = 2.0  # a longer annotation is a sentence


class TermLabel(NamedTuple):
    """A judgment that `span` of a recording is, or is not, an occurrence of `term`."""

    term: str
    recording_id: int
    channel: int | None
    span: Span
    is_positive: bool

    @property
    def is_word(self) -> bool:
        return self.span.end - self.span.start <= MAX_WORD_S

    @property
    def block_id(self) -> int:
        return int(get_block_id(self.recording_id, to_samples(self.span.start)))


@dataclass(frozen=True)
class TermSpans:
    """One term's labeled frame ranges in the sample. Both arrays are (spans, 2)."""

    positives: IntArray
    negatives: IntArray


def locate_labels(labels: Iterable[TermLabel], dataset: AdaptationDataset) -> list[TermSpans]:
    """Group `labels` by term, and keep the terms with at least two positives in the sample.

    Terms are case-sensitive, because case can be phonemic in a transcription.
    """
    spans_by_term: dict[str, tuple[dict[tuple[int, int], None], ...]] = {}
    for label in labels:
        frame_ranges = dataset.sample.find_frame_ranges(
            label.recording_id, label.channel, label.span
        )
        # An annotation has no channel, so use the loudest one.
        start, end = frame_range = max(
            frame_ranges,
            key=lambda frame_range: float(dataset.frame_powers[slice(*frame_range)].sum()),
            default=(0, 0),
        )
        if end - start >= MIN_FRAMES and label.is_word:
            spans_by_term.setdefault(label.term, ({}, {}))[label.is_positive][frame_range] = None
    return [
        TermSpans(_to_span_array(positives), _to_span_array(negatives))
        for negatives, positives in spans_by_term.values()
        if len(positives) > 1
    ]


def _to_span_array(frame_ranges: Iterable[tuple[int, int]]) -> IntArray:
    return np.array([*frame_ranges], np.int64).reshape(-1, 2)
