"""From chunks to words: left context at chunk edges, and a second attempt at skipped speech."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from speechseq.asr.base import ChunkStream
from speechseq.asr.chunking import AudioChunk
from speechseq.asr.hybrid.first_pass import FirstPassResult
from speechseq.asr.hybrid.verification import FrameRange, SpeechMask, find_deletions
from speechseq.asr.neural_vad import CERTAIN_SPEECH_PROBABILITY, drop_noise_words
from speechseq.asr.postprocessing import TimedWord
from speechseq.asr.transducer.search import TransducerSearch
from speechseq.asr.transducer.words import join_words
from speechseq.core.arrays import FloatArray, find_runs
from speechseq.core.timing import to_hops

CONTEXT_S = 1.6  # of the previous chunk, from which the model sees whether a sentence continues
MAX_CONTEXT_GAP_S = 0.5  # after a longer pause between two chunks, a new sentence is likely
MIN_SKIPPED_FRAMES = 40  # of speech; less is a hesitation or a breath
MAX_PAUSE_FRAMES = 80


class ContextChunk(NamedTuple):
    """A chunk, and the audio that precedes it on its channel if speech runs across the edge."""

    chunk: AudioChunk
    context: AudioChunk | None = None


class EncodedChunk(NamedTuple):
    chunk: AudioChunk
    rows: FloatArray  # the encoder's output for the context, the chunk and padding
    first_pass: FirstPassResult | None
    context_frame_count: int

    @property
    def is_speech(self) -> SpeechMask:
        """The acoustic model's speech frames; without it, the segments that the VAD is sure of."""
        if self.first_pass:
            return self.first_pass.is_speech
        probabilities = np.array([part.segment.speech_probability for part in self.chunk.parts])
        is_certain = probabilities >= CERTAIN_SPEECH_PROBABILITY
        return np.repeat(is_certain, np.diff(self.chunk.segment_offsets))

    def mask_noise(self, words: Sequence[TimedWord]) -> EncodedChunk:
        """Clear the first pass in each segment that the VAD is unsure of and that lacks `words`."""
        if not (result := self.first_pass):
            return self
        is_kept = np.ones(self.chunk.frame_count, bool)
        for part, (start, end) in zip(
            self.chunk.parts, pairwise(self.chunk.segment_offsets), strict=True
        ):
            if part.segment.speech_probability < CERTAIN_SPEECH_PROBABILITY:
                is_kept[start:end] = any(start <= word.center_frame < end for word in words)
        return self._replace(first_pass=result.select_frames(is_kept))


@dataclass(frozen=True)
class ChunkDecoder:
    """Runs `search`. `encode_batch` encodes the speech that is decoded again."""

    encode_batch: Callable[[Sequence[ContextChunk]], list[EncodedChunk]]
    search: TransducerSearch

    def decode_batch(self, batch: Sequence[EncodedChunk]) -> list[list[TimedWord]]:
        """Return the words of each chunk. Speech that got none is cut out and decoded again."""
        results, gaps = [], []
        for encoded, all_words in zip(batch, self._search_words(batch), strict=True):
            chunk = encoded.chunk
            results.append(words := drop_noise_words(chunk, all_words))
            for start, end in find_skipped_speech(
                encoded.mask_noise(words), words, MIN_SKIPPED_FRAMES
            ):
                if end - start < chunk.frame_count + encoded.context_frame_count:
                    gaps.append((words, chunk, start, end))
                elif encoded.first_pass:  # the same input would give no words again
                    middle = _find_central_pause(encoded.is_speech)
                    gaps += (words, chunk, start, middle), (words, chunk, middle, end)
        for (words, *_), new_words in zip(
            gaps, self.decode_ranges([gap[1:] for gap in gaps]), strict=True
        ):
            words += new_words
            words.sort(key=lambda word: word.start_frame)
        return results

    def decode_ranges(self, ranges: Sequence[tuple[AudioChunk, int, int]]) -> list[list[TimedWord]]:
        """Return the words of frame ranges that are encoded alone, timed within their chunks."""
        parts = [chunk.slice_frames(start, end) for chunk, start, end in ranges]
        results = self._search_words(self.encode_batch([*map(ContextChunk, parts)]))
        return [
            [
                shift_word(word, start - start % part.frames_per_block)
                for word in drop_noise_words(part, words)
                if word.start_frame < part.frame_count
            ]
            for (_, start, _), part, words in zip(ranges, parts, results, strict=True)
        ]

    def _search_words(self, batch: Sequence[EncodedChunk]) -> list[list[TimedWord]]:
        """Return the words of each chunk, without those that are centered in its context."""
        results = []
        all_emissions = self.search.decode_chunks([encoded.rows for encoded in batch])
        for encoded, emissions in zip(batch, all_emissions, strict=True):
            scale, edge = encoded.chunk.frames_per_block, encoded.context_frame_count
            words = (
                word._replace(
                    start_frame=scale * word.start_frame, end_frame=scale * word.end_frame
                )
                for word in join_words(emissions, self.search.token_texts)
            )
            results.append([shift_word(word, -edge) for word in words if word.center_frame > edge])
        return results


def attach_context(chunks: ChunkStream) -> Iterator[ContextChunk | None]:
    """Pair each chunk with its left context. None, the end of a recording, is passed on."""
    previous_by_channel: dict[int, AudioChunk] = {}
    for chunk in chunks:
        if chunk is None:
            previous_by_channel.clear()
            yield None
            continue
        previous = previous_by_channel.get(chunk.channel)
        previous_by_channel[chunk.channel] = chunk
        if previous and chunk.span.start - previous.span.end < MAX_CONTEXT_GAP_S:
            start = previous.frame_count - to_hops(CONTEXT_S, chunk.frame_hop)
            yield ContextChunk(chunk, previous.slice_frames(start, previous.frame_count))
        else:
            yield ContextChunk(chunk)


def find_skipped_speech(
    encoded: EncodedChunk, words: Sequence[TimedWord], min_frames: int, within: range | None = None
) -> list[FrameRange]:
    """Return the frame ranges without `words` that have at least `min_frames` of speech."""
    ranges = [(word.start_frame, word.end_frame) for word in words]
    if within is not None:
        ranges += [(0, within.start), (within.stop, encoded.chunk.frame_count)]
    # The VAD's segments include pauses, but none this long.
    return find_deletions(
        encoded.is_speech, ranges, min_frames if encoded.first_pass else MAX_PAUSE_FRAMES
    )


def _find_central_pause(is_speech: SpeechMask) -> int:
    """Return the middle of the longest pause in the central half, or else the central frame."""
    margin = len(is_speech) // 4
    pauses = find_runs(~is_speech[margin:-margin]) or [(margin, margin)]
    return margin + sum(max(pauses, key=lambda pause: pause[1] - pause[0])) // 2


def shift_word(word: TimedWord, frame_count: int) -> TimedWord:
    return word._replace(
        start_frame=max(0, word.start_frame + frame_count), end_frame=word.end_frame + frame_count
    )
