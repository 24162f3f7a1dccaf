"""The second stage of a search: DTW finds the span and the similarity of each candidate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import ByteArray, FloatArray, IntArray
from speechseq.core.suppression import list_cells, suppress_overlaps
from speechseq.embedding.model import SearchModel
from speechseq.index.shard import Shard
from speechseq.search.acoustic.candidates import Candidates
from speechseq.search.acoustic.dtw import MASKED_SIMILARITY, compute_subsequence_dtw
from speechseq.search.acoustic.query import Query

MATCH_DTYPE = np.dtype(
    [
        ("shard", np.int64),
        ("first", np.int64),  # start row in the shard's frames
        ("last", np.int64),  # end row, exclusive
        ("dtw", np.float32),  # mean frame cosine along the DTW path
        ("cosine", np.float32),  # between the autoencoder vectors of the query and of this span
    ]
)
MAX_CELLS = 4_000_000  # bounds the memory of one DTW batch
MAX_OVERLAP = 0.3  # as a fraction of the shorter match; above it, the worse match is suppressed

type Matches = NDArray[np.void]  # of `MATCH_DTYPE`


class CandidateRegions(NamedTuple):
    """The frames around a batch of candidates."""

    shard_indices: IntArray  # (candidates,)
    rows: IntArray  # (candidates, frames)
    is_valid: NDArray[np.bool_]  # whether a row is in the candidate's contiguous speech region
    packed_frames: ByteArray  # (candidates, frames, bytes)


def rerank_candidates(
    query: Query, candidates: Candidates, shards: Sequence[Shard], model: SearchModel
) -> Matches:
    """Return the best match near each candidate, without overlaps, by descending DTW score."""
    frame_count, dimension_count = query.frames.shape
    radius = frame_count + 4
    batch_size = max(1, MAX_CELLS // (2 * radius * max(frame_count, dimension_count)))
    shard_indices, center_rows = candidates.shard_indices, candidates.center_rows
    order = np.lexsort([center_rows, shard_indices])
    batch_matches = [np.zeros(0, MATCH_DTYPE)]
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        regions = _gather_regions(shards, shard_indices[batch], center_rows[batch], radius)
        batch_matches.append(_match_regions(query, regions, model))
    matches = np.concatenate(batch_matches)
    return matches[select_distinct_matches(matches)]


def select_distinct_matches(matches: Matches) -> IntArray:
    """Return the indices of the matches that survive non-maximum suppression, best first."""
    spans = matches[["shard", "first", "last"]].tolist()
    cell_frames = int((matches["last"] - matches["first"]).max(initial=1))

    def get_buckets(index: int) -> list[tuple[int, int]]:
        shard, start, end = spans[index]
        return [(shard, cell) for cell in list_cells(start, end, cell_frames)]

    def is_overlapping(kept: int, candidate: int) -> bool:
        (_, kept_start, kept_end), (_, start, end) = spans[kept], spans[candidate]
        overlap = min(end, kept_end) - max(start, kept_start)
        return bool(overlap > MAX_OVERLAP * min(end - start, kept_end - kept_start))

    ranked = np.argsort(-matches["dtw"], kind="stable").tolist()
    return np.fromiter(suppress_overlaps(ranked, get_buckets, is_overlapping), np.int64)


def _gather_regions(
    shards: Sequence[Shard], shard_indices: IntArray, center_rows: IntArray, radius: int
) -> CandidateRegions:
    rows = center_rows[:, None] + np.arange(-radius, radius)
    clipped_rows = rows.copy()
    packed_frames = np.empty((*rows.shape, shards[0].frames.shape[1]), np.uint8)
    for shard_index in np.unique(shard_indices).tolist():
        shard, in_shard = shards[shard_index], shard_indices == shard_index
        starts, ends = shard.get_region_bounds(center_rows[in_shard])
        clipped_rows[in_shard] = rows[in_shard].clip(starts[:, None], ends[:, None] - 1)
        packed_frames[in_shard] = shard.frames[clipped_rows[in_shard]]
    return CandidateRegions(shard_indices, rows, clipped_rows == rows, packed_frames)


def _match_regions(query: Query, regions: CandidateRegions, model: SearchModel) -> Matches:
    rows = regions.rows
    frames = model.codec.unpack_frames(regions.packed_frames.reshape(rows.size, -1))
    similarity: FloatArray = (query.frames @ frames.T).reshape(len(query.frames), *rows.shape)
    similarity[:, ~regions.is_valid] = MASKED_SIMILARITY
    scores, paths = compute_subsequence_dtw(similarity)
    matches = np.zeros(len(rows), MATCH_DTYPE)
    matches["shard"] = regions.shard_indices
    matches["first"], matches["last"] = rows[:, 0] + paths[:, 0], rows[:, 0] + paths[:, -1] + 1
    matches["dtw"] = scores
    kept = select_distinct_matches(matches)
    # Each query window is compared with the frames that the path aligns it to.
    paths = paths[kept] + kept[:, None] * rows.shape[1]
    starts, ends = paths[:, query.window_starts], paths[:, query.window_ends - 1] + 1
    vectors = model.embed_windows(frames, starts.ravel(), ends.ravel())
    vectors = vectors.reshape(len(kept), *query.vectors.shape)
    matches["cosine"][kept] = (vectors * query.vectors).sum(axis=2).mean(axis=1)
    return matches[kept]
