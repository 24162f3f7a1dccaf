"""Encode training sentences and collate them into batches."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import accumulate, repeat
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from speechseq.core.arrays import IntArray
from speechseq.errors import name_os_errors
from speechseq.models.tagger import TaggerNetwork
from speechseq.parallel import open_thread_pool
from speechseq.progress import iter_with_progress
from speechseq.tagging.checkpoint import TaggerMetadata
from speechseq.tagging.crf import SlotSpan, spans_to_tags
from speechseq.tagging.examples import LabeledSentence
from speechseq.tagging.features import NGRAM_GAIN, FeatureExtractor, hash_character_ngrams

IGNORE_INDEX = -100  # the default `ignore_index` of torch's cross entropy
ENCODING_CHUNK_SIZE = 2000
BATCH_SENTENCES, BATCH_WORDS = 64, 2000
GAZETTEER_DROPOUT, NGRAM_DROPOUT = 0.1, 0.3


class TaggerBatch(NamedTuple):
    features: Tensor  # (batch, words, features)
    lengths: Tensor
    tags: list[IntArray]
    labels: Tensor


class EncodedDataset:
    """Sentences with their frozen features, computed once into a memory-mapped temporary file."""

    def __init__(
        self,
        examples: Sequence[LabeledSentence],
        metadata: TaggerMetadata,
        extractor: FeatureExtractor,
        threads: int,
        *,
        is_training: bool,
    ) -> None:
        slot_indices = {slot: i for i, slot in enumerate(metadata.slots)}
        label_indices = {label: i for i, label in enumerate(metadata.labels)}
        self.words = [example.words for example in examples]
        self.spans = [list(_iter_slot_spans(example, slot_indices)) for example in examples]
        self.labels = [
            label_indices.get(e.label, IGNORE_INDEX) if e.label is not None else IGNORE_INDEX
            for e in examples
        ]
        self.lengths = np.array([len(words) for words in self.words], np.int64)
        self._word_offsets = [0, *accumulate(map(len, self.words))]
        self._gazetteer_feature_count = extractor.gazetteer.feature_count
        with (
            name_os_errors(tempfile.gettempdir()),
            tempfile.TemporaryFile() as file,
            open_thread_pool(threads) as pool,
        ):
            shape = self._word_offsets[-1] + 1, max(1, extractor.frozen_feature_count)
            # Allocate now: on a full disk, a write to a sparse memory map raises SIGBUS.
            file.writelines(repeat(np.zeros(shape[1], np.float16).tobytes(), shape[0]))
            file.flush()
            self._frozen_features = np.memmap(file, np.float16, "r+", shape=shape)[
                :, : extractor.frozen_feature_count
            ]
            chunk_starts = range(0, len(examples), ENCODING_CHUNK_SIZE)
            for start in iter_with_progress(
                chunk_starts, "Encoding the sentences", len(chunk_starts)
            ):
                chunk = slice(start, start + ENCODING_CHUNK_SIZE)
                reference_spans = self.spans[chunk] if is_training else None
                rows = np.concatenate(
                    extractor.compute_frozen_features(self.words[chunk], pool, reference_spans)
                )
                self._view_features(self._word_offsets[start], len(rows)).copy_(
                    torch.from_numpy(rows)
                )

    def _view_features(self, start: int, word_count: int) -> Tensor:
        return torch.from_numpy(self._frozen_features[start : start + word_count])

    def plan_epoch(self, rng: Generator) -> list[IntArray]:
        """Return one epoch's shuffled batches of sentence indices, bucketed by length."""
        order = np.argsort(self.lengths + rng.random(len(self.lengths)))
        batches, start = [], 0
        while start < len(order):
            batch_size = min(BATCH_SENTENCES, BATCH_WORDS // self.lengths[order[start]])
            batches.append(order[start : start + batch_size])
            start += batch_size
        return [batches[i] for i in rng.permutation(len(batches))]

    def collate_batch(self, indices: IntArray, network: TaggerNetwork) -> TaggerBatch:
        """Pad the sentences and append n-gram embeddings, with feature dropout in training mode."""
        lengths = self.lengths[indices].tolist()
        rows = [self._view_features(self._word_offsets[i], self.lengths[i]) for i in indices]
        frozen_features = pad_sequence(rows, batch_first=True).float()
        bags = [
            hash_character_ngrams(word)
            for i in indices
            for word in self.words[i] + ("",) * (max(lengths) - self.lengths[i])
        ]
        offsets = torch.from_numpy(np.cumsum([0, *map(len, bags[:-1])]))
        ngram_features = network.letters(torch.from_numpy(np.concatenate(bags)), offsets)
        ngram_features = NGRAM_GAIN * ngram_features.unflatten(0, frozen_features.shape[:2])
        if network.training:
            ngram_features = ngram_features * (
                torch.rand(*frozen_features.shape[:2], 1) > NGRAM_DROPOUT
            )
            gazetteer_features = frozen_features[
                ..., frozen_features.shape[2] - self._gazetteer_feature_count :
            ]
            gazetteer_features *= torch.rand(len(indices), 1, 1) > GAZETTEER_DROPOUT
        return TaggerBatch(
            torch.cat([frozen_features, ngram_features], dim=2),
            torch.tensor(lengths),
            [spans_to_tags(self.spans[i], self.lengths[i]) for i in indices],
            torch.tensor([self.labels[i] for i in indices]),
        )


def _iter_slot_spans(example: LabeledSentence, slot_indices: dict[str, int]) -> Iterator[SlotSpan]:
    end = 0
    for words, slot in example.phrases:
        end += len(words)
        if slot and slot in slot_indices:
            yield SlotSpan(slot_indices[slot], end - len(words), end)
