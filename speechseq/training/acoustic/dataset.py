"""Training and validation examples for the acoustic model."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from speechseq.core.timing import MEL_HOP
from speechseq.training.acoustic.encoders import FrozenEncoder
from speechseq.training.data import augmentation
from speechseq.training.data.corpus import Clip
from speechseq.training.data.feature_cache import CachedExample, FeatureCache, RawExample
from speechseq.training.data.mixtures import (
    DURATION_PERCENTAGES,
    Mixture,
    concatenate_mixtures,
    make_silence,
)

DEGRADATION_PROBABILITY = 0.65
PACKING_PROBABILITY = 0.2  # packed examples are long, so they hold two fifths of the speech
VALIDATION_CLIP_COUNT = 320


def build_training_examples(
    clips: Sequence[Clip],
    encoder: FrozenEncoder,
    cache: FeatureCache,
    copy_index: int,
    degradation_probability: float = DEGRADATION_PROBABILITY,
) -> list[CachedExample]:
    """Encode each clip once, alone or packed with others as in a long recording.

    `copy_index` seeds the order and the augmentation.
    """
    shuffled = [clips[i] for i in np.random.default_rng(copy_index).permutation(len(clips))]

    def encode_clips(group: Sequence[Clip], rng: Generator) -> Iterator[RawExample]:
        for mixture in _generate_mixtures(group, rng, encoder.max_mel_frames):
            augmented = (
                mixture.degrade_audio(rng, clips)
                if rng.random() < degradation_probability
                else mixture
            )
            yield encode_mixture(encoder, augmented, "")

    return cache.load_or_encode(f"windows{copy_index}", shuffled, encode_clips)


def build_validation_examples(
    clips: Sequence[Clip], encoder: FrozenEncoder, cache: FeatureCache
) -> list[CachedExample]:
    """Encode clips of the held-out speakers, degrading every second one."""
    held_out = [clip for clip in clips if clip.is_held_out]
    indices = np.random.default_rng(0).permutation(len(held_out))[:VALIDATION_CLIP_COUNT]

    def encode_clips(group: Sequence[Clip], rng: Generator) -> Iterator[RawExample]:
        for index, clip in enumerate(group):
            mixture = Mixture.from_clip(clip)
            yield encode_mixture(
                encoder, mixture.degrade_audio(rng, held_out) if index % 2 else mixture, clip.name
            )

    return cache.load_or_encode("validation", [held_out[i] for i in indices], encode_clips)


def encode_mixture(encoder: FrozenEncoder, mixture: Mixture, clip_name: str) -> RawExample:
    """Encode `mixture`, truncated to the encoder's maximum input length."""
    mixture = mixture.crop_frames(0, encoder.max_mel_frames)
    return encoder.compute_features(mixture.samples), mixture.words, clip_name


def _generate_mixtures(
    clips: Sequence[Clip], rng: Generator, max_mel_frames: int
) -> Iterator[Mixture]:
    pending = [
        Mixture.from_clip(clip, rng.uniform(0.05, 0.4))
        .shorten_pauses(rng.uniform(0.2, 0.5))
        .change_speed(int(rng.choice(DURATION_PERCENTAGES)))
        for clip in clips
    ]
    while pending:
        parts = [pending.pop().normalize_level(0)]
        max_samples = max_mel_frames * MEL_HOP if rng.random() < PACKING_PROBABILITY else 0
        while pending and sum(len(part.samples) for part in [*parts, pending[-1]]) < max_samples:
            if rng.random() < 0.3:
                parts.append(make_silence(int(rng.integers(10, 80))))
            parts.append(pending.pop().normalize_level(int(rng.choice([0, -4, 4, -10, -25]))))
        if rng.random() < 0.04:
            parts.insert(0, _generate_non_speech(rng).normalize_level(rng.uniform(-15, 3)))
        yield concatenate_mixtures(parts)
    for _ in range(2):
        yield _generate_non_speech(rng)


def _generate_non_speech(rng: Generator) -> Mixture:
    sample_count = int(rng.integers(80, 400)) * MEL_HOP
    generate = augmentation.generate_music if rng.random() < 0.7 else augmentation.generate_noise
    return Mixture(generate(sample_count, rng), [])
