"""A completely labelled support, prepared once to be aligned with any query and to vote on it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_fewshot.progress import Monitor
from napari_fewshot.volumes import affine, deformable, regression
from napari_fewshot.volumes.affine import Affine, Landmarks
from napari_fewshot.volumes.deformable import COARSE, Warp
from napari_fewshot.volumes.features import Region, VolumeFeatures, fills, leading_axes, token_size
from napari_fewshot.volumes.grid import Grid, resize
from napari_fewshot.volumes.prototypes import LocalPrototypes
from napari_fewshot.volumes.regression import BETWEEN, CELLS_PER_TOKEN, Maps
from napari_fewshot.volumes.scan import Extent, Scan, nearness

_DOUBT = 0.07  # how far a structure's border may be off after alignment, as a share of the structure's size
_SHARPNESS = 20  # of the softmax over cosines, as in PANet
_LEAST_TILT = 0.1  # radians between two scans' axes, from which their headers' rotation is tried too


@dataclass(frozen=True, eq=False)
class Votes:
    """What each part of the method says, as tables of scores for each class and, but in `labels`, the background."""

    labels: Tensor
    prototypes: Tensor
    gp: Maps


class Atlas:
    """`positions` holds 0 for the background, and else a class's position among `classes`, from 1."""

    def __init__(
        self, scan: Scan, positions: np.ndarray, classes: int, features: VolumeFeatures, seed: int, monitor: Monitor
    ) -> None:
        self.scan, self.positions, self._features, self._seed = scan, positions, features, seed
        self.extent = extent = Extent.of(scan, positions > 0)
        inside = torch.from_numpy(positions > 0)[..., None]

        block = scan.block(extent.centre, extent.with_margin)
        self.is_wide = fills(scan, block)
        table = torch.cat(overview := self.overview_of(scan, monitor), -1)
        near = nearness(inside, scan.grid.cut(table.shape), 0.25 * extent.length)
        self._overview_axes = leading_axes(table, 32, near + 0.1)
        self._overview = Landmarks.of(extent, scan.grid, table @ self._overview_axes, near, 800)

        region = features.region(scan, block, token_size(scan, block), monitor, overview if self.is_wide else None)
        block = region.block
        self.axes = region.learn_axes()
        self.region = region = region.projected(self.axes)
        self._nearness = nearness(inside[block], region.grid(1.5), 0.2 * extent.length)
        self._landmarks = Landmarks.of(
            extent, region.fine, region.table(COARSE, region.grid(1.5)), self._nearness, 1500
        )

        shares = class_shares(positions[block], classes, region.fine)
        self.sizes = (shares[..., 1:].sum((0, 1, 2)) * region.fine.spacing.prod()) ** (1 / 3)
        self.shares = softened(shares, region.fine, self.sizes)
        grid = region.grid(CELLS_PER_TOKEN)
        cells = regression.inputs(region, BETWEEN, grid, grid.points(), extent.length)
        weights = regression.attention(self._nearness, grid)
        self._posterior = regression.condition(cells, resize(shares, grid.shape), weights, 512, seed)
        grid = region.grid(3)
        self._prototypes = LocalPrototypes(region.table(BETWEEN, grid), resize(shares, grid.shape))

    def locate(self, query: Scan, monitor: Monitor) -> Affine:
        """Find the structures anywhere in `query`."""
        table = torch.cat(self.overview_of(query, monitor), -1) @ self._overview_axes
        tilt = torch.tensor(self.scan.geometry.directions @ query.geometry.directions.T, dtype=torch.float32)
        starts = [Affine.centred(self.extent.centre)]
        for rotation in [torch.eye(3), tilt][: 1 + bool((tilt - torch.eye(3)).abs().max() > _LEAST_TILT)]:
            starts += affine.search(self._overview, query.grid, table, rotation)
        return affine.refine(self._overview, query.grid, table, starts, stiffness=0.3)

    def locate_at(self, zoom: float, query: Scan, monitor: Monitor) -> Affine:
        """Find the structures in `query`, given that they are `zoom` times as large there."""
        table = torch.cat(self.overview_of(query, monitor, zoom), -1) @ self._overview_axes
        return affine.search(self._overview, query.grid, table, torch.eye(3), [zoom])[0]

    def overview_of(self, scan: Scan, monitor: Monitor, zoom: float = 1) -> list[Tensor]:
        token = zoom * token_size(self.scan, self.scan.whole)
        return self._features.overview(scan, token, self.is_wide and zoom == 1, monitor)

    def closer(self, query: Region, start: Affine) -> Affine:
        return affine.refine(self._landmarks, query.fine, query.table(COARSE, query.grid(1.5)), [start], 0.15)

    def align(self, query: Region, start: Affine, monitor: Monitor) -> Warp:
        rigid = Warp.rigid(self.closer(query, start), query)
        return deformable.deform(rigid, self.region, self._nearness, query, self._seed, monitor)

    def quality(self, query: Region, warp: Warp) -> float:
        return deformable.quality(warp, self.region, self._nearness, query)

    def vote(self, query: Region, warp: Warp) -> Votes:
        box, grid = self.region.fine, query.grid(CELLS_PER_TOKEN)
        points = warp.of_cells(query.fine)
        labels = box.read(self.shares, points).mul_(box.covers(points)[..., None].ceil())
        gp = regression.regress(
            self._posterior, regression.inputs(query, BETWEEN, grid, warp.of_cells(grid), self.extent.length)
        )
        grid = query.grid(2)
        places = (warp.of_cells(grid).flatten(0, 2) - box.centre) / box.size + 0.5
        cosines = self._prototypes.similarity(query.table(BETWEEN, grid).flatten(0, 2), places)
        return Votes(labels, (cosines * _SHARPNESS).softmax(1).unflatten(0, grid.shape), gp)

    def picture(self, query: Scan, warp: Warp) -> np.ndarray:
        """This support's intensities on the voxels of `query`."""
        grey, planes = self.scan.intensities.mean(-1, keepdim=True), []
        for index in range(query.grid.shape[0]):
            points = warp(query.grid.points(slice(index, index + 1)))
            planes.append(self.scan.grid.read(grey, points)[..., 0] * self.scan.grid.covers(points))
        return query.geometry.turn(torch.cat(planes).numpy(), query.stored)


def class_shares(positions: np.ndarray, classes: int, grid: Grid) -> Tensor:
    """How much of each cell the background and each class fill. Unknown voxels count for none."""
    masks = (torch.from_numpy(positions == position)[..., None].float() for position in range(classes + 1))
    return torch.stack([resize(mask, grid.shape)[..., 0] for mask in masks]).movedim(0, -1).contiguous()


def softened(shares: Tensor, grid: Grid, sizes: Tensor) -> Tensor:
    """Each class without the background, blurred in proportion to its size."""
    classes = shares.movedim(-1, 0)[1:].contiguous()
    blurred = [grid.blur(share, _DOUBT * float(size)) for share, size in zip(classes, sizes, strict=True)]
    return torch.stack(blurred).movedim(0, -1).contiguous()
