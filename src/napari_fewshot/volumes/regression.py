"""The GP of volume mode, from a cell's features and its place to the share of each class in it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from napari_fewshot.gp import GaussianProcess, Posterior
from napari_fewshot.planes.observations import draw
from napari_fewshot.volumes.cells import Cells
from napari_fewshot.volumes.features import Recipe, Region
from napari_fewshot.volumes.grid import Grid, resize

# Between scans, what things are counts most. Within one scan, intensity can be trusted.
BETWEEN: Recipe = {"meaning": 0.25, "shapes": 0.2, "parts": 0.1, "texture": 0.1, "edges": 0.1, "intensity": 0.25}
WITHIN: Recipe = {"meaning": 0.15, "shapes": 0.15, "texture": 0.15, "edges": 0.15, "intensity": 0.8}
CELLS_PER_TOKEN = 5
_PROCESS = GaussianProcess(length=1.0, noise=0.2)
_REACH = 0.5  # the kernel's length in space, as a share of the structures' length
_OBJECT_SHARE, _FAR_WEIGHT = 0.45, 0.03
_OBSERVED_PER_INDUCING = 22
_FAINT = 0.12
_VARIANCE_STRIDE = 3  # it is smooth, and costs more than the mean


@dataclass(frozen=True, eq=False)
class Maps:
    """Tables over a region: a score for the background and each class, each class's GP mean, and the GP variance."""

    scores: Tensor
    mean: Tensor
    variance: Tensor


def inputs(region: Region, recipe: Recipe, grid: Grid, points: Tensor, length: float) -> Cells:
    return Cells(grid.shape, [*region.cells(recipe, grid).parts, points / (_REACH * length)])


def condition(cells: Cells, shares: Tensor, weights: Tensor, inducing: int, seed: int) -> Posterior:
    """Observe cells in proportion to their `weights`, but with a fair hearing for small classes."""
    generator = torch.Generator().manual_seed(seed)
    rows = weights.flatten().nonzero()[:, 0]
    shares, weights = shares.flatten(0, 2)[rows], weights.flatten()[rows]
    kinds = shares.max(1).indices
    totals = torch.bincount(kinds, weights)
    parts = totals.sqrt() * _OBJECT_SHARE / totals[1:].sqrt().sum().clamp(min=1e-6)
    parts[0] = 1 - _OBJECT_SHARE
    chosen = draw(weights * (parts / totals.clamp(min=1e-6))[kinds], inducing * _OBSERVED_PER_INDUCING, generator)
    points = cells.at(rows[chosen])
    basis = points[torch.randperm(len(points), generator=generator)[:inducing]] if len(points) > inducing else None
    return _PROCESS.condition(points, shares[chosen, 1:], basis)


def attention(nearness: Tensor, grid: Grid) -> Tensor:
    """Weights for `condition` that favour the background beside the structures."""
    return resize(nearness, grid.shape) + _FAR_WEIGHT


def regress(posterior: Posterior, cells: Cells) -> Maps:
    mean, counts = _mean(posterior, cells), [-(-count // _VARIANCE_STRIDE) for count in cells.shape]
    z, y, x = (((torch.arange(few) + 0.5) * count / few).long() for few, count in zip(counts, cells.shape, strict=True))
    rows = (z[:, None, None] * cells.shape[1] + y[:, None]) * cells.shape[2] + x
    return Maps(with_background(mean), mean, posterior.variance(cells.at(rows.flatten())).view(*counts, 1))


def _mean(posterior: Posterior, cells: Cells) -> Tensor:
    """Most of a region is plain background, where a coarse look will do."""
    rough = resize(posterior.mean(cells.table([-(-count // 2) for count in cells.shape])), cells.shape)
    return posterior.look_closer(rough.contiguous(), cells.at, _FAINT)


def with_background(mean: Tensor) -> Tensor:
    return torch.cat([1 - mean.sum(-1, keepdim=True), mean], -1)


def redrawn(region: Region, scores: Tensor, length: float, seed: int) -> Tensor:
    """Learn the likeliest classes from this scan's own features, which moves their borders onto its edges."""
    grid = region.grid(CELLS_PER_TOKEN)
    shares = torch.eye(scores.shape[-1])[resize(scores, grid.shape).max(-1).indices]
    nearness = (4 * grid.blur(1 - shares[..., :1], 0.15 * length)).clamp(0, 1)
    cells = inputs(region, WITHIN, grid, grid.points(), length)
    posterior = condition(cells, shares, attention(nearness, grid), 384, seed)
    return resize(with_background(_mean(posterior, cells)), scores.shape)
