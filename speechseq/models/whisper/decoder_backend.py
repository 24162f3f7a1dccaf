"""The interface between Whisper's decoding loop and its backends, and the subgraphs they run."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy from torch import nn

from speechseq.core.arrays import FloatArray, IntArray
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
lazy from speechseq.models.whisper.decoder_network import load_subgraph

MAX_BATCH_CHUNKS = 16  # per `DecodingState`; each holds about 12 MB of keys and values
type Array = Any  # a NumPy array or a torch tensor, depending on the backend


class CrossAttentionCache(NamedTuple):
    """The cross-attention inputs of one chunk. A very low log weight masks a token."""

    keys_values: Array
    log_weights: FloatArray
    frame_to_token: IntArray  # the token index of each encoder frame of audio

    def restrict_to_frames(self, start: int, end: int) -> CrossAttentionCache:
        """Return a copy in which all audio outside encoder frames [start, end) is masked."""
        log_weights = self.log_weights.copy()
        log_weights[self.frame_to_token] = -1e4
        visible_tokens = self.frame_to_token[start:end]
        log_weights[visible_tokens] = self.log_weights[visible_tokens]
        return self._replace(log_weights=log_weights)

    def expand_to_frames(self, attention_weights: FloatArray) -> FloatArray:
        """Convert weights per token to weights per encoder frame, dividing merged tokens evenly."""
        return np.asarray(
            attention_weights[self.frame_to_token] / np.exp(self.log_weights[self.frame_to_token]),
            np.float32,
        )


class RowLayout(NamedTuple):
    """The chunk and the self-attention context of each row of a step. A row is one token."""

    chunk_indices: IntArray
    cache_slots: IntArray  # (rows, max length): the slots that each row attends to, its own last
    lengths: IntArray


class AttentionState(Protocol):
    """A backend's attention caches for one batch of chunks. Arrays are (1, rows, size)."""

    def begin_step(self, layout: RowLayout, slot_count: int) -> None: ...
    def apply_self_attention(self, layer: int, qkv: Array) -> Array: ...
    def apply_cross_attention(self, layer: int, queries: Array) -> Array: ...
    def get_attention_weights(self) -> FloatArray: ...


class DecoderBackend(Protocol):
    """Runs the decoder's subgraphs, and creates its attention states."""

    step_rows: int  # the number of rows up to which the cost of a step is constant

    def run_subgraph(self, subgraph: str, *inputs: Array) -> tuple[Array, ...]: ...
    def compute_cross_kv(self, states: FloatArray) -> Array: ...
    def create_attention_state(
        self, cross_caches: Sequence[CrossAttentionCache], log_weights: FloatArray
    ) -> AttentionState: ...
    def to_device(self, array: FloatArray) -> Array: ...
    def to_numpy(self, array: Array) -> FloatArray: ...


def list_subgraphs(whisper: WhisperCheckpoint) -> list[str]:
    """Return the names of the decoder's subgraphs, in the order of execution."""
    layers = [
        f"{stage}-{layer}"
        for layer in range(whisper.layer_count)
        for stage in ("middle", "closing")
    ]
    return ["memory", "opening", *layers, "logits"]


def build_subgraph(whisper: WhisperCheckpoint, name: str) -> nn.Module:
    """Load the torch module of the subgraph `name`."""
    sizes = whisper.width, whisper.layer_count, whisper.vocabulary_size
    return load_subgraph(name, whisper.checkpoint.fetch_file(), *sizes)
