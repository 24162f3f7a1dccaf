"""Contrastive batches for the search model: queries, positives and hard negatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.random import Generator
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from speechseq.core.timing import MEL_FRAMES_PER_EMBEDDING_FRAME
from speechseq.training.data.corpus import get_speaker_id
from speechseq.training.data.feature_cache import CachedExample
from speechseq.training.data.feature_quantization import QuantizedFeatures, dequantize_features
from speechseq.training.embedding.dataset import Occurrence, find_occurrences

QUERIES_PER_BATCH = 160
HARD_NEGATIVE_COUNT = 12  # phonetically nearest terms per term; each query samples one
CONTEXT_FRAMES = 2
VAD_FRAMES_PER_BATCH = 512
ISOLATED_POSITIVE_PROBABILITY = 0.15  # an indexed corpus may consist of isolated words too


@dataclass(frozen=True)
class PackedFeatures:
    """Standardized feature sequences concatenated along time, with their lengths in frames."""

    features: Tensor
    lengths: Tensor

    @classmethod
    def from_sequences(cls, sequences: Sequence[QuantizedFeatures]) -> PackedFeatures:
        return cls(
            dequantize_features(np.concatenate(sequences)),
            torch.tensor([len(sequence) for sequence in sequences]),
        )


@dataclass(frozen=True)
class SearchBatch:
    queries: PackedFeatures
    regions: PackedFeatures  # region `i` is the positive of query `i`; the rest are hard negatives
    term_spans: Tensor  # (regions, 2): start and end frame of the term in each region
    is_related: Tensor  # (queries, regions): one term contains the other, so it is not a negative
    vad_frames: PackedFeatures
    is_speech: Tensor  # the target of each of `vad_frames`


class BatchSampler:
    """Samples queries of similar length, each with one positive and one hard negative region."""

    def __init__(self, corpus: Sequence[CachedExample], queries: Sequence[CachedExample]) -> None:
        self.corpus = corpus
        self.queries = [query for query in queries if query.words]
        self.corpus_occurrences = find_occurrences([example.words for example in corpus])
        self.queries_by_term: dict[str, list[CachedExample]] = {}
        for query in self.queries:
            self.queries_by_term.setdefault(Occurrence(0, query.words).term, []).append(query)
        self.queries = [
            q for q in self.queries if Occurrence(0, q.words).term in self.corpus_occurrences
        ]
        self.queries.sort(
            key=lambda query: query.words[-1].boundaries[-1] - query.words[0].boundaries[0]
        )

    def sample_batch(self, rng: Generator, query_count: int = QUERIES_PER_BATCH) -> SearchBatch:
        # Similar lengths need little padding, and keep the model from discriminating by length.
        center = rng.integers(len(self.queries))
        spread = len(self.queries) // 5
        indices = np.abs(center + rng.integers(-spread, spread + 1, query_count))
        indices = np.minimum(indices, 2 * len(self.queries) - 1 - indices)
        queries = [self.queries[i] for i in indices]
        query_occurrences = [Occurrence(0, query.words) for query in queries]
        regions = [
            self._sample_positive(q, o.term, rng)
            for q, o in zip(queries, query_occurrences, strict=True)
        ]
        regions += [
            self._sample_hard_negative(occurrence.term, rng) for occurrence in query_occurrences
        ]
        region_crops = [
            _crop_occurrence(example, occurrence, CONTEXT_FRAMES, CONTEXT_FRAMES)
            for example, occurrence in regions
        ]
        margins = rng.choice([-1, 0, 0, 0, 0, 1, 1], (query_count, 2))
        query_crops = [
            _crop_occurrence(q, o, *margin)[0]
            for q, o, margin in zip(queries, query_occurrences, margins, strict=True)
        ]
        pronunciations = [self._get_pronunciation_key(occurrence) for _, occurrence in regions]
        is_related = [
            [a in b or b in a for b in pronunciations] for a in pronunciations[:query_count]
        ]
        return SearchBatch(
            PackedFeatures.from_sequences(query_crops),
            PackedFeatures.from_sequences([features for features, _ in region_crops]),
            torch.tensor([term_span for _, term_span in region_crops]),
            torch.tensor(is_related),
            *self._sample_vad_frames(rng),
        )

    def _get_pronunciation_key(self, occurrence: Occurrence) -> str:
        """Return a key that is equal for homophones, and a substring of any containing phrase's."""
        return "|" + "".join(f"{self._phone_strings[word.text]}|" for word in occurrence.words)

    def _sample_positive(
        self, query: CachedExample, term: str, rng: Generator
    ) -> tuple[CachedExample, Occurrence]:
        """Sample an occurrence of `term`, preferring a speaker other than the query's."""
        speaker = get_speaker_id(query.clip_name)
        if rng.random() < ISOLATED_POSITIVE_PROBABILITY:
            other = self.queries_by_term[term][rng.integers(len(self.queries_by_term[term]))]
            if get_speaker_id(other.clip_name) != speaker:
                return other, Occurrence(0, other.words)
        occurrences = self.corpus_occurrences[term]
        for index in rng.integers(len(occurrences), size=6):
            if get_speaker_id(self.corpus[occurrences[index].item_index].clip_name) != speaker:
                break
        return self.corpus[occurrences[index].item_index], occurrences[index]

    def _sample_hard_negative(self, term: str, rng: Generator) -> tuple[CachedExample, Occurrence]:
        terms = self._nearest_terms[term]
        occurrences = self.corpus_occurrences[terms[rng.integers(len(terms))]]
        occurrence = occurrences[rng.integers(len(occurrences))]
        return self.corpus[occurrence.item_index], occurrence

    def _sample_vad_frames(self, rng: Generator) -> tuple[PackedFeatures, Tensor]:
        rows, labels = [], []
        for index in range(VAD_FRAMES_PER_BATCH):
            examples = self.queries if index % 4 else self.corpus
            example = examples[int(rng.integers(len(examples)))]
            frame = rng.integers(len(example.features))
            if all(word.phones for word in example.words):
                rows.append(example.features[frame : frame + 1])
                mel_frame = frame * MEL_FRAMES_PER_EMBEDDING_FRAME + 1
                labels.append(
                    any(w.boundaries[0] <= mel_frame < w.boundaries[-1] for w in example.words)
                )
        return PackedFeatures.from_sequences(rows), torch.tensor(labels).float()

    @cached_property
    def _phone_strings(self) -> dict[str, str]:
        """Each word's pronunciation, with one character per phone."""
        symbols: dict[str, str] = {}
        return {
            word.text: "".join(symbols.setdefault(p, chr(192 + len(symbols))) for p in word.phones)
            or word.text
            for example in [*self.queries, *self.corpus]
            for word in example.words
        }

    @cached_property
    def _nearest_terms(self) -> dict[str, list[str]]:
        """Each query term's nearest corpus terms by phone edit distance, avoiding homophones."""
        query_terms = sorted(self.queries_by_term.keys() & self.corpus_occurrences.keys())
        # Phrases that occur once are most of the terms, and add little.
        candidates = [
            term
            for term, occurrences in self.corpus_occurrences.items()
            if " " not in term or len(occurrences) > 1
        ]
        pronunciations = {
            term: "".join(self._phone_strings[w] for w in term.split())
            for term in query_terms + candidates
        }
        nearest = {}
        for start in range(0, len(query_terms), 512):
            terms = query_terms[start : start + 512]
            distances = process.cdist(
                [pronunciations[term] for term in terms],
                [pronunciations[term] for term in candidates],
                scorer=Levenshtein.normalized_distance,
            )
            distances[distances == 0] = 1
            neighbor_count = min(HARD_NEGATIVE_COUNT, len(candidates) - 1)
            for term, row in zip(
                terms, distances.argpartition(neighbor_count)[:, :neighbor_count], strict=True
            ):
                nearest[term] = [candidates[i] for i in row]
        return nearest


def _crop_occurrence(
    example: CachedExample, occurrence: Occurrence, left_margin: int, right_margin: int
) -> tuple[QuantizedFeatures, tuple[int, int]]:
    """Return the features of `occurrence` with margins in frames, and its span within them."""
    frame_count = len(example.features)
    start, end = (
        round(mel_frame / MEL_FRAMES_PER_EMBEDDING_FRAME) for mel_frame in occurrence.mel_span
    )
    start, end = max(0, min(start, frame_count - 3)), min(end, frame_count)
    crop_start = max(0, start - left_margin)
    return example.features[crop_start : max(end + right_margin, crop_start + 2)], (
        start - crop_start,
        end - crop_start,
    )
