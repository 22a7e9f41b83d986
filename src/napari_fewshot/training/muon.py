"""Muon (Jordan et al. 2024) for convolutions. torch's own takes only matrices, and computes in bfloat16."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_FORGETTING, _ROUNDS = 0.15, 4
_POLYNOMIAL = 3.4445, -4.775, 2.0315  # drives every singular value towards 1


class Muon(torch.optim.Optimizer):
    """Momentum whose directions are all given the same length, so that weak ones are learnt in a short run too."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @staticmethod
    def suits(parameter: Tensor) -> bool:
        """Whether this is the filter bank of a hidden layer, with no more outputs than inputs."""
        return parameter.ndim == 4 and 16 <= len(parameter) <= parameter[0].numel()

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in (own for own in group["params"] if own.grad is not None):
                momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
                ahead = weights.grad.lerp(momentum.lerp_(weights.grad, _FORGETTING), 1 - _FORGETTING)
                update = _orthogonal(ahead.reshape(len(weights), -1)).view(weights.shape)
                weights.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    matrix, (first, second, third) = matrix / (matrix.norm() + 1e-7), _POLYNOMIAL
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = first * matrix + (second * gram + third * gram @ gram) @ matrix
    return matrix
