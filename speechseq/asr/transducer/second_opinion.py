"""For `--accurate`: a large Whisper model votes on the transducer's uncertain words."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from speechseq.asr.chunking import AudioChunk
from speechseq.asr.combination import combine_words
from speechseq.asr.postprocessing import TimedWord
from speechseq.asr.transducer.fallback import LazyWhisper
from speechseq.asr.transducer.sentences import Sentence

# Checked on held-out speakers and on conference calls.
UNCERTAIN_PROBABILITY, MAX_DELETION_PROBABILITY = 0.7, 0.4


@dataclass(frozen=True)
class SecondOpinion:
    whisper: LazyWhisper

    def correct_words(self, chunk: AudioChunk, sentences: Sequence[Sentence]) -> list[TimedWord]:
        """Return the words of `sentences`, which are adjacent and have one language.

        Whisper recognizes the sentences from the first uncertain one to the last.
        """
        words = [word for sentence in sentences for word in sentence.words]
        uncertain = [
            sentence
            for sentence in sentences
            if any(word.confidence < UNCERTAIN_PROBABILITY for word in sentence.words)
        ]
        if not uncertain:
            return words
        start, end = uncertain[0].start_frame, uncertain[-1].end_frame
        segments = self.whisper.recognize_frames(chunk, start, end)
        if not segments or any(item.language != sentences[0].language for item in segments):
            return words
        find_frame = partial(bisect_left, chunk.get_frame_times().tolist())
        alternative = [
            TimedWord(
                f" {item.word}", find_frame(item.start), find_frame(item.end), item.confidence
            )
            for segment in segments
            for item in segment.words
        ]
        first, last = words.index(uncertain[0].words[0]), words.index(uncertain[-1].words[-1])
        words[first : last + 1] = combine_words(
            words[first : last + 1], alternative, prefer_whisper
        )
        return words


def prefer_whisper(transducer: Sequence[TimedWord], whisper: Sequence[TimedWord]) -> bool:
    """Vote on one difference. Whisper adds no words, because those are mostly repetitions."""
    if len(whisper) > len(transducer):
        return False
    probability = min(word.confidence for word in transducer)
    if not whisper:
        return fmean(word.confidence for word in transducer) < MAX_DELETION_PROBABILITY
    return probability < min(UNCERTAIN_PROBABILITY, fmean(word.confidence for word in whisper))
