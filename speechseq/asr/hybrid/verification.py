"""Uses the output of pass 1 to time, score and check the words of a second decoder."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from speechseq.asr.ctc.posteriors import DecodedWord
from speechseq.asr.ctc.word_alignment import force_align_words
from speechseq.asr.hybrid.decoder import extend_word_boundaries
from speechseq.asr.hybrid.first_pass import FirstPassResult
from speechseq.asr.postprocessing import TimedWord
from speechseq.core.arrays import FloatArray, find_runs, sigmoid

type FrameRange = tuple[int, int]
type SpeechMask = NDArray[np.bool_]  # shape (frames,)

CONFIDENCE_FEATURE_COUNT = 6
MIN_PAUSE_FRAMES = 10
HALLUCINATION_GAP_FRAMES = 12  # a longer gap separates two groups of words


def align_with_ctc(
    texts: list[str],
    log_probabilities: Sequence[float],
    first_pass: FirstPassResult,
    confidence_weights: FloatArray,
) -> list[TimedWord]:
    """Time English words by forced alignment to the CTC posteriors, and calibrate their scores."""
    alignments = force_align_words(texts, first_pass.posteriors)
    alignments = extend_word_boundaries(alignments, first_pass.is_speech)
    features = extract_confidence_features(log_probabilities, alignments, first_pass)
    confidences = sigmoid(features @ confidence_weights)
    return [
        TimedWord(text, alignment.start_frame, alignment.end_frame, confidence)
        for text, alignment, confidence in zip(texts, alignments, confidences, strict=True)
    ]


def extract_confidence_features(
    log_probabilities: Sequence[float], alignments: list[DecodedWord], first_pass: FirstPassResult
) -> FloatArray:
    """Return the inputs of the logistic word confidence model, one row per word, bias last."""
    costs = np.pad(np.negative(log_probabilities), 1)
    log_mean_cost = np.log(costs.sum() / max(1, len(alignments)) + 0.02)
    features = []
    for index, alignment in enumerate(alignments):
        passes_agree = any(
            other.start_frame < alignment.end_frame
            and alignment.start_frame < other.end_frame
            and other.text in alignment.text.split()
            for other in first_pass.words
        )
        features.append(
            (
                np.log(costs[index + 1] + 0.01),
                np.log(costs[index] + costs[index + 2] + 0.02),  # of the adjacent words
                log_mean_cost,
                np.log1p(max(0, -alignment.ctc_score)),
                passes_agree,
                1,
            )
        )
    return np.array(features, np.float32).reshape(len(alignments), CONFIDENCE_FEATURE_COUNT)


def find_deletions(
    is_speech: SpeechMask,
    word_ranges: Sequence[FrameRange],
    min_frames: int,
    tolerance_frames: int = 0,
) -> list[FrameRange]:
    """Return the gaps with `min_frames` of speech more than `tolerance_frames` from any word."""
    is_gap = np.ones(len(is_speech), bool)
    for start, end in word_ranges:
        is_gap[start:end] = False
    deletions = []
    for start, end in find_runs(is_gap):
        inner_start = start + tolerance_frames if start > 0 else start
        inner_end = end - tolerance_frames if end < len(is_gap) else end
        if inner_end > inner_start and is_speech[inner_start:inner_end].sum() >= min_frames:
            deletions.append((start, end))
    return deletions


def find_longest_speech(is_speech: SpeechMask, start: int, end: int) -> FrameRange:
    """Return the longest speech without a pause in a frame range, or the range if it has none."""
    runs = find_runs(is_speech[start:end], min_gap=MIN_PAUSE_FRAMES) or [(0, end - start)]
    run_start, run_end = max(runs, key=lambda run: run[1] - run[0])
    return start + run_start, start + run_end


def remove_hallucinations(words: Sequence[TimedWord], is_speech: SpeechMask) -> list[TimedWord]:
    """Drop each isolated group of words that overlaps no speech frame."""
    groups: list[list[TimedWord]] = []
    for word in words:
        if not groups or word.start_frame - groups[-1][-1].end_frame > HALLUCINATION_GAP_FRAMES:
            groups.append([])
        groups[-1].append(word)
    return [
        word
        for group in groups
        if is_speech[group[0].start_frame : group[-1].end_frame + 1].any()
        for word in group
    ]
