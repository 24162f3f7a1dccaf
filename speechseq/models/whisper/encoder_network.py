"""Whisper's audio encoder (Radford et al., 2022), frozen, on the audio's own length."""

import re
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechseq.models.layers import Attention
from speechseq.models.pretrained import EncoderSpec
from speechseq.models.state_dict import load_module
from speechseq.models.whisper.features import MAX_ENCODER_FRAMES


# Attribute names select the checkpoint's tensors and are the layer names of the shipped
# quantization ranges (tests/models/test_stored_names.py).
class Layer(Attention):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, states: Tensor, log_weights: Tensor | None) -> Tensor:
        states = states + self.apply_attention(self.self_attn_layer_norm(states), log_weights)
        return states + self.fc2(functional.gelu(self.fc1(self.final_layer_norm(states))))  # type: ignore[no-any-return]


# Attribute names select the checkpoint's tensors and are the layer names of the shipped
# quantization ranges (tests/models/test_stored_names.py).
class WhisperEncoder(nn.Module):
    """The encoder, with only the layers of `indices` if that is given."""

    def __init__(self, spec: EncoderSpec, indices: range | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.conv1 = nn.Conv1d(spec.mel_bin_count, spec.width, 3, padding=1)
        self.conv2 = nn.Conv1d(spec.width, spec.width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(MAX_ENCODER_FRAMES, spec.width)
        indices = range(max(spec.output_layers)) if indices is None else indices
        self.layers = nn.ModuleDict({str(index): Layer(spec.width) for index in indices})

    def forward(self, mel: Tensor) -> Tensor:
        """Map (batch, 4 * frames, mel bins) to (batch, frames, spec.feature_count).

        The features are the layer-normalized outputs of `spec.output_layers`, concatenated.
        """
        states = self.apply_convolutions(mel)
        states = states + self.embed_positions.weight[: states.shape[1]]
        outputs = []
        for depth, layer in enumerate(self.layers.values(), 1):
            if depth == self.spec.full_rate_layers + 1:
                states = _halve_frame_rate(states)
            states = layer(states, None)
            if depth in self.spec.output_layers:
                output = (
                    _halve_frame_rate(states) if depth <= self.spec.full_rate_layers else states
                )
                outputs.append(functional.layer_norm(output, (self.spec.width,)))
        return torch.cat(outputs, dim=2)

    def apply_convolutions(self, mel: Tensor) -> Tensor:
        states = functional.gelu(self.conv2(functional.gelu(self.conv1(mel.transpose(1, 2)))))
        return states.transpose(1, 2)


class LowerEncoder(WhisperEncoder):
    """The layers before token merging, on input from `pad_for_model`."""

    def forward(self, mel: Tensor, positions: Tensor, log_weights: Tensor) -> Tensor:  # type: ignore[override]
        """Return (1, frames, width). `positions` and `log_weights` are (frames,)."""
        states = self.apply_convolutions(mel) + self.embed_positions(positions)
        for layer in self.layers.values():
            states = layer(states, log_weights[None, None, None])
        return states  # type: ignore[no-any-return]


class MiddleEncoder(WhisperEncoder):
    """A group of layers. A large encoder is converted in groups, to bound the memory."""

    def forward(self, states: Tensor, log_weights: Tensor) -> Tensor:  # type: ignore[override]
        for layer in self.layers.values():
            states = layer(states, log_weights[None, None, None])
        return states


class UpperEncoder(WhisperEncoder):
    """The remaining layers, on tokens that represent one or two frames; see `token_merging`."""

    def __init__(self, spec: EncoderSpec, indices: range | None = None) -> None:
        super().__init__(spec, indices)
        self.layer_norm = nn.LayerNorm(spec.width)

    def forward(  # type: ignore[override]
        self, states: Tensor, log_weights: Tensor, frame_to_token: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return (1, embedding frames, features), and (1, tokens, width) for the decoder."""
        outputs = []
        for index, layer in self.layers.items():
            states = layer(states, log_weights[None, None, None])
            if int(index) + 1 in self.spec.output_layers:
                output = _halve_frame_rate(states.index_select(1, frame_to_token))
                outputs.append(functional.layer_norm(output, (self.spec.width,)))
        return torch.cat(outputs, dim=2), self.layer_norm(states)


def load_encoder[E: WhisperEncoder](
    encoder_class: type[E], spec: EncoderSpec, path: Path, indices: range | None = None
) -> E:
    """Load a frozen `encoder_class` from the Hugging Face `model.safetensors` at `path`."""
    return load_module(lambda: encoder_class(spec, indices), path, _get_stored_name)


def _halve_frame_rate(states: Tensor) -> Tensor:
    return torch.unflatten(states, 1, (-1, 2)).mean(dim=2)


def _get_stored_name(name: str) -> str:
    return "model.encoder." + re.sub(r"\b(?=[a-z]+_proj\b)", "self_attn.", name)
