"""Token merging (Bolya et al., 2023) of similar adjacent frames inside the encoder.

Adjacent frames in a pause or a long vowel are redundant. One token of weight 2 replaces such a pair
in the upper layers and in the decoder's cross-attention, which then cost a third less.
"""

from typing import NamedTuple

import numpy as np

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.models.whisper.padding import FRAME_COUNT_MULTIPLE

# The fraction of pairs to merge, interpolated by the number of audio frames. Attention's cost is
# quadratic, so short chunks gain least. Tuned on the divergence from Whisper, on held-out speakers.
AUDIO_FRAME_COUNTS, MERGE_FRACTIONS = (350, 550), (0.0, 0.6)


class MergedTokens(NamedTuple):
    states: FloatArray  # (tokens, width), in temporal order
    log_weights: FloatArray
    frame_to_token: IntArray  # the token index of each encoder frame


def count_pairs_to_merge(audio_frame_count: int, frame_count: int) -> int:
    """Return a pair count that reduces `frame_count` to a multiple of `FRAME_COUNT_MULTIPLE`.

    It is 0 for short audio. `frame_count` includes the padding, and `audio_frame_count` does not.
    """
    target_count = np.interp(audio_frame_count, AUDIO_FRAME_COUNTS, MERGE_FRACTIONS) * (
        audio_frame_count // 2
    )
    token_count = round((frame_count - target_count) / FRAME_COUNT_MULTIPLE) * FRAME_COUNT_MULTIPLE
    return max(0, frame_count - token_count) if target_count else 0


def merge_pairs(
    states: FloatArray, log_weights: FloatArray, audio_frame_count: int, pair_count: int
) -> MergedTokens:
    """Average the `pair_count` most correlated of the audio frame pairs (0, 1), (2, 3), ..."""
    audio_states = states[: audio_frame_count // 2 * 2]
    centered = audio_states - audio_states.mean(axis=1, keepdims=True)
    normalized = centered / np.linalg.norm(centered, axis=1, keepdims=True)
    pair_starts = 2 * np.argsort(-(normalized[::2] * normalized[1::2]).sum(axis=1))[:pair_count]
    is_kept = np.ones(len(states), bool)
    is_kept[pair_starts + 1] = False
    frame_to_token = np.cumsum(is_kept) - 1
    merged = MergedTokens(states[is_kept], log_weights[is_kept], frame_to_token)
    merged.states[frame_to_token[pair_starts]] = (states[pair_starts] + states[pair_starts + 1]) / 2
    merged.log_weights[frame_to_token[pair_starts]] = np.log(2)
    return merged
