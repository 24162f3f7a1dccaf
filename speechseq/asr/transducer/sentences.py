"""The transducer's words, grouped into the sentences whose language is identified."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import fmean

import numpy as np

from speechseq.asr.postprocessing import TimedWord, build_segments
from speechseq.asr.transducer.decoding import EncodedChunk, find_skipped_speech
from speechseq.models.languages import ENGLISH
from speechseq.text.normalization import LONG_PAUSE_S
from speechseq.text.tokenization import UNKNOWN_LANGUAGE

MIN_OMISSION_FRAMES = 60  # of speech without words, which then counts as a sentence of its own
# `Sentence.english_score` is above this for 19 in 20 sentences by held-out learners of English, and
# for about one in ten in other languages.
CERTAIN_ENGLISH_SCORE = 0.6
# Chosen on 216 animal sounds, some of which the VAD takes for speech.
MAX_NOISE_WORDS, MAX_NOISE_CONFIDENCE, MAX_NOISE_ENGLISH_SCORE = 3, 0.85, 0.3


@dataclass(frozen=True)
class Sentence:
    """A sentence, or speech without words. The sentences of a chunk cover all of its frames.

    Attributes:
        words: The transducer's words, with the products of their token probabilities.
        start_frame: The middle of the pause before it.
        end_frame: The middle of the pause after it.
        speech_frame_count: The number of its frames that have speech.
        english_score: How well English words explain its speech: the mean, over those frames, of
            the confidence of pass 1. None without an acoustic model.
    """

    words: Sequence[TimedWord]
    start_frame: int
    end_frame: int
    speech_frame_count: int
    english_score: float | None = None
    language: str = UNKNOWN_LANGUAGE
    language_confidence: float = 1.0

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words).strip()

    @property
    def is_omitted_english(self) -> bool:
        """Whether pass 1 recognized English where the transducer has no words."""
        return not self.words and (self.english_score or 0) > CERTAIN_ENGLISH_SCORE

    @property
    def is_unsupported(self) -> bool:
        """Whether it is a few English words that neither pass is confident of, as for a bark."""
        return (
            self.language == ENGLISH
            and 0 < len(self.words) <= MAX_NOISE_WORDS
            and self.english_score is not None
            and self.english_score < MAX_NOISE_ENGLISH_SCORE
            and compute_mean_confidence([self]) < MAX_NOISE_CONFIDENCE
        )


def split_sentences(encoded: EncodedChunk, words: list[TimedWord]) -> list[Sentence]:
    """Split at sentence ends and long pauses. Skipped speech becomes a sentence without words."""
    remaining, is_speech = iter(words), encoded.is_speech
    groups = [
        (group[0].start_frame, group[-1].end_frame, group)
        for segment in build_segments(words, encoded.chunk, LONG_PAUSE_S)
        if (group := list(islice(remaining, len(segment.words))))
    ]
    groups += [
        (start, end, [])
        for start, end in find_skipped_speech(encoded, words, MIN_OMISSION_FRAMES)
        if not any(first < start < last for first, last, _ in groups)
    ]
    groups.sort(key=lambda group: group[0])
    midpoints = [(left[1] + right[0]) // 2 for left, right in pairwise(groups)]
    edges = np.clip([0, *midpoints, len(is_speech)], 0, len(is_speech)).tolist()
    frame_confidences = np.zeros(len(is_speech))
    if first_pass := encoded.first_pass:
        for word, confidence in zip(first_pass.words, first_pass.confidences, strict=True):
            frame_confidences[word.start_frame : word.end_frame] = confidence
    sentences = []
    for (*_, group), (start, end) in zip(groups, pairwise(edges), strict=False):
        confidences = frame_confidences[start:end][is_speech[start:end]].tolist()
        english_score = fmean(confidences or [0]) if first_pass else None
        sentences.append(Sentence(group, start, end, len(confidences), english_score))
    return sentences


def compute_mean_confidence(sentences: Sequence[Sentence]) -> float:
    """Return the mean confidence of the words, or 0 if there are none."""
    return fmean([word.confidence for item in sentences for word in item.words] or [0])
