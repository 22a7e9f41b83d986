"""Regular grids in a scan's own millimetres, and tables (slices, rows, columns, values) that lie on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

Shape = Sequence[int]
_CORNERS = torch.cartesian_prod(*[torch.arange(2)] * 3)
_POINTS = 2048  # at a time, so that their features stay in the processor's cache
_NARROW = 16  # values in a cell: a batch of products with so few columns is slow


@dataclass(frozen=True, eq=False)
class Grid:
    """A box cut into cells. Any table may be read as filling the box, whatever its own shape."""

    centre: Tensor
    size: Tensor
    shape: tuple[int, ...]

    @property
    def spacing(self) -> Tensor:
        return self.size / torch.tensor(self.shape)

    def cut(self, shape: Shape) -> "Grid":
        return replace(self, shape=tuple(int(count) for count in shape[:3]))

    def coarsened(self, spacing: float) -> "Grid":
        """Cells of about `spacing`, along the axes where that is coarser than now."""
        counts = (self.size / spacing).round().clamp(min=3)
        return self.cut(counts.minimum(torch.tensor(self.shape)).tolist())

    def points(self, slices: slice = slice(None)) -> Tensor:
        """The middle of each cell, as (slices, rows, columns, 3)."""
        lines = [
            middle + (torch.arange(count) + (1 - count) / 2) * step
            for middle, count, step in zip(self.centre, self.shape, self.spacing, strict=True)
        ]
        return torch.stack(torch.meshgrid(lines[0][slices], *lines[1:], indexing="ij"), -1)

    def covers(self, points: Tensor) -> Tensor:
        """1 for points in the box, fading to 0 within a cell of its faces."""
        return ((self.size / 2 - (points - self.centre).abs()) / self.spacing + 0.5).clamp(0, 1).prod(-1)

    def read(self, table: Tensor, points: Tensor) -> Tensor:
        """Interpolate `table` at `points` (..., 3). Beyond the box its faces go on."""
        rows, ends = self.cut(table.shape).corners(points.reshape(-1, 3))
        # On a CPU this is many times faster than grid_sample, which is not vectorised in 3D.
        values = F.embedding_bag(rows, table.flatten(0, 2), per_sample_weights=corner_weights(*ends), mode="sum")
        return values.unflatten(0, points.shape[:-1])

    def likeness(self, table: Tensor, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """The cosines of `table` at `points` (N, 3) with unit `features` (N, D), and their gradients (N, 3).

        Alignment spends its time here, and is slower with autograd.
        """
        grid, change, products = self.cut(table.shape), torch.tensor([[-1.0], [1.0]]), []
        rows, ends = grid.corners(points)
        z, y, x = ends
        slopes = corner_weights(change, y, x), corner_weights(z, change, x), corner_weights(z, y, change)
        weights, rows = torch.cat([corner_weights(*ends), *slopes], 1), rows.repeat(1, 4)
        for at, shares, own in zip(*(part.split(_POINTS) for part in (rows, weights, features)), strict=True):
            seen = F.embedding_bag(
                at.view(-1, 8), table.flatten(0, 2), per_sample_weights=shares.view(-1, 8), mode="sum"
            )
            seen = seen.unflatten(0, (-1, 4))  # each value, and its change along each axis
            products.append(torch.stack([(seen * other).sum(2) for other in (own[:, None], seen[:, :1])]))
        towards, along_itself = torch.cat(products, 1)
        inverse = along_itself[:, :1].clamp(min=1e-6).rsqrt()
        cosines = towards[:, :1] * inverse
        inside = (points - grid.centre).abs() < (grid.size - grid.spacing) / 2
        per_cell = (towards[:, 1:] - cosines * inverse * along_itself[:, 1:]) * inverse
        return cosines[:, 0], per_cell * inside / grid.spacing

    def corners(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The flat indices (N, 8) of the cells around each of `points` (N, 3), and their weights along each axis."""
        counts = torch.tensor(self.shape)[:, None]
        places = ((points - self.centre) / self.size + 0.5).T.contiguous() * counts - 0.5
        places = places.clamp(min=0).minimum(counts - 1.001)
        low = places.floor()
        strides = torch.tensor([self.shape[1] * self.shape[2], self.shape[2], 1])
        rows = (low.long() * strides[:, None]).sum(0)[:, None] + (_CORNERS * strides).sum(1)
        return rows, torch.stack([1 + low - places, places - low], 1)

    def blur(self, table: Tensor, sigma: float) -> Tensor:
        """A Gaussian blur of `sigma` millimetres."""
        for axis, (count, step) in enumerate(zip(table.shape, self.cut(table.shape).spacing, strict=False)):
            if sigma > step / 4:
                line = torch.arange(count) * step / sigma
                table = along(axis, (-((line[:, None] - line) ** 2) / 2).clamp(min=-30).softmax(1), table)
        return table


def corner_weights(z: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """From the weights (2, N) along each axis, those (N, 8) of the corners."""
    return (z[:, None, None] * y[:, None] * x).flatten(0, 2).T.contiguous()


def along(axis: int, matrix: Tensor, table: Tensor) -> Tensor:
    """Multiply `table` by `matrix` along one axis."""
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    rows = table.reshape(math.prod(before), table.shape[axis], -1)
    product = (rows.mT.contiguous() @ matrix.T).mT.contiguous() if rows.shape[2] <= _NARROW else matrix @ rows
    return product.view(*before, len(matrix), *after)


def resize(table: Tensor, shape: Shape) -> Tensor:
    """Interpolate linearly to a finer grid, and average to a coarser one."""
    sides = list(zip(table.shape[:3], shape[:3], strict=True))
    if table.shape[3] > 1 and all(old <= new for old, new in sides) and any(old < new for old, new in sides[1:]):
        return interpolated(table, shape)
    for axis in (2, 1, 0) if math.prod(shape[:3]) > math.prod(table.shape[:3]) else (0, 1, 2):
        old, new = table.shape[axis], shape[axis]
        if old != new:
            places = ((torch.arange(new) + 0.5) * old / new - 0.5).clamp(0, old - 1)
            weights = (1 - (places[:, None] - torch.arange(old)).abs() / max(1, old / new)).clamp(min=0)
            table = along(axis, weights / weights.sum(1, keepdim=True), table)
    return table


def interpolated(table: Tensor, shape: Shape) -> Tensor:
    """A quicker `resize` that does not average, which for a coarser grid suits only a smooth table."""
    return F.interpolate(table.contiguous()[None].movedim(-1, 1), tuple(shape[:3]), mode="trilinear")[0].movedim(0, -1)
