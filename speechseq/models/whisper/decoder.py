"""Batched incremental decoding of several audio chunks with Whisper's decoder."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from speechseq.core.arrays import FloatArray
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.models.whisper.decoder_backend import (
    CrossAttentionCache,
    DecoderBackend,
    RowLayout,
)
from speechseq.models.whisper.token_merging import MergedTokens
from speechseq.runtime.device import Device
lazy from speechseq.models.whisper.decoder_openvino import OpenVinoBackend
lazy from speechseq.models.whisper.decoder_torch import TorchBackend

INITIAL_SLOT_COUNT = 256


class StepInput(NamedTuple):
    """Tokens that continue a hypothesis."""

    chunk_index: int
    cache_slots: tuple[int, ...]  # the self-attention cache slots of its earlier tokens
    tokens: Sequence[int]


class StepOutput(NamedTuple):
    """The results for each `StepInput`, after its last token."""

    cache_slots: list[tuple[int, ...]]
    logits: FloatArray  # (inputs, vocabulary)
    attention_weights: FloatArray  # (inputs, audio tokens), summed over the alignment heads


class TextDecoder:
    """Whisper's decoder on the backend for `device`: torch if it names one, else OpenVINO."""

    def __init__(self, whisper: WhisperCheckpoint, device: Device) -> None:
        self.whisper = whisper
        self.backend: DecoderBackend
        if device.torch_device:
            self.backend = TorchBackend(whisper, device.torch_device)
        else:
            self.backend = OpenVinoBackend(whisper, device)

    def compute_cross_kv(self, tokens: MergedTokens) -> CrossAttentionCache:
        """Project a chunk's encoder output to the cross-attention keys and values of all layers."""
        return CrossAttentionCache(
            self.backend.compute_cross_kv(tokens.states), tokens.log_weights, tokens.frame_to_token
        )


class DecodingState:
    """The attention caches for decoding up to `MAX_BATCH_CHUNKS` chunks together."""

    def __init__(self, decoder: TextDecoder, cross_caches: Sequence[CrossAttentionCache]) -> None:
        self._whisper, self._backend = decoder.whisper, decoder.backend
        max_token_count = max(len(cross_cache.log_weights) for cross_cache in cross_caches)
        log_weights = np.full((len(cross_caches), max_token_count), -1e30, np.float32)
        for row, cross_cache in zip(log_weights, cross_caches, strict=True):
            row[: len(cross_cache.log_weights)] = cross_cache.log_weights
        self._attention_state = self._backend.create_attention_state(cross_caches, log_weights)
        self._slot_count = INITIAL_SLOT_COUNT

    def decode_step(
        self, inputs: Sequence[StepInput], retained_slots: Iterable[tuple[int, ...]] = ()
    ) -> StepOutput:
        """Run the decoder on the new tokens of `inputs`.

        Cache slots that are in neither `inputs` nor `retained_slots` are reused.
        """
        backend, attention_state = self._backend, self._attention_state
        cache_slots, layout = self._allocate_slots(inputs, retained_slots)
        attention_state.begin_step(layout, self._slot_count)
        token_embeddings, position_embeddings = self._whisper.embeddings
        tokens = [token for step_input in inputs for token in step_input.tokens]
        embedded = token_embeddings[tokens].astype(np.float32)
        states = backend.to_device((embedded + position_embeddings[layout.lengths - 1])[None])
        (output,) = backend.run_subgraph("opening", states)
        for layer in range(self._whisper.layer_count):
            states, queries = backend.run_subgraph(
                f"middle-{layer}", states, attention_state.apply_self_attention(layer, output)
            )
            states, output = backend.run_subgraph(
                f"closing-{layer}", states, attention_state.apply_cross_attention(layer, queries)
            )
        last_rows = (np.cumsum([len(step_input.tokens) for step_input in inputs]) - 1).tolist()
        (logits,) = backend.run_subgraph("logits", output[:, last_rows])
        return StepOutput(
            cache_slots,
            backend.to_numpy(logits)[0],
            attention_state.get_attention_weights()[last_rows],
        )

    def _allocate_slots(
        self, inputs: Sequence[StepInput], retained_slots: Iterable[tuple[int, ...]]
    ) -> tuple[list[tuple[int, ...]], RowLayout]:
        """Assign a cache slot to each new token. Return each input's slots, and the row layout."""
        used_slots = set[int]().union(
            *retained_slots, *(step_input.cache_slots for step_input in inputs)
        )
        new_token_count = sum(len(step_input.tokens) for step_input in inputs)
        while self._slot_count < len(used_slots) + new_token_count:
            self._slot_count *= 2
        free_slots = (slot for slot in range(self._slot_count) if slot not in used_slots)
        cache_slots = [
            step_input.cache_slots + tuple(next(free_slots) for _ in step_input.tokens)
            for step_input in inputs
        ]
        padded_slots = np.zeros((len(inputs), max(map(len, cache_slots))), np.int64)
        row_to_input: list[int] = []
        lengths: list[int] = []
        for input_index, (step_input, slots) in enumerate(zip(inputs, cache_slots, strict=True)):
            padded_slots[input_index, : len(slots)] = slots
            row_to_input += [input_index] * len(step_input.tokens)
            lengths += range(len(step_input.cache_slots) + 1, len(slots) + 1)
        chunk_indices = np.array([inputs[index].chunk_index for index in row_to_input])
        return cache_slots, RowLayout(chunk_indices, padded_slots[row_to_input], np.array(lengths))
