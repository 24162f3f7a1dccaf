"""The decoder's torch backend, which runs in half precision on a GPU."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from speechseq.core.arrays import FloatArray
from speechseq.models.config import HEAD_SIZE
from speechseq.models.whisper.checkpoint import WhisperCheckpoint
from speechseq.models.whisper.decoder_backend import (
    CrossAttentionCache,
    RowLayout,
    build_subgraph,
    list_subgraphs,
)
from speechseq.runtime.torch_session import call_module, move_module, to_numpy, to_tensor

# cuDNN's attention, torch's first choice on recent cards, builds a plan for each new shape, and
# nearly every chunk and step has a new shape.
torch.backends.cuda.enable_cudnn_sdp(False)


class TorchBackend:
    """A `DecoderBackend` on tensors on `device`."""

    step_rows = 96  # on a GPU, kernel launches dominate the cost of a step

    def __init__(self, whisper: WhisperCheckpoint, device: str) -> None:
        self._whisper, self._device = whisper, device
        self._subgraphs = {
            name: move_module(build_subgraph(whisper, name), device)
            for name in list_subgraphs(whisper)
        }

    def run_subgraph(self, subgraph: str, *inputs: Tensor) -> tuple[Tensor, ...]:
        return call_module(self._subgraphs[subgraph], *inputs)

    def compute_cross_kv(self, states: FloatArray) -> Tensor:
        """Return a tensor of shape (layers, keys or values, heads, tokens, HEAD_SIZE)."""
        (projected,) = self.run_subgraph("memory", self.to_device(states))
        shape = len(states), self._whisper.layer_count, 2, -1, HEAD_SIZE
        return projected.reshape(shape).movedim(0, 3)

    def create_attention_state(
        self, cross_caches: Sequence[CrossAttentionCache], log_weights: FloatArray
    ) -> TorchAttentionState:
        return TorchAttentionState(self._whisper, cross_caches, self.to_device(log_weights))

    def to_device(self, array: FloatArray) -> Tensor:
        return to_tensor(array, self._device)

    def to_numpy(self, array: Tensor) -> FloatArray:
        return to_numpy(array)


class TorchAttentionState:
    """An `AttentionState` with the keys and values of all chunks padded into one tensor."""

    def __init__(
        self,
        whisper: WhisperCheckpoint,
        cross_caches: Sequence[CrossAttentionCache],
        log_weights: Tensor,
    ) -> None:
        self._log_weights = log_weights
        self._alignment_heads = log_weights.new_tensor(whisper.alignment_heads)
        token_count = log_weights.shape[1]
        padded = [
            functional.pad(cache.keys_values, (0, 0, 0, token_count - cache.keys_values.shape[3]))
            for cache in cross_caches
        ]
        self._cross_kv = torch.stack(padded, dim=2)
        self._cache = log_weights.new_zeros(whisper.layer_count, 0, 2 * whisper.width)

    def begin_step(self, layout: RowLayout, slot_count: int) -> None:
        if added_count := slot_count - self._cache.shape[1]:
            self._cache = functional.pad(self._cache, (0, 0, 0, added_count))
        device = self._cache.device
        self._chunk_indices, self._cache_slots, lengths = (
            torch.tensor(array, device=device) for array in layout
        )
        self._write_slots = self._cache_slots.gather(1, lengths[:, None] - 1)[:, 0]
        self._attention_mask = (
            torch.arange(self._cache_slots.shape[1], device=device) < lengths[:, None]
        )
        self._attention_weights = self._log_weights.new_zeros(
            len(lengths), self._log_weights.shape[1]
        )

    def apply_self_attention(self, layer: int, qkv: Tensor) -> Tensor:
        width = qkv.shape[2] // 3
        self._cache[layer, self._write_slots] = qkv[0, :, width:]
        cached = torch.unflatten(self._cache[layer, self._cache_slots], 2, (2, -1, HEAD_SIZE))
        keys, values = cached.permute(2, 0, 3, 1, 4)
        queries = torch.unflatten(qkv[0, :, :width], 1, (-1, 1, HEAD_SIZE))
        mask = self._attention_mask[:, None, None]
        return functional.scaled_dot_product_attention(queries, keys, values, mask).flatten(1)[None]

    def apply_cross_attention(self, layer: int, queries: Tensor) -> Tensor:
        # Each row attends to all chunks and selects its own result, which avoids copying the keys.
        keys, values = self._cross_kv[layer]  # (chunks, heads, tokens, HEAD_SIZE)
        heads = torch.unflatten(queries[0], 1, (-1, HEAD_SIZE)).transpose(0, 1) * HEAD_SIZE**-0.5
        weights = (heads @ keys.transpose(2, 3) + self._log_weights[:, None, None]).softmax(dim=3)
        selection = (
            self._chunk_indices,
            slice(None),
            torch.arange(len(self._chunk_indices), device=keys.device),
        )
        self._attention_weights += self._alignment_heads[layer] @ weights[selection]
        return torch.flatten((weights @ values)[selection], 1)[None]

    def get_attention_weights(self) -> FloatArray:
        return to_numpy(self._attention_weights)
