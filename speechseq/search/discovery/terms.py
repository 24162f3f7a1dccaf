"""Term discovery: cluster the repeats of a sample, and search the whole index for each cluster."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.core.hits import GOOD_SCORE, Hit, merge_hits
from speechseq.core.suppression import OverlapIndex
from speechseq.core.timing import EMBEDDING_HOP, to_hops
from speechseq.embedding.model import SearchModel
from speechseq.embedding.records import FRAMES_PER_HOUR
from speechseq.index.scope import SearchScope
from speechseq.search.acoustic.query import average_queries, build_query_from_frames
from speechseq.search.acoustic.search import find_hits
from speechseq.search.discovery.duplicates import remove_duplicates
from speechseq.search.discovery.repeats import Repeats
from speechseq.search.discovery.sampling import FrameSample

SAMPLE_FRAMES = 4 * FRAMES_PER_HOUR
MAX_CLUSTER_MATCHES = 4
MIN_OCCURRENCE_IOU = 0.65  # two spans with this intersection over union are one occurrence
ATTEMPTS_PER_TERM = 5
MAX_SCORE_DROP = 0.15  # hits further below the median of the top hits are other words


def find_terms(
    scope: SearchScope, model: SearchModel, count: int, top: int, min_length_s: float
) -> list[list[Hit]]:
    """Return the `top` best hits of up to `count` terms, the best supported term first."""
    sample = FrameSample.from_shards(scope.shards, SAMPLE_FRAMES)
    sample, repeats, duplicate_id_array = remove_duplicates(sample, model)
    duplicate_ids = set(duplicate_id_array.tolist())
    frames = model.codec.unpack_frames(sample.frames)
    min_frames = to_hops(min_length_s, EMBEDDING_HOP)
    repeats = repeats[np.diff(repeats.spans).min(axis=(1, 2)) >= min_frames]
    assigned = OverlapIndex[Hit](lambda hit: [(hit.path, hit.channel)], _covers_one_third)

    def is_original(hit: Hit) -> bool:
        recording_id = scope.recording_ids[hit.path]
        if recording_id in duplicate_ids:
            return False
        return hit.path == scope.list_files(recording_id)[0][0]

    def is_unassigned(start: int, end: int) -> bool:
        recording_id, channel, span = sample.locate_frames(start, end)
        hits = (Hit(path, channel, *span, 0) for path, _ in scope.list_files(recording_id))
        return not any(map(assigned.is_suppressed, hits))

    terms: list[list[Hit]] = []
    attempt_count = 0
    for cluster in _find_clusters(repeats):
        if len(terms) == count or attempt_count == ATTEMPTS_PER_TERM * count:
            break
        if not all(is_unassigned(*span) for span in cluster[:2]):
            continue
        attempt_count += 1
        examples = [build_query_from_frames(model, frames[start:end]) for start, end in cluster]
        query = average_queries(examples, model)
        hits = merge_hits([find_hits(query, scope, model, max(100, top), GOOD_SCORE)])
        hits = [*filter(is_original, hits)]
        new_hits = [hit for hit in hits if not assigned.is_suppressed(hit)]
        if len(new_hits) > max(1, len(hits) // 2):
            min_score = np.median([hit.score for hit in new_hits[: len(cluster)]]) - MAX_SCORE_DROP
            terms.append([hit for hit in new_hits if hit.score >= min_score][:top])
        for hit in new_hits:
            assigned.add_item(hit)
    return terms


def _covers_one_third(kept: Hit, candidate: Hit) -> bool:
    overlap_s = min(kept.end, candidate.end) - max(kept.start, candidate.start)
    return 3 * overlap_s > candidate.end - candidate.start


def _find_clusters(repeats: Repeats) -> Iterator[list[list[int]]]:
    """Yield each span followed by its best matches, by descending total gain of its matches.

    Matches of matches are excluded, because transitive links chain different words together.
    """
    spans, matched_spans = repeats.spans.reshape(-1, 2), repeats.spans[:, ::-1].reshape(-1, 2)
    gains: FloatArray = np.repeat(repeats.gains, 2)
    adjacency = _build_occurrence_adjacency(spans)
    support = adjacency @ gains**3  # a few strong matches outweigh many weak ones
    for center in np.argsort(-support, kind="stable"):
        rows = np.sort(adjacency.indices[adjacency.indptr[center] : adjacency.indptr[center + 1]])
        yield [spans[center].tolist(), *matched_spans[rows[:MAX_CLUSTER_MATCHES]].tolist()]


def _build_occurrence_adjacency(spans: IntArray) -> sparse.csr_array:
    """Return a (spans, spans) matrix that is true where two spans reach `MIN_OCCURRENCE_IOU`."""
    lengths = np.diff(spans)[:, 0]
    row_ends = np.cumsum(lengths)
    columns = np.arange(lengths.sum()) + np.repeat(spans[:, 1] - row_ends, lengths)
    values, shape = np.ones(len(columns), np.int16), (len(spans), spans.max(initial=0))
    coverage = sparse.csr_array((values, columns, np.r_[0, row_ends]), shape)
    overlaps = (coverage @ coverage.T).tocoo()
    unions = lengths[overlaps.row] + lengths[overlaps.col] - overlaps.data
    overlaps.data = overlaps.data >= MIN_OCCURRENCE_IOU * unions
    overlaps.eliminate_zeros()
    return overlaps.tocsr()
