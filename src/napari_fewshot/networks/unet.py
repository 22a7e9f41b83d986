"""The two halves of a U-Net, in 2D or 3D."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def convolutions(inputs: int, outputs: int, count: int, stride: int = 1, dimensions: int = 2) -> nn.Sequential:
    """`count` times a convolution of side 3, a norm and ReLU.

    Planes get batch norm, which gives tiles no seams. Volumes are seen whole and few at a time, and get instance norm.
    """
    layers: list[nn.Module] = []
    for index in range(count):
        sizes = outputs if index else inputs, outputs, 3, 1 if index else stride, 1
        if dimensions == 2:
            layers += [nn.Conv2d(*sizes, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        else:
            layers += [nn.Conv3d(*sizes, bias=False), nn.GroupNorm(outputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def scaled(widths: Sequence[int], factor: float) -> list[int]:
    return [max(2, round(width * factor)) for width in widths]


class ConvEncoder(nn.Module):
    """Levels of the given `widths`, finest first. The first has stride 1, and each later one halves the grid."""

    def __init__(self, inputs: int, widths: Sequence[int], depth: int, dimensions: int = 2) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            convolutions(before, after, depth, 2 if index else 1, dimensions)
            for index, (before, after) in enumerate(pairwise([inputs, *widths]))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.stages]


class Decoder(nn.Module):
    """Climbs from the bottleneck through skip connections to `outputs` values at every pixel.

    `skips` and `widths` describe its levels, coarsest first, and the last has `last_stride`. Each step up is a
    transposed convolution, as in the first U-Net, or, if the decoder is `light`, only repeats the cells.
    """

    def __init__(
        self,
        inputs: int,
        skips: Sequence[int],
        widths: Sequence[int],
        outputs: int,
        last_stride: int = 1,
        light: bool = False,
        dimensions: int = 2,
    ) -> None:
        super().__init__()
        below, rise = [inputs, *widths[:-1]], nn.ConvTranspose2d if dimensions == 2 else nn.ConvTranspose3d
        self.rises = nn.ModuleList(() if light else (rise(a, b, 2, 2) for a, b in zip(below, widths, strict=True)))
        self.stages = nn.ModuleList(
            convolutions(risen + skip, width, 1 if light else 2, dimensions=dimensions)
            for risen, skip, width in zip(below if light else widths, skips, widths, strict=True)
        )
        self.head = nn.Sequential(
            (nn.Conv2d if dimensions == 2 else nn.Conv3d)(widths[-1], outputs * last_stride**2, 1),
            nn.PixelShuffle(last_stride) if last_stride > 1 else nn.Identity(),
        )

    def forward(self, x: Tensor, skips: list[Tensor]) -> Tensor:
        for level, (stage, skip) in enumerate(zip(self.stages, skips, strict=True)):
            x = self.rises[level](x) if self.rises else F.interpolate(x.to(skip.dtype), skip.shape[2:])
            x = stage(torch.cat([x, skip], 1))
        return self.head(x)
