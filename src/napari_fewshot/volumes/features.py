"""What describes a place in a scan: the frozen encoders on its slices, its intensity, and its self-similarity."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.features.embedding import principal_axes
from napari_fewshot.features.encoders import COARSEST, VOLUME_BLOCKS
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.volumes.grid import Grid, resize
from napari_fewshot.volumes.scan import Block, Scan

TOKENS = 14  # along a side of a slice
# The slices that the ConvNeXt and DINOv2 see. What things are changes slowly from one to the next.
_SLICES = 40, 16
_OVERVIEW_SLICES, _FINE_SLICES, _BATCH = 10, 80, 4
# How many principal components each level keeps. They are the ConvNeXt's three, and DINOv2's early and late blocks.
_COMPONENTS = {"edges": 12, "texture": 16, "parts": 16, "shapes": 24, "meaning": 32}

Recipe = Mapping[str, float]  # each level's share of the variance
Axes = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Region:
    """A `block` of a scan, its `fine` grid, and feature `levels` of variance 1. A `token` is the coarsest cell."""

    scan: Scan
    block: Block
    fine: Grid
    token: float
    levels: dict[str, Tensor]

    def grid(self, cells_per_token: float) -> Grid:
        return self.fine.coarsened(self.token / cells_per_token)

    def table(self, recipe: Recipe, grid: Grid) -> Tensor:
        return torch.cat([resize(self.levels[name] * share**0.5, grid.shape) for name, share in recipe.items()], -1)

    def learn_axes(self) -> Axes:
        return {name: leading_axes(self.levels[name], count) for name, count in _COMPONENTS.items()}

    def projected(self, axes: Axes) -> "Region":
        levels = self.levels | {name: self.levels[name] @ matrix for name, matrix in axes.items()}
        return Region(self.scan, self.block, self.fine, self.token, levels)


class VolumeFeatures:
    """Every feature is standardised within its own scan, which removes much of what differs between scanners."""

    def __init__(self, frozen: TileFeatures) -> None:
        self.frozen = frozen

    def overview(self, scan: Scan, token: float, monitor: Monitor) -> Tensor:
        """DINOv2 on a few slices of the whole scan, with tokens as near to the size `token` as is affordable."""
        own = scan.field_of_view / TOKENS
        counts = (scan.grid.size / min(max(token, 0.6 * own), 1.5 * own)).clamp(4, 3 * TOKENS)
        slices = min(scan.grid.shape[0], _OVERVIEW_SLICES, max(8, round(1.6 * float(counts[0]))))
        shape = (slices, *(round(float(count)) * COARSEST for count in counts[1:]))

        def compute() -> list[Tensor]:
            levels = self._encode(resize(scan.intensities, shape), "Finding the structures", monitor, deep=True)
            return [_standardised(torch.cat(levels, -1))]

        return self.frozen.cache.get((scan.key, shape), compute)[0]

    def region(
        self, scan: Scan, block: Block, token: float, monitor: Monitor, slices: tuple[int, int] = _SLICES
    ) -> Region:
        native = scan.grid_of(block)
        counts = (native.size[1:] / token).round().clamp(3, 3 * TOKENS).int().tolist()
        shape = (min(native.shape[0], slices[0]), *(count * COARSEST for count in counts))
        fine = native.cut(list(map(min, native.shape, (_FINE_SLICES, shape[1] // 2, shape[2] // 2))))

        def compute() -> list[Tensor]:
            table, stage = scan.crop(block, shape), "Describing the scan"
            levels = self._encode(table, stage, monitor, deep=False)
            early, *late = self._encode(
                resize(table, (min(shape[0], slices[1]), *shape[1:])), stage, monitor, deep=True
            )
            return [_standardised(level) for level in (*levels, early, torch.cat(late, -1))]

        key = scan.key, tuple((span.start, span.stop) for span in block), shape, slices
        levels = dict(zip(_COMPONENTS, self.frozen.cache.get(key, compute), strict=True))
        pixels = scan.crop(block, fine.shape)
        grey, reach = pixels.mean(-1, keepdim=True), 3 * float(fine.spacing[1])
        detail = grey - fine.blur(grey, reach)
        levels["intensity"] = _standardised(pixels) / scan.channels**0.5
        levels["contrast"] = detail / (fine.blur(detail.square(), reach) + 0.03**2).sqrt()
        levels["mind"] = _self_similarity(grey, fine)
        return Region(scan, block, fine, float(native.size[1]) / counts[0], levels)

    def _encode(self, table: Tensor, stage: str, monitor: Monitor, deep: bool) -> list[Tensor]:
        encoders, parts = self.frozen.encoders(monitor), []
        for start in range(0, len(table), _BATCH):
            monitor.report(Progress(stage, start / len(table) * deep))
            batch = table[start : start + _BATCH].permute(0, 3, 1, 2)
            maps = encoders.maps(batch, monitor, *(0, VOLUME_BLOCKS) if deep else (3, ()))
            parts.append([level.permute(0, 2, 3, 1).cpu().float() for level in maps])
        return [torch.cat(level) for level in zip(*parts, strict=True)]


def token_size(scan: Scan, block: Block, tokens: int = TOKENS) -> float:
    """The size at which `block` is about `tokens` wide, but no less than four voxels."""
    return max(float(scan.grid_of(block).size[1:].prod().sqrt()) / tokens, 4 * float(scan.grid.spacing[1:].min()))


def leading_axes(table: Tensor, count: int, weights: Tensor | None = None) -> Tensor:
    """Principal axes (D, count), half whitened so that the body's outline does not drown its organs."""
    rows = table if weights is None else table * (weights / weights.mean()).sqrt()
    rows = rows.flatten(0, 2)
    values, vectors = principal_axes(rows[:: len(rows) // 8000 | 1], count)
    values = values.clamp(min=1e-4)
    return (vectors * values**-0.25 / values.sqrt().sum().sqrt()).float()


def _standardised(table: Tensor) -> Tensor:
    centred = table - table.mean((0, 1, 2))
    return centred / centred.square().mean((0, 1, 2)).sqrt().clamp(min=0.02)


def _self_similarity(grey: Tensor, grid: Grid) -> Tensor:
    """MIND-SSC (Heinrich et al. 2013): how alike a place's six neighbours are, whatever the contrast."""
    unit, neighbours = float(grid.spacing.min()), []
    for axis, (count, step) in enumerate(zip(grid.shape, (2 * unit / grid.spacing).tolist(), strict=True)):
        for sign in (-1, 1):
            shifted = (torch.arange(count) + sign * max(1, round(step))).clamp(0, count - 1)
            neighbours.append(grey.lerp(grey.index_select(axis, shifted), min(1.0, step)))
    pairs = [neighbours[a] - neighbours[b] for a, b in combinations(range(6), 2) if a // 2 != b // 2]
    distances = grid.blur(torch.cat(pairs, -1).square_(), unit)
    distances = distances - distances.amin(-1, keepdim=True)
    spread = distances.mean(-1, keepdim=True)
    likeness = (-distances / spread.clamp(min=0.03 * float(spread.mean()) + 1e-12)).exp_()
    return likeness - likeness.mean(-1, keepdim=True)


def unit_rows(table: Tensor) -> Tensor:
    return F.normalize(table, dim=-1).flatten(0, 2)
