"""Muon (Jordan et al., 2024): momentum SGD with orthogonalized updates.

`torch.optim.Muon` orthogonalizes in bf16, which is too slow on the CPUs that only emulate it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.92
NEWTON_SCHULZ_ITERATIONS = 4
BLOCK_ROWS = 256  # orthogonalize each LSTM gate separately, which also halves the cost


class Muon(torch.optim.Optimizer):
    """Optimizer for 2-D parameters. Updates are scaled to AdamW's, to share its learning rate."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            for group in self.param_groups:
                for matrix in group["params"]:
                    velocity = self.state[matrix].setdefault("velocity", torch.zeros_like(matrix))
                    velocity.lerp_(matrix.grad, 1 - MOMENTUM)
                    block_count = 1 if len(matrix) % BLOCK_ROWS else len(matrix) // BLOCK_ROWS
                    blocks = matrix.grad.lerp(velocity, MOMENTUM).unflatten(0, (block_count, -1))
                    update_scale = 0.2 * max(blocks.shape[1:]) ** 0.5
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.sub_(
                        orthogonalize_blocks(blocks).flatten(0, 1), alpha=group["lr"] * update_scale
                    )


def orthogonalize_blocks(blocks: Tensor) -> Tensor:
    """Approximately orthogonalize each matrix of `blocks`, (blocks, rows, columns).

    A quintic Newton-Schulz iteration moves the singular values toward one.
    """
    is_tall = blocks.shape[1] > blocks.shape[2]
    wide = blocks.mT if is_tall else blocks
    wide = wide / (torch.linalg.matrix_norm(wide, keepdim=True) + 1e-12)
    # Each iterate is a polynomial in the Gram matrix times `wide`, so iterate on that small matrix.
    gram = wide @ wide.mT
    identity = torch.eye(gram.shape[1])
    factor = None
    for remaining in reversed(range(NEWTON_SCHULZ_ITERATIONS)):
        polynomial = torch.baddbmm(3.4445 * identity - 4.775 * gram, gram, gram, alpha=2.0315)
        factor = polynomial if factor is None else polynomial @ factor
        if remaining:
            gram = polynomial @ gram @ polynomial
    result: Tensor = factor @ wide
    return result.mT if is_tall else result
