"""Prediction without training: a GP from frozen features to the mask."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from napari_fewshot.features.encoders import FINEST
from napari_fewshot.gp import GaussianProcess, Posterior
from napari_fewshot.planes.observations import Observations, chances, condition, draw
from napari_fewshot.planes.plane import PaintedTile
from napari_fewshot.planes.regression import BLOCK, MASK_EDGE, STROKE_EDGE, Regression

_PROCESS = GaussianProcess(length=1.0, noise=0.2)
_OBSERVED, _GUESSED = 16_000, 3000
# Inducing points for complete masks. Scribbles and the quick levels need fewer, but more with each tile and class.
_INDUCING, _FEWEST, _FEW = 896, 320, 640
_QUICK_LENGTHS = 1.4, 1.0  # fine features alone need a longer kernel to reach unpainted objects
_LEAST_OF_A_CLASS = 32
_STROKE_EDGE, _STROKE_DOUBT = 0.3, 0.05
_PROBED, _SQUARE = 6000, 32  # cells, and the side of a chessboard's squares in cells
_AGREEMENT, _STROKE_AGREEMENT = 0.93, 0.88  # IoUs: GPs that have seen no border draw it less alike


class InstantModel:
    """A posterior over each class's share of the pixels, given `tiles` whose cells `embed` places in feature space.

    Each of `quick` is a number of the first features, which cost little, and their share of the variance.
    """

    def __init__(
        self,
        tiles: list[PaintedTile],
        embed: Callable[[PaintedTile], Tensor],
        quick: list[tuple[int, float]],
        classes: int,
        seed: int,
    ) -> None:
        generator, scribbled = torch.Generator().manual_seed(seed), sum(tile.is_scribbled for tile in tiles)
        self._quick, self._classes, self._seed = quick, classes, seed
        self._edge, self._agreement = (
            (STROKE_EDGE, _STROKE_AGREEMENT) if scribbled == len(tiles) else (MASK_EDGE, _AGREEMENT)
        )
        self._few = min(_FEW, round(_FEWEST * (classes * len(tiles)) ** 0.5))
        self._painted: list[Observations] = []
        self._unpainted: list[Tensor] = []
        self._trials: list[tuple[Tensor, Tensor]] = []  # which of the painted cells to learn from, and cells to try on
        for tile in tiles:
            points, columns = embed(tile).flatten(0, 1), tile.paint.shape[1] // FINEST
            cells, targets, kinds = _painted_cells(tile.paint, classes)
            rows = _observed(kinds, max(256, _OBSERVED // len(tiles)), generator)
            self._painted.append(Observations(points[cells[rows]], targets[rows].to(points.device), kinds[rows]))
            is_dark = (cells // columns // _SQUARE + cells % columns // _SQUARE) % 2 == 0
            is_learnt = is_dark | tile.is_scribbled
            others = torch.ones(len(points), dtype=torch.bool).index_fill_(0, cells[is_learnt], False).nonzero()[:, 0]
            others = points[others[torch.randperm(len(others), generator=generator)[: _PROBED // len(tiles) + 1]]]
            self._trials.append((is_learnt[rows], others))
            if tile.is_scribbled:
                self._unpainted.append(others[: _GUESSED // scribbled + 1])
        self.full = self._regression(None, self._few if scribbled else _INDUCING)

    @cached_property
    def quick(self) -> tuple[Regression, int] | None:
        """A GP on the fewest parts of the features that find the same objects as all, away from the paint."""
        halves = [own[is_learnt] for own, (is_learnt, _) in zip(self._painted, self._trials, strict=True)]
        if not len(tried := torch.cat([points for _, points in self._trials])) or not any(map(len, halves)):
            return None

        def found(features: int, length: float) -> Tensor:
            generator = torch.Generator().manual_seed(self._seed)
            some = [own[draw(chances(own.kinds), 3000 // len(halves) + 1, generator)] for own in halves if len(own)]
            groups = [replace(own, points=own.points[:, :features]) for own in some]
            means = condition(replace(_PROCESS, length=length), groups, 256, generator).mean(tried[:, :features])
            return means.unflatten(1, (self._classes, -1)) > 0.45

        usual = found(tried.shape[1], 1)
        for parts, ((count, share), factor) in enumerate(zip(self._quick, _QUICK_LENGTHS, strict=True), 1):
            own = found(count, length := factor * share**0.5)
            both, either = (usual & own).sum((0, 2)), (usual | own).sum((0, 2))
            if (both >= self._agreement * either).all() and either.min() >= _LEAST_OF_A_CLASS * BLOCK**2:
                return self._regression(count, self._few, length), parts
        return None

    def _regression(self, features: int | None, inducing: int, length: float = 1) -> Regression:
        generator, process = torch.Generator().manual_seed(self._seed), replace(_PROCESS, length=length)
        groups = [replace(own, points=own.points[:, :features]) for own in self._painted]
        guesses = []
        if self._unpainted and len(points := torch.cat(self._unpainted)[:, :features]):
            guesses = [_guess(condition(process, groups, inducing // 2, generator), points)]
        posterior = condition(process, groups + guesses, inducing, generator, rounds=0 if self._unpainted else 2)
        usual = torch.ones(self._classes, device=posterior.basis.device)
        for position in range(self._classes):
            if len(inside := torch.cat([_some(own.points[own.kinds == position + 1]) for own in groups])):
                means = posterior.mean(inside).unflatten(1, (self._classes, -1))[:, position].mean(1)
                usual[position] = means.quantile(0.9).clamp(0.4, 1)
        return Regression(posterior, self._edge, usual)


def _some(rows: Tensor) -> Tensor:
    return rows[:: len(rows) // 256 + 1]


def _guess(posterior: Posterior, points: Tensor) -> Observations:
    """Label those unpainted cells about which the strokes leave little doubt."""
    means = posterior.mean(points).unflatten(1, (-1, BLOCK**2))
    best = means.amax(1, keepdim=True)
    targets = ((means == best) & (best > _STROKE_EDGE)).float()
    sure = ((best.mean((1, 2)) - _STROKE_EDGE).abs() > _STROKE_DOUBT).cpu()
    return Observations(points, targets.flatten(1), _kinds(targets.cpu()))[sure]


def _observed(kinds: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Choose as if this tile were the only one, and thin that evenly, but for the smallest classes.

    Choosing few cells at once would give objects a larger share with each support, and so make them grow.
    """
    rows = draw(chances(kinds), _OBSERVED, generator)
    expected = torch.bincount(kinds[rows]) * count / len(rows)
    return rows[draw((_LEAST_OF_A_CLASS / expected).clamp(min=1)[kinds[rows]], count, generator)]


def _painted_cells(paint: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The flat indices of the cells that hold paint, their targets (N, classes * 4) and their kinds."""
    side = FINEST // BLOCK
    blocks = paint.reshape(-1, BLOCK, side, paint.shape[1] // FINEST, BLOCK, side).permute(0, 3, 1, 4, 2, 5)
    blocks = blocks.reshape(-1, 1, BLOCK**2, side**2)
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
