"""Prediction without training: a GP from frozen features to the mask."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.features.encoders import FINEST
from napari_fewshot.gp import GaussianProcess
from napari_fewshot.planes.observations import Observations, chances, condition, draw
from napari_fewshot.planes.plane import PaintedTile

_PROCESS = GaussianProcess(length=1.0, noise=0.2)
_INDUCING, _OBSERVED, _GUESSED = 640, 16_000, 1500
_LEAST_OF_A_CLASS = 32
_BLOCK = 2  # a cell regresses the 2x2 block of mask values under it
# The mean shrinks towards 0 away from the paint, so a class begins a little below one half.
_EDGE, _STEEPNESS = 0.45, 10.0
# Strokes run along the middle of objects, so a GP that has seen only strokes draws them too small.
_STROKE_EDGE, _STROKE_DOUBT = 0.3, 0.05


class InstantModel:
    """A posterior over each class's share of the pixels, given `tiles` whose cells `embed` places in feature space."""

    def __init__(
        self, tiles: list[PaintedTile], embed: Callable[[PaintedTile], Tensor], classes: int, seed: int
    ) -> None:
        generator = torch.Generator().manual_seed(seed)
        scribbled = sum(tile.is_scribbled for tile in tiles)
        painted, unpainted = [], []
        for tile in tiles:
            points = embed(tile).flatten(0, 1)
            cells, targets, kinds = _painted_cells(tile.paint, classes)
            rows = _observed(kinds, max(256, _OBSERVED // len(tiles)), generator)
            painted.append(Observations(points[cells[rows]], targets[rows].to(points.device), kinds[rows]))
            if tile.is_scribbled:
                weights = torch.ones(len(points)).index_fill_(0, cells, 0)
                unpainted.append(points[draw(weights, _GUESSED // scribbled + 1, generator)])
        self._posterior = condition(_PROCESS, painted, _INDUCING, generator)
        if unpainted:
            self._posterior = condition(_PROCESS, [*painted, self._guess(torch.cat(unpainted))], _INDUCING, generator)

    def mean(self, grid: Tensor) -> Tensor:
        """The GP mean (classes, H, W) at every pixel of a tile with features `grid` (h, w, D)."""
        blocks = F.pixel_shuffle(self._posterior.mean(grid).permute(2, 0, 1), _BLOCK)
        return F.interpolate(blocks[None].contiguous(), scale_factor=FINEST // _BLOCK, mode="bilinear")[0]

    def variance(self, grid: Tensor) -> Tensor:
        """The GP variance (1, H, W). It is smooth and costs more than the mean, so its grid is half as fine."""
        coarse = F.avg_pool2d(grid[None].permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
        return F.interpolate(self._posterior.variance(coarse)[None], scale_factor=2 * FINEST, mode="bilinear")[0]

    def _guess(self, points: Tensor) -> Observations:
        """Label those unpainted cells about which the strokes leave little doubt."""
        means = self._posterior.mean(points).unflatten(1, (-1, _BLOCK**2))
        best = means.amax(1, keepdim=True)
        targets = ((means == best) & (best > _STROKE_EDGE)).float()
        sure = ((best.mean((1, 2)) - _STROKE_EDGE).abs() > _STROKE_DOUBT).cpu()
        return Observations(points, targets.flatten(1), _kinds(targets.cpu()))[sure]


def log_odds(mean: Tensor) -> Tensor:
    """Each class's log odds against the background, from its GP mean."""
    return (mean - _EDGE) * _STEEPNESS


def _observed(kinds: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Choose as if this tile were the only one, and thin that evenly, but for the smallest classes.

    Choosing few cells at once would give objects a larger share with each support, and so make them grow.
    """
    rows = draw(chances(kinds), _OBSERVED, generator)
    expected = torch.bincount(kinds[rows]) * count / len(rows)
    return rows[draw((_LEAST_OF_A_CLASS / expected).clamp(min=1)[kinds[rows]], count, generator)]


def _painted_cells(paint: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The flat indices of the cells that hold paint, their targets (N, classes * 4) and their kinds."""
    side = FINEST // _BLOCK
    blocks = paint.reshape(-1, _BLOCK, side, paint.shape[1] // FINEST, _BLOCK, side).permute(0, 3, 1, 4, 2, 5)
    blocks = blocks.reshape(-1, 1, _BLOCK**2, side**2)
    cells = (blocks.flatten(1).amax(1) >= 0).nonzero()[:, 0]
    blocks = blocks[cells]
    known = (blocks >= 0).sum(-1)
    inside = (blocks == torch.arange(1, classes + 1, dtype=paint.dtype)[:, None, None]).sum(-1)
    # Where a stroke covers part of a cell, the rest of the cell takes after it.
    whole = inside.sum(-1, keepdim=True) / known.sum(-1, keepdim=True)
    targets = torch.where(known > 0, inside / known.clamp(min=1), whole)
    return cells, targets.flatten(1), _kinds(targets)


def _kinds(targets: Tensor) -> Tensor:
    share, position = targets.sum(-1).max(1)
    return (position + 1) * (share > 0)
