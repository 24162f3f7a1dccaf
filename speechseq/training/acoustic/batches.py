"""Acoustic-model batches: fixed-length crops of the concatenated examples, without padding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.core.timing import MEL_FRAMES_PER_ENCODER_FRAME
from speechseq.text.units import (
    SILENCE,
    STATE_COUNT,
    STATES_PER_PHONE,
    encode_letters,
    phones_to_states,
)
from speechseq.training.data.feature_cache import CachedExample
from speechseq.training.data.feature_quantization import QUANTIZATION_SCALE, QuantizedFeatures

CROPS_PER_BATCH, CROP_FRAMES = 32, 256  # encoder frames of 20 ms
IGNORE_INDEX = -100  # the default `ignore_index` of torch's losses
FEATURE_DROPOUT = 0.25
MASKS_PER_CROP, MAX_MASK_FRAMES = 3, 8


@dataclass(frozen=True)
class AcousticBatch:
    features: Tensor  # (crops, rows, features)
    # (crops, encoder frames): HMM state IDs, or the silence probability for a custom model
    state_targets: Tensor
    letter_targets: list[list[int]]  # labels of the words that lie entirely in each crop
    input_lengths: list[int]  # in encoder frames, excluding a final truncated word

    def compute_ctc_loss(self, log_posteriors: Tensor) -> Tensor:
        """Return the CTC loss per letter, given (crops, encoder frames, letters) log posteriors."""
        targets = torch.tensor(
            [label for crop in self.letter_targets for label in crop], dtype=torch.long
        )
        lengths = (
            torch.tensor(self.input_lengths),
            torch.tensor([len(crop) for crop in self.letter_targets]),
        )
        total_loss = functional.ctc_loss(
            log_posteriors.transpose(0, 1), targets, *lengths, reduction="sum", zero_infinity=True
        )
        return total_loss / max(1, len(targets))


def compute_state_labels(example: CachedExample, upsampling: int) -> IntArray:
    """Return the HMM state of each encoder frame. A phone's states share its duration equally."""
    labels = np.full(
        len(example.features) * upsampling * MEL_FRAMES_PER_ENCODER_FRAME,
        SILENCE,
    )
    for word in example.words:
        phone_positions = np.arange(len(word.phones) * STATES_PER_PHONE + 1) / STATES_PER_PHONE
        state_boundaries = (
            np.interp(phone_positions, np.arange(len(word.boundaries)), word.boundaries)
            .round()
            .astype(int)
            .clip(0)
        )
        for state, start, end in zip(
            phones_to_states(word.phones), state_boundaries, state_boundaries[1:], strict=False
        ):
            labels[start:end] = IGNORE_INDEX if word.is_oov else state
    return labels[::MEL_FRAMES_PER_ENCODER_FRAME]


class CropSampler:
    """Samples batches of crops from the concatenated examples.

    A row of their features has `upsampling` encoder frames.
    """

    def __init__(self, examples: Sequence[CachedExample], upsampling: int) -> None:
        self._examples, self._upsampling = examples, upsampling
        self._example_offsets = np.cumsum([0, *(len(example.features) for example in examples)])
        self._state_labels = np.concatenate(
            [compute_state_labels(example, upsampling) for example in examples]
        )
        self._word_letters = [
            encode_letters(word.text) for example in examples for word in example.words
        ]
        self._word_starts, self._word_ends = np.array(
            [
                np.array([word.boundaries[0], word.boundaries[-1]]) // MEL_FRAMES_PER_ENCODER_FRAME
                + offset * upsampling
                for example, offset in zip(examples, self._example_offsets, strict=False)
                for word in example.words
            ]
        ).T

    def compute_log_priors(self) -> FloatArray:
        """Return the smoothed log prior of each HMM state."""
        counts = np.bincount(
            self._state_labels[self._state_labels != IGNORE_INDEX], minlength=STATE_COUNT
        )
        # Smooth the counts: dividing by a tiny prior would inflate a rare state's likelihood.
        counts = counts + counts.sum() // 5000 + 1
        return np.asarray(np.log(counts / counts.sum()), np.float32)

    def sample_batch(self, step: int, rng: Generator) -> AcousticBatch:
        """Return the batch of `step`. An epoch visits each crop of a randomly shifted grid once."""
        upsampling = self._upsampling
        row_count = CROP_FRAMES // upsampling
        crop_count = int(self._example_offsets[-1]) // row_count - 2
        epoch, batch_index = divmod(step, max(1, crop_count // CROPS_PER_BATCH))
        epoch_rng = np.random.default_rng(epoch)
        starts = epoch_rng.permutation(crop_count) * row_count + epoch_rng.integers(row_count)
        features, states, letters, input_lengths = [], [], [], []
        for grid_row in starts[batch_index * CROPS_PER_BATCH :][:CROPS_PER_BATCH]:
            # Start in a pause or at a word onset, never inside a word.
            start_word = int(
                np.searchsorted(
                    self._word_ends,
                    grid_row * upsampling + 1,
                    side="right",
                )
            )
            word_start = self._word_starts[min(start_word, len(self._word_starts) - 1)]
            start_row = max(0, min(grid_row, word_start // upsampling))
            encoder_start, encoder_end = (
                start_row * upsampling,
                (start_row + row_count) * upsampling,
            )
            end_word = int(np.searchsorted(self._word_ends, encoder_end, side="right"))
            truncated_word_start = (
                self._word_starts[end_word] if end_word < len(self._word_starts) else encoder_end
            )
            features.append(self._slice_features(start_row, start_row + row_count))
            states.append(self._state_labels[encoder_start:encoder_end])
            letters.append(
                [letter for word in self._word_letters[start_word:end_word] for letter in word]
            )
            input_lengths.append(
                max(1, int(min(encoder_end, truncated_word_start) - encoder_start))
            )
        return AcousticBatch(
            mask_features(np.stack(features), upsampling, rng),
            torch.from_numpy(np.stack(states)),
            letters,
            input_lengths,
        )

    def _slice_features(self, start: int, end: int) -> QuantizedFeatures:
        first_example, last_example = (
            np.searchsorted(self._example_offsets, [start, end - 1], side="right") - 1
        )
        return np.concatenate(
            [
                self._examples[index].features[
                    max(0, start - self._example_offsets[index]) : end
                    - self._example_offsets[index]
                ]
                for index in range(first_example, last_example + 1)
            ]
        )


def mask_features(
    features: QuantizedFeatures, upsampling: int, rng: Generator, strength: int = 1
) -> Tensor:
    """Dequantize `features`, (crops, rows, features), with time masks and channel dropout.

    `strength` multiplies the mask count and the dropout rate. Time masks are applied in place.
    """
    row_count, dropout = features.shape[1], strength * FEATURE_DROPOUT
    for crop in features:
        for start in rng.integers(
            row_count, size=strength * MASKS_PER_CROP * row_count * upsampling // CROP_FRAMES
        ):
            crop[start : start + rng.integers(MAX_MASK_FRAMES // upsampling + 1)] = 0
    keep_mask = rng.random((len(features), 1, features.shape[2]), np.float32) > dropout
    scale = keep_mask * np.float32(1 / (1 - dropout) / QUANTIZATION_SCALE)
    return torch.from_numpy(features * scale)
