"""Sample spans of an index as the points of the embedding map."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechseq.api.examples import build_queries
from speechseq.api.index import Index
from speechseq.core.arrays import ByteArray, FloatArray
from speechseq.core.hits import Example, Hit
from speechseq.core.report import Report
from speechseq.core.timing import EMBEDDING_HOP, Span, to_hops, to_seconds
from speechseq.embedding.model import SearchModel
from speechseq.embedding.windows import WINDOW_LENGTHS
from speechseq.errors import OptionError
from speechseq.index.scope import SearchScope
from speechseq.index.transcripts import TranscriptStore
from speechseq.plots.index_lookup import get_entry
from speechseq.search.acoustic.query import MARGIN_FRAMES
from speechseq.text.characters import is_unspaced

MAX_SEGMENTS = 400  # sampled, whatever the size of the index
MIN_FRAMES, MAX_WORD_S, MAX_HIT_FRAMES = 5, 1.6, 100
GROUP_COUNT, MAX_GROUP_SIZE, MIN_LETTERS = 10, 30, 4
WINDOW_FRAMES = int(WINDOW_LENGTHS[1])


class MapPoint(NamedTuple):
    frames: FloatArray
    text: str = ""  # the transcript, if known
    group: str = ""  # determines the color
    place: tuple[str, int, Span] | None = None  # (digest, channel, span); None for a query

    def is_centered_in(self, other: MapPoint) -> bool:
        """Return whether this span's midpoint is inside `other`, on the same channel."""
        if not self.place or not other.place or self.place[:2] != other.place[:2]:
            return False
        return other.place[2].start < sum(self.place[2]) / 2 < other.place[2].end


class IndexedSegment(NamedTuple):
    """A speech segment of the index, with its quantized embedding frames."""

    digest: str
    channel: int
    start_s: float
    packed_frames: ByteArray

    @property
    def end_s(self) -> float:
        return self.start_s + to_seconds(len(self.packed_frames), EMBEDDING_HOP)


