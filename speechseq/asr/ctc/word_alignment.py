"""CTC prefix scoring and forced alignment of written words, one word at a time.

The forward score F[t] is the best score of the preceding words over the first t frames. The
recurrence in `viterbi` extends it through a word's letters, on log posteriors relative to the best
of each frame.

The next word's F is the last letter's E followed by a gap. Spaces and apostrophes count as blanks,
so "any one" equals "anyone". The joint beam search (Watanabe et al., 2017) uses max(E) as the
prefix score.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from speechseq.asr.ctc.posteriors import DecodedWord, Posteriors
from speechseq.asr.ctc.viterbi import score_labels
from speechseq.core.arrays import FloatArray
from speechseq.jit import compile_kernel
from speechseq.lm.ngram import Int32Array
from speechseq.text.normalization import verbalize_word
from speechseq.text.units import BLANK, LETTERS, SPACE

LOG_ZERO = np.float32(-1e9)
SKIPPED_LETTER_SCORE = -50  # for each letter of a word that is left unaligned
MAX_WORD_FRAMES = 750  # enough for a long number that is read slowly
ALIGNMENT_FLOOR = -9.0  # lower bound on the log posteriors in forced alignment
ALIGNMENT_FILLER_SCORE = -3.0  # for each letter that is in the audio but not in the text


class WordAlignment(NamedTuple):
    """The frames from a word's first letter to one past its last, and the form that was spoken."""

    start_frame: int
    end_frame: int
    score: float
    spoken_form: str


class CtcPrefixScorer:
    """Scores word sequences against the CTC posteriors of one chunk.

    Every score vector has shape (frames + 1,), and entry t covers the first t frames.

    Args:
        log_posteriors: Shape (frames, letters).
        floor: Lower bound on the log posteriors.
        filler_score: If given, gaps between words absorb letters at this score per frame.

    Attributes:
        initial_scores: The forward scores before the first word.
    """

    def __init__(
        self, log_posteriors: FloatArray, floor: float, filler_score: float | None = None
    ) -> None:
        scores = log_posteriors.T.copy()
        scores[BLANK] = np.logaddexp.reduce(scores[[BLANK, SPACE, LETTERS.index("'")]])
        scores = np.maximum(scores, np.float32(floor))
        self._scores: FloatArray = scores - scores.max(axis=0)
        self._gap_scores = np.maximum(self._scores[BLANK], np.float32(filler_score or LOG_ZERO))
        self.initial_scores: FloatArray = np.cumsum([0, *self._gap_scores], dtype=np.float32)

    def score_word(self, entry_scores: FloatArray, word: str) -> FloatArray:
        """Return the scores at the last letter of `word`, maximized over its spoken forms."""
        exit_scores, *alternatives = (
            _score_letters(entry_scores, _encode_spoken_form(spoken_form), self._scores)
            for spoken_form in verbalize_word(word)
        )
        for alternative in alternatives:
            exit_scores = np.maximum(exit_scores, alternative)
        return exit_scores

    def append_gap(self, exit_scores: FloatArray, filler_score: float | None = None) -> FloatArray:
        """Return the next word's entry scores: `exit_scores` followed by a gap of any length."""
        if filler_score is None:
            return _append_gap(exit_scores, self._gap_scores)
        return _append_gap(exit_scores, np.maximum(self._gap_scores, filler_score))

    def align_words(self, words: list[str]) -> list[WordAlignment | None]:
        """Return the alignment of each word, or None if it has no letters or does not fit."""
        letter_counts = [len(_encode_spoken_form(verbalize_word(word)[0])) for word in words]
        skip_scores = [np.float32(SKIPPED_LETTER_SCORE * count) for count in letter_counts]
        entry_scores, exit_scores = [self.initial_scores], []
        for word, skip_score in zip(words, skip_scores, strict=True):
            exit_scores.append(self.score_word(entry_scores[-1], word))
            entry_scores.append(
                np.maximum(self.append_gap(exit_scores[-1]), entry_scores[-1] + skip_score)
            )
        alignments: list[WordAlignment | None] = []
        frame = len(self.initial_scores) - 1
        for index in reversed(range(len(words))):
            gap_scores = self.initial_scores[frame] - self.initial_scores[: frame + 1]
            scores = exit_scores[index][: frame + 1] + gap_scores
            skipped_score = entry_scores[index][frame] + skip_scores[index]
            if not letter_counts[index] or scores.max() < skipped_score:
                alignments.append(None)
            else:
                alignment = self._trace_word(
                    words[index], entry_scores[index], int(scores.argmax())
                )
                alignments.append(alignment)
                frame = alignment.start_frame
        return alignments[::-1]

    def _trace_word(self, word: str, entry_scores: FloatArray, end_frame: int) -> WordAlignment:
        """Find the start of a word that ends at `end_frame`, by running the recurrence backward."""
        min_frame = max(0, end_frame - MAX_WORD_FRAMES)
        reversed_scores = np.ascontiguousarray(self._scores[:, min_frame:end_frame][:, ::-1])
        anchor_scores = np.full(end_frame - min_frame + 1, LOG_ZERO)
        anchor_scores[0] = 0
        candidates = []
        for spoken_form in verbalize_word(word):
            reversed_letters = _encode_spoken_form(spoken_form)[::-1].copy()
            word_scores = _score_letters(anchor_scores, reversed_letters, reversed_scores)
            total_scores = word_scores + entry_scores[min_frame : end_frame + 1][::-1]
            length = int(total_scores.argmax())
            score = float(word_scores[length])
            alignment = WordAlignment(end_frame - length, end_frame, score, spoken_form)
            candidates.append((total_scores[length], alignment))
        return max(candidates, key=lambda candidate: candidate[0])[1]


