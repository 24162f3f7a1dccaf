"""Neural voice activity detection, which removes noise from the segments of the energy VAD."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from speechseq.asr.chunking import AudioChunk
from speechseq.asr.postprocessing import TimedWord
from speechseq.audio.buffers import SpeechSegment
from speechseq.core.arrays import FloatArray, find_runs
from speechseq.core.timing import EMBEDDING_HOP, count_hops, to_hops, to_samples
from speechseq.parallel import ordered_map

GROUP_S = 8.0  # a channel's segments are concatenated to at least this, as context for each other
# Tuned on 20 training calls, of whose 279 turns it misses one, and on environmental noises.
ONSET_PROBABILITY, OFFSET_PROBABILITY = 0.7, 0.3  # speech reaches the first, and ends at the second
MIN_CONTEXT_S = 5.0  # the model can miss a shorter clip that is all speech, unless silence follows
MARGIN_S = 0.24
MIN_GAP_S = 0.2  # runs with a shorter gap between their margins are merged
# Tuned on training calls and on environmental noises.
CERTAIN_SPEECH_PROBABILITY, MIN_WORD_CONFIDENCE = 0.97, 0.5
FAINT_DB = 20  # below the loudest segment of the chunk

type SpeechModel = Callable[
    [FloatArray, int], FloatArray
]  # from samples and a hop to probabilities


def detect_speech(
    segments: Iterable[SpeechSegment], model: SpeechModel, threads: int
) -> Iterator[SpeechSegment]:
    """Yield the portions of `segments` that contain speech, in order within each channel."""
    for speech in ordered_map(
        lambda group: list(_split_group(group, model)), _group_segments(segments), threads
    ):
        yield from speech


def drop_noise_words(chunk: AudioChunk, words: Sequence[TimedWord]) -> list[TimedWord]:
    """Drop the words of each segment that the VAD is unsure of, if they are unconfident or faint.

    For faint noise, the model can confidently copy a sentence from elsewhere in the chunk.
    """
    segments = list(chunk.to_segments())
    levels_db = [20 * np.log10(segment.samples.std() + 1e-9) for segment in segments]
    noise_words: set[TimedWord] = set()
    for index, (start, end) in enumerate(pairwise(chunk.segment_offsets)):
        inside = [word for word in words if start <= word.center_frame < end]
        if inside and segments[index].speech_probability < CERTAIN_SPEECH_PROBABILITY:
            is_faint = levels_db[index] < max(levels_db) - FAINT_DB
            if is_faint or fmean(word.confidence for word in inside) < MIN_WORD_CONFIDENCE:
                noise_words.update(inside)
    return [word for word in words if word not in noise_words]


def _group_segments(segments: Iterable[SpeechSegment]) -> Iterator[list[SpeechSegment]]:
    groups: dict[int, list[SpeechSegment]] = {}
    for segment in segments:
        if len(segment.samples):
            (group := groups.setdefault(segment.channel, [])).append(segment)
            if sum(len(item.samples) for item in group) >= to_samples(GROUP_S):
                yield groups.pop(segment.channel)
    yield from groups.values()


def _split_group(group: list[SpeechSegment], model: SpeechModel) -> Iterator[SpeechSegment]:
    hop = EMBEDDING_HOP
    padded = [np.pad(item.samples, (0, -len(item.samples) % hop)) for item in group]
    offsets = np.cumsum([count_hops(len(item.samples), hop) for item in group])
    scores = model(audio := np.concatenate(padded), hop)
    padding = to_samples(MIN_CONTEXT_S) - len(audio)
    if padding > 0 and OFFSET_PROBABILITY < scores.max() <= ONSET_PROBABILITY:
        scores = model(np.pad(audio, (0, padding)), hop)[: len(scores)]
    per_segment = np.split(scores, offsets[:-1])
    for segment, probabilities in zip(group, per_segment, strict=True):
        is_speech = np.zeros(len(probabilities), bool)
        for start, end in find_runs(probabilities > OFFSET_PROBABILITY):
            is_speech[start:end] = probabilities[start:end].max() > ONSET_PROBABILITY
        for start, end in find_runs(is_speech, to_hops(MARGIN_S, hop), to_hops(MIN_GAP_S, hop)):
            samples = segment.samples[start * hop : end * hop]
            peak = float(probabilities[start:end].max())
            yield SpeechSegment(segment.channel, segment.start + start * hop, samples, peak)
