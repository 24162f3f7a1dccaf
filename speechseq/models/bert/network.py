"""BERT (Devlin et al., 2019), frozen, for the tagger's word features. E5 and MiniLM are BERTs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

# The keys of both tables are attribute names of the modules below.
LAYER_PARTS = {
    "attend": "attention.self.query attention.self.key attention.self.value",
    "join": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "widen": "intermediate.dense",
    "narrow": "output.dense",
    "norm": "output.LayerNorm",
}
EMBEDDINGS = {
    "pieces": "word_embeddings",
    "positions": "position_embeddings",
    "types": "token_type_embeddings",
    "norm": "LayerNorm",
}


class Layer(nn.Module):
    """A post-norm transformer layer with fused query, key and value projections."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, inner_size = config["hidden_size"], config["intermediate_size"]
        self.head_shape = config["num_attention_heads"], width // config["num_attention_heads"]
        self.attend, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, inner_size), nn.Linear(inner_size, width)
        self.attention_norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.norm = nn.LayerNorm(width, config["layer_norm_eps"])

    def forward(self, states: Tensor) -> Tensor:
        qkv = self.attend(states).unflatten(2, (3, *self.head_shape)).permute(2, 0, 3, 1, 4)
        attended = self.join(
            functional.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2)
        )
        states = self.attention_norm(states + attended)
        result: Tensor = self.norm(states + self.narrow(functional.gelu(self.widen(states))))
        return result


class Bert(nn.Module):
    """BERT, with the outputs of `output_layers` concatenated. Layer 0 is the embedding."""

    def __init__(self, config: Mapping[str, Any], output_layers: Sequence[int]) -> None:

        super().__init__()
        width, self.output_layers = config["hidden_size"], output_layers
        self.pieces = nn.Embedding(config["vocab_size"], width)
        self.positions = nn.Embedding(config["max_position_embeddings"], width)
        self.types = nn.Embedding(config["type_vocab_size"], width)
        self.norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.layers = nn.ModuleList(Layer(config) for _ in range(max(output_layers)))

    def load_weights(self, path: Path) -> Bert:
        """Load a Hugging Face `model.safetensors`, and return the module in evaluation mode."""
        tensors = {
            name.removeprefix("bert.")
            .replace(".gamma", ".weight")
            .replace(".beta", ".bias"): tensor
            for name, tensor in load_file(path).items()
        }
        self.load_state_dict(
            {
                name: torch.cat([tensors[stored_name] for stored_name in _get_stored_names(name)])
                for name in self.state_dict()
            }
        )
        return self.eval()

    def forward(self, token_ids: Tensor) -> Tensor:
        """Map unpadded IDs (batch, tokens) to (batch, tokens, len(output_layers) * width)."""
        position_embeddings = self.positions.weight[: token_ids.shape[1]] + self.types.weight[0]
        outputs = [self.norm(self.pieces(token_ids) + position_embeddings)]
        for layer in self.layers:
            outputs.append(layer(outputs[-1]))
        width = (self.pieces.embedding_dim,)
        return torch.cat(
            [functional.layer_norm(outputs[index], width) for index in self.output_layers], dim=2
        )


def _get_stored_names(name: str) -> list[str]:
    """Return the checkpoint tensors that are concatenated to the parameter `name`."""
    *layer_path, part, tensor_name = name.split(".")
    if layer_path:
        prefix = f"encoder.layer.{layer_path[1]}"
        return [f"{prefix}.{stored}.{tensor_name}" for stored in LAYER_PARTS[part].split()]
    return [f"embeddings.{EMBEDDINGS[part]}.{tensor_name}"]
