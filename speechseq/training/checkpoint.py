"""Training checkpoints, as safetensors files: loading one never unpickles anything.

The tensors are `network/NAME`, `best/NAME` and `optimizerN/PARAMETER_INDEX/NAME`. The metadata
holds the counters of `TrainingState`.
"""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Optimizer

from speechseq.errors import InputError
from speechseq.filesystem.atomic import write_atomically


@dataclass
class TrainingState:
    """The number of completed steps, and the state of early stopping."""

    step: int = 0
    best_metric: float = math.inf
    stale_validation_count: int = 0  # consecutive validations that did not reach `best_metric`
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def to_dict(self) -> dict[str, float]:
        """Return the counters. `best_weights` are stored as tensors."""
        return {
            "step": self.step,
            "best_metric": self.best_metric,
            "stale_validation_count": self.stale_validation_count,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], best_weights: dict[str, Tensor]) -> Self:
        return cls(
            int(stored["step"]),
            float(stored["best_metric"]),
            int(stored["stale_validation_count"]),
            best_weights,
        )


def save_checkpoint(
    path: Path, state: TrainingState, network: nn.Module, optimizers: Sequence[Optimizer]
) -> None:
    """Write `path` atomically. Optimizer hyperparameters are omitted: the schedule sets them."""
    groups = {"network": network.state_dict(), "best": state.best_weights}
    for optimizer_index, optimizer in enumerate(optimizers):
        for parameter_index, buffers in optimizer.state_dict()["state"].items():
            groups[f"optimizer{optimizer_index}/{parameter_index}"] = buffers
    tensors = {
        # safetensors refuses tensors that share memory or are not contiguous.
        f"{group}/{name}": tensor.clone(memory_format=torch.contiguous_format)
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    write_atomically(path, save(tensors, {"state": json.dumps(state.to_dict())}))


def load_checkpoint(
    path: Path, network: nn.Module, optimizers: Sequence[Optimizer]
) -> TrainingState:
    """Restore `network` and `optimizers` in place. Raise `InputError` if `path` does not fit."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            counters = json.loads((file.metadata() or {})["state"])
            for key, tensor in file.get_tensors().items():
                group, _, name = key.rpartition("/")
                groups[group][name] = tensor.clone()  # a mapped file cannot be replaced on Windows
        network.load_state_dict(groups["network"])
        for optimizer_index, optimizer in enumerate(optimizers):
            prefix = f"optimizer{optimizer_index}/"
            buffers = {
                int(group.removeprefix(prefix)): members
                for group, members in groups.items()
                if group.startswith(prefix)
            }
            optimizer.load_state_dict(optimizer.state_dict() | {"state": buffers})
        return TrainingState.from_dict(counters, groups["best"])
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = "is not a valid checkpoint of this network; delete it to restart training"
        raise InputError(path, cause) from error


def export_weights(network: nn.Module, prefix: str = "") -> dict[str, NDArray[Any]]:
    """Return the state dict of `network` as NumPy arrays, with `prefix` before each name."""
    return {name: tensor.numpy() for name, tensor in network.state_dict(prefix=prefix).items()}
