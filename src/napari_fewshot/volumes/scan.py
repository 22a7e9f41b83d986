"""A volume turned upright, with its bias field and its scanner's intensity scale removed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from napari_fewshot.geometry import Geometry
from napari_fewshot.planes.plane import digest
from napari_fewshot.volumes.grid import Grid, resize

_BIAS_REACH = 0.12  # of the field of view
_AIR = 0.3  # of the mean intensity: darker voxels say little about the coil
_SAMPLES = 200_000

Block = tuple[slice, ...]


class Scan:
    """`voxels` (C, ...) on `stored`, as slices across the world axis `normal`. Its origin is its middle."""

    def __init__(self, voxels: np.ndarray, stored: Geometry, normal: int) -> None:
        self.stored, self.geometry = stored, stored.upright(normal)
        self._voxels = stored.turn(voxels, self.geometry)
        self.key = digest(self._voxels), self.geometry.spacing.tobytes()
        self.channels = len(voxels)
        size = torch.tensor(self.geometry.spacing * self.geometry.shape, dtype=torch.float32)
        self.grid = Grid(torch.zeros(3), size, self.geometry.shape)
        self.whole: Block = tuple(slice(0, count) for count in self.grid.shape)
        self.field_of_view = float(size[1:].prod().sqrt())

    @cached_property
    def intensities(self) -> Tensor:
        """A table with a value per channel, from 0 to about 1."""
        return torch.cat([self._corrected(channel) for channel in self._voxels], -1)

    def block(self, centre: Tensor, size: Tensor) -> Block:
        """The voxels that a box touches, at least two along each axis."""
        counts = torch.tensor(self.grid.shape)
        low, high = ((centre + sign * size / 2) / self.grid.spacing + counts / 2 for sign in (-1, 1))
        low = (low + 1e-3).floor().clamp(min=0).minimum(counts - 2)
        high = (high - 1e-3).ceil().minimum(counts).maximum(low + 2)
        return tuple(slice(int(start), int(stop)) for start, stop in zip(low, high, strict=True))

    def grid_of(self, block: Block) -> Grid:
        low, high = torch.tensor([[span.start, span.stop] for span in block]).T
        centre = (low + high) / 2 * self.grid.spacing - self.grid.size / 2
        return Grid(centre, (high - low) * self.grid.spacing, tuple((high - low).tolist()))

    def crop(self, block: Block, shape: tuple[int, ...]) -> Tensor:
        """The intensities of `block` on a grid of `shape`, scaled to their own range."""
        table = resize(self.intensities[block], shape)
        low, high = _quantiles(table, 0.01, 0.995)
        return ((table - low) / (high - low).clamp(min=1e-3)).clamp(-0.25, 1.25)

    def _corrected(self, channel: np.ndarray) -> Tensor:
        finite = np.isfinite(channel)
        floor = channel.min(where=finite, initial=channel.flat[finite.argmax()]) if finite.any() else 0
        table = torch.from_numpy(np.where(finite, channel - np.float64(floor), 0).astype(np.float32))[..., None]
        low, high = _quantiles(table, 0.01, 0.9999)
        table = (table - low).clamp_(min=0)
        table = table.minimum(2 * (high - low)) if high > low else table
        table /= table.mean().clamp(min=1e-30)
        coarse = resize(table, self.grid.coarsened(self.field_of_view / 96).shape)
        weight = (coarse / _AIR).clamp(max=1).square()
        sums = self.grid.blur(torch.cat([weight * (coarse + 0.1).log(), weight], -1), _BIAS_REACH * self.field_of_view)
        table /= resize((sums[..., :1] / sums[..., 1:].clamp(min=1e-4)).exp(), self.grid.shape)
        return (table / _quantiles(table, 0.99)[0].clamp(min=0.1)).clamp_(max=1.25)


@dataclass(frozen=True, eq=False)
class Extent:
    """The box around a scan's structures. Their `length` is the unit of all distances in the method."""

    centre: Tensor
    size: Tensor
    length: float

    @classmethod
    def of(cls, scan: Scan, inside: np.ndarray) -> "Extent":
        found = (np.flatnonzero(inside.any(others)) for others in ((1, 2), (0, 2), (0, 1)))
        box = scan.grid_of(tuple(slice(int(line[0]), int(line[-1]) + 1) for line in found))
        return cls(box.centre, box.size, max(float(box.size.prod() ** (1 / 3)), scan.field_of_view / 8))

    @property
    def with_margin(self) -> Tensor:
        return self.size + 0.9 * self.length


def nearness(inside: Tensor, grid: Grid, reach: float) -> Tensor:
    """A table on `grid` that is 1 on what the table `inside` marks, and falls off over `reach` around it."""
    share = resize(inside.float(), grid.shape)[..., 0]
    distance = distance_transform_edt((share < share.max() / 2).numpy(), grid.spacing.tolist())
    return (-(torch.from_numpy(distance).float()[..., None] / reach).square() / 2).exp()


def _quantiles(table: Tensor, *shares: float) -> Tensor:
    rows = table.flatten(0, 2)
    return rows[:: len(rows) // _SAMPLES | 1].quantile(torch.tensor(shares), 0)