@lru_cache(maxsize=20_000)
def _encode_spoken_form(text: str) -> Int32Array:
    return np.array([LETTERS.index(letter) for letter in text if letter not in " '"], np.int32)


def _score_letters(entry_scores: FloatArray, letters: Int32Array, scores: FloatArray) -> FloatArray:
    return score_labels(entry_scores, letters, scores, LOG_ZERO)[0]


@compile_kernel()
def _append_gap(exit_scores: FloatArray, gap_scores: FloatArray) -> FloatArray:
    scores = exit_scores.copy()
    for frame in range(len(gap_scores)):
        scores[frame + 1] = max(exit_scores[frame + 1], scores[frame] + gap_scores[frame])
    return scores


def force_align_words(words: list[str], posteriors: Posteriors) -> list[DecodedWord]:
    """Return frames for every one of `words`, with its best-scoring spoken form as the text."""
    scorer = CtcPrefixScorer(posteriors.letters, ALIGNMENT_FLOOR, ALIGNMENT_FILLER_SCORE)
    return interpolate_unaligned(scorer.align_words(words), len(posteriors.letters))


def interpolate_unaligned(
    alignments: list[WordAlignment | None], frame_count: int
) -> list[DecodedWord]:
    """Divide the frames between aligned words, possibly none, among the unaligned words there."""
    words = [
        DecodedWord(a.spoken_form, a.start_frame, a.end_frame, a.score, 0) if a else None
        for a in alignments
    ]
    aligned_indices = [index for index, alignment in enumerate(alignments) if alignment]
    for left, right in pairwise([-1, *aligned_indices, len(alignments)]):
        gap_start = max((a.end_frame for a in alignments[max(0, left) : left + 1] if a), default=0)
        gap_end = min(
            (a.start_frame for a in alignments[right : right + 1] if a), default=frame_count
        )
        boundaries = np.linspace(gap_start, gap_end, right - left).astype(int).tolist()
        for index, (start_frame, end_frame) in enumerate(pairwise(boundaries), left + 1):
            words[index] = DecodedWord("", start_frame, end_frame, ALIGNMENT_FLOOR, 0)
    return [word for word in words if word]
