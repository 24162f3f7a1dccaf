"""Turns the transducer's sentences into segments, corrected, timed and scored with pass 1."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean

import numpy as np

from speechseq.asr.combination import combine_words
from speechseq.asr.ctc.keyword_spotting import pack_posteriors
from speechseq.asr.hotword_correction import HotwordCorrector
from speechseq.asr.hybrid.first_pass import FirstPass, FirstPassResult
from speechseq.asr.hybrid.verification import (
    SpeechMask,
    align_with_ctc,
    find_longest_speech,
    remove_hallucinations,
)
from speechseq.asr.numerals import write_numerals
from speechseq.asr.postprocessing import TimedWord, build_segments
from speechseq.asr.transducer.decoding import EncodedChunk, find_skipped_speech, shift_word
from speechseq.asr.transducer.second_opinion import SecondOpinion
from speechseq.asr.transducer.sentences import MIN_OMISSION_FRAMES, Sentence
from speechseq.core.transcript import MIN_LANGUAGE_CONFIDENCE, Segment
from speechseq.models.languages import ENGLISH
from speechseq.text.normalization import LONG_PAUSE_S

# For `extract_confidence_features`; fitted by pipelines/recipes/transducer_pass.py.
CONFIDENCE_WEIGHTS = np.array([-0.815, -0.269, 0.193, -0.254, 0.815, -0.604], np.float32)
# Both passes can write these in lowercase. The other three months are also common words.
CALENDAR_NAME = re.compile(
    r"\b(january|february|april|june|july|september|october|november|december"
    r"|(mon|tues|wednes|thurs|fri|satur|sun)day)\b"
)
MIN_PROBABILITY = 1e-6
# Tuned on held-out speakers and on calls. Pass 1 replaces words if its confidence exceeds their
# probability by the margin; with a smaller one, it adds errors in speech unlike its training data.
SUBSTITUTION_MARGIN = 0.4
MIN_INSERTION_CONFIDENCE, MAX_DELETION_PROBABILITY = 0.95, 0.7


@dataclass(frozen=True)
class SentenceRefiner:
    """Pass 1 knows only English. In other languages, it supplies just the speech frames.

    Attributes:
        first_pass: None for a checkpoint without an acoustic model.
        hotword_corrector: Replaces English words that are phonetically close to a hotword.
        second_opinion: Votes on uncertain words, for `--accurate`.
    """

    first_pass: FirstPass | None
    hotword_corrector: HotwordCorrector | None = None
    second_opinion: SecondOpinion | None = None

    def build_segments(
        self, encoded: EncodedChunk, sentences: Iterable[Sentence]
    ) -> Iterator[Segment]:
        """Yield the segments of adjacent `sentences`. One without text marks skipped speech."""
        for _, group in groupby(
            sentences,
            lambda item: (
                item.language,
                item.language_confidence < MIN_LANGUAGE_CONFIDENCE,
                item.is_omitted_english,
            ),
        ):
            yield from self._refine_run(encoded, list(group))

    def _refine_run(self, encoded: EncodedChunk, run: list[Sentence]) -> list[Segment]:
        chunk, language = encoded.chunk, run[0].language
        start, end = run[0].start_frame, run[-1].end_frame
        words = [word for sentence in run for word in sentence.words]
        if self.second_opinion:
            words = self.second_opinion.correct_words(chunk, run)
        first_pass = encoded.first_pass if language == ENGLISH and end > start else None
        if first_pass:
            first_pass = first_pass.slice_frames(start, end)
            words = [shift_word(word, -start) for word in words]
            words = self._refine_english(words, first_pass, run[0].is_omitted_english)
            words = [shift_word(word, start) for word in words]
        elif encoded.first_pass:
            words = remove_hallucinations(words, encoded.is_speech)
            words = [trim_to_speech(word, encoded.is_speech) for word in words]
        confidence = fmean(sentence.language_confidence for sentence in run)
        segments = build_segments(words, chunk, LONG_PAUSE_S, language, confidence)
        if first_pass and segments:
            times_s = chunk.get_frame_times()[start:end]
            packed = pack_posteriors(first_pass.posteriors.letters, times_s)
            segments[0] = replace(segments[0], packed_posteriors=packed)
        return segments + [
            Segment(*chunk.frames_to_span(*gap), chunk.channel, language, "", [])
            for gap in find_skipped_speech(encoded, words, MIN_OMISSION_FRAMES, range(start, end))
        ]

    def _refine_english(
        self, words: list[TimedWord], result: FirstPassResult, is_omitted: bool
    ) -> list[TimedWord]:
        assert self.first_pass
        hybrid_words = self.first_pass.format_words(result)
        if not (is_omitted and hybrid_words):
            combined = combine_words(words, hybrid_words, prefer_first_pass)
        else:  # pass 1 supplies the whole sentence
            combined = combine_words([], hybrid_words, lambda *_: True)
            combined[-1] = combined[-1]._replace(text=f"{combined[-1].text}.")
        scores = [math.log(max(word.confidence, MIN_PROBABILITY)) for word in combined]
        words = align_with_ctc([word.text for word in combined], scores, result, CONFIDENCE_WEIGHTS)
        words = remove_hallucinations(words, result.is_speech)
        if self.hotword_corrector:
            words = self.hotword_corrector.correct_words(words, result.words)
        return [
            word._replace(text=CALENDAR_NAME.sub(lambda match: match[0].title(), word.text))
            for word in write_numerals(words)
        ]


def prefer_first_pass(transducer: Sequence[TimedWord], hybrid: Sequence[TimedWord]) -> bool:
    """Vote on one difference. Pass 1 spells numbers out, so it never replaces digits."""
    if any(character.isdigit() for word in transducer for character in word.text):
        return False
    if not transducer:
        return min(word.confidence for word in hybrid) > MIN_INSERTION_CONFIDENCE
    probability = fmean(word.confidence for word in transducer)
    if not hybrid:
        return probability < MAX_DELETION_PROBABILITY
    return fmean(word.confidence for word in hybrid) > probability + SUBSTITUTION_MARGIN


def trim_to_speech(word: TimedWord, is_speech: SpeechMask) -> TimedWord:
    """Shorten `word` to its longest run of speech frames, so that it spans no pause."""
    start, end = find_longest_speech(is_speech, word.start_frame, word.end_frame)
    return word._replace(start_frame=start, end_frame=end)
