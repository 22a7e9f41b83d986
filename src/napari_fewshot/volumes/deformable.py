"""Deformable registration, from what things are down to their edges."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.progress import Monitor
from napari_fewshot.volumes.affine import Affine
from napari_fewshot.volumes.features import Recipe, Region, unit_rows
from napari_fewshot.volumes.grid import Grid, corner_weights, resize

COARSE: Recipe = {"meaning": 1, "shapes": 0.5, "parts": 0.3, "texture": 0.3, "intensity": 0.15}
_MIDDLE: Recipe = {"meaning": 0.5, "shapes": 0.5, "texture": 0.4, "edges": 0.3, "mind": 1, "intensity": 0.2}
_FINE: Recipe = {"edges": 0.3, "mind": 1, "intensity": 0.2, "contrast": 0.3}
_POINTS, _TURNS, _FAR_WEIGHT = 24_000, 6, 0.1  # a step looks at one in so many of the points


@dataclass(frozen=True)
class _Stage:
    """Lengths are in tokens."""

    recipe: Recipe
    cells_per_token: float
    smoothing: float
    stiffness: float
    steps: int
    rate: float


_STAGES = (
    _Stage(COARSE, 2, 1.0, 0.3, 24, 0.25),
    _Stage(_MIDDLE, 4, 0.5, 0.2, 24, 0.125),
    _Stage(_FINE, 8, 0.3, 0.1, 24, 0.055),
)


@dataclass(frozen=True, eq=False)
class Warp:
    """Takes the query's points to the support's: by `affine`, and then by the `shifts` that lie on `grid`."""

    affine: Affine
    grid: Grid
    shifts: Tensor

    @classmethod
    def rigid(cls, affine: Affine, query: Region) -> "Warp":
        grid = query.grid(2)
        return cls(affine, grid, torch.zeros(*grid.shape, 3))

    def __call__(self, points: Tensor) -> Tensor:
        return self.affine.to_support(points) + self.grid.read(self.shifts, points)

    def of_cells(self, grid: Grid) -> Tensor:
        """The same for the cells of a `grid` over the same box, sooner."""
        return self.affine.to_support(grid.points()) + resize(self.shifts, grid.shape)


@dataclass(frozen=True, eq=False)
class _Batch:
    """Some of a query's points: where the affine map puts them, their features, and the field's cells around them."""

    start: Tensor
    features: Tensor
    corners: Tensor
    shares: Tensor
    weights: Tensor

    def pull(self, shifts: Tensor, box: Grid, table: Tensor) -> Tensor:
        """The gradient in `shifts` of the points' mean likeness to the support's `table`."""
        vectors = shifts.flatten(0, 2)
        moved = self.start + F.embedding_bag(self.corners, vectors, per_sample_weights=self.shares, mode="sum")
        say = self.shares * (self.weights / self.weights.sum())[:, None]
        pulls = box.likeness(table, moved, self.features)[1].T[..., None] * say
        total = torch.zeros(3, len(vectors)).index_add_(1, self.corners.flatten(), pulls.flatten(1))
        return total.T.reshape(shifts.shape)


def deform(warp: Warp, support: Region, nearness: Tensor, query: Region, seed: int, monitor: Monitor) -> Warp:
    """Climb the cosine similarity, most of all where `nearness` on the support is high, at a price for strain."""
    generator, field, shifts = torch.Generator().manual_seed(seed), warp.grid, warp.shifts
    for stage in _STAGES:
        grid = query.grid(stage.cells_per_token)
        moving = support.table(stage.recipe, support.grid(stage.cells_per_token))
        now = Warp(warp.affine, field, shifts).of_cells(field)
        weights = (support.fine.read(nearness, now) + _FAR_WEIGHT) * support.fine.covers(now)[..., None] + 1e-9
        weights = resize(weights, grid.shape).flatten()
        chances = (weights * _POINTS / weights.sum()).clamp(max=1)
        rows = (torch.rand(len(chances), generator=generator) < chances).nonzero()[:, 0]
        weights, points = (weights / chances)[rows], grid.points().flatten(0, 2)[rows]
        fixed = F.normalize(query.cells(stage.recipe, grid).at(rows))
        corners, ends = field.corners(points)
        sample = warp.affine.to_support(points), fixed, corners, corner_weights(*ends), weights
        batches = [
            _Batch(*(own[turn::_TURNS].contiguous() for own in sample)) for turn in range(min(_TURNS, len(rows)))
        ]
        momentum = energy = torch.zeros(())
        for step in range(stage.steps):
            monitor.check()
            pull = batches[step % len(batches)].pull(shifts, support.fine, moving)
            slope = stage.stiffness * strain_slope(shifts, field) - pull
            # Adam, but on a smoothed gradient and with one scale per vector, which keeps the field smooth.
            slope = field.blur(slope, stage.smoothing * query.token)
            momentum = momentum.lerp(slope, 0.3 if step else 1.0)
            energy = energy.lerp(slope.square().sum(-1, keepdim=True), 0.1 if step else 1.0)
            pace = stage.rate * query.token * (1 - step / stage.steps)
            shifts = shifts - pace * momentum / (energy + energy.mean() / 2 + 1e-30).sqrt()
    return Warp(warp.affine, field, shifts)


def strain_slope(shifts: Tensor, field: Grid) -> Tensor:
    """The gradient of the mean square stretch between neighbouring cells, summed over the axes."""
    slope = torch.zeros_like(shifts)
    for axis, step in enumerate(field.spacing.tolist()):
        change = shifts.diff(dim=axis)
        change *= 6 / step**2 / change.numel()
        slope.narrow(axis, 1, change.shape[axis]).add_(change)
        slope.narrow(axis, 0, change.shape[axis]).sub_(change)
    return slope


def quality(warp: Warp, support: Region, nearness: Tensor, query: Region) -> float:
    """The mean cosine similarity of the aligned features, on and near the structures."""
    grid = query.grid(2)
    points = warp.of_cells(grid)
    weights = (support.fine.read(nearness, points)[..., 0] * support.fine.covers(points)).flatten()
    seen = unit_rows(support.fine.read(support.table(COARSE, support.grid(2)), points))
    return max(0.0, float((seen * unit_rows(query.table(COARSE, grid))).sum(1) @ weights / (weights.sum() + 1e-6)))
