"""Training examples for the search model: whole clips, and terms cropped out as queries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import MEL_HOP
from speechseq.embedding.model import compute_encoder_features
from speechseq.models.whisper.encoder import SearchEncoder
from speechseq.models.whisper.features import compute_log_mel
from speechseq.training.data import augmentation
from speechseq.training.data.corpus import Clip
from speechseq.training.data.feature_cache import CachedExample, FeatureCache, RawExample
from speechseq.training.data.forced_alignment import AlignedWord
from speechseq.training.data.mixtures import (
    DURATION_PERCENTAGES,
    Mixture,
    concatenate_mixtures,
    make_silence,
    retime_words,
)

MIN_TERM_MEL_FRAMES, MAX_TERM_MEL_FRAMES = 20, 110  # 0.2 to 1.1 s
MAX_TERM_WORDS = 3
MAX_PAUSE_MEL_FRAMES = 8
QUERIES_PER_TERM = 14  # keeps frequent words such as "the" from dominating
SINGLE_WORD_FRACTION = 0.7
ISOLATED_PROBABILITY = 0.35
PSEUDO_WORD_MEL_FRAME_RANGE = (35, 80)


@dataclass(frozen=True)
class Occurrence:
    """Consecutive words of the clip or example at `item_index` in its list."""

    item_index: int
    words: list[AlignedWord]

    @property
    def term(self) -> str:
        return " ".join(word.text for word in self.words)

    @property
    def mel_span(self) -> tuple[int, int]:
        """Start and end, in mel frames."""
        return self.words[0].boundaries[0], self.words[-1].boundaries[-1]


def find_occurrences(sentences: Sequence[Sequence[AlignedWord]]) -> dict[str, list[Occurrence]]:
    """Group by their text all runs of up to `MAX_TERM_WORDS` words that are usable as queries."""
    occurrences = defaultdict(list)
    for item_index, words in enumerate(sentences):
        for first_word in range(len(words)):
            for last_word in range(first_word, min(first_word + MAX_TERM_WORDS, len(words))):
                if (
                    last_word > first_word
                    and words[last_word].boundaries[0] - words[last_word - 1].boundaries[-1]
                    > MAX_PAUSE_MEL_FRAMES
                ):
                    break
                occurrence = Occurrence(item_index, list(words[first_word : last_word + 1]))
                start, end = occurrence.mel_span
                if MIN_TERM_MEL_FRAMES <= end - start <= MAX_TERM_MEL_FRAMES:
                    occurrences[occurrence.term].append(occurrence)
    return dict(occurrences)


def add_pseudo_words(clip: Clip) -> Clip:
    """Segment the loud parts of an unaligned clip into pseudo-words with unique names."""
    rng = np.random.default_rng(list(clip.name.encode()))
    is_loud = compute_log_mel(clip.load_samples()).max(axis=1) > 0.7
    words, start = [], 0
    while (end := start + int(rng.integers(*PSEUDO_WORD_MEL_FRAME_RANGE))) < len(is_loud):
        is_word = is_loud[start] and is_loud[end] and is_loud[start:end].mean() > 0.75
        if is_word:
            words.append(AlignedWord(f"{clip.name}@{start}", [], [start, end], is_oov=True))
        start = end + MAX_PAUSE_MEL_FRAMES + 1 if is_word else start + 5
    return replace(clip, words=words)


def build_corpus_examples(
    name: str, clips: Sequence[Clip], encoder: SearchEncoder, cache: FeatureCache
) -> list[CachedExample]:
    """Encode whole clips as `index` encodes a recording, plus some noise and music."""

    def encode_clips(group: Sequence[Clip], rng: Generator) -> Iterator[RawExample]:
        for clip in group:
            mixture = Mixture.from_clip(clip).change_speed(int(rng.choice([92, 100, 100, 108])))
            if rng.random() < 0.35:
                mixture = mixture.degrade_audio(rng, clips)
            yield compute_encoder_features(encoder, mixture.samples), mixture.words, clip.name
        for generate in (augmentation.generate_noise, augmentation.generate_music):
            yield (
                compute_encoder_features(
                    encoder, generate(int(rng.integers(100, 500)) * MEL_HOP, rng)
                ),
                [],
                "",
            )

    order = np.random.default_rng(0).permutation(len(clips))
    return cache.load_or_encode(name, [clips[i] for i in order], encode_clips)


def build_query_examples(
    name: str, clips: Sequence[Clip], query_count: int, encoder: SearchEncoder, cache: FeatureCache
) -> list[CachedExample]:
    """Crop and augment up to `query_count` terms, and encode each without context, as a query."""

    def encode_queries(group: Sequence[Occurrence], rng: Generator) -> Iterator[RawExample]:
        for occurrence in group:
            clip = clips[occurrence.item_index]
            is_isolated = rng.random() < ISOLATED_PROBABILITY
            mixture = simulate_query(
                clip,
                occurrence,
                rng,
                clips,
                is_isolated=is_isolated,
                is_degraded=rng.random() < 0.75,
            )
            mel, words = compute_log_mel(mixture.samples), mixture.words
            if is_isolated or rng.random() < 0.3:
                mel, words = _stretch_time(
                    mel, words, rng.uniform(1, 1.7) if is_isolated else rng.uniform(0.8, 1.25)
                )
            yield encoder(mel), words, clip.name

    return cache.load_or_encode(name, _sample_occurrences(clips, query_count), encode_queries)


def simulate_query(
    clip: Clip,
    occurrence: Occurrence,
    rng: Generator,
    babble_sources: Sequence[Clip],
    *,
    is_isolated: bool,
    is_degraded: bool,
) -> Mixture:
    """Simulate a spoken query for `occurrence`.

    If `is_isolated`, the term is faded in and out and padded with low-level noise, as if recorded
    alone. Otherwise it is cropped from continuous speech with imprecise boundaries.
    """
    start, end = occurrence.mel_span
    mixture = Mixture(clip.load_samples(), occurrence.words)
    if is_isolated:
        mixture = mixture.crop_frames(start, end + 1)
        fade = np.minimum(np.arange(len(mixture.samples), dtype=np.float32) / 200, 1)
        mixture = replace(mixture, samples=mixture.samples * fade * fade[::-1])
        mixture = concatenate_mixtures(
            [
                make_silence(int(rng.integers(3, 28))),
                mixture,
                make_silence(int(rng.integers(3, 28))),
            ]
        )
        noise = augmentation.generate_noise(len(mixture.samples), rng)
        mixture = replace(
            mixture, samples=augmentation.mix_at_snr(mixture.samples, noise, rng.uniform(25, 60))
        )
    else:
        # Keep left context, so that the preceding words reverberate into the term.
        mixture = mixture.crop_frames(max(0, start - 35), end + 12)
    mixture = mixture.change_speed(int(rng.choice(DURATION_PERCENTAGES)))
    if is_degraded:
        mixture = mixture.degrade_audio(rng, babble_sources)
    if is_isolated:
        return mixture
    start, end = Occurrence(0, mixture.words).mel_span
    return mixture.crop_frames(
        max(0, start - int(rng.integers(-1, 7))), end + int(rng.integers(-1, 7))
    )


def _sample_occurrences(clips: Sequence[Clip], query_count: int) -> list[Occurrence]:
    """Sample terms that have a positive: another speaker's occurrence, or a pseudo-word itself."""
    rng = np.random.default_rng(0)
    single_words: list[Occurrence] = []
    phrases: list[Occurrence] = []
    for occurrences in find_occurrences([clip.words for clip in clips]).values():
        is_single_word = len(occurrences[0].words) == 1
        if (
            len({clips[o.item_index].speaker for o in occurrences}) > 1
            or not occurrences[0].words[0].phones
        ):
            limit = QUERIES_PER_TERM if is_single_word else 2
            sampled = [occurrences[i] for i in rng.permutation(len(occurrences))[:limit]]
            (single_words if is_single_word else phrases).extend(sampled)
    single_word_count = round(query_count * SINGLE_WORD_FRACTION) if phrases else query_count
    queries = [
        single_words[i] for i in np.resize(rng.permutation(len(single_words)), single_word_count)
    ]
    queries += [
        phrases[i] for i in rng.permutation(len(phrases))[: query_count - single_word_count]
    ]
    return [queries[i] for i in rng.permutation(len(queries))]


def _stretch_time(
    mel: FloatArray, words: list[AlignedWord], factor: float
) -> tuple[FloatArray, list[AlignedWord]]:
    """Scale the duration of `mel`, (frames, bins), by `factor` without changing the pitch."""
    positions = np.arange(0, len(mel) - 1, 1 / factor, dtype=np.float32)
    left_frames = np.minimum(positions.astype(int), len(mel) - 2)
    fraction = (positions - left_frames).astype(np.float32)[:, None]
    stretched = mel[left_frames] * (1 - fraction) + mel[left_frames + 1] * fraction
    return stretched, retime_words(words, factor, 0)
