"""Finding a support's structures in a query: a search over shifts and sizes, then affine refinement."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.volumes.features import unit_rows
from napari_fewshot.volumes.grid import Grid
from napari_fewshot.volumes.scan import Extent

_ZOOMS = (0.8, 1.0, 1.25)
_STEPS, _RATE = 30, 0.03
_ZOOM_COST = 0.05


@dataclass(frozen=True, eq=False)
class Affine:
    """Takes a support's point p to (p - origin) · shape · rotation + place in the query."""

    origin: Tensor
    shape: Tensor
    rotation: Tensor
    place: Tensor
    score: float = 0

    @classmethod
    def centred(cls, origin: Tensor) -> "Affine":
        """The middles of the two scans on each other."""
        return cls(origin, torch.eye(3), torch.eye(3), origin)

    @property
    def matrix(self) -> Tensor:
        return self.shape @ self.rotation

    def to_support(self, points: Tensor) -> Tensor:
        return (points - self.place) @ self.matrix.inverse() + self.origin


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The cells of a support that lie on or near its structures."""

    extent: Extent
    offsets: Tensor
    features: Tensor
    weights: Tensor

    @classmethod
    def of(cls, extent: Extent, grid: Grid, table: Tensor, nearness: Tensor, most: int) -> "Landmarks":
        weights, rows = nearness.flatten().topk(min(most, int((nearness > 0.05).sum())))
        offsets = grid.cut(table.shape).points().flatten(0, 2)[rows] - extent.centre
        return cls(extent, offsets, unit_rows(table)[rows], weights / weights.sum())


def search(
    marks: Landmarks, grid: Grid, table: Tensor, rotation: Tensor, zooms: Sequence[float] = _ZOOMS
) -> list[Affine]:
    """The best shift into the query's `table` for each size and `rotation`, by trying every cell."""
    grid = grid.cut(table.shape)
    likeness = F.pad(((marks.features * marks.weights[:, None]) @ unit_rows(table).T).view(-1, *grid.shape), (1,) * 6)
    places, starts = grid.points().flatten(0, 2), []
    for zoom in zooms:
        steps = (marks.offsets * zoom @ rotation / grid.spacing).round().long()
        z, y, x = ((steps[:, a, None] + torch.arange(n) + 1).clamp(0, n + 1) for a, n in enumerate(grid.shape))
        own = torch.arange(len(steps))[:, None, None, None]
        scores = likeness[own, z[:, :, None, None], y[:, None, :, None], x[:, None, None]].sum(0)
        starts.append(Affine(marks.extent.centre, torch.eye(3) * zoom, rotation, places[scores.argmax()]))
    return starts


def refine(marks: Landmarks, grid: Grid, table: Tensor, starts: list[Affine], stiffness: float) -> Affine:
    """Climb the cosine similarity from all `starts` at once, and keep the best. None can turn into a mirror image."""
    grid, length, eye = grid.cut(table.shape), marks.extent.length, torch.eye(3)
    shapes = torch.stack([start.shape for start in starts]).requires_grad_()
    places = torch.stack([start.place / length for start in starts]).requires_grad_()
    rotations = torch.stack([start.rotation for start in starts])
    features = marks.features.repeat(len(starts), 1)
    optimiser = torch.optim.Adam([shapes, places], betas=(0.8, 0.95))
    for step in range(_STEPS):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
        with torch.enable_grad():
            points = marks.offsets @ (shapes @ rotations) + places[:, None] * length
            weights = grid.covers(points.detach()) * marks.weights
            values, slopes = grid.likeness(table, points.detach().flatten(0, 1), features)
            cosines = values.view_as(weights) + ((points - points.detach()) * slopes.view_as(points)).sum(2)
            zooms = shapes.diagonal(dim1=1, dim2=2).mean(1)
            distortion = (shapes - zooms[:, None, None] * eye).square().sum((1, 2))
            # Structures may leave the field of view, but at a price.
            scores = (cosines * weights).sum(1) / weights.sum(1).clamp(min=1e-3) ** 0.7
            scores = scores - _ZOOM_COST * (zooms - 1).square() - stiffness * distortion
            optimiser.zero_grad()
            (-scores.sum()).backward()
        optimiser.step()
    shapes, places, scores = shapes.detach(), places.detach() * length, scores.detach()
    best = int(scores.masked_fill(shapes.det() < 0.05, -torch.inf).argmax())
    if shapes[best].det() < 0.05:
        return starts[0]
    return Affine(marks.extent.centre, shapes[best], rotations[best], places[best], float(scores[best]))
