"""From a GP on the cells of a tile to maps of its pixels."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.features.encoders import FINEST
from napari_fewshot.gp import Posterior

BLOCK = 2  # a cell regresses the 2x2 block of mask values under it
_STEEPNESS = 10.0
_FAINT = 0.06  # where a coarse look finds no more of any class, no closer one is taken


@dataclass(frozen=True)
class Edge:
    """An object ends where the mean falls to a `share` of its peak within `reach` cells.

    So a dim object keeps its size. A peak under `least` of the supports' usual one is no object.
    """

    share: float
    reach: int
    least: float


# Strokes run along the middle of objects, so a GP that has seen only strokes draws them too small.
MASK_EDGE, STROKE_EDGE = Edge(0.46, 6, 0.62), Edge(0.38, 14, 0.7)


@dataclass(frozen=True, eq=False)
class Regression:
    """`usual` (classes,) is the mean's peak on the supports' objects, which is below 1 for thin or faint ones."""

    posterior: Posterior
    edge: Edge
    usual: Tensor

    def maps(self, grid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each class's log odds against the background, its GP mean, and the variance, from features (h, w, D)."""
        coarse = F.avg_pool2d(grid[None].permute(0, 3, 1, 2), 2)[0].permute(1, 2, 0)
        rough = self.posterior.mean(coarse).permute(2, 0, 1)[None]
        cells = F.interpolate(rough, scale_factor=2, mode="bilinear")[0].permute(1, 2, 0).contiguous()
        self.posterior.look_closer(cells, lambda rows: grid.flatten(0, 1).index_select(0, rows), _FAINT)
        blocks = F.pixel_shuffle(cells.permute(2, 0, 1), BLOCK)
        mean = _enlarged(blocks, FINEST // BLOCK)
        # The variance is smooth, and costs more than the mean.
        variance = _enlarged(self.posterior.variance(coarse[::2, ::2])[None], 4 * FINEST)
        return (mean - _enlarged(self._edges(F.avg_pool2d(blocks, BLOCK)), FINEST)) * _STEEPNESS, mean, variance

    def _edges(self, means: Tensor) -> Tensor:
        """An object whose class is in doubt is an object all the same, so all classes count towards being one."""
        least, usual = self.edge.least, self.usual[:, None, None]
        highest, total = local_peaks(torch.stack([means.amax(0), (means.clamp(min=0) / usual).sum(0)]), self.edge.reach)
        return torch.maximum(self.edge.share * highest, (least - 3 * (total - least)).clamp(max=least) * usual)


def local_peaks(maps: Tensor, reach: int) -> Tensor:
    """The highest value of each of `maps` (C, H, W) within `reach`, smoothed."""
    peaks = F.max_pool2d(F.max_pool2d(maps, (2 * reach + 1, 1), 1, (reach, 0)), (1, 2 * reach + 1), 1, (0, reach))
    for side, padding in (((reach | 1, 1), (reach // 2, 0)), ((1, reach | 1), (0, reach // 2))):
        peaks = F.avg_pool2d(peaks, side, 1, padding, count_include_pad=False)
    return peaks


def _enlarged(maps: Tensor, factor: int) -> Tensor:
    return F.interpolate(maps[None].contiguous(), scale_factor=factor, mode="bilinear")[0]