class PointSampler:
    def __init__(self, index: Index, within: Sequence[str], seed: int) -> None:
        self._index, self._within, self._scope = index, within, SearchScope(index.store, within)
        self._rng = np.random.default_rng(seed)
        self.model = SearchModel(index.store.weights, index.threads)

    def sample_background(self, count: int, *, with_groups: bool) -> list[MapPoint]:
        """Sample up to `count` words, or fixed-length windows if the index has no transcripts.

        If `with_groups`, the most frequent words become groups.
        """
        segments = list(self._sample_segments())
        with self._index.store.open_transcripts() as transcripts:
            candidates = [
                word
                for path, segment in segments
                if transcripts
                for word in _iter_words(
                    segment, transcripts, self._scope.find_transcript_key(transcripts, path)
                )
            ]
        candidates = candidates or [
            window for _, segment in segments for window in _iter_windows(segment)
        ]
        candidates = [candidates[n] for n in self._rng.permutation(len(candidates))]
        word_counts = Counter(
            t for t, _, _ in candidates if len(t) >= MIN_LETTERS or any(map(is_unspaced, t))
        )
        groups = [
            text for text, n in word_counts.most_common(GROUP_COUNT if with_groups else 0) if n > 1
        ]
        group_size = max(2, min(MAX_GROUP_SIZE, count // (2 * GROUP_COUNT)))
        selected = [
            item
            for text in groups
            for item in islice((item for item in candidates if item[0] == text), group_size)
        ]
        selected += [item for item in candidates if item[0] not in groups]
        return [
            MapPoint(
                self.model.codec.unpack_frames(_slice_frames(segment, span)),
                text,
                text if text in groups else "",
                (segment.digest, segment.channel, span),
            )
            for text, segment, span in selected[:count]
        ]

    def sample_exact_matches(self, phrase: str) -> list[MapPoint]:
        """Sample up to `MAX_GROUP_SIZE` occurrences of `phrase` in the transcripts."""
        hits = self._index.search_text(
            phrase, top=None, min_score=0, within=self._within, by_sound=False
        )
        shuffled = (hits[n] for n in self._rng.permutation(len(hits))[: 4 * MAX_GROUP_SIZE])
        if not (points := list(islice(self._iter_hit_points(shuffled, phrase), MAX_GROUP_SIZE))):
            raise OptionError(f"no transcript has {phrase!r} with word timestamps")
        return points

    def sample_example_hits(
        self, name: str, examples: Sequence[Example], min_score: float, report: Report
    ) -> list[MapPoint]:
        """Return the query and its hits that score at least `min_score`, as the group `name`."""
        queries = build_queries(examples, self._index.store, self._index.model, report)[:1]
        hits = self._index.search(
            examples, top=MAX_GROUP_SIZE, min_score=min_score, within=self._within, report=Report()
        )
        return [
            *(MapPoint(query.frames, "", name) for query in queries),
            *self._iter_hit_points(hits, name),
        ]

    def _iter_hit_points(self, hits: Iterable[Hit], group: str) -> Iterator[MapPoint]:
        for hit in hits:
            location = (
                get_entry(self._index, hit.path).digest,
                hit.channel,
                Span(hit.start, hit.end),
            )
            packed = self._scope.read_frames_by_path(hit.path, *location[1:])
            if 2 <= len(packed) <= MAX_HIT_FRAMES:
                yield MapPoint(self.model.codec.unpack_frames(packed), "", group, location)

    def _sample_segments(self) -> Iterator[tuple[Path, IndexedSegment]]:
        shards = self._scope.shards
        live_rows = [np.flatnonzero(shard.is_live) for shard in shards]
        offsets = np.cumsum([0, *map(len, live_rows)])
        for index in self._rng.choice(offsets[-1], min(offsets[-1], MAX_SEGMENTS), replace=False):
            shard_index = int(np.searchsorted(offsets, index, side="right")) - 1
            row = shards[shard_index].segments[live_rows[shard_index][index - offsets[shard_index]]]
            packed = shards[shard_index].frames[row["first"] : row["first"] + row["n_frames"]]
            for path, _ in self._scope.list_files(int(row["recording"]))[:1]:
                start_s = to_seconds(row["start"])
                yield (
                    path,
                    IndexedSegment(self._scope.digests[path], int(row["channel"]), start_s, packed),
                )


def _iter_words(
    segment: IndexedSegment, transcripts: TranscriptStore, key: str
) -> Iterator[tuple[str, IndexedSegment, Span]]:
    """Yield words, joining terms with equal times. `MAX_WORD_S` excludes untimed sentences."""
    timed_terms = transcripts.find_terms_at(key, segment.channel, segment.start_s, segment.end_s)
    for span, terms in groupby(timed_terms, lambda term: Span(term.start, term.end)):
        if span.end - span.start <= MAX_WORD_S and len(_slice_frames(segment, span)) >= MIN_FRAMES:
            text = "".join(
                u.term if is_unspaced(u.term[0]) else f" {u.term}" for u in terms
            ).strip()
            yield unicodedata.normalize("NFC", text), segment, span


def _iter_windows(segment: IndexedSegment) -> Iterator[tuple[str, IndexedSegment, Span]]:
    """Yield adjacent windows inside the margins. Overlapping ones would form chains in t-SNE."""
    last_start = len(segment.packed_frames) - MARGIN_FRAMES - WINDOW_FRAMES
    for start in range(MARGIN_FRAMES, last_start + 1, WINDOW_FRAMES):
        times = (
            segment.start_s + to_seconds(n, EMBEDDING_HOP) for n in (start, start + WINDOW_FRAMES)
        )
        yield "", segment, Span(*times)


def _slice_frames(segment: IndexedSegment, span: Span) -> ByteArray:
    start, end = (max(0, to_hops(time - segment.start_s, EMBEDDING_HOP)) for time in span)
    return segment.packed_frames[start:end]
