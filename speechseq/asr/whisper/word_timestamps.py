"""Groups decoded tokens into words, and estimates the timestamps and confidence of each word."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from speechseq.asr.ctc.posteriors import DecodedWord
from speechseq.asr.hybrid.decoder import extend_word_boundaries
from speechseq.asr.hybrid.verification import find_longest_speech
from speechseq.asr.postprocessing import TimedWord
from speechseq.asr.whisper.beam_search import DecodedToken
from speechseq.core.arrays import FloatArray, IntArray
from speechseq.jit import compile_kernel
from speechseq.models.whisper.tokenizer import REPLACEMENT_CHARACTER, WhisperTokenizer
from speechseq.text.characters import is_unspaced
from speechseq.text.normalization import verbalize_word

# Measured against aligned English: the cross-attention leads the audio by the first value, and a
# token lies within the second value of its attention peak.
ATTENTION_LEAD_FRAMES, MAX_PEAK_DISTANCE_FRAMES = 3, 15
# For `extract_confidence_features`; fitted on held-out speakers by pipelines/recipes/joint_pass.py.
CONFIDENCE_WEIGHTS = np.array([-0.88, -0.25, -0.51, -0.08, 1.6, -1.66], np.float32)


class TokenizedWord(NamedTuple):
    text: str
    token_range: range  # the spoken tokens; surrounding punctuation has no duration


def split_words(tokens: Sequence[DecodedToken], tokenizer: WhisperTokenizer) -> list[TokenizedWord]:
    """Group `tokens`, whose last is the end token, into words with their punctuation.

    In a script without spaces, each shortest run of tokens that forms whole characters is a word.
    """
    words: list[TokenizedWord] = []
    start, prefix = 0, ""  # `prefix` is punctuation that belongs to the next word
    for end in range(1, len(tokens)):
        text = tokenizer.decode_tokens([token.token_id for token in tokens[start:end]])
        if text.endswith(REPLACEMENT_CHARACTER) and end - start < 4:  # incomplete UTF-8
            continue
        text = re.sub(r"\s+", " ", text.replace(REPLACEMENT_CHARACTER, ""))
        text = "".join(filter(str.isprintable, text))
        is_spoken = any(map(str.isalnum, text)) or bool(verbalize_word(text)[0])
        starts_word = (
            prefix or not words or text[:1].isspace() or (is_spoken and is_unspaced(text[0]))
        )
        if starts_word and is_spoken:
            words.append(TokenizedWord(prefix + text, range(start, end)))
            prefix = ""
        elif starts_word:
            prefix += text
        else:
            last = words[-1]
            token_range = range(last.token_range.start, end) if is_spoken else last.token_range
            words[-1] = TokenizedWord(last.text + text, token_range)
        if words and prefix and prefix[-1] in ".,;:?!»":  # French puts a space before these
            words[-1], prefix = words[-1]._replace(text=words[-1].text + prefix), ""
        start = end
    return words


def align_with_attention(
    words: list[TokenizedWord], tokens: Sequence[DecodedToken], is_speech: NDArray[np.bool_]
) -> list[TimedWord]:
    """Time words of any language by DTW over the cross-attention weights.

    A word's confidence is the geometric mean of its token probabilities.
    """
    attention_weights = np.stack([token.attention_weights for token in tokens])
    starts = find_token_starts(attention_weights) + ATTENTION_LEAD_FRAMES
    token_starts = np.minimum(starts, len(is_speech) - 1).tolist()
    # DTW assigns every frame to a token, even in deleted speech, so words are bounded by the peaks.
    peaks = [
        start + int(weights[start : end + 1].argmax())
        for weights, (start, end) in zip(attention_weights, pairwise(token_starts), strict=False)
    ]
    alignments: list[DecodedWord] = []
    for text, indices in words:
        start = max(token_starts[indices.start], peaks[indices[0]] - MAX_PEAK_DISTANCE_FRAMES)
        end = min(token_starts[indices.stop], peaks[indices[-1]] + MAX_PEAK_DISTANCE_FRAMES)
        start, end = find_longest_speech(is_speech, start, end)
        if alignments:
            start = max(start, alignments[-1].end_frame)
        alignments.append(DecodedWord(text, start, max(end, start + 1), 0, 0))
    return [
        TimedWord(
            word.text,
            alignment.start_frame,
            alignment.end_frame,
            np.exp(sum_log_probabilities(word, tokens) / len(word.token_range)),
        )
        for word, alignment in zip(
            words, extend_word_boundaries(alignments, is_speech), strict=True
        )
    ]


def find_token_starts(attention_weights: FloatArray) -> IntArray:
    """Return the first frame of each token, given cross-attention of shape (tokens, frames)."""
    centered = attention_weights - attention_weights.mean(axis=0)
    standardized = centered / (centered.std(axis=0) + np.float32(1e-3))
    # No score is positive, so that a longer path gains nothing.
    return find_dtw_path(standardized - standardized.max(axis=0))


@compile_kernel()
def find_dtw_path(scores: FloatArray) -> IntArray:
    """Return the first frame of each token on the best path through `scores` (tokens, frames).

    D[i, t] = scores[i, t] + max(D[i, t-1], D[i-1, t-1], D[i-1, t])
    """
    token_count, frame_count = scores.shape
    trellis = np.full((token_count + 1, frame_count + 1), -np.inf)
    trellis[0, 0] = 0
    for i in range(token_count):
        for t in range(frame_count):
            trellis[i + 1, t + 1] = scores[i, t] + max(
                trellis[i + 1, t], trellis[i, t], trellis[i, t + 1]
            )
    starts = np.zeros(token_count, np.int64)
    i, t = token_count - 1, frame_count - 1
    while i > 0:
        starts[i] = t
        predecessor_score = max(trellis[i + 1, t], trellis[i, t], trellis[i, t + 1])
        if predecessor_score == trellis[i, t]:
            i, t = i - 1, t - 1
        elif predecessor_score == trellis[i + 1, t]:
            t -= 1
        else:
            i -= 1
    return starts


def sum_log_probabilities(word: TokenizedWord, tokens: Sequence[DecodedToken]) -> float:
    return sum(tokens[index].log_probability for index in word.token_range)
