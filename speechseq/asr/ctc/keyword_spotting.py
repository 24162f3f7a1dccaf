"""Compact storage of CTC letter posteriors, and keyword spotting in them.

`compute_path_costs` solves the recurrence of `viterbi` in closed form. On integer costs, each row
is exactly a running minimum over prefix sums, so `search` needs only NumPy and loads no numba.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray
from speechseq.text.units import BLANK, LETTERS, SPACE, encode_letters

type FrameRecords = NDArray[np.void]
type CostArray = NDArray[np.uint8]

# A cost is the rounded negative log posterior, relative to the best letter of the frame.
FRAME_DTYPE = np.dtype([("time", "<f4"), ("costs", "u1", len(LETTERS))])
MAX_COST, BARRIER_COST = 12, 255
BLANK_FRAME_COST = 7  # a frame in which every other label costs at least this is a blank frame
MAX_FRAMES_PER_LETTER = 20  # bounds the backward search for the start of a match


class KeywordMatch(NamedTuple):
    """The frames of a keyword's first and last letter, both inclusive, and its path cost."""

    first_frame: int
    last_frame: int
    cost: int


def pack_posteriors(log_posteriors: FloatArray, times_s: FloatArray) -> bytes:
    """Quantize and compress the CTC posteriors of one chunk.

    A run of blank frames is reduced to one frame. A space is added at both ends, and a final
    barrier frame stops a path from crossing into another chunk.

    Args:
        log_posteriors: Shape (frames, letters).
        times_s: Start of each frame in the recording, shape (frames,).
    """
    costs = np.rint(log_posteriors.max(axis=1, keepdims=True) - log_posteriors).clip(0, MAX_COST)
    is_nonblank = costs[:, SPACE:].min(axis=1) < BLANK_FRAME_COST
    is_retained = is_nonblank | np.r_[True, is_nonblank[:-1]]
    frames = np.zeros(is_retained.sum() + 3, FRAME_DTYPE)
    frames["time"], frames["costs"] = np.pad(times_s[is_retained], (1, 2), "edge"), BARRIER_COST
    frames["costs"][1:-2], frames["costs"][[0, -2], SPACE] = costs[is_retained], 0
    return zlib.compress(frames.tobytes())


def unpack_posteriors(packed: bytes) -> FrameRecords:
    """Return the `FRAME_DTYPE` records that `pack_posteriors` compressed."""
    return np.frombuffer(zlib.decompress(packed), FRAME_DTYPE)


def spot_keyword(costs: CostArray, text: str, max_cost: float) -> Iterator[KeywordMatch]:
    """Yield the non-overlapping whole-word matches of `text`, in order of ascending cost.

    `costs` has shape (letters, frames).
    """
    letters = [SPACE, *encode_letters(text)]
    path_costs = compute_path_costs(costs, letters)
    ends, is_matched = np.flatnonzero(path_costs <= max_cost), np.zeros(len(path_costs), bool)
    for end in ends[np.argsort(path_costs[ends], kind="stable")].tolist():
        if is_matched[end - 1]:
            continue
        search_start = max(0, end - MAX_FRAMES_PER_LETTER * len(letters))
        reversed_costs = costs[:, search_start : end + 1][:, ::-1]
        backward_costs = compute_path_costs(reversed_costs, letters[::-1], is_anchored=True)
        start = end - int(backward_costs.argmin())
        if is_matched[start + 1 : end].any():
            continue
        is_matched[start + 1 : end] = True
        frames = np.arange(start + 1, end)
        letter_frames = frames[costs[: SPACE + 1, frames].all(axis=0)]  # neither blank nor space
        first_frame, last_frame = (letter_frames if len(letter_frames) else frames)[
            [0, -1]
        ].tolist()
        yield KeywordMatch(first_frame, last_frame, int(path_costs[end]))


def compute_path_costs(
    costs: CostArray, letters: Sequence[int], *, is_anchored: bool = False
) -> NDArray[np.int64]:
    """Return the cost (-E in `viterbi`) of the best path through `letters` that ends at each frame.

    Args:
        costs: Shape (letters, frames).
        letters: The label sequence, without blanks.
        is_anchored: Whether the path must start at frame 0.
    """
    frame_count = costs.shape[1]
    unreachable = BARRIER_COST * (frame_count + len(letters))
    prefix_sums = {
        label: np.r_[0, costs[label].cumsum(dtype=np.int64)] for label in {BLANK, *letters}
    }

    def apply_self_loop(entry_costs: NDArray[np.int64], label: int) -> NDArray[np.int64]:
        running_minimum = np.minimum.accumulate(entry_costs[:-1] - prefix_sums[label][:-1])
        return np.concatenate([[unreachable], running_minimum + prefix_sums[label][1:]])

    start_costs = np.r_[0, np.full(frame_count, unreachable if is_anchored else 0)]
    label_ends = apply_self_loop(start_costs, letters[0])
    for previous, letter in pairwise(letters):
        blank_ends = apply_self_loop(label_ends, BLANK)
        entry_costs = blank_ends if letter == previous else np.minimum(blank_ends, label_ends)
        label_ends = apply_self_loop(entry_costs, letter)
    return label_ends[1:]
