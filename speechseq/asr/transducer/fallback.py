"""Sends speech to Whisper where the transducer may have the wrong language.

The transducer writes any language as one of its own 25, but with low token probabilities. A strong
accent has the same effect, so Whisper's language identification decides which transcript is kept.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from speechseq.asr.base import Recognizer
from speechseq.asr.chunking import AudioChunk
from speechseq.asr.transducer.language_id import TextLanguageIdentifier
from speechseq.asr.transducer.sentences import (
    CERTAIN_ENGLISH_SCORE,
    Sentence,
    compute_mean_confidence,
)
from speechseq.core.transcript import MIN_LANGUAGE_CONFIDENCE, Segment
from speechseq.models.languages import ENGLISH

# A mean word confidence. On the `languages` clips, it is above this for most sentences in the
# transducer's languages, and below it for nearly all in other languages.
SUSPECT_CONFIDENCE = 0.85
EMBEDDED_SUSPECT_CONFIDENCE = 0.55  # amid confident speech, where names and mumbling are likelier
UNUSABLE_CONFIDENCE = 0.5  # below it, even Whisper's uncertain guess replaces non-English text
DISPUTED_CONFIDENCE = 0.4  # the language confidence if the two disagree; it flags the segment
MIN_SUSPECT_FRAMES = 35  # Whisper cannot identify the language of less speech


class LazyWhisper:
    """The recognizer from `load_recognizer`, loaded on first use. Thread-safe."""

    def __init__(self, load_recognizer: Callable[[], Recognizer]) -> None:
        self._load_recognizer, self._lock = load_recognizer, threading.Lock()
        self._recognizer: Recognizer | None = None

    def recognize_frames(self, chunk: AudioChunk, start: int, end: int) -> list[Segment]:
        """Return the segments with text in a frame range of `chunk`."""
        with self._lock:
            whisper = self._recognizer = self._recognizer or self._load_recognizer()
        chunks = whisper.info.pack_chunks(chunk.slice_frames(start, end).to_segments())
        results = whisper.recognize_chunks([*chunks, None], 1)
        return [segment for segments in results for segment in segments if segment.text]


@dataclass(frozen=True)
class WhisperFallback:
    """Checks the language of suspect sentences.

    Attributes:
        whisper: Has the requested languages, and translates if `translate` is set.
        identifier: Has those of the requested languages that the transducer knows.
        has_choice: Whether more than one language is allowed.
        translate: Whether every language but English goes to Whisper.
    """

    whisper: LazyWhisper
    identifier: TextLanguageIdentifier
    has_choice: bool = True
    translate: bool = False

    def check_sentences(
        self, chunk: AudioChunk, sentences: list[Sentence]
    ) -> Iterator[Sentence | Segment]:
        """Yield the `sentences` that are kept, and Whisper's segments instead of the others."""
        for is_suspect, group in groupby(sentences, self._is_suspect):
            run = list(group)
            is_isolated = len(run) == len(sentences)
            if is_suspect and self._needs_check(run, is_isolated):
                frames = run[0].start_frame, run[-1].end_frame
                if alternative := self.whisper.recognize_frames(chunk, *frames):
                    yield from self._select_transcript(run, alternative, is_isolated)
                    continue
            yield from run

    def _is_suspect(self, sentence: Sentence) -> bool:
        if self._must_replace(sentence):
            return True
        is_english = sentence.language == ENGLISH and (
            (sentence.english_score or 0) > CERTAIN_ENGLISH_SCORE
        )
        is_uncertain = compute_mean_confidence([sentence]) < SUSPECT_CONFIDENCE
        return self.has_choice and is_uncertain and not is_english

    def _must_replace(self, sentence: Sentence) -> bool:
        needs_translation = self.translate and sentence.language != ENGLISH
        return needs_translation or self.identifier.is_outside_languages(sentence.text)

    def _needs_check(self, run: list[Sentence], is_isolated: bool) -> bool:
        return any(map(self._must_replace, run)) or (
            sum(sentence.speech_frame_count for sentence in run) >= MIN_SUSPECT_FRAMES
            and (is_isolated or compute_mean_confidence(run) < EMBEDDED_SUSPECT_CONFIDENCE)
        )

    def _select_transcript(
        self, run: list[Sentence], alternative: list[Segment], is_isolated: bool
    ) -> Sequence[Sentence | Segment]:
        """Return Whisper's `alternative` if the transducer's `run` has the wrong language.

        Unless `is_isolated`, the chunk also has confident speech, whose language is the likely one.
        """
        language = _find_main_language(
            (item.language, item.end - item.start) for item in alternative
        )
        run_language = _find_main_language((item.language, item.speech_frame_count) for item in run)
        if any(map(self._must_replace, run)) or not any(sentence.words for sentence in run):
            return alternative
        confidence = compute_mean_confidence(run)
        flagged = [replace(item, language_confidence=DISPUTED_CONFIDENCE) for item in run]
        if language == run_language:  # if both fit poorly, neither may know the language
            return flagged if is_isolated and confidence < EMBEDDED_SUSPECT_CONFIDENCE else run
        is_certain = all(
            item.language_confidence >= MIN_LANGUAGE_CONFIDENCE
            for item in alternative
            if item.language == language
        )
        is_unusable = is_isolated and confidence < UNUSABLE_CONFIDENCE
        if is_certain or (is_unusable and run_language != ENGLISH):
            return alternative
        return flagged


def _find_main_language(durations: Iterator[tuple[str, float]]) -> str:
    totals = defaultdict[str, float](float)
    for language, duration in durations:
        totals[language] += duration
    return max(totals, key=totals.__getitem__)
