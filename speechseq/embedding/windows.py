"""The sliding windows whose vectors an index stores, and their IDs.

A window's ID is `start_frame * IDS_PER_FRAME`, plus the index of its length in WINDOW_LENGTHS.
"""

import numpy as np

from speechseq.core.arrays import IntArray

WINDOW_LENGTHS = np.array([7, 11, 17])  # in embedding frames
WINDOW_HOPS = (3, 4, 6)
IDS_PER_FRAME = 4


def compute_window_ids(frame_count: int) -> IntArray:
    """Return the IDs of the windows in a segment, ordered by length and then by start.

    A segment that is shorter than every window gets one window of the shortest length.
    """
    ids = []
    for length_index, (length, hop) in enumerate(zip(WINDOW_LENGTHS, WINDOW_HOPS, strict=True)):
        position_count = max(frame_count - length + 1, 1 if length_index == 0 else 0)
        ids.append(np.arange(0, position_count, hop) * IDS_PER_FRAME + length_index)
    return np.concatenate(ids)


def get_window_bounds(ids: IntArray) -> tuple[IntArray, IntArray]:
    """Return the start frame and the exclusive end frame of each window."""
    starts, length_indices = np.divmod(ids, IDS_PER_FRAME)
    return starts, starts + WINDOW_LENGTHS[length_indices]
