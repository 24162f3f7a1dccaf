"""The search model: frame embeddings for DTW, and a sequence-to-sequence autoencoder over them.

The autoencoder follows Audio Word2Vec (Chung et al., 2016) and reconstructs another speaker's
frames, as the correspondence autoencoder does (Kamper, 2019).
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechseq.models.config import FRAME_SIZE, VECTOR_SIZE, RecurrentConfig
from speechseq.models.layers import Standardize
from speechseq.models.pretrained import SEARCH_ENCODER
from speechseq.models.recurrent import Recurrent

BOTTLENECK_SIZE = 256
HIDDEN_SIZE = 512
RECURRENT_SIZE = 160


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class Projection(nn.Module):
    """Maps encoder features to embeddings whose cosine similarity reflects phonetic similarity."""

    def __init__(self) -> None:
        super().__init__()
        self.standardise = Standardize(SEARCH_ENCODER.feature_count)
        self.narrow = nn.Linear(SEARCH_ENCODER.feature_count, BOTTLENECK_SIZE)
        self.refine = nn.Sequential(
            nn.Dropout(0.1),
            nn.Linear(BOTTLENECK_SIZE, HIDDEN_SIZE),
            nn.GELU(),
            nn.Linear(HIDDEN_SIZE, BOTTLENECK_SIZE),
        )
        self.frame = nn.Linear(BOTTLENECK_SIZE, FRAME_SIZE)
        self.speech = nn.Linear(BOTTLENECK_SIZE, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map (frames, features) to unit vectors (frames, 96) and speech log odds (frames,)."""
        return self.forward_standardized(self.standardise(features))

    def forward_standardized(self, standardized: Tensor) -> tuple[Tensor, Tensor]:
        """Like `forward`, for features that are already standardized."""
        bottleneck = self.narrow(standardized)
        hidden = bottleneck + self.refine(bottleneck)
        return functional.normalize(self.frame(hidden), dim=-1), self.speech(hidden)[..., 0]


class FlatRecurrent(Recurrent):
    """A `Recurrent` whose state-dict keys omit `layers.`, like those of `torch.nn.GRU`."""

    def __init__(self, config: RecurrentConfig, input_size: int) -> None:
        super().__init__(
            config.cell,
            input_size,
            RECURRENT_SIZE,
            config.depth,
            bidirectional=config.bidirectional,
        )
        self.register_state_dict_post_hook(partial(_replace_key_prefix, "layers.", ""))  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(partial(_replace_key_prefix, "", "layers."))  # type: ignore[no-untyped-call]


def _replace_key_prefix(
    old_prefix: str,
    new_prefix: str,
    _module: nn.Module,
    state_dict: dict[str, Tensor],
    module_prefix: str,
    *_: object,
) -> None:
    for name in [name for name in state_dict if name.startswith(module_prefix)]:
        state_dict[module_prefix + new_prefix + name.removeprefix(module_prefix + old_prefix)] = (
            state_dict.pop(name)
        )


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class SequenceEncoder(nn.Module):
    """Encodes any number of frames as one unit vector, by default with a bidirectional GRU."""

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        self.gru = FlatRecurrent(config, FRAME_SIZE)
        self.vector = nn.Linear(self.gru.output_size, VECTOR_SIZE)

    def forward(self, frames: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map (batch, frames, 96) to (batch, 128). `lengths` is required for a padded batch."""
        _, summary = self.gru(frames * FRAME_SIZE**0.5, lengths)
        return functional.normalize(self.vector(summary), dim=-1)


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class SequenceDecoder(nn.Module):
    """Decodes a vector to frames, conditioned only on each frame's relative position."""

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        self.gru = FlatRecurrent(replace(config, bidirectional=False), VECTOR_SIZE + 2)
        self.frame = nn.Linear(RECURRENT_SIZE, FRAME_SIZE)

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        """Map (batch, 128) to unit vectors (batch, max(lengths), 96)."""
        progress = (torch.arange(int(lengths.max())) + 0.5) / lengths[:, None]
        position = torch.stack([4 * progress - 2, 2 * torch.sin(torch.pi * progress)], dim=2)
        repeated = vectors[:, None].expand(-1, position.shape[1], -1) * VECTOR_SIZE**0.5
        states, _ = self.gru(torch.cat([repeated, position], dim=2))
        return functional.normalize(self.frame(states), dim=-1)


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class SearchNetwork(nn.Module):
    """All trainable modules of the search model."""

    def __init__(self, config: RecurrentConfig) -> None:
        super().__init__()
        self.projection = Projection()
        self.encoder = SequenceEncoder(config)
        self.decoder = SequenceDecoder(config)
