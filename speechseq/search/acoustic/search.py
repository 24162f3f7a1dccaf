"""Query-by-example search: candidate retrieval, DTW reranking and score calibration."""

from collections.abc import Sequence

import numpy as np

from speechseq.core.arrays import FloatArray
from speechseq.core.hits import Hit
from speechseq.core.timing import EMBEDDING_HOP, to_seconds
from speechseq.embedding.model import SearchModel
from speechseq.index.scope import SearchScope
from speechseq.index.shard import Shard
from speechseq.search.acoustic.candidates import retrieve_candidates
from speechseq.search.acoustic.query import Query
from speechseq.search.acoustic.reranking import MATCH_DTYPE, Matches, rerank_candidates
from speechseq.search.acoustic.scoring import compute_calibrated_scores

MIN_CANDIDATES = 300
CANDIDATES_PER_HIT = 2
# A longer query gets fewer candidates: they are more reliable, and each costs more to rerank.
LONG_QUERY_FRAMES = 30


def find_hits(
    query: Query, scope: SearchScope, model: SearchModel, top: int | None, min_score: float
) -> list[Hit]:
    """Return the hits of `find_best_matches`, by shard. Each copy of a recording gets a hit."""
    matches, scores = find_best_matches(query, scope.shards, model, top, min_score)
    hits = []
    for shard_index, shard in enumerate(scope.shards):
        in_shard = matches["shard"] == shard_index
        start_rows, end_rows = matches["first"][in_shard], matches["last"][in_shard]
        sources = shard.get_segments_at(start_rows)[["recording", "channel"]].tolist()
        start_samples = shard.get_start_samples(start_rows)
        end_samples = shard.get_start_samples(end_rows - 1) + EMBEDDING_HOP
        for (recording_id, channel), start, end, score in zip(
            sources, start_samples, end_samples, scores[in_shard], strict=True
        ):
            start_s, end_s = to_seconds(start), to_seconds(end)
            hits += [
                Hit(path, channel, start_s, min(end_s, duration_s), float(score))
                for path, duration_s in scope.list_files(recording_id)
            ]
    return hits


def find_best_matches(
    query: Query, shards: Sequence[Shard], model: SearchModel, top: int | None, min_score: float
) -> tuple[Matches, FloatArray]:
    """Return the best `top` matches that reach `min_score`, and their scores, best first.

    If `top` is None, there is no limit. The candidate count grows until there are enough matches.
    """
    if not shards:
        return np.zeros(0, MATCH_DTYPE), np.zeros(0, np.float32)
    scaled_count = MIN_CANDIDATES * LONG_QUERY_FRAMES // max(LONG_QUERY_FRAMES, len(query.frames))
    candidate_count = max(scaled_count, 40, CANDIDATES_PER_HIT * (top or 0))
    previous_match_count = 0
    while True:
        candidates = retrieve_candidates(query, shards, model.quantizer, candidate_count)
        matches = rerank_candidates(query, candidates, shards, model)
        scores = compute_calibrated_scores(query, matches, model)
        kept = np.argsort(-scores, kind="stable")[: (scores >= min_score).sum()][:top]
        # Retrieval is approximate: stop when candidates far outnumber the matches, or add none.
        has_low_yield = min_score > 0 and len(kept) * 10 < len(candidates.center_rows)
        if candidates.is_exhaustive or len(kept) in (top, previous_match_count) or has_low_yield:
            return matches[kept], scores[kept]
        candidate_count, previous_match_count = candidate_count * 4, len(kept)
