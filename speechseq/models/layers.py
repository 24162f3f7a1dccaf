"""Layers that several networks share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from speechseq.models.config import HEAD_SIZE


def make_length_mask(lengths: Tensor, step_count: int) -> Tensor:
    """Return a mask (batch, step_count) that is false for padding."""
    return torch.arange(step_count) < lengths[:, None]


# Attribute names select the checkpoint's tensors and are the layer names of the shipped
# quantization ranges (tests/models/test_stored_names.py).
class Attention(nn.Module):
    """Multi-head self-attention, as in Whisper."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def apply_attention(self, states: Tensor, log_weights: Tensor | None = None) -> Tensor:
        """Attend over `states` (batch, steps, width). A step of weight w counts w times."""
        query, key, value = (
            projection(states).unflatten(2, (-1, HEAD_SIZE)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, log_weights)
        return self.out_proj(attended.transpose(1, 2).flatten(2))  # type: ignore[no-any-return]


# Attribute names are the stored tensor names (tests/models/test_stored_names.py).
class Standardize(nn.Module):
    """Normalizes by stored statistics, so that no result depends on the other files of a run."""

    statistics: Tensor  # (2, features): mean and deviation
    LIMIT = 5.3  # standard deviations; the range of the 8-bit training features

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("statistics", torch.ones(2, feature_count))

    def forward(self, features: Tensor) -> Tensor:
        mean, deviation = self.statistics[0], self.statistics[1]
        return ((features - mean) / deviation).clamp(-self.LIMIT, self.LIMIT)
