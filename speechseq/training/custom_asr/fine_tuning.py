"""Fine-tune the English BiLSTM with CTC on whole utterances in a new alphabet."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from speechseq.asr.hybrid.custom_decoder import CUSTOM_STATE_COUNT
from speechseq.core.arrays import FloatArray
from speechseq.core.timing import ENCODER_FRAMES_PER_EMBEDDING_FRAME
from speechseq.models.acoustic import AcousticNetwork
from speechseq.models.checkpoint import ACOUSTIC_WEIGHTS, Weights
from speechseq.models.pretrained import RECOGNITION_ENCODER
from speechseq.models.state_dict import load_arrays_into
from speechseq.text.alphabet import Alphabet
from speechseq.text.units import BLANK, LETTERS, SILENCE
from speechseq.training.acoustic.batches import AcousticBatch, mask_features
from speechseq.training.acoustic.inference import compute_posteriors
from speechseq.training.data.feature_cache import CachedExample

BATCH_FRAMES = 1500
# Stronger than for the English model. On 11 minutes of Romance languages, it lowered the held-out
# character error rate from 17.6% to 16.1%.
MASKING_STRENGTH, DROPOUT = 2, 0.3


def load_english_network() -> AcousticNetwork:
    weights = Weights.load(ACOUSTIC_WEIGHTS, RECOGNITION_ENCODER, "acoustic")
    return load_arrays_into(AcousticNetwork(), weights.select_prefix("acoustic."))


def initialize_for_alphabet(
    english_network: AcousticNetwork, alphabet: Alphabet
) -> AcousticNetwork:
    """Return a copy of `english_network` with output layers for `alphabet` and silence/speech.

    A letter shared with English keeps its weights. Any other starts from the mean of all letters.
    """
    state_dict = english_network.state_dict()
    letter_indices = [BLANK, *(LETTERS.find(letter, 1) for letter in alphabet.letters[1:])]
    for name in ("weight", "bias"):
        letters, states = (
            state_dict[f"{head}.{name}"].unflatten(0, (ENCODER_FRAMES_PER_EMBEDDING_FRAME, -1))
            for head in ("letters", "states")
        )
        # The mean goes at index -1, which is what `find` returns for a new letter.
        with_mean = torch.cat([letters, letters[:, 2:].mean(1, keepdim=True)], 1)
        speech = states[:, SILENCE + 1 :].mean(1)
        state_dict[f"letters.{name}"] = with_mean[:, letter_indices].flatten(0, 1)
        state_dict[f"states.{name}"] = torch.stack([states[:, SILENCE], speech], 1).flatten(0, 1)
    network = AcousticNetwork(RECOGNITION_ENCODER, len(alphabet.letters), CUSTOM_STATE_COUNT)
    network.load_state_dict(state_dict)
    network.dropout.p = DROPOUT
    return network


class BucketingSampler:
    """Batches examples of similar length, to minimize padding.

    The transcripts have no alignment, so the English network supplies frame-level silence targets.
    These preserve word boundaries and the rejection of music and noise.
    """

    def __init__(
        self,
        examples: Sequence[CachedExample],
        alphabet: Alphabet,
        english_network: AcousticNetwork,
        seed: int,
    ) -> None:
        self._examples, self._alphabet, self._seed = examples, alphabet, seed
        self._buckets: list[list[int]] = []
        pending = sorted(range(len(examples)), key=lambda index: -len(examples[index].features))
        while pending:
            batch_size = -(-BATCH_FRAMES // len(examples[pending[0]].features))
            self._buckets.append(pending[:batch_size])
            del pending[:batch_size]

        @cache
        def get_silence_probabilities(index: int) -> FloatArray:
            probabilities = np.exp(
                compute_posteriors(english_network, examples[index]).states[:, SILENCE]
            )
            return probabilities if examples[index].words else np.ones_like(probabilities)

        self._get_silence_probabilities = get_silence_probabilities

    def compute_losses(
        self, network: AcousticNetwork, step: int, rng: Generator
    ) -> dict[str, Tensor]:
        """Return the CTC loss and the silence distillation loss on the batch of `step`."""
        batch = self._sample_batch(step, rng)
        letters, states = network.forward_standardized(batch.features)
        targets = torch.stack([batch.state_targets, 1 - batch.state_targets], dim=2)
        return {
            "letters": batch.compute_ctc_loss(letters),
            "silence": functional.kl_div(states, targets, reduction="sum")
            / batch.state_targets.numel(),
        }

    def _sample_batch(self, step: int, rng: Generator) -> AcousticBatch:
        epoch, batch_index = divmod(step, len(self._buckets))
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._buckets))
        bucket = self._buckets[order[batch_index]]
        examples = [self._examples[index] for index in bucket]
        frame_count = len(examples[0].features)
        # Pad a short example by repeating it, as if another utterance followed.
        features = np.stack(
            [
                np.resize(example.features, (frame_count, example.features.shape[1]))
                for example in examples
            ]
        )
        silence_targets = np.stack(
            [
                np.resize(
                    self._get_silence_probabilities(index),
                    frame_count * ENCODER_FRAMES_PER_EMBEDDING_FRAME,
                )
                for index in bucket
            ]
        )
        return AcousticBatch(
            mask_features(features, ENCODER_FRAMES_PER_EMBEDDING_FRAME, rng, MASKING_STRENGTH),
            torch.from_numpy(silence_targets.clip(0, 1)),
            [
                self._alphabet.encode_words(
                    word for utterance in example.words for word in utterance.text.split()
                )
                for example in examples
            ],
            [len(example.features) * ENCODER_FRAMES_PER_EMBEDDING_FRAME for example in examples],
        )
