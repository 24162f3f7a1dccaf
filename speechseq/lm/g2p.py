"""Grapheme-to-phoneme conversion with a joint-sequence model (Bisani and Ney, 2008).

Each dictionary entry is segmented into graphones: one letter with zero, one or two phones. An
n-gram model of graphones then finds the most probable sequences for a new spelling.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.jit import compile_kernel
from speechseq.lm.array_cache import load_arrays, save_arrays
from speechseq.lm.kneser_ney import estimate_ngrams
from speechseq.lm.ngram import NO_CONTEXT, NgramModel, advance_context, build_ngram_model
from speechseq.lm.sphinx import locate_english_model, read_dictionary
from speechseq.runtime.cache import ensure_cached
from speechseq.text.units import LETTERS, PHONES

NGRAM_ORDER, EM_ITERATION_COUNT, BEAM_SIZE = 6, 4, 16
# A phone pair is a two-digit number in `PHONE_BASE`: phone IDs start at 1, and 0 is no phone.
# A graphone is `letter * PHONE_PAIR_COUNT + phone_pair`.
PHONE_BASE = len(PHONES) + 1
PHONE_PAIR_COUNT = PHONE_BASE**2
VARIANT_THRESHOLD = 2.5  # a pronunciation within this log probability of the best is returned


class G2pModel:
    """Predicts pronunciations for words outside the dictionary.

    Attributes:
        graphones: The graphone inventory, in ascending order.
        model: An n-gram model whose word IDs index `graphones`.
    """

    def __init__(self, graphones: IntArray, model: NgramModel) -> None:
        self.graphones, self.model = graphones, model

    @classmethod
    def from_dictionary(cls, dictionary: Mapping[str, Sequence[Sequence[str]]]) -> G2pModel:
        """Align the letters and phones of `dictionary` by Viterbi EM, and estimate the n-grams."""
        phone_ids = {phone: phone_id for phone_id, phone in enumerate(PHONES, 1)}
        entries = [
            (_encode_word(word), np.array([phone_ids[phone] for phone in phones]))
            for word, pronunciations in dictionary.items()
            for phones in pronunciations
            if set(word) <= set(LETTERS[2:]) and len(phones) <= len(word) + 2
        ]
        counts = np.full((len(LETTERS), PHONE_PAIR_COUNT), 1e-3)
        for letters, phones in entries:  # initialize from words with one phone per letter
            if len(letters) == len(phones):
                counts[letters, phones] += 1
        counts[:, 0] = counts.sum(axis=1) / 10
        for _ in range(EM_ITERATION_COUNT):
            scores = np.log(counts / counts.sum(axis=1, keepdims=True), dtype=np.float32)
            alignments = [_align_graphones(letters, phones, scores) for letters, phones in entries]
            graphone_counts = np.bincount(np.concatenate(alignments), minlength=counts.size)
            counts = graphone_counts.reshape(counts.shape) + 1e-2
        graphones = np.flatnonzero(graphone_counts)
        sequences = (np.searchsorted(graphones, path).tolist() for path in alignments if len(path))
        orders = estimate_ngrams(sequences, len(graphones), NGRAM_ORDER)
        return cls(graphones, build_ngram_model(orders))

    def predict_pronunciations(self, word: str, count: int = 3) -> list[list[str]]:
        """Return up to `count` phone sequences, best first, for a `word` spelled in `LETTERS`."""
        paths, scores = _search_graphones(_encode_word(word), self.graphones, self.model)
        pronunciations: dict[tuple[str, ...], None] = {}
        for path in paths[scores >= scores[0] - VARIANT_THRESHOLD]:
            phone_ids = (
                phone_id
                for graphone in path
                for phone_id in divmod(graphone % PHONE_PAIR_COUNT, PHONE_BASE)
            )
            phones = tuple(PHONES[phone_id - 1] for phone_id in phone_ids if phone_id)
            pronunciations[phones or ("AH",)] = None
        return [list(phones) for phones in pronunciations][:count]


@cache
def load_english_g2p() -> G2pModel:
    """Load the English model from the cache, training it on CMUdict on first use."""
    model_directory, version = locate_english_model()

    def build_cache_entry(directory: Path) -> None:
        g2p = G2pModel.from_dictionary(read_dictionary(model_directory / "cmudict-en-us.dict"))
        np.save(directory / "graphones.npy", g2p.graphones)
        save_arrays(directory, "model", g2p.model.to_dict())

    directory = ensure_cached(f"graphones-v1-pocketsphinx{version}", build_cache_entry)
    model = NgramModel.from_dict(load_arrays(directory, "model"))
    return G2pModel(np.load(directory / "graphones.npy"), model)


def _encode_word(word: str) -> IntArray:
    return np.array([LETTERS.index(letter) for letter in word], np.int64)


@compile_kernel()
def _align_graphones(letters: IntArray, phones: IntArray, scores: FloatArray) -> IntArray:
    """Return the graphone of each letter on the Viterbi path; empty if there are too many phones.

    `scores` is log P(phone pair | letter), with shape (letters, phone pairs).
    """
    best_scores = np.full((len(letters) + 1, len(phones) + 1), -np.inf)
    best_pairs = np.zeros(best_scores.shape, np.int64)
    best_scores[0, 0] = 0
    for i in range(len(letters)):
        for j in range(len(phones) + 1):
            pair = 0
            for length in range(min(2, j) + 1):
                pair += phones[j - length] * PHONE_BASE ** (length - 1) if length else 0
                score = best_scores[i, j - length] + scores[letters[i], pair]
                if score > best_scores[i + 1, j]:
                    best_scores[i + 1, j], best_pairs[i + 1, j] = score, pair
    graphones, j = letters * PHONE_PAIR_COUNT, len(phones)
    for i in range(len(letters), 0, -1):
        graphones[i - 1] += best_pairs[i, j]
        j -= int(best_pairs[i, j] > 0) + int(best_pairs[i, j] >= PHONE_BASE)
    return graphones if best_scores[-1, -1] > -np.inf else graphones[:0]


@compile_kernel()
def _search_graphones(
    letters: IntArray, graphones: IntArray, model: NgramModel
) -> tuple[IntArray, FloatArray]:
    """Return the beam's graphone paths, shape (paths, letters), and their scores, best first."""
    paths, scores = np.zeros((1, len(letters)), np.int64), np.zeros(1, np.float32)
    contexts = np.full(1, advance_context(model, NO_CONTEXT, len(graphones))[1])
    for position in range(len(letters)):
        choices = np.flatnonzero(graphones // PHONE_PAIR_COUNT == letters[position])
        new_scores = np.empty(len(paths) * len(choices), np.float32)
        new_contexts = np.empty(len(new_scores), np.int64)
        for index in range(len(new_scores)):
            parent, choice = index // len(choices), choices[index % len(choices)]
            score, new_contexts[index] = advance_context(model, contexts[parent], choice)
            if position == len(letters) - 1:
                score += advance_context(model, new_contexts[index], len(graphones) + 1)[0]
            new_scores[index] = scores[parent] + score
        beam = np.argsort(-new_scores)[:BEAM_SIZE]
        paths, scores, contexts = paths[beam // len(choices)], new_scores[beam], new_contexts[beam]
        for rank in range(len(beam)):
            paths[rank, position] = graphones[choices[beam[rank] % len(choices)]]
    return paths, scores
