"""Decodes a chunk's posteriors to English words, by hybrid, CTC beam or greedy search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from speechseq.asr.ctc.beam_search import greedy_search, prefix_beam_search
from speechseq.asr.ctc.posteriors import DecodedWord, Posteriors
from speechseq.asr.ctc.viterbi import align_letters
from speechseq.asr.decoding_options import CtcDecodingOptions, HybridDecodingOptions
from speechseq.asr.hybrid.viterbi import MAX_CTC_LAG_FRAMES, OovCandidates, viterbi_search
from speechseq.core.arrays import FloatArray, IntArray, find_runs
from speechseq.lm.decoding_graph import DecodingGraph
from speechseq.lm.ngram import Int32Array
from speechseq.lm.prefix_tree import SpellingTable
from speechseq.options import DecoderName
from speechseq.text.units import BLANK, LETTERS, SPACE, encode_letters

LETTER_FLOOR = -12.0  # so that a single missed letter cannot rule out a word
MIN_OOV_LETTERS = 4


@dataclass(frozen=True)
class HybridDecoder:
    """The English first-pass decoder.

    Attributes:
        graph: The lexicon and the language model.
        log_priors: Log prior of each HMM state.
        ctc_options: Options of the CTC search, which also proposes out-of-vocabulary words.
        hybrid_options: Options of the HMM search.
        is_closed_vocabulary: Whether only the words of the lexicon may be emitted.
        display_forms: Maps a normalized spelling to the form that the user wrote.
    """

    graph: DecodingGraph
    log_priors: FloatArray
    ctc_options: CtcDecodingOptions
    hybrid_options: HybridDecodingOptions
    is_closed_vocabulary: bool = False
    display_forms: Mapping[str, str] = field(default_factory=dict)

    def decode(self, posteriors: Posteriors, decoder_name: DecoderName) -> list[DecodedWord]:
        """Return the timed words that the search `decoder_name` finds in `posteriors`."""
        letter_scores = posteriors.letters - posteriors.letters.max(axis=1, keepdims=True)
        if decoder_name == "greedy":
            letters = greedy_search(posteriors.letters)
        else:
            letters, _ = prefix_beam_search(posteriors.letters, self.graph, self.ctc_options)
        word_ranges = find_runs(letters != SPACE)
        ctc_words = align_word_letters(letter_scores, letters, word_ranges, _decode_letters)
        if self.is_closed_vocabulary:
            ctc_words = [word for word in ctc_words if self._has_word(word.text)]
        if decoder_name == "hybrid":
            return self._search_hmm(posteriors.states, letter_scores, ctc_words)
        return extend_word_boundaries(ctc_words, posteriors.is_speech)

    def _search_hmm(
        self, state_posteriors: FloatArray, letter_scores: FloatArray, ctc_words: list[DecodedWord]
    ) -> list[DecodedWord]:
        options = self.hybrid_options
        oov_words = [
            word
            for word in ctc_words
            if len(word.text) >= MIN_OOV_LETTERS and not self._has_word(word.text)
        ]
        oov = OovCandidates(
            SpellingTable.from_words([encode_letters(word.text) for word in oov_words]),
            np.array([(w.start_frame, w.end_frame) for w in oov_words], np.int64).reshape(-1, 2),
        )
        likelihoods = state_posteriors - np.float32(options.prior_power) * self.log_priors
        likelihoods -= likelihoods.max(axis=1, keepdims=True)
        likelihoods *= np.float32(options.acoustic_weight)
        floored_scores = np.maximum(letter_scores, np.float32(LETTER_FLOOR))
        links, _ = viterbi_search(likelihoods, floored_scores, oov, self.graph, options)
        letters, offsets = self.graph.spellings
        vocabulary_size = len(offsets) - 1
        words = []
        records = links[["word", "start", "end", "ctc_score", "acoustic_score"]].tolist()
        for word_id, start, end, ctc_score, acoustic_score in records:
            if word_id >= vocabulary_size:
                text = oov_words[word_id - vocabulary_size].text
            else:
                text = _decode_letters(letters[offsets[word_id] : offsets[word_id + 1] - 1])
            words.append(DecodedWord(text, start, end, ctc_score, acoustic_score / (end - start)))
        return words

    def _has_word(self, spelling: str) -> bool:
        return bool(self.graph.letter_tree.find_words_by_spelling(spelling))


def extract_confidence_features(posteriors: Posteriors, words: list[DecodedWord]) -> FloatArray:
    """Return the inputs of the logistic word confidence model, shape (words, 8), bias last."""
    letter_peaks, state_peaks = posteriors.letters.max(axis=1), posteriors.states.max(axis=1)
    ctc_costs = np.pad(np.log1p([max(0, -word.ctc_score) for word in words]), 1)
    features = [
        (
            ctc_costs[index + 1],
            ctc_costs[index] + ctc_costs[index + 2],  # of the adjacent words
            np.sqrt(max(0, -word.acoustic_score)),
            letter_peaks[word.start_frame : word.end_frame].min(),
            letter_peaks[word.start_frame : word.end_frame].mean(),
            state_peaks[word.start_frame : word.end_frame].mean(),
            np.log(len(word.text)),
            1,
        )
        for index, word in enumerate(words)
    ]
    return np.array(features, np.float32).reshape(len(words), 8)


def _decode_letters(letters: IntArray | Int32Array) -> str:
    return "".join(LETTERS[letter] for letter in letters)


def align_word_letters(
    letter_scores: FloatArray,
    letters: IntArray,
    word_ranges: Sequence[tuple[int, int]],
    decode_labels: Callable[[IntArray], str],
) -> list[DecodedWord]:
    """Force-align `letters`, and return each word with the frames of its first and last letter.

    Args:
        letter_scores: CTC log posteriors relative to each frame's best, shape (frames, letters).
        letters: The decoded label sequence.
        word_ranges: The (start, end) of each word in `letters`.
        decode_labels: Converts a word's labels to text.
    """
    if not len(letters):
        return []
    states = align_letters(letter_scores, letters.astype(np.int32))
    labels = np.where(states % 2, letters[(states - 1) // 2], BLANK)
    path_scores = letter_scores[np.arange(len(states)), labels]
    words = []
    for start, end in word_ranges:
        start_frame, end_frame = np.searchsorted(states, [2 * start + 1, 2 * end]).tolist()
        text, score = decode_labels(letters[start:end]), path_scores[start_frame:end_frame].sum()
        words.append(DecodedWord(text, start_frame, end_frame, float(score), 0))
    return words


def extend_word_boundaries(
    words: list[DecodedWord], is_speech: NDArray[np.bool_]
) -> list[DecodedWord]:
    """Extend each word over adjacent speech frames, because CTC spikes are shorter than words.

    A boundary moves by at most `MAX_CTC_LAG_FRAMES`, and at most halfway to the adjacent word.
    """
    midpoints = ((left.end_frame + right.start_frame) // 2 for left, right in pairwise(words))
    limits = pairwise([0, *midpoints, len(is_speech)])
    extended_words = []
    for word, (min_start, max_end) in zip(words, limits, strict=False):
        start, end = word.start_frame, word.end_frame
        while (
            start > max(min_start, word.start_frame - MAX_CTC_LAG_FRAMES) and is_speech[start - 1]
        ):
            start -= 1
        while end < min(max_end, word.end_frame + MAX_CTC_LAG_FRAMES) and is_speech[end]:
            end += 1
        extended_words.append(replace(word, start_frame=start, end_frame=end))
    return extended_words
