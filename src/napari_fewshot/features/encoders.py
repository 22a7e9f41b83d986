"""Frozen pretrained networks that describe a plane at several scales."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from napari_fewshot import tiles
from napari_fewshot.device import Hardware
from napari_fewshot.features.quicker import quicken
from napari_fewshot.features.weights import pretrained
from napari_fewshot.progress import Monitor

CONVNET = "convnext_atto.d2_in1k"
TRANSFORMER = "vit_small_patch14_reg4_dinov2.lvd142m"
FINEST, COARSEST = 4, 16  # pixels per cell in the finest and coarsest levels
# The last two blocks tell organs apart, but add too little in microscopy for their time.
VOLUME_BLOCKS, _PLANE_BLOCKS = (5, 8, 11), (5, 7, 9)
# A plane's levels come in parts of rising cost: the pixels and two ConvNeXt stages, its third stage, and DINOv2.
PARTS = slice(0, 3), slice(3, 4), slice(4, 7)
_PATCH = 14
WINDOW, OVERLAP = 512, 64  # in pixels: attention costs the square of a window's area


def load_convnet(folder: Path | None, monitor: Monitor) -> nn.Module:
    """The convolutional encoder, which returns levels at strides 4, 8 and 16."""
    return pretrained(CONVNET, folder, monitor, features_only=True, out_indices=(0, 1, 2))


def as_colours(pixels: Tensor) -> Tensor:
    """Give (B, C, H, W) three channels. Channel i goes to colour i mod 3."""
    if pixels.shape[1] == 2:
        pixels = torch.cat([pixels, pixels.mean(1, keepdim=True)], 1)
    elif pixels.shape[1] > 3:
        pixels = torch.stack([pixels[:, colour::3].mean(1) for colour in range(3)], 1)
    return pixels.expand(-1, 3, -1, -1)


def as_photograph(pixels: Tensor) -> Tensor:
    """Turn (B, C, H, W) in 0..1 into what the encoders saw in training."""
    mean, std = (pixels.new_tensor(values)[:, None, None] for values in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
    return ((as_colours(pixels) - mean) / std).contiguous(memory_format=torch.channels_last)


class FrozenEncoders:
    """The pixels themselves, a small ConvNeXt for edges and texture, and DINOv2 for what things are."""

    def __init__(self, hardware: Hardware, folder: Path | None, monitor: Monitor) -> None:
        self._hardware = hardware
        convnet = load_convnet(folder, monitor)
        *first, second, third = convnet.children()
        self._stages = nn.Sequential(*first), second, third
        self._transformer: Any = pretrained(TRANSFORMER, folder, monitor, dynamic_img_size=True)
        for network in (convnet, self._transformer):
            quicken(network.eval().requires_grad_(False).to(hardware.device, hardware.dtype), hardware)

    def levels(self, pixels: Tensor, part: int, first: list[Tensor], monitor: Monitor) -> list[Tensor]:
        """Feature maps (h, w, D) of a tile (C, H, W), finest first, for one of the `PARTS`.

        The second part needs the `first`. H and W are multiples of `COARSEST`.
        """
        pixels = pixels.to(self._hardware.device)[None]
        if part == 0:
            maps = [F.pixel_unshuffle(F.avg_pool2d(pixels, 2), FINEST // 2), *self.stages(pixels, 2)]
        elif part == 1:
            maps = [self._stages[2](first[-1][None].permute(0, 3, 1, 2))]
        else:
            maps = self.blocks(pixels, _PLANE_BLOCKS, monitor)
        return [level[0].permute(1, 2, 0).contiguous() for level in maps]

    def stages(self, pixels: Tensor, count: int) -> list[Tensor]:
        """The levels (B, D, h, w) of the ConvNeXt's first stages, for a batch (B, C, H, W)."""
        level = as_photograph(pixels.to(self._hardware.device)).to(self._hardware.dtype)
        return [level := stage(level) for stage in self._stages[:count]]

    def blocks(self, pixels: Tensor, blocks: tuple[int, ...], monitor: Monitor) -> list[Tensor]:
        """The same for some of DINOv2's `blocks`."""
        photograph = as_photograph(pixels.to(self._hardware.device))
        grid = (photograph.shape[2] // COARSEST, photograph.shape[3] // COARSEST)
        resized = F.interpolate(photograph, (grid[0] * _PATCH, grid[1] * _PATCH), mode="bilinear")

        def attend(window: tiles.Tile) -> Tensor:
            monitor.check()
            rows, columns = (slice(span.start * _PATCH, span.stop * _PATCH) for span in window)
            part = resized[..., rows, columns].to(self._hardware.dtype)
            options = {"norm": True, "intermediates_only": True, "stop_early": True}
            return torch.cat(self._transformer.forward_intermediates(part, list(blocks), **options), 1).flatten(0, 1)

        overlap = OVERLAP // COARSEST
        tokens = tiles.blend(attend, tiles.cut(grid, WINDOW // COARSEST, overlap), overlap).to(self._hardware.dtype)
        return list(tokens.unflatten(0, (len(pixels), -1)).chunk(len(blocks), 1))
