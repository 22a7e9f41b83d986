"""Choosing which painted cells a GP observes, when there are more than it can afford."""

from dataclasses import dataclass

import torch
from torch import Tensor

from napari_fewshot.gp import GaussianProcess, Posterior
from napari_fewshot.linalg import dot_rows

_OBJECT_SHARE = 0.4


@dataclass(frozen=True)
class Observations:
    points: Tensor  # (N, D)
    targets: Tensor  # (N, T)
    kinds: Tensor  # (N,) on the CPU: 0 for plain background, else the class that the cell touches

    def __getitem__(self, rows: Tensor) -> "Observations":
        return Observations(self.points[rows], self.targets[rows], self.kinds[rows])

    def __len__(self) -> int:
        return len(self.kinds)


def chances(kinds: Tensor) -> Tensor:
    """Sampling weights that give objects a fixed share, split evenly among classes however small they are."""
    counts = torch.bincount(kinds)
    shares = torch.full((len(counts),), _OBJECT_SHARE / max(1, int(counts[1:].count_nonzero())))
    shares[0] = 1 - _OBJECT_SHARE
    return (shares / counts.clamp(min=1))[kinds]


def draw(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Indices of `count` rows without repeats, or of all rows if there are no more."""
    if len(weights) <= count:
        return torch.arange(len(weights))
    return torch.multinomial(weights, count, generator=generator)


def condition(
    process: GaussianProcess, groups: list[Observations], inducing: int, generator: torch.Generator, rounds: int = 0
) -> Posterior:
    """The exact posterior for up to `inducing` observations, and a sparse one beyond.

    Every group has the same claim on inducing points, so that one stroke is heard beside a whole mask. Some
    `rounds` of k-means then move them to the middle of the observations that they stand for.
    """
    groups = [group for group in groups if len(group)]
    points, targets = torch.cat([group.points for group in groups]), torch.cat([group.targets for group in groups])
    if len(points) <= inducing:
        return process.condition(points, targets)
    chosen = draw(torch.cat([chances(group.kinds) for group in groups]), inducing, generator)
    centres = points[chosen]
    for _ in range(rounds):
        nearest = (dot_rows(points, centres) - centres.square().sum(1) / 2).max(1).indices
        centres = centres.index_add(0, nearest, points) / (1 + torch.bincount(nearest, minlength=inducing))[:, None]
    return process.condition(points, targets, centres)
