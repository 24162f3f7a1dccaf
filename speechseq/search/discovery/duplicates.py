"""Detect audio that is indexed twice, such as an MP3 and its master, so that it is no repeat."""

import numpy as np
from numpy.typing import NDArray

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.embedding.model import SearchModel
from speechseq.search.discovery.local_alignment import RADIUS_FRAMES
from speechseq.search.discovery.repeats import Repeats, find_repeats
from speechseq.search.discovery.sampling import FrameSample

# Two distinct utterances neither reach this mean cosine nor keep the same timing for two seconds.
DUPLICATE_COSINE = 0.96
DUPLICATE_FRAMES = 2 * RADIUS_FRAMES - 2


def find_duplicates(sample: FrameSample, model: SearchModel) -> tuple[NDArray[np.bool_], Repeats]:
    """Return whether each segment duplicates an earlier one, and all repeats of `sample`."""
    frames = model.codec.unpack_frames(sample.frames)
    repeats = find_repeats(frames, sample.segment_bounds, model)
    is_same_audio = np.array([_is_same_audio(frames, spans) for spans in repeats.spans], bool)
    earlier, later = sample.frame_to_segment[repeats.spans[is_same_audio][..., 0]].T
    return np.isin(np.arange(len(sample.segments)), later[earlier != later]), repeats


def remove_duplicates(
    sample: FrameSample, model: SearchModel
) -> tuple[FrameSample, Repeats, IntArray]:
    """Remove the duplicate segments of `sample`.

    Returns the remaining sample, its repeats, and the IDs of the recordings in which most
    sampled frames were duplicates.
    """
    is_duplicate, repeats = find_duplicates(sample, model)
    if not is_duplicate.any():
        return sample, repeats, np.zeros(0, np.int64)
    recording_ids, recording_indices = np.unique(sample.segments["recording"], return_inverse=True)
    signed_frame_counts = sample.segments["n_frames"] * np.where(is_duplicate, 1, -1)
    is_mostly_duplicate = np.bincount(recording_indices, signed_frame_counts) > 0
    remaining = sample.select_segments(~is_duplicate)
    frames = model.codec.unpack_frames(remaining.frames)
    repeats = find_repeats(frames, remaining.segment_bounds, model)
    return remaining, repeats, recording_ids[is_mostly_duplicate]


def _is_same_audio(frames: FloatArray, spans: IntArray) -> bool:
    (start_a, end_a), (start_b, end_b) = spans.tolist()
    if abs((end_a - start_a) - (end_b - start_b)) > 1:
        return False
    length = min(end_a - start_a, end_b - start_b)
    cosine_sum = np.vdot(frames[start_a : start_a + length], frames[start_b : start_b + length])
    return bool(length >= DUPLICATE_FRAMES or cosine_sum > DUPLICATE_COSINE * length)
