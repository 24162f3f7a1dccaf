"""Evaluate a model by searching a temporary index with held-out queries."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.embedding.records import EmbeddedSegment
from speechseq.index.shard import Shard
from speechseq.index.shard_writer import open_shard_writer
from speechseq.parallel import ordered_map
from speechseq.progress import iter_with_progress
from speechseq.search.acoustic.candidates import retrieve_candidates
from speechseq.search.acoustic.query import build_query_from_frames
from speechseq.search.acoustic.reranking import rerank_candidates
from speechseq.search.acoustic.scoring import extract_calibration_features
from speechseq.training.adaptation.dataset import AdaptationDataset
from speechseq.training.adaptation.pairs import DiscoveryResult
from speechseq.training.adaptation.queries import ValidationQuery

CANDIDATE_COUNT = 100
FALSE_ALARM_RANKS = slice(5, 20)  # the false alarms whose mean log odds anchor the calibration


@contextmanager
def open_evaluator(
    discovery: DiscoveryResult, dataset: AdaptationDataset
) -> Iterator[Callable[[Sequence[ValidationQuery]], FloatArray]]:
    """Index the sample with `discovery.model`, and yield a function that evaluates queries.

    The function returns (2, queries): each query's average precision, and the mean log odds of its
    false alarms at `FALSE_ALARM_RANKS` (NaN if there are none).
    """
    model, frames, _ = discovery
    calibration = np.array(model.weights.metadata["calibration"], np.float32)

    def embed_segment(row: tuple[int, int]) -> EmbeddedSegment:
        return model.embed_packed_frames(0, 0, model.codec.pack_frames(frames[row[0] : sum(row)]))

    def evaluate_query(validation_query: ValidationQuery) -> tuple[float, float]:
        features = (
            dataset.clean_features
            if validation_query.copy_index is None
            else dataset.augmented_features[validation_query.copy_index]
        )
        query = build_query_from_frames(
            model, model.project_quantized(features[slice(*validation_query.span)])[0]
        )
        matches = rerank_candidates(
            query,
            retrieve_candidates(query, shards, model.quantizer, CANDIDATE_COUNT),
            shards,
            model,
        )
        log_odds = extract_calibration_features(query, matches, model) @ calibration
        order = np.argsort(-log_odds)
        midpoints = (matches["first"] + matches["last"])[order] // 2
        is_relevant = _make_containment_mask(midpoints, validation_query.relevant_spans)
        is_ignored = _make_containment_mask(
            midpoints, np.r_[validation_query.span[None], validation_query.ignored_spans]
        ).any(axis=0)
        is_false_alarm = np.asarray(~is_relevant.any(axis=0) & ~is_ignored)
        false_alarm_counts = np.sort(
            [is_false_alarm[: row.argmax()].sum() for row in is_relevant if row.any()]
        )
        hit_counts = np.arange(1, len(false_alarm_counts) + 1)
        false_alarm_log_odds = log_odds[order][is_false_alarm][FALSE_ALARM_RANKS]
        average_precision = (hit_counts / (hit_counts + false_alarm_counts)).sum() / len(
            validation_query.relevant_spans
        )
        return average_precision, false_alarm_log_odds.mean() if len(
            false_alarm_log_odds
        ) else np.nan

    def evaluate_queries(queries: Sequence[ValidationQuery]) -> FloatArray:
        results = iter_with_progress(
            ordered_map(evaluate_query, queries, model.threads), "Evaluating a model", len(queries)
        )
        return np.array([*results], np.float32).reshape(-1, 2).T

    with tempfile.TemporaryDirectory() as directory:
        rows = dataset.sample.segments[["first", "n_frames"]].tolist()
        with open_shard_writer(Path(directory, "shard"), model.quantizer) as writer:
            for index, segment in enumerate(ordered_map(embed_segment, rows, model.threads)):
                writer.add_recording(index, [segment])
        shards = [Shard(writer.directory, writer.checksums)]
        try:
            yield evaluate_queries
        finally:
            shards.clear()  # Windows cannot delete a memory-mapped file


def _make_containment_mask(frames: IntArray, spans: IntArray) -> NDArray[np.bool_]:
    """Return a (spans, frames) mask of whether each span contains each frame index."""
    return (frames >= spans[:, :1]) & (frames < spans[:, 1:])
