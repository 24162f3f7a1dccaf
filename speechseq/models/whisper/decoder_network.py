"""Whisper's text decoder, split into the subgraphs between its attention operations.

A subgraph processes each row independently, so one call serves the hypotheses of many chunks. The
backend computes attention, whose keys and values differ by row. All inputs are (1, rows, width).

The modules' attribute names select the checkpoint's tensors (tests/models/test_stored_names.py).
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechseq.models.state_dict import load_module


class SelfAttentionInput(nn.Module):
    """Computes a layer's concatenated self-attention queries, keys and values."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn = _create_projections(width, "q_proj", "k_proj", "v_proj")

    def forward(self, states: Tensor) -> Tensor:
        return _apply_fused_linear(self.self_attn_layer_norm(states), list(self.self_attn.values()))


class CrossAttentionInput(nn.Module):
    """Adds the self-attention output to the residual, and computes the cross-attention queries."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attn = _create_projections(width, "out_proj")
        self.encoder_attn_layer_norm = nn.LayerNorm(width)
        self.encoder_attn = _create_projections(width, "q_proj")

    def forward(self, states: Tensor, attended: Tensor) -> tuple[Tensor, Tensor]:
        states = states + self.self_attn["out_proj"](attended)
        return states, self.encoder_attn["q_proj"](self.encoder_attn_layer_norm(states))


class FeedForward(nn.Module):
    """Adds the cross-attention and MLP outputs to the residual, and applies `following` to it."""

    def __init__(self, width: int, following: nn.Module) -> None:
        super().__init__()
        self.encoder_attn = _create_projections(width, "out_proj")
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)
        self.following = following

    def forward(self, states: Tensor, attended: Tensor) -> tuple[Tensor, Tensor]:
        states = states + self.encoder_attn["out_proj"](attended)
        states = states + self.fc2(functional.gelu(self.fc1(self.final_layer_norm(states))))
        return states, self.following(states)


class CrossKvProjection(nn.Module):
    """Projects encoder states to the concatenated cross-attention keys and values of all layers."""

    def __init__(self, width: int, layer_count: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.ModuleDict({"encoder_attn": _create_projections(width, "k_proj", "v_proj")})
            for _ in range(layer_count)
        )

    def forward(self, encoded: Tensor) -> Tensor:
        return _apply_fused_linear(
            encoded, [layer for layer in self.modules() if isinstance(layer, nn.Linear)]
        )


def load_subgraph(
    name: str, path: Path, width: int, layer_count: int, vocabulary_size: int
) -> nn.Module:
    """Load "memory", "logits", "opening", or "middle-N" or "closing-N" for layer N."""
    stage, _, layer_suffix = name.partition("-")
    layer = int(layer_suffix or 0)
    is_last = layer == layer_count - 1
    following = "layer_norm" if is_last else f"layers.{layer + 1}"
    build_module = {
        "memory": lambda: CrossKvProjection(width, layer_count),
        "logits": lambda: nn.Linear(width, vocabulary_size),
        "opening": lambda: SelfAttentionInput(width),
        "middle": lambda: CrossAttentionInput(width),
        "closing": lambda: FeedForward(
            width, nn.LayerNorm(width) if is_last else SelfAttentionInput(width)
        ),
    }[stage]
    prefix = {"memory": "", "logits": "embed_tokens."}.get(stage, f"layers.{layer}.")

    def to_stored_name(key: str) -> str:
        if key.startswith("following."):
            return f"model.decoder.{following}{key.removeprefix('following')}"
        return f"model.decoder.{prefix}{key}"

    return load_module(build_module, path, to_stored_name)


def _create_projections(width: int, *names: str) -> nn.ModuleDict:
    return nn.ModuleDict([(name, nn.Linear(width, width)) for name in names])  # type: ignore[arg-type]


def _apply_fused_linear(states: Tensor, layers: list[nn.Module]) -> Tensor:
    """Apply `layers` as one matrix product. Conversion folds the concatenation of the weights."""
    weight, bias = (
        torch.cat([layer.get_parameter(name) for layer in layers]) for name in ("weight", "bias")
    )
    return functional.linear(states, weight, bias)
