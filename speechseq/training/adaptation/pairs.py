"""Discover pairs of matching spans, and sample contrastive batches from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.search.discovery.repeats import find_repeats
from speechseq.training.adaptation.candidate import CandidateModel
from speechseq.training.adaptation.dataset import AdaptationDataset
from speechseq.training.adaptation.labels import TermSpans
from speechseq.training.embedding.batches import CONTEXT_FRAMES, PackedFeatures, SearchBatch

# Tuned on held-out training speakers, time-reversed to simulate an unseen language.
PAIRS_PER_FRAME = 0.025
MIN_TARGET_PAIR_COUNT = 300
MAX_PAIRS_PER_SPAN = 3  # keeps frequent words from dominating
QUERIES_PER_BATCH = 128
AUGMENTATION_PROBABILITY = 0.7
CROP_FRAME_RANGE = (9, 22)
RELATED_COSINE = 0.6  # more similar spans may be the same word, so they are not negatives
LABELED_FRACTION = 0.4
VAD_FRAMES_PER_BATCH = 256


class DiscoveryResult(NamedTuple):
    """A model's frame embeddings of the sample, and the pairs discovered with them."""

    model: CandidateModel
    frames: FloatArray
    pairs: IntArray  # (pairs, 2, 2) frame ranges, by descending confidence


def discover_pairs(dataset: AdaptationDataset, model: CandidateModel) -> DiscoveryResult:
    """Select the most confident repeated spans, limiting how often a frame is reused."""
    frames = model.project_quantized(dataset.clean_features)[0]
    target_count = max(MIN_TARGET_PAIR_COUNT, PAIRS_PER_FRAME * len(frames))
    use_counts, pairs = np.zeros(len(frames)), list[IntArray]()
    for pair in find_repeats(frames, dataset.sample.segment_bounds, model).spans:
        if (
            len(pairs) < target_count
            and min(use_counts[a:b].mean() for a, b in pair) < MAX_PAIRS_PER_SPAN
        ):
            pairs.append(pair)
            for start, end in pair:
                use_counts[start:end] += 1
    return DiscoveryResult(model, frames, np.array(pairs, np.int64).reshape(-1, 2, 2))


@dataclass(frozen=True)
class PairSampler:
    """Samples batches from discovered pairs and labeled terms."""

    dataset: AdaptationDataset
    pairs: IntArray
    labeled_terms: list[TermSpans]  # each with at least two positives
    model: CandidateModel  # frozen at the start of this round
    frames: FloatArray
    # The original model's output on the first augmented copy: the target that prevents VAD drift.
    speech_logits: FloatArray

    def sample_batch(self, rng: Generator) -> SearchBatch:
        dataset = self.dataset
        query_spans, positive_spans, negative_spans, term_indices = self._sample_spans(rng)
        queries = [
            dataset.augmented_features[rng.integers(len(dataset.augmented_features)), start:end]
            if rng.random() < AUGMENTATION_PROBABILITY
            else dataset.clean_features[start:end]
            for start, end in query_spans
        ]
        term_spans = np.concatenate([positive_spans, negative_spans])
        bounds = dataset.sample.segment_bounds[term_spans[:, 0]]
        regions = (term_spans + np.array([-CONTEXT_FRAMES, CONTEXT_FRAMES])).clip(
            *bounds.T[..., None]
        )
        query_vectors, vectors = (
            self.model.embed_windows(self.frames, *spans.T) for spans in (query_spans, term_spans)
        )
        is_related = (
            np.maximum(query_vectors @ vectors.T, vectors[: len(query_vectors)] @ vectors.T)
            > RELATED_COSINE
        )
        is_labeled = (term_indices[: len(query_vectors), None] >= 0) & (term_indices >= 0)
        is_same_term = term_indices[: len(query_vectors), None] == term_indices
        is_positive = np.arange(len(term_spans)) < len(query_vectors)
        is_related = np.where(
            is_labeled & (is_same_term | is_positive), is_same_term & is_positive, is_related
        )
        vad_indices = rng.integers(len(self.speech_logits), size=VAD_FRAMES_PER_BATCH)
        return SearchBatch(
            PackedFeatures.from_sequences(queries),
            PackedFeatures.from_sequences(
                [dataset.clean_features[start:end] for start, end in regions]
            ),
            torch.from_numpy(term_spans - regions[:, :1]),
            torch.from_numpy(is_related),
            PackedFeatures.from_sequences([dataset.augmented_features[0, vad_indices]]),
            torch.from_numpy(self.speech_logits[vad_indices]).sigmoid(),
        )

    def _sample_spans(self, rng: Generator) -> tuple[IntArray, IntArray, IntArray, IntArray]:
        """Return the query, positive and labeled negative spans, and term indices.

        There is one term index for each positive, then for each negative; -1 if it is unlabeled.
        """
        counts = np.array([len(term.positives) for term in self.labeled_terms])
        labeled_count = min(counts.sum() // 2, round(LABELED_FRACTION * QUERIES_PER_BATCH))
        pairs, negatives, term_indices, negative_term_indices = [], [], [], []
        for _ in range(int(labeled_count) if len(self.pairs) else QUERIES_PER_BATCH):
            term_index = rng.choice(len(counts), p=counts**0.5 / (counts**0.5).sum())
            term = self.labeled_terms[term_index]
            pairs.append(rng.choice(term.positives, 2, replace=False))
            term_indices.append(term_index)
            if len(term.negatives):
                negatives.append(rng.choice(term.negatives))
                negative_term_indices.append(term_index)
        while len(pairs) < QUERIES_PER_BATCH:
            pairs.append(_crop_pair(rng.permutation(rng.choice(self.pairs)), rng))
            term_indices.append(-1)
        queries, positives = np.swapaxes(pairs, 0, 1)
        return (
            queries,
            positives,
            np.array(negatives, np.int64).reshape(-1, 2),
            np.array(term_indices + negative_term_indices),
        )


def _crop_pair(pair: IntArray, rng: Generator) -> IntArray:
    """Crop the same relative range from both spans of a long pair.

    The whole pair's match implies that the crops match, even if they are acoustically dissimilar.
    """
    frame_count = pair[0, 1] - pair[0, 0]
    if frame_count <= sum(CROP_FRAME_RANGE) // 2 + 1:
        return pair
    length = rng.integers(CROP_FRAME_RANGE[0], min(frame_count, CROP_FRAME_RANGE[1]) + 1)
    fractions = (rng.integers(frame_count - length + 1) + np.array([0, length])) / frame_count
    return np.asarray(np.rint(pair[:, :1] + np.diff(pair) * fractions), np.int64)
