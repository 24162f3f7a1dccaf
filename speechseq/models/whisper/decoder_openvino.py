"""The decoder's CPU backend: 8-bit subgraphs in OpenVINO, and attention in numba."""

import math
import mmap
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from speechseq.core.arrays import FloatArray
from speechseq.models.whisper import attention_kernels
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.models.whisper.decoder_backend import (
    MAX_BATCH_CHUNKS,
    CrossAttentionCache,
    RowLayout,
    build_subgraph,
    list_subgraphs,
)
from speechseq.runtime.base import InputSpec, OutputSpec, Session, Signature
from speechseq.runtime.device import Device
from speechseq.runtime.openvino.quantization import quantize_dynamic

# Each subgraph takes a fixed number of rows: with a dynamic shape, OpenVINO takes 50% longer.
STEP_ROWS = 16
CROSS_KV_ROWS = 48  # so that float keys and values stay in the CPU cache until quantized
# The input names and the output names of each kind of subgraph.
PORT_NAMES = {
    "memory": (["encoder_states"], ["cross_kv"]),
    "opening": (["states"], ["qkv"]),
    "middle": (["states", "attended"], ["states", "queries"]),
    "closing": (["states", "attended"], ["states", "next_input"]),
    "logits": (["states"], ["logits"]),
}


class OpenVinoBackend:
    """A `DecoderBackend` on NumPy arrays."""

    step_rows = STEP_ROWS

    def __init__(self, whisper: WhisperCheckpoint, device: Device) -> None:
        self._whisper = whisper
        self._sessions = {
            name: _create_session(whisper, name, device) for name in list_subgraphs(whisper)
        }

    def run_subgraph(self, subgraph: str, *inputs: FloatArray) -> tuple[FloatArray, ...]:
        row_count = inputs[0].shape[1]
        return tuple(
            np.concatenate(parts, axis=1)[:, :row_count]
            for parts in zip(*self._run_batches(subgraph, *inputs), strict=True)
        )

    def _run_batches(self, subgraph: str, *inputs: FloatArray) -> Iterator[Iterable[FloatArray]]:
        """Yield the outputs of each fixed-size batch of rows. The last row pads the last batch."""
        session = self._sessions[subgraph]
        batch_size, row_count = _get_batch_size(subgraph), inputs[0].shape[1]
        for start in range(0, row_count, batch_size):
            rows = np.arange(start, start + batch_size)
            named_inputs = zip(session.signature.inputs, inputs, strict=True)
            batch = {
                spec.name: array.take(rows, axis=1, mode="clip") for spec, array in named_inputs
            }
            yield session.run(**batch).values()

    def compute_cross_kv(self, states: FloatArray) -> attention_kernels.Vectors:
        layer_count, head_count = self._whisper.alignment_heads.shape
        vectors = _allocate_mapped_array(
            (layer_count * 2 * head_count, len(states)), attention_kernels.VECTOR
        )
        for batch_index, (projected,) in enumerate(self._run_batches("memory", states[None])):
            attention_kernels.quantize_vectors(projected[0], vectors, batch_index * CROSS_KV_ROWS)
        return vectors.reshape(layer_count, 2, head_count, -1)

    def create_attention_state(
        self, cross_caches: Sequence[CrossAttentionCache], log_weights: FloatArray
    ) -> NumbaAttentionState:
        return NumbaAttentionState(self._whisper, cross_caches, log_weights)

    def to_device(self, array: FloatArray) -> FloatArray:
        return array

    to_numpy = to_device


class NumbaAttentionState:
    """An `AttentionState` with 8-bit cross-attention keys and values."""

    def __init__(
        self,
        whisper: WhisperCheckpoint,
        cross_caches: Sequence[CrossAttentionCache],
        log_weights: FloatArray,
    ) -> None:
        self._alignment_heads = whisper.alignment_heads
        # The tuple has a fixed length, as numba recompiles a function for each length.
        self._cross_kv = tuple(
            cross_caches[index % len(cross_caches)].keys_values for index in range(MAX_BATCH_CHUNKS)
        )
        self._log_weights = log_weights
        self._cache = np.empty((whisper.layer_count, 0, 2 * whisper.width), np.float32)

    def begin_step(self, layout: RowLayout, slot_count: int) -> None:
        if slot_count > (old_cache := self._cache).shape[1]:
            self._cache = _allocate_mapped_array(
                (len(old_cache), slot_count, old_cache.shape[2]), old_cache.dtype
            )
            self._cache[:, : old_cache.shape[1]] = old_cache
        self._layout = layout
        self._attention_weights = np.zeros(
            (len(layout.chunk_indices), self._log_weights.shape[1]), np.float32
        )

    def apply_self_attention(self, layer: int, qkv: FloatArray) -> FloatArray:
        layout = self._layout
        return attention_kernels.compute_self_attention(
            qkv[0], self._cache[layer], layout.cache_slots, layout.lengths
        )[None]

    def apply_cross_attention(self, layer: int, queries: FloatArray) -> FloatArray:
        return attention_kernels.compute_cross_attention(
            queries[0],
            self._layout.chunk_indices,
            self._cross_kv,
            layer,
            self._log_weights,
            self._alignment_heads[layer],
            self._attention_weights,
        )[None]

    def get_attention_weights(self) -> FloatArray:
        return self._attention_weights


def _create_session(whisper: WhisperCheckpoint, subgraph: str, device: Device) -> Session:
    row_count = _get_batch_size(subgraph)
    input_names, output_names = PORT_NAMES[subgraph.partition("-")[0]]
    inputs = [InputSpec(name, (1, row_count, whisper.width)) for name in input_names]
    return device.create_session(
        f"decoder-{whisper.key}-{subgraph}-{row_count}rows",
        partial(build_subgraph, whisper, subgraph),
        Signature(inputs, [OutputSpec(name) for name in output_names]),
        quantize=partial(quantize_dynamic, tiled=False),
    )


def _allocate_mapped_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """Allocate with `mmap`, as freeing arrays of this size fragments each thread's heap."""
    return np.ndarray(
        shape, dtype, mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=mmap.ACCESS_COPY)
    )


def _get_batch_size(subgraph: str) -> int:
    return CROSS_KV_ROWS if subgraph == "memory" else STEP_ROWS
