"""The zoomed and mirrored copies of a plane over which a network's answer is averaged."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.features.encoders import COARSEST


@dataclass(frozen=True)
class View:
    zoom: float = 1
    flips: tuple[int, ...] = ()
    transposed: bool = False

    def apply(self, pixels: Tensor) -> Tensor:
        size = [round(side * self.zoom / COARSEST) * COARSEST for side in pixels.shape[1:]]
        seen = resized(pixels, size).flip(self.flips)
        return seen.mT if self.transposed else seen

    def undo(self, maps: Tensor, size: Sequence[int]) -> Tensor:
        return resized((maps.mT if self.transposed else maps).flip(self.flips), size)


VIEWS = (View(), View(0.75, (-1,)), View(1.25, (-2,)), View(1.25, transposed=True))


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    if list(maps.shape[1:]) == list(size):
        return maps
    return F.interpolate(maps[None].contiguous(), size, mode="bilinear", antialias=size[0] < maps.shape[1])[0]
