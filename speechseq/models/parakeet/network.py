"""FastConformer (Rekesh et al., 2023) and one step of its TDT decoder (Xu et al., 2023).

The modules are for inference. A `mask` of shape (batch, frames) is false for padding; a single
chunk needs none. Attribute names are those of the checkpoint's tensors.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechseq.models.parakeet.checkpoint import ParakeetConfig
from speechseq.models.parakeet.features import MAX_ENCODER_FRAMES, MEL_BIN_COUNT, SUBSAMPLING_FACTOR
from speechseq.models.state_dict import load_module


class Subsampling(nn.Module):
    """Three stride-2 convolutions, the last two depthwise separable."""

    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__()
        channels = config.subsampling_channels
        self.layers = nn.Sequential(nn.Conv2d(1, channels, 3, 2, 1), nn.ReLU())
        for _ in range(2):
            self.layers.append(nn.Conv2d(channels, channels, 3, 2, 1, groups=channels))
            self.layers.append(nn.Conv2d(channels, channels, 1))
            self.layers.append(nn.ReLU())
        self.linear = nn.Linear(channels * MEL_BIN_COUNT // SUBSAMPLING_FACTOR, config.width)

    def forward(self, features: Tensor) -> Tensor:
        """(batch, 8 * frames, mel bins) to (batch, frames, width). No frame sees later padding."""
        states: Tensor = self.linear(self.layers(features[:, None]).transpose(1, 2).flatten(2))
        return states


class FeedForward(nn.Module):
    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__()
        self.linear1 = nn.Linear(config.width, config.feed_forward_size, bias=False)
        self.linear2 = nn.Linear(config.feed_forward_size, config.width, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        output: Tensor = self.linear2(functional.silu(self.linear1(states)))
        return output


class RelativeAttention(nn.Module):
    """Self-attention with Transformer-XL's relative positions (Dai et al., 2019):

    score[i, j] = ((q[i] + u) . k[j] + (q[i] + v) . p[i - j]) / sqrt(head size)
    """

    position_keys: Tensor  # (heads, head size, offsets), from the largest offset i - j downward

    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.o_proj, self.relative_k_proj = (
            nn.Linear(config.width, config.width, bias=False) for _ in range(5)
        )
        self.head_shape = config.head_count, config.width // config.head_count
        self.bias_u = nn.Parameter(torch.zeros(self.head_shape))
        self.bias_v = nn.Parameter(torch.zeros(self.head_shape))

    def fold_positions(self) -> None:
        """Replace the projection of the sinusoidal positions by its constant, scaled result."""
        width = self.relative_k_proj.in_features
        offsets = torch.arange(MAX_ENCODER_FRAMES - 1, -MAX_ENCODER_FRAMES, -1)
        angles = torch.outer(offsets, 10_000 ** -(torch.arange(0, width, 2) / width))
        sinusoids = torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)
        keys = self.relative_k_proj(sinusoids) / math.sqrt(self.head_shape[1])
        self.register_buffer("position_keys", keys.T.reshape(*self.head_shape, -1).contiguous())
        del self.relative_k_proj

    def forward(self, states: Tensor, mask: Tensor | None) -> Tensor:
        length = states.shape[1]
        queries, keys, values = (
            project(states).unflatten(2, self.head_shape).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        position_keys = self.position_keys.narrow(2, MAX_ENCODER_FRAMES - length, 2 * length - 1)
        by_offset = (queries + self.bias_v[:, None]) @ position_keys
        # Row i needs the columns from length - 1 - i on, which are 2 * length - 2 elements apart.
        skewed = by_offset.flatten(2).narrow(2, length - 1, length * (2 * length - 2))
        position_scores = skewed.unflatten(2, (length, -1)).narrow(3, 0, length)
        if mask is not None:
            position_scores = position_scores.masked_fill(~mask[:, None, None], -math.inf)
        attended = functional.scaled_dot_product_attention(
            queries + self.bias_u[:, None], keys, values, position_scores
        )
        output: Tensor = self.o_proj(attended.transpose(1, 2).flatten(2))
        return output


class ConvolutionModule(nn.Module):
    """The pointwise convolutions run as linear layers, so that they are quantized like those."""

    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__()
        width, kernel_size = config.width, config.kernel_size
        self.pointwise_conv1 = nn.Conv1d(width, 2 * width, 1, bias=False)
        self.depthwise_conv = nn.Conv1d(
            width, width, kernel_size, padding=kernel_size // 2, groups=width, bias=False
        )
        self.norm = nn.BatchNorm1d(width)
        self.pointwise_conv2 = nn.Conv1d(width, width, 1, bias=False)

    def forward(self, states: Tensor, mask: Tensor | None) -> Tensor:
        values, gates = functional.linear(states, self.pointwise_conv1.weight[..., 0]).chunk(2, 2)
        if mask is not None:
            values = values.masked_fill(~mask[..., None], 0)
        mixed = self.norm(self.depthwise_conv((values * gates.sigmoid()).transpose(1, 2)))
        activated = functional.silu(mixed).transpose(1, 2)
        return functional.linear(activated, self.pointwise_conv2.weight[..., 0])


class ConformerLayer(nn.Module):
    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__()
        self.norm_feed_forward1, self.feed_forward1 = (
            nn.LayerNorm(config.width),
            FeedForward(config),
        )
        self.norm_self_att, self.self_attn = nn.LayerNorm(config.width), RelativeAttention(config)
        self.norm_conv, self.conv = nn.LayerNorm(config.width), ConvolutionModule(config)
        self.norm_feed_forward2, self.feed_forward2 = (
            nn.LayerNorm(config.width),
            FeedForward(config),
        )
        self.norm_out = nn.LayerNorm(config.width)

    def forward(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        """(batch, frames, width) to the same shape."""
        states = states + 0.5 * self.feed_forward1(self.norm_feed_forward1(states))
        states = states + self.self_attn(self.norm_self_att(states), mask)
        states = states + self.conv(self.norm_conv(states), mask)
        states = states + 0.5 * self.feed_forward2(self.norm_feed_forward2(states))
        output: Tensor = self.norm_out(states)
        return output


class BatchEncoder(nn.Module):
    """The whole encoder on a padded batch, for a GPU."""

    def __init__(self, config: ParakeetConfig, path: Path, output_layers: Sequence[int]) -> None:
        super().__init__()
        self.subsampling = load_subsampling(config, path)
        self.layers = nn.ModuleList(load_layer(config, path, i) for i in range(config.layer_count))
        self.projector, self.output_layers = load_projector(config, path), output_layers

    def forward(self, features: Tensor, frame_counts: Tensor) -> Tensor:
        """Return the outputs of `output_layers` and of the projector, concatenated."""
        states, outputs = self.subsampling(features), []
        mask = torch.arange(states.shape[1], device=states.device) < frame_counts[:, None]
        for depth, layer in enumerate(self.layers, 1):
            states = layer(states, mask)
            if depth in self.output_layers:
                outputs.append(states)
        return torch.cat([*outputs, self.projector(states)], dim=2)


class DecoderStep(nn.Module):
    """The prediction network on the last token, and the joint network on one encoder frame."""

    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__()
        size = config.decoder_size
        self.embedding = nn.Embedding(config.vocabulary_size, size)
        self.lstm = nn.LSTM(size, size, config.decoder_layer_count)
        self.decoder_projector = nn.Linear(size, size)
        self.head = nn.Linear(size, config.vocabulary_size + len(config.durations))

    def forward(
        self, tokens: Tensor, hidden: Tensor, cell: Tensor, encoded: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits (batch, tokens + durations), and the LSTM's state after `tokens`.

        `tokens` is (batch,), `hidden` and `cell` are (layers, batch, size), and `encoded` is
        (batch, size).
        """
        predicted, (hidden, cell) = self.lstm(self.embedding(tokens)[None], (hidden, cell))
        logits = self.head(functional.relu(encoded + self.decoder_projector(predicted[0])))
        return logits, hidden, cell


def load_subsampling(config: ParakeetConfig, path: Path) -> nn.Module:
    return load_module(lambda: Subsampling(config), path, "encoder.subsampling.{}".format)


def load_layer(config: ParakeetConfig, path: Path, index: int) -> nn.Module:
    layer = load_module(lambda: ConformerLayer(config), path, f"encoder.layers.{index}.{{}}".format)
    layer.self_attn.fold_positions()
    return layer


def load_projector(config: ParakeetConfig, path: Path) -> nn.Module:
    return load_module(
        lambda: nn.Linear(config.width, config.decoder_size), path, "encoder_projector.{}".format
    )


def load_decoder_step(config: ParakeetConfig, path: Path) -> nn.Module:
    def to_stored_name(name: str) -> str:
        return f"joint.{name}" if name.startswith("head.") else f"decoder.{name}"

    return load_module(lambda: DecoderStep(config), path, to_stored_name)
