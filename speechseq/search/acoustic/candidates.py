"""The first stage of a search: retrieve candidate positions from the FAISS indexes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speechseq.core.arrays import IntArray
from speechseq.embedding.ivfpq import Quantizer
from speechseq.embedding.windows import get_window_bounds
from speechseq.index.shard import Shard
from speechseq.search.acoustic.query import Query

WINDOWS_PER_CANDIDATE = 3  # adjacent windows of one word are retrieved together
MIN_CODES_SCANNED = 400_000  # takes a few milliseconds, and covers an index of five hours
CODES_PER_RESULT = 300
MIN_PROBES = 16
MAX_QUERY_WINDOWS = 12  # more windows of a long query only retrieve the same candidates


@dataclass(frozen=True)
class Candidates:
    """The shard and the expected center frame of each possible match, best first."""

    shard_indices: IntArray
    center_rows: IntArray
    is_exhaustive: bool  # a larger `count` would retrieve no more candidates


def retrieve_candidates(
    query: Query, shards: Sequence[Shard], quantizer: Quantizer, count: int
) -> Candidates:
    """Return up to `count` candidates, from the nearest neighbors of the query's windows."""
    positions = np.linspace(0, len(query.vectors) - 1, MAX_QUERY_WINDOWS)
    windows = np.unique(positions.round().astype(int))
    vectors = query.vectors[windows]
    center_offsets = (len(query.frames) - query.window_starts - query.window_ends)[windows] // 2
    neighbor_count = count * WINDOWS_PER_CANDIDATE
    max_neighbors = neighbor_count * len(vectors)
    code_count = sum(shard.live_code_count for shard in shards)
    scan_fraction = max(MIN_CODES_SCANNED, neighbor_count * CODES_PER_RESULT) / code_count
    probe_count = max(MIN_PROBES, int(scan_fraction * quantizer.list_count))

    # One column per neighbor: cosine, shard, center row, start of its region, query window.
    neighbors = np.zeros((5, 0))
    for shard_index, shard in enumerate(shards):
        cosines, ids = shard.find_nearest(vectors, neighbor_count, quantizer, probe_count)
        min_cosine = neighbors[0, -1] if neighbors.shape[1] == max_neighbors else -np.inf
        window, rank = np.nonzero((ids >= 0) & (cosines > min_cosine))
        starts, ends = get_window_bounds(ids[window, rank])
        region_starts, region_ends = shard.get_region_bounds(starts)
        centers = (starts + ends) // 2 + center_offsets[window]
        centers = centers.clip(region_starts, region_ends - 1)
        shard_indices = np.full(len(window), shard_index)
        columns = np.stack([cosines[window, rank], shard_indices, centers, region_starts, window])
        neighbors = np.concatenate([neighbors, columns], axis=1)
        neighbors = neighbors[:, np.argsort(-neighbors[0], kind="stable")[:max_neighbors]]
    shard_indices, centers, region_starts, window = neighbors[1:].astype(np.int64)

    # Each query window votes once for a grid cell, with its best neighbor in that cell.
    cells = np.stack([shard_indices, region_starts, centers // max(3, len(query.frames) // 3)])
    _, best_in_cell, cell_indices = np.unique(cells, axis=1, return_index=True, return_inverse=True)
    votes = np.zeros((len(best_in_cell), len(vectors)))
    np.maximum.at(votes, (cell_indices.ravel(), window), neighbors[0] - neighbors[0].min(initial=1))
    selected = best_in_cell[np.argsort(-votes.sum(axis=1), kind="stable")[:count]]
    is_exhaustive = neighbor_count >= code_count and len(best_in_cell) <= count
    return Candidates(shard_indices[selected], centers[selected], is_exhaustive)
