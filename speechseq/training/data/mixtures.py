"""Waveforms with word alignments that stay valid under cropping, joining and augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import batched, pairwise, starmap

import numpy as np
from numpy.random import Generator

from speechseq.core.arrays import FloatArray
from speechseq.core.timing import MEL_HOP, to_hops
from speechseq.training.data import augmentation
from speechseq.training.data.corpus import Clip
from speechseq.training.data.forced_alignment import AlignedWord

DURATION_PERCENTAGES = (88, 94, 100, 100, 106, 112)  # for `Mixture.change_speed`


@dataclass(frozen=True)
class Mixture:
    """A mono waveform and the words aligned to it."""

    samples: FloatArray
    words: list[AlignedWord]

    @classmethod
    def from_clip(cls, clip: Clip, margin_s: float = 0.3) -> Mixture:
        """Load `clip`, trimmed to at most `margin_s` of silence at either end."""
        mixture = cls(clip.load_samples(), clip.words)
        if not clip.words:
            return mixture
        margin_frames = to_hops(margin_s, MEL_HOP)
        return mixture.crop_frames(
            max(0, clip.words[0].boundaries[0] - margin_frames),
            clip.words[-1].boundaries[-1] + margin_frames,
        )

    def crop_frames(self, start: int, end: int) -> Mixture:
        """Return mel frames `start` to `end`, with the words whose midpoints lie in them."""
        words = [w for w in self.words if start <= (w.boundaries[0] + w.boundaries[-1]) / 2 < end]
        return Mixture(
            self.samples[start * MEL_HOP : end * MEL_HOP], retime_words(words, 1, -start)
        )

    def shorten_pauses(self, max_pause_s: float) -> Mixture:
        """Remove the middle of each longer pause between words, as recognition does."""
        margin = to_hops(max_pause_s / 2, MEL_HOP)
        edges = [0]
        for left, right in pairwise(self.words):
            if (start := left.boundaries[-1] + margin) < (end := right.boundaries[0] - margin):
                edges += start, end
        edges.append(len(self.samples) // MEL_HOP)
        return concatenate_mixtures(list(starmap(self.crop_frames, batched(edges, 2, strict=True))))

    def change_speed(self, percent: int) -> Mixture:
        """Resample to `percent` percent of the duration."""
        samples = augmentation.change_speed(self.samples, percent)
        return Mixture(samples, retime_words(self.words, percent / 100, 0))

    def degrade_audio(self, rng: Generator, babble_sources: Sequence[Clip]) -> Mixture:
        return Mixture(augmentation.degrade_audio(self.samples, rng, babble_sources), self.words)

    def normalize_level(self, level_db: float) -> Mixture:
        """Scale the waveform to `level_db` relative to a standard deviation of 0.05."""
        gain = 0.05 * 10 ** (level_db / 20) / (float(self.samples.std()) + 1e-9)
        return Mixture(self.samples * np.float32(gain), self.words)


def make_silence(mel_frame_count: int) -> Mixture:
    return Mixture(np.zeros(mel_frame_count * MEL_HOP, np.float32), [])


def concatenate_mixtures(mixtures: Sequence[Mixture]) -> Mixture:
    """Concatenate `mixtures`, each truncated to a whole number of mel frames."""
    waveforms, words, offset = [], [], 0
    for mixture in mixtures:
        words += retime_words(mixture.words, 1, offset)
        frame_count = len(mixture.samples) // MEL_HOP
        waveforms.append(mixture.samples[: frame_count * MEL_HOP])
        offset += frame_count
    return Mixture(np.concatenate(waveforms), words)


def retime_words(words: Sequence[AlignedWord], scale: float, offset: int) -> list[AlignedWord]:
    """Multiply each phone boundary by `scale`, then add `offset` mel frames."""
    return [
        replace(word, boundaries=[round(frame * scale) + offset for frame in word.boundaries])
        for word in words
    ]
