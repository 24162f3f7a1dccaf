"""The shared training loop, with seeding, validation, early stopping and resumable checkpoints."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from speechseq.filesystem.paths import path_exists
from speechseq.progress import get_console, iter_with_progress
from speechseq.runtime.openmp import get_openmp_thread_count
from speechseq.training.checkpoint import TrainingState, load_checkpoint, save_checkpoint
from speechseq.training.muon import Muon

WARMUP_FRACTION = 0.03
DECAY_FRACTION = 0.7


@dataclass(frozen=True)
class Schedule:
    """Hyperparameters of the optimizers, the learning-rate schedule and early stopping."""

    steps: int
    learning_rate: float
    weight_decay: float
    seed: int = 0
    max_gradient_norm: float = 2.0
    validation_interval: int = 200
    monitored_metric: str | None = None  # name of the early-stopping metric; lower is better
    max_stale_validations: int = 3  # consecutive validations without improvement before stopping
    tolerance: float = 0.0  # a metric this close to the best is noise: keep the later weights

    def get_learning_rate_factor(self, step: int) -> float:
        """Return the multiplier at `step`: linear warmup, a constant phase, then linear decay."""
        progress = (step + 1) / self.steps
        return min(1.0, progress / WARMUP_FRACTION, (1.01 - progress) / DECAY_FRACTION)


@contextmanager
def configure_torch(threads: int) -> Iterator[None]:
    """Set torch's thread count and flush denormals.

    Both settings affect the calling program too, so they are reverted on exit.
    """
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(get_openmp_thread_count(threads))
    torch.set_flush_denormal(True)  # vanishing RNN gradients become slow denormals
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(previous_thread_count)


def train_network(
    network: nn.Module,
    compute_losses: Callable[[int, Generator], dict[str, Tensor]],
    validate: Callable[[], dict[str, float]],
    schedule: Schedule,
    checkpoint: Path | None,
) -> None:
    """Minimize the sum of the named losses that `compute_losses(step, rng)` returns.

    Resumes from `checkpoint` if it exists. `validate` returns metrics by name. If
    `schedule.monitored_metric` is set, `network` ends with the weights that scored best on it.
    """
    optimizers = _create_optimizers(network, schedule)
    state = TrainingState()
    if checkpoint and path_exists(checkpoint):
        state = load_checkpoint(checkpoint, network, optimizers)
    recent_losses = defaultdict(list)
    steps = range(state.step, schedule.steps)
    for step in iter_with_progress(steps, "Training", len(steps)):
        if state.stale_validation_count >= schedule.max_stale_validations:
            break
        network.train()
        torch.manual_seed(schedule.seed * 1_000_003 + step)
        losses = compute_losses(step, np.random.default_rng([schedule.seed, step]))
        network.zero_grad()
        torch.stack(list(losses.values())).sum().backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(network.parameters(), schedule.max_gradient_norm)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = (
                schedule.learning_rate * schedule.get_learning_rate_factor(step)
            )
            optimizer.step()
        for name, loss in losses.items():
            recent_losses[name].append(loss.item())
        state.step = step + 1
        if state.step % schedule.validation_interval == 0 or state.step == schedule.steps:
            network.eval()
            with torch.no_grad():
                metrics = {
                    name: float(np.mean(values)) for name, values in recent_losses.items()
                } | validate()
            recent_losses.clear()
            get_console().print(
                f"step {step + 1}: "
                + ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
            )
            if schedule.monitored_metric:
                _update_best(state, metrics[schedule.monitored_metric], schedule.tolerance, network)
            if checkpoint:
                save_checkpoint(checkpoint, state, network, optimizers)
    if state.best_weights:
        network.load_state_dict(state.best_weights)
    network.eval()


def _create_optimizers(network: nn.Module, schedule: Schedule) -> list[torch.optim.Optimizer]:
    """Return Muon for the weight matrices, and AdamW for all other parameters."""
    trainable = [p for p in network.parameters() if p.requires_grad]
    # An embedding table is not a linear map, and a step updates few of its rows.
    embedding_ids = {id(m.weight) for m in network.modules() if isinstance(m, nn.EmbeddingBag)}
    matrices = [
        p for p in trainable if p.ndim == 2 and min(p.shape) > 1 and id(p) not in embedding_ids
    ]
    other_parameters = [p for p in trainable if all(p is not matrix for matrix in matrices)]
    return [
        Muon(matrices, schedule.learning_rate, schedule.weight_decay),
        torch.optim.AdamW(other_parameters, schedule.learning_rate, weight_decay=0),
    ]


def _update_best(state: TrainingState, metric: float, tolerance: float, network: nn.Module) -> None:
    if metric <= state.best_metric + tolerance:
        state.best_metric = min(metric, state.best_metric)
        state.stale_validation_count = 0
        state.best_weights = copy.deepcopy(network.state_dict())
    else:
        state.stale_validation_count += 1
