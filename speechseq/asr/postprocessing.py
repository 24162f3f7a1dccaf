"""Conversion of a chunk's decoded words to transcript segments, timed in seconds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from speechseq.asr.chunking import AudioChunk
from speechseq.core.transcript import Segment, Word
from speechseq.text.chinese import ChineseScript, convert_words
from speechseq.text.normalization import LONG_PAUSE_S, ends_sentence, find_sentence_ranges

SEGMENT_PAUSE_S = 0.45  # a longer pause ends a segment in output without punctuation


class TimedWord(NamedTuple):
    """A recognized word, timed in encoder frames from the start of its chunk."""

    text: str  # includes the preceding space, in scripts that have spaces
    start_frame: int
    end_frame: int  # exclusive
    confidence: float

    @property
    def center_frame(self) -> float:
        return (self.start_frame + self.end_frame) / 2


def apply_script(words: list[TimedWord], script: ChineseScript | None) -> list[TimedWord]:
    """Return `words` converted to `script`, with the same times and confidences."""
    if script is None:
        return words
    texts = convert_words([word.text for word in words], script)
    return [word._replace(text=text) for word, text in zip(words, texts, strict=True)]


def build_segments(
    timed_words: Sequence[TimedWord],
    chunk: AudioChunk,
    pause_s: float,
    language: str = "en",
    language_confidence: float = 1.0,
) -> list[Segment]:
    """Split the words of `chunk` into segments, at sentence ends and at pauses over `pause_s`."""
    words = [
        Word(
            word.text.strip(),
            *chunk.frames_to_span(word.start_frame, word.end_frame),
            round(float(word.confidence), 3),
        )
        for word in timed_words
    ]
    return [
        Segment(
            words[start].start,
            words[end - 1].end,
            chunk.channel,
            language,
            "".join(word.text for word in timed_words[start:end]).strip(),
            words[start:end],
            round(language_confidence, 3),
        )
        for start, end in find_sentence_ranges(words, pause_s)
    ]


def fix_boundary_punctuation(segments: list[Segment]) -> list[Segment]:
    """Replace a final period with a comma if the channel's next segment continues the sentence.

    Whisper ends every chunk with a period, even in the middle of a sentence.
    """
    fixed_segments = list(segments)
    last_index_by_channel: dict[int, int] = {}
    for index, segment in enumerate(segments):
        previous_index = last_index_by_channel.get(segment.channel)
        last_index_by_channel[segment.channel] = index
        if previous_index is None:
            continue
        previous = fixed_segments[previous_index]
        if not previous.words or not segment.text[:1].islower():
            continue
        last_word = previous.words[-1]
        text = last_word.word
        has_period = text[-1] == "." and text[-2:-1].isalnum() and ends_sentence(text)
        if has_period and segment.start - previous.end < LONG_PAUSE_S:
            words = [*previous.words[:-1], replace(last_word, word=f"{text[:-1]},")]
            fixed_segments[previous_index] = replace(
                previous, text=f"{previous.text[:-1]},", words=words
            )
    return fixed_segments
