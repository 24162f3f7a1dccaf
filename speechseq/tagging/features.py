"""The tagger's word features: text encoder states, a gazetteer and character n-grams."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from zlib import crc32

import numpy as np

from speechseq.core.arrays import FloatArray
from speechseq.models.bert.encoder import TextEncoder
from speechseq.models.config import NGRAM_BUCKET_COUNT, NGRAM_EMBEDDING_SIZE
from speechseq.parallel import ThreadPool
from speechseq.tagging.checkpoint import TaggerMetadata
from speechseq.tagging.crf import SlotSpan

ROLE_COUNT = 4  # BIES: a word begins a value, is inside it, ends it, or is a single-word value
MAX_VALUE_WORDS = 12
MAX_NGRAM_CHARACTERS = 30
NGRAM_GAIN = 16  # scales a mean of small embeddings to the magnitude of the other features
GAZETTEER_GAIN = 6  # scales a few binary features against about a thousand dense ones


class Gazetteer:
    """A lookup table of the values that each slot had in training."""

    def __init__(self, counts: Sequence[Mapping[str, int]]) -> None:
        """`counts` maps each slot's values, as space-separated tokens, to their frequencies."""
        self.counts, self.feature_count = counts, ROLE_COUNT * len(counts)
        # Prefixes of longer values are keys too, so that a lookup can stop at the first miss.
        self._slots_by_value: dict[str, list[int]] = {}
        for slot, values in enumerate(counts):
            for value in values:
                words = value.split()
                if len(words) <= MAX_VALUE_WORDS:
                    for end in range(1, len(words)):
                        self._slots_by_value.setdefault(" ".join(words[:end]), [])
                    self._slots_by_value.setdefault(value, []).append(slot)

    def compute_features(
        self, words: Sequence[str], reference_spans: Sequence[SlotSpan] = ()
    ) -> FloatArray:
        """Return BIES indicators for each slot, (words, feature_count).

        A training sentence's `reference_spans` match only if their values also occur elsewhere.
        Otherwise the network would never see an unknown value in training.
        """
        roles = np.zeros((len(words), len(self.counts), ROLE_COUNT), np.float32)
        covered_ends = [0] * len(self.counts)
        for span, count in self._iter_matches(words):
            slot, start, end = span
            self_count = int(span in reference_spans)
            if (
                end > covered_ends[slot] and count > self_count
            ):  # skip matches nested in a longer one
                covered_ends[slot] = end
                if end - start == 1:
                    roles[start, slot, 3] = 1
                else:
                    roles[start, slot, 0] = roles[end - 1, slot, 2] = 1
                    roles[start + 1 : end - 1, slot, 1] = 1
        return roles.reshape(len(words), -1)

    def _iter_matches(self, words: Sequence[str]) -> Iterator[tuple[SlotSpan, int]]:
        """Yield (span, frequency) for each known value, by start and then by descending length."""
        for start in range(len(words)):
            matches = []
            for end in range(start + 1, len(words) + 1):
                if (slots := self._slots_by_value.get(value := " ".join(words[start:end]))) is None:
                    break
                matches += [
                    (SlotSpan(slot, start, end), self.counts[slot][value]) for slot in slots
                ]
            yield from reversed(matches)


@lru_cache(maxsize=50_000)
def hash_character_ngrams(word: str) -> list[int]:
    """Return the hash buckets of `word` and its 3- and 4-grams (Bojanowski et al., 2017)."""
    padded = f"<{word[:MAX_NGRAM_CHARACTERS]}>"
    ngrams = [padded[i : i + n] for n in (3, 4) for i in range(len(padded) - n + 1)]
    return [crc32(ngram.encode()) % NGRAM_BUCKET_COUNT for ngram in [padded, padded, *ngrams]]


class FeatureExtractor:
    """Computes the word features that are not trained, which excludes the n-gram embeddings."""

    def __init__(self, metadata: TaggerMetadata, threads: int) -> None:
        encoder_name = metadata.config.encoder
        self._encoder = TextEncoder(encoder_name, threads) if encoder_name else None
        self.fingerprint = self._encoder.fingerprint if self._encoder else None
        self.gazetteer = Gazetteer(metadata.value_counts)
        self.frozen_feature_count = self.gazetteer.feature_count + (
            self._encoder.feature_count if self._encoder else 0
        )
        self.feature_count = self.frozen_feature_count + NGRAM_EMBEDDING_SIZE

    def compute_frozen_features(
        self,
        sentences: Sequence[Sequence[str]],
        pool: ThreadPool,
        reference_spans: Sequence[Sequence[SlotSpan]] | None = None,
    ) -> list[FloatArray]:
        """Return (words, frozen_feature_count) for each sentence: encoder, then gazetteer features.

        Pass `reference_spans` for training sentences; see `Gazetteer.compute_features`.
        """
        pairs = zip(sentences, reference_spans or [()] * len(sentences), strict=True)
        gazetteer_features = [
            GAZETTEER_GAIN * self.gazetteer.compute_features(*pair) for pair in pairs
        ]
        if not self._encoder:
            return gazetteer_features
        encoded = self._encoder.encode_sentences(sentences, pool)
        return [
            np.concatenate(pair, axis=1) for pair in zip(encoded, gazetteer_features, strict=True)
        ]
