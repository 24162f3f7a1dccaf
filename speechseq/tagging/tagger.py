"""Inference with a trained tagger. Torch is imported only to convert the network."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from torch import nn

from speechseq.core.arrays import FloatArray
from speechseq.errors import ModelError
from speechseq.models.config import TaggerConfig
from speechseq.models.loading import create_trained_session
from speechseq.parallel import ThreadPool, batch_by_length, single_threaded_blas
from speechseq.runtime.base import InputSpec, OutputSpec, Signature
from speechseq.runtime.device import Device
from speechseq.tagging.checkpoint import NO_LABEL, load_model
from speechseq.tagging.crf import (
    FORBIDDEN_SCORE,
    Lattice,
    SlotSpan,
    constrain_transitions,
    decode_viterbi,
    tags_to_spans,
)
from speechseq.tagging.features import NGRAM_GAIN, FeatureExtractor, hash_character_ngrams
from speechseq.tagging.results import KeyTerm, Slot, TaggedDocument, Turn
from speechseq.tagging.tokenization import ZERO_WORDS
from speechseq.tagging.turns import Document, TokenizedTurn, split_turn
from speechseq.tagging.value_normalization import (
    NUMBER_PREFIXES,
    ValueNormalizer,
    compute_similarity,
)
lazy from speechseq.models.tagger import TaggerHead

TOKENS_PER_BATCH = 10_000
MAX_KEY_TERMS = 3
STOP_WORDS = frozenset("a an and are at d for i in is it ll m me my of on s the to was".split())
SMALL_TALK_THRESHOLD = 0.7  # below this probability of small talk, a turn with a slot gets a label


class TimedText(NamedTuple):
    text: str
    channel: int | None
    start: float | None
    end: float | None


class TurnTagger:
    """Predicts the label, the slots and the key terms of each turn."""

    def __init__(self, path: Path, threads: int) -> None:
        self.metadata, weights = load_model(path)
        self.threads = threads
        metadata = self.metadata
        self.digest = weights.digest
        self._extractor = FeatureExtractor(metadata, threads)
        sizes = self._extractor.feature_count, metadata.tag_count, len(metadata.labels)
        if weights.arrays["reader.entry.weight"].shape[1] != sizes[0]:
            raise ModelError(f"{path}: was trained with a different {metadata.config.encoder}")
        signature = Signature(
            [InputSpec("features", (-2, -1, sizes[0]))],
            [OutputSpec("emissions"), OutputSpec("votes"), OutputSpec("attention")],
        )
        build_module = partial(_build_head, metadata.config, *sizes)
        self._session = create_trained_session(
            weights, "reader", build_module, signature, Device(threads)
        )
        self._transitions = constrain_transitions(weights["transitions"])
        ngram_embeddings = NGRAM_GAIN * weights["letters.weight"]
        self._embed_ngrams = lru_cache(50_000)(
            lambda word: ngram_embeddings[hash_character_ngrams(word)].mean(0)
        )
        # Created once, because construction takes as long as tagging a sentence.
        self._pool = ThreadPool(threads)
        self._normalizers = [ValueNormalizer(values) for values in metadata.listed_values]
        self._correct_tokens = ValueNormalizer(
            value for values in metadata.listed_values for value in values
        ).correct_tokens
        self._has_leading_zeros = [
            any(value.startswith("zero ") for value in counts) for counts in metadata.value_counts
        ]

    def tag_documents(self, documents: Iterable[Document]) -> Iterator[TaggedDocument]:
        """Yield a result for each document, in order. Short documents are batched together."""
        by_sentence = bool(self.metadata.slots)
        pending: list[Document] = []
        token_count = 0
        for document in documents:
            parts = [
                part
                for turn in document.turns
                for part in split_turn(turn, by_sentence=by_sentence)
            ]
            pending.append(document._replace(turns=parts))
            token_count += 1 + sum(len(part.tokens) for part in parts)
            if token_count >= TOKENS_PER_BATCH:
                yield from self._tag_pending(pending)
                pending, token_count = [], 0
        yield from self._tag_pending(pending)

    def _tag_pending(self, documents: list[Document]) -> Iterator[TaggedDocument]:
        turns = [turn for document in documents for turn in document.turns]
        results: list[Turn] = []
        start = token_count = 0
        for end, turn in enumerate(turns, 1):
            token_count += len(turn.tokens)
            if token_count >= TOKENS_PER_BATCH or end == len(turns):
                with single_threaded_blas:
                    results += self._tag_with_correction(turns[start:end])
                start, token_count = end, 0
        result_iterator = iter(results)
        for path, line, document_turns in documents:
            yield TaggedDocument(path, line, [next(result_iterator) for _ in document_turns])

    def _tag_with_correction(self, turns: Sequence[TokenizedTurn]) -> list[Turn]:
        """Tag `turns`, then correct the tokens of the labeled ones and tag those again.

        Unlabeled turns are not corrected, so small talk never gains a slot.
        """
        results = self._tag_turns(turns)
        corrected_turns = {
            index: corrected
            for index, turn in enumerate(turns)
            if results[index].label
            and (corrected := self._correct_tokens(turn)).tokens != turn.tokens
        }
        if not corrected_turns:
            return results
        retagged_turns = self._tag_turns([*corrected_turns.values()])
        retagged = dict(zip(corrected_turns, retagged_turns, strict=True))
        return [retagged.get(index, result) for index, result in enumerate(results)]

    def _tag_turns(self, turns: Sequence[TokenizedTurn]) -> list[Turn]:
        sentences = [[token.key for token in turn.tokens] for turn in turns]
        frozen_features = self._extractor.compute_frozen_features(sentences, self._pool)

        def tag_batch(batch: list[int]) -> list[tuple[int, Turn]]:
            ngram_features = np.array(
                [[self._embed_ngrams(word) for word in sentences[i]] for i in batch]
            )
            features = np.concatenate(
                [np.stack([frozen_features[i] for i in batch]), ngram_features], axis=2
            )
            return list(
                zip(batch, self._decode_batch([turns[i] for i in batch], features), strict=True)
            )

        batches = batch_by_length([len(words) for words in sentences])
        results = dict(pair for pairs in self._pool.map(tag_batch, batches) for pair in pairs)
        return [results[i] for i in range(len(turns))]

    def _decode_batch(self, turns: list[TokenizedTurn], features: FloatArray) -> Iterator[Turn]:
        """Run the network on turns of equal length. `features` is (batch, tokens, features)."""
        emissions, label_logits, attention = self._session.run(features=features).values()
        token_offsets = np.array([[token.start for token in turn.tokens] for turn in turns])
        # Forbid B tags inside a written word, such as between the two tokens of "25".
        emissions[:, 1:, 1::2][np.diff(token_offsets) == 0] = FORBIDDEN_SCORE
        paths = decode_viterbi(emissions, self._transitions)
        lattice = Lattice(emissions, self._transitions)
        pooled_logits = (attention[..., None] * label_logits).sum(1)
        probabilities = np.exp(pooled_logits - pooled_logits.max(1, keepdims=True))
        probabilities /= probabilities.sum(1, keepdims=True)
        for row, turn in enumerate(turns):
            spans = list(tags_to_spans(paths[row].tolist()))
            label_index, keep_slots = self._select_label(probabilities[row].tolist(), bool(spans))
            label = self.metadata.labels[label_index] or None
            spans = spans if keep_slots else []
            previous_ends = [0, *(span.end for span in spans)]
            slots = [
                self._build_slot(turn, span, min_start, lattice.compute_span_probability(row, span))
                for span, min_start in zip(spans, previous_ends, strict=False)
            ]
            supports_label = label_logits[row, :, label_index] > label_logits[row].mean(1)
            terms = (
                _extract_key_terms(turn, (attention[row] * supports_label).tolist())
                if label
                else []
            )
            timed_text = _get_timed_text(turn, 0, len(turn.tokens))._replace(text=turn.text)
            confidence = round(float(probabilities[row, label_index]), 3)
            yield Turn(*timed_text, label, confidence, slots, terms, turn.speaker)

    def _select_label(self, probabilities: list[float], has_slots: bool) -> tuple[int, bool]:
        """Return the label index, and whether to keep the decoded slots."""
        best_index, *other_indices = sorted(
            range(len(probabilities)), key=lambda i: -probabilities[i]
        )
        if self.metadata.labels[best_index] != NO_LABEL or not other_indices:
            return best_index, True
        if has_slots and probabilities[best_index] < SMALL_TALK_THRESHOLD:
            return other_indices[0], True
        return best_index, False

    def _build_slot(
        self, turn: TokenizedTurn, span: SlotSpan, min_start: int, probability: float
    ) -> Slot:
        """Extend `span` over leading zeros and to the end of its word, and normalize its value.

        `min_start` is the first token that no earlier slot covers.
        """
        slot, start, end = span
        while (
            self._has_leading_zeros[slot] and start > min_start and _has_preceding_zero(turn, start)
        ):
            start -= 1
        while end < len(turn.tokens) and turn.tokens[end].start == turn.tokens[end - 1].start:
            end += 1
        confidences = [word.confidence for word in turn.words[start:end]]
        value = self._normalizers[slot].normalize_value(
            [t.key for t in turn.tokens[start:end]], confidences
        )
        name, offset = self.metadata.slots[slot], turn.tokens[start].start
        timed_text = _get_timed_text(turn, start, end)
        similarity = compute_similarity(timed_text.text, value) if value else 1
        confidence = round(probability * min(confidences, default=1) * similarity, 3)
        return Slot(name, value or timed_text.text, *timed_text, confidence, offset, similarity < 1)


def _build_head(config: TaggerConfig, *sizes: int) -> nn.Module:
    return TaggerHead(config, *sizes)


def _has_preceding_zero(turn: TokenizedTurn, index: int) -> bool:
    """Detect a number after a zero, as in "oh seven", where "oh" may be tagged as a filler."""
    previous, token = turn.tokens[index - 1 : index + 1]
    is_adjacent = previous.key == "zero" or not turn.text[previous.end : token.start].strip(" -")
    return previous.key in ZERO_WORDS and token.key.startswith(NUMBER_PREFIXES) and is_adjacent


def _get_timed_text(turn: TokenizedTurn, start: int, end: int) -> TimedText:
    text = turn.text[turn.tokens[start].start : turn.tokens[end - 1].end]
    if not turn.words:
        return TimedText(text, turn.channel, None, None)
    return TimedText(text, turn.channel, turn.words[start].start, turn.words[end - 1].end)


def _extract_key_terms(turn: TokenizedTurn, weights: list[float]) -> list[KeyTerm]:
    """Return the most attended word, and the next ones whose attention is above uniform."""
    words = [
        list(indices) for _, indices in groupby(range(len(weights)), lambda i: turn.tokens[i].start)
    ]
    content_words = [
        indices for indices in words if turn.tokens[indices[0]].key not in STOP_WORDS
    ] or words
    ranked = sorted(
        ((sum(weights[indices[0] : indices[-1] + 1]), indices) for indices in content_words),
        reverse=True,
    )
    return [
        KeyTerm(*_get_timed_text(turn, word[0], word[-1] + 1), round(weight, 3))
        for rank, (weight, word) in enumerate(ranked[:MAX_KEY_TERMS])
        if not rank or weight * len(words) > 1
    ]
