"""The CTC Viterbi recurrence, which forced alignment and both word-level searches share.

For log posteriors y and labels c, E[i, t] is the best score of a path over the first t frames that
ends in label i, and B[i, t] of one that ends in a blank after label i:

    E[i, t+1] = y[c_i, t] + max(E[i, t], B[i-1, t], E[i-1, t] if c_i != c_i-1)
    B[i, t+1] = y[blank, t] + max(B[i, t], E[i, t])

E[0] = B[0] are the entry scores: the score of whatever precedes the labels, for each t.
"""

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.jit import compile_kernel
from speechseq.lm.ngram import Int32Array
from speechseq.text.units import BLANK


@compile_kernel()
def _advance_label[F: np.floating](
    label_ends: NDArray[F],
    blank_ends: NDArray[F],
    labels: Int32Array,
    index: int,
    scores: FloatArray,
    log_zero: F,
) -> None:
    """Update E and B in place, from the label before `labels[index]` to that label."""
    label_scores, blank_scores = scores[labels[index]], scores[BLANK]
    is_repeat = index > 0 and labels[index] == labels[index - 1]
    in_label = in_blank = log_zero
    for frame in range(len(label_scores)):
        entry_score = blank_ends[frame] if is_repeat else max(blank_ends[frame], label_ends[frame])
        label_ends[frame], blank_ends[frame] = in_label, in_blank
        in_blank = blank_scores[frame] + max(in_blank, in_label)
        in_label = label_scores[frame] + max(in_label, entry_score)
    label_ends[-1], blank_ends[-1] = in_label, in_blank


@compile_kernel()
def score_labels[F: np.floating](
    entry_scores: NDArray[F], labels: Int32Array, scores: FloatArray, log_zero: F
) -> tuple[NDArray[F], NDArray[F]]:
    """Return E and B of the last label, each with the shape and the precision of `entry_scores`.

    Args:
        entry_scores: Score of entering the first label at each frame, shape (frames + 1,).
        labels: The label sequence, without blanks.
        scores: Log posteriors, shape (units, frames).
        log_zero: Score of a state that no path reaches.
    """
    label_ends, blank_ends = entry_scores.copy(), entry_scores.copy()
    for index in range(len(labels)):
        _advance_label(label_ends, blank_ends, labels, index, scores, log_zero)
    return label_ends, blank_ends


@compile_kernel()
def align_letters(log_posteriors: FloatArray, letters: Int32Array) -> IntArray:
    """Return the state of the best path at each frame: 2i + 1 for letter i, and even for a blank.

    Args:
        log_posteriors: Shape (frames, units), with enough frames for all of `letters`.
        letters: At least one label.
    """
    frame_count, scores = len(log_posteriors), log_posteriors.T
    trellis = np.zeros((2 * len(letters) + 1, frame_count + 1))
    trellis[0, 1:] = np.cumsum(scores[BLANK].astype(np.float64))
    label_ends, blank_ends = trellis[0].copy(), trellis[0].copy()
    for index in range(len(letters)):
        _advance_label(label_ends, blank_ends, letters, index, scores, np.float64(-np.inf))
        trellis[2 * index + 1], trellis[2 * index + 2] = label_ends, blank_ends
    states = np.empty(frame_count, np.int64)
    state = 2 * len(letters) - int(trellis[-2, -1] > trellis[-1, -1])
    for frame in range(frame_count - 1, -1, -1):
        states[frame] = state
        may_skip = state % 2 == 1 and state > 1 and letters[state // 2] != letters[state // 2 - 1]
        min_state = max(0, state - 1 - int(may_skip))
        state = min_state + int(trellis[min_state : state + 1, frame].argmax())
    return states
