"""Calibrate search scores by running searches among held-out speakers."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from speechseq.audio.buffers import AudioBlock
from speechseq.audio.segmentation import segment_speech
from speechseq.core.timing import EMBEDDING_HOP, MEL_HOP
from speechseq.embedding.model import SearchModel
from speechseq.embedding.records import EmbeddedSegment
from speechseq.index.shard import Shard
from speechseq.index.shard_writer import open_shard_writer
from speechseq.models.checkpoint import load_search_weights
from speechseq.parallel import ordered_map
from speechseq.progress import iter_with_progress
from speechseq.search.acoustic.candidates import retrieve_candidates
from speechseq.search.acoustic.query import Query, build_query
from speechseq.search.acoustic.reranking import Matches, rerank_candidates
from speechseq.search.acoustic.scoring import extract_calibration_features
from speechseq.search.acoustic.search import MIN_CANDIDATES
from speechseq.training.calibration import fit_logistic_regression
from speechseq.training.data.corpus import Clip
from speechseq.training.embedding.dataset import (
    MAX_TERM_WORDS,
    Occurrence,
    find_occurrences,
    simulate_query,
)

WORD_QUERY_COUNT, PHRASE_QUERY_COUNT = 700, 100
MIN_WORD_MEL_FRAMES = 28
MIN_LETTERS = 3
MISS_COST = 2  # relative to a false alarm, which the user can see and dismiss
MAX_WEIGHTED_OCCURRENCES = 5  # caps the total sample weight of a frequent term's matches


@dataclass(frozen=True)
class CalibrationTrial:
    """A query's matches, each labeled by whether it is an occurrence of the query's term."""

    occurrence: Occurrence
    query: Query
    matches: Matches
    is_correct: NDArray[np.bool_]
    relevant_count: int


def calibrate_scores(weights_path: Path, clips: Sequence[Clip], threads: int) -> list[float]:
    """Return the logistic weights of the features from `extract_calibration_features`."""
    model = SearchModel(load_search_weights(weights_path), threads).load_networks()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        trials = list(run_trials(model, index_clips(model, clips, Path(directory, "shard")), clips))
    features = np.concatenate(
        [extract_calibration_features(trial.query, trial.matches, model) for trial in trials]
    )
    sample_weights = [
        np.where(
            trial.is_correct,
            MISS_COST * min(1, MAX_WEIGHTED_OCCURRENCES / max(1, trial.relevant_count)),
            1,
        )
        for trial in trials
    ]
    return fit_logistic_regression(
        features,
        np.concatenate([trial.is_correct for trial in trials]),
        np.concatenate(sample_weights),
    )


def index_clips(model: SearchModel, clips: Sequence[Clip], directory: Path) -> Shard:
    """Write a shard in which each clip is a recording whose ID is its index in `clips`."""

    def embed_clip(clip: Clip) -> list[EmbeddedSegment]:
        return [
            model.embed_segment(segment)
            for segment in segment_speech([AudioBlock(0, clip.load_samples()[None])])
        ]

    embedded = iter_with_progress(
        ordered_map(embed_clip, clips, model.threads), "Indexing held-out clips", len(clips)
    )
    with open_shard_writer(directory, model.quantizer) as writer:
        for clip_index, segments in enumerate(embedded):
            writer.add_recording(clip_index, segments)
    return Shard(directory, writer.checksums)


def run_trials(
    model: SearchModel, shard: Shard, clips: Sequence[Clip]
) -> Iterator[CalibrationTrial]:
    """Search `shard` with queries simulated from `clips`, and label the matches."""
    rng = np.random.default_rng(0)
    for occurrence in iter_with_progress(
        _sample_queries(clips, rng),
        "Searching held-out clips",
        WORD_QUERY_COUNT + PHRASE_QUERY_COUNT,
    ):
        clip = clips[occurrence.item_index]
        is_isolated, is_degraded = rng.random() < 0.3, rng.random() < 0.5
        mixture = simulate_query(
            clip, occurrence, rng, clips, is_isolated=is_isolated, is_degraded=is_degraded
        )
        if not (query := build_query(model, mixture.samples)):
            continue
        matches = rerank_candidates(
            query,
            retrieve_candidates(query, [shard], model.quantizer, MIN_CANDIDATES),
            [shard],
            model,
        )
        clip_indices = shard.get_segments_at(matches["first"])["recording"]
        midpoints = (
            shard.get_start_samples(matches["first"])
            + shard.get_start_samples(matches["last"] - 1)
            + EMBEDDING_HOP
        ) / 2
        # Same-speaker matches are too easy, so they count only for long phrases, which occur once.
        is_phrase = len(occurrence.words) > MAX_TERM_WORDS
        relevant = [
            other
            for other in _find_term_occurrences(clips, occurrence)
            if is_phrase or clips[other.item_index].speaker != clip.speaker
        ]
        is_correct = np.zeros(len(matches), bool)
        for other in relevant:
            start, end = other.mel_span
            is_correct |= (
                (clip_indices == other.item_index)
                & (midpoints > start * MEL_HOP)
                & (midpoints < end * MEL_HOP)
            )
        is_scored = np.array(
            [is_phrase or clips[index].speaker != clip.speaker for index in clip_indices], bool
        )
        yield CalibrationTrial(
            occurrence, query, matches[is_scored], is_correct[is_scored], len(relevant)
        )


def _find_term_occurrences(clips: Sequence[Clip], occurrence: Occurrence) -> Iterator[Occurrence]:
    for clip_index, clip in enumerate(clips):
        for start, word in enumerate(clip.words):
            if word.text == occurrence.words[0].text:
                candidate = Occurrence(
                    clip_index, clip.words[start : start + len(occurrence.words)]
                )
                if candidate.term == occurrence.term:
                    yield candidate


def _sample_queries(clips: Sequence[Clip], rng: Generator) -> list[Occurrence]:
    """Sample multi-speaker terms, a fifth as many single-speaker terms, and some long phrases."""
    multi_speaker: list[Occurrence] = []
    single_speaker: list[Occurrence] = []
    for occurrences in find_occurrences([clip.words for clip in clips]).values():
        occurrence = occurrences[rng.integers(len(occurrences))]
        is_multi_speaker = len({clips[o.item_index].speaker for o in occurrences}) > 1
        is_long = (
            np.ptp(occurrence.mel_span) >= MIN_WORD_MEL_FRAMES
            and len(occurrence.term) >= MIN_LETTERS
        )
        if is_long and (len(occurrence.words) == 1 or (is_multi_speaker and rng.random() < 0.1)):
            (multi_speaker if is_multi_speaker else single_speaker).append(occurrence)
    queries = [
        multi_speaker[i] for i in rng.permutation(len(multi_speaker))[: WORD_QUERY_COUNT * 5 // 6]
    ]
    queries += [
        single_speaker[i] for i in rng.permutation(len(single_speaker))[: WORD_QUERY_COUNT // 6]
    ]
    for clip_index in rng.permutation(len(clips))[:PHRASE_QUERY_COUNT].tolist():
        if len(words := clips[clip_index].words[: rng.integers(4, 16)]) > MAX_TERM_WORDS:
            queries.append(Occurrence(clip_index, words))
    return queries
