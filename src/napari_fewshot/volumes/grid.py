"""Regular grids in a scan's own millimetres, and tables (slices, rows, columns, values) that lie on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

Shape = Sequence[int]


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
        """Interpolate `table` at `points` (..., 3), differentiably in them. Beyond the box its faces go on."""
        rows, weights = self.cut(table.shape).corners(points)
        # On a CPU this is many times faster than grid_sample, which is not vectorised in 3D.
        values = F.embedding_bag(rows, table.flatten(0, 2), per_sample_weights=weights, mode="sum")
        return values.unflatten(0, points.shape[:-1])

    def corners(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The flat indices (N, 8) of the cells around each point, and their weights."""
        counts = torch.tensor(self.shape)[:, None]
        places = ((points.reshape(-1, 3) - self.centre) / self.size + 0.5).T.contiguous() * counts - 0.5
        places = places.clamp(min=0).minimum(counts - 1.001)
        low = places.detach().floor()
        ends = torch.stack([1 + low - places, places - low], 1)
        weights = (ends[0][:, None, None] * ends[1][:, None] * ends[2]).flatten(0, 2).T.contiguous()
        strides = torch.tensor([self.shape[1] * self.shape[2], self.shape[2], 1])
        around = (torch.cartesian_prod(*[torch.arange(2)] * 3) * strides).sum(1)
        return (low.long() * strides[:, None]).sum(0)[:, None] + around, weights

    def blur(self, table: Tensor, sigma: float) -> Tensor:
        """A Gaussian blur of `sigma` millimetres."""
        for axis, (count, step) in enumerate(zip(table.shape, self.cut(table.shape).spacing, strict=False)):
            if sigma > step / 4:
                line = torch.arange(count) * step / sigma
                table = along(axis, (-((line[:, None] - line) ** 2) / 2).clamp(min=-30).softmax(1), table)
        return table


def along(axis: int, matrix: Tensor, table: Tensor) -> Tensor:
    """Multiply `table` by `matrix` along one axis."""
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    rows = table.reshape(math.prod(before), table.shape[axis], -1)
    product = rows[..., 0] @ matrix.T if rows.shape[2] == 1 else matrix @ rows
    return product.view(*before, len(matrix), *after)


def resize(table: Tensor, shape: Shape) -> Tensor:
    """Interpolate linearly to a finer grid, and average to a coarser one."""
    for axis in (2, 1, 0) if math.prod(shape[:3]) > math.prod(table.shape[:3]) else (0, 1, 2):
        old, new = table.shape[axis], shape[axis]
        if old != new:
            places = ((torch.arange(new) + 0.5) * old / new - 0.5).clamp(0, old - 1)
            weights = (1 - (places[:, None] - torch.arange(old)).abs() / max(1, old / new)).clamp(min=0)
            table = along(axis, weights / weights.sum(1, keepdim=True), table)
    return table
