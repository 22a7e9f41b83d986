"""What describes a place in a scan: the frozen encoders on its slices, its intensity, and its self-similarity."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.features.embedding import principal_axes
from napari_fewshot.features.encoders import COARSEST, VOLUME_BLOCKS
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.volumes.cells import Cells
from napari_fewshot.volumes.grid import Grid, resize
from napari_fewshot.volumes.scan import Block, Scan

TOKENS = 14  # along a side of a slice
# The slices that the ConvNeXt and DINOv2 see. What things are changes slowly from one to the next.
_SLICES = 28, 16
_OVERVIEW_SLICES, _FINE_SLICES, _BATCH = (8, 12), 80, 4
# How many principal components each level keeps. They are the ConvNeXt's three, and DINOv2's early and late blocks.
_COMPONENTS = {"edges": 12, "texture": 16, "parts": 16, "shapes": 24, "meaning": 32}
_SMOOTH = "texture", "parts", "shapes", "meaning"  # levels that are read together, on the grid of the first
_MOST, _SAME_SIZE = 0.6, 1.25  # of a scan's volume, and the ratio of two tokens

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

    def cells(self, recipe: Recipe, grid: Grid) -> Cells:
        def level(name: str, like: str) -> Tensor:
            return resize(self.levels[name], list(map(min, self.levels[like].shape, grid.shape))) * recipe[name] ** 0.5

        smooth = [level(name, _SMOOTH[0]) for name in recipe if name in _SMOOTH]
        sharp = [level(name, name) for name in recipe if name not in _SMOOTH]
        return Cells(grid.shape, [torch.cat(smooth, -1), *sharp] if smooth else sharp)

    def table(self, recipe: Recipe, grid: Grid) -> Tensor:
        return self.cells(recipe, grid).table()

    def learn_axes(self) -> Axes:
        return {name: leading_axes(self.levels[name], count) for name, count in _COMPONENTS.items()}

    def projected(self, axes: Axes) -> "Region":
        levels = self.levels | {name: self.levels[name] @ matrix for name, matrix in axes.items()}
        return Region(self.scan, self.block, self.fine, self.token, levels)


class VolumeFeatures:
    """Every feature is standardised within its own scan, which removes much of what differs between scanners."""

    def __init__(self, frozen: TileFeatures) -> None:
        self.frozen = frozen

    def overview(self, scan: Scan, token: float, is_close: bool, monitor: Monitor) -> list[Tensor]:
        """DINOv2 on some slices of the whole scan, with tokens as near to the size `token` as is affordable.

        One that `is_close` has as many slices as a region, and may stand in for the region's own.
        """
        own = scan.field_of_view / TOKENS
        counts = (scan.grid.size / min(max(token, 0.6 * own), 1.5 * own)).clamp(4, 3 * TOKENS)
        slices = _SLICES[1] if is_close else round(float(counts[0].clamp(*_OVERVIEW_SLICES)))
        shape = (min(scan.grid.shape[0], slices), *(round(float(count)) * COARSEST for count in counts[1:]))
        return self._meaning(scan, None, shape, "Finding the structures", monitor)

    def region(
        self,
        scan: Scan,
        block: Block,
        token: float,
        monitor: Monitor,
        overview: list[Tensor] | None = None,
        slices: tuple[int, int] = _SLICES,
    ) -> Region:
        """If a close `overview` shows about the same, the region is the whole scan, and DINOv2 need not run again."""
        meaning = None
        if overview and fills(scan, block):
            ratio = float(scan.grid.size[1]) / overview[0].shape[1] / token
            if 1 / _SAME_SIZE < ratio < _SAME_SIZE:
                block, meaning = scan.whole, overview
        native = scan.grid_of(block)
        counts = (native.size[1:] / token).round().clamp(3, 3 * TOKENS).int().tolist()
        shape = (min(native.shape[0], slices[0]), *(count * COARSEST for count in counts))
        fine = native.cut(list(map(min, native.shape, (_FINE_SLICES, shape[1] // 2, shape[2] // 2))))
        stages = partial(self.frozen.encoders(monitor).stages, count=3)
        texture = self._encoded(stages, scan, block, shape, "Reading the texture", monitor)
        fewer = (min(shape[0], slices[1]), *shape[1:])
        meaning = meaning or self._meaning(scan, block, fewer, "Describing the scan", monitor)
        levels = dict(zip(_COMPONENTS, [*texture, meaning[0], torch.cat(meaning[1:], -1)], strict=True))
        pixels = scan.crop(block, fine.shape)
        grey, reach = pixels.mean(-1, keepdim=True), 3 * float(fine.spacing[1])
        detail = grey - fine.blur(grey, reach)
        levels["intensity"] = _standardised(pixels) / scan.channels**0.5
        levels["contrast"] = detail / (fine.blur(detail.square(), reach) + 0.03**2).sqrt()
        levels["mind"] = _self_similarity(grey, fine)
        return Region(scan, block, fine, float(native.size[1]) / counts[0], levels)

    def _meaning(
        self, scan: Scan, block: Block | None, shape: tuple[int, ...], stage: str, monitor: Monitor
    ) -> list[Tensor]:
        blocks = partial(self.frozen.encoders(monitor).blocks, blocks=VOLUME_BLOCKS, monitor=monitor)
        return self._encoded(blocks, scan, block, shape, stage, monitor)

    def _encoded(
        self,
        encode: partial[list[Tensor]],
        scan: Scan,
        block: Block | None,
        shape: tuple[int, ...],
        stage: str,
        monitor: Monitor,
    ) -> list[Tensor]:
        """The levels of a `block` on its own scale of intensity, or of the whole scan."""

        def compute() -> list[Tensor]:
            table = scan.crop(block, shape) if block else resize(scan.intensities, shape)
            slices, parts = table.permute(0, 3, 1, 2), []
            for start in range(0, len(slices), _BATCH):
                monitor.report(Progress(stage, start / len(slices)))
                parts.append([own.permute(0, 2, 3, 1).cpu().float() for own in encode(slices[start : start + _BATCH])])
            return [_standardised(torch.cat(level)) for level in zip(*parts, strict=True)]

        return self.frozen.cache.get((scan.key, repr(block), shape, encode.func.__name__), compute)


def fills(scan: Scan, block: Block) -> bool:
    """Whether `block` is most of the scan."""
    return bool(scan.grid_of(block).size.prod() > _MOST * scan.grid.size.prod())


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
    return centred.div_(centred.square().mean((0, 1, 2)).sqrt().clamp(min=0.02))


def _self_similarity(grey: Tensor, grid: Grid) -> Tensor:
    """MIND-SSC (Heinrich et al. 2013): how alike a place's six neighbours are, whatever the contrast."""
    unit, neighbours = float(grid.spacing.min()), []
    for axis, (count, step) in enumerate(zip(grid.shape, (2 * unit / grid.spacing).tolist(), strict=True)):
        for sign in (-1, 1):
            shifted = (torch.arange(count) + sign * max(1, round(step))).clamp(0, count - 1)
            neighbours.append(grey.lerp(grey.index_select(axis, shifted), min(1.0, step)))
    eye = torch.eye(6)
    pairs = torch.stack([eye[a] - eye[b] for a, b in combinations(range(6), 2) if a // 2 != b // 2], 1)
    distances = grid.blur((torch.stack(neighbours).flatten(1).T @ pairs).square_().unflatten(0, grid.shape), unit)
    distances -= distances.amin(-1, keepdim=True)
    spread = distances.mean(-1, keepdim=True)
    likeness = distances.div_(-spread.clamp(min=0.03 * float(spread.mean()) + 1e-12)).exp_()
    return likeness.sub_(likeness.mean(-1, keepdim=True))


def unit_rows(table: Tensor) -> Tensor:
    return F.normalize(table, dim=-1).flatten(0, 2)
