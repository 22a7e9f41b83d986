"""Frozen pretrained networks that describe a plane at several scales."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from napari_fewshot import tiles
from napari_fewshot.device import Hardware
from napari_fewshot.features.weights import pretrained
from napari_fewshot.progress import Monitor

CONVNET = "convnext_atto.d2_in1k"
TRANSFORMER = "vit_small_patch14_reg4_dinov2.lvd142m"
FINEST, COARSEST = 4, 16  # pixels per cell in the finest and coarsest levels
# The last two blocks tell organs apart, but add nothing in microscopy.
VOLUME_BLOCKS, _PLANE_BLOCKS = (5, 8, 11), (5, 7, 9)
QUICK_LEVELS = 4
_PATCH = 14
_WINDOW, _WINDOW_OVERLAP = 32, 4  # in tokens: attention costs the square of a window's area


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
        self._convnet = load_convnet(folder, monitor)
        self._transformer: Any = pretrained(TRANSFORMER, folder, monitor, dynamic_img_size=True)
        for network in (self._convnet, self._transformer):
            network.eval().requires_grad_(False).to(hardware.device, hardware.dtype)

    def levels(self, pixels: Tensor, deep: bool, monitor: Monitor) -> list[Tensor]:
        """Feature maps (h, w, D) of a tile (C, H, W), finest first: the quick ones, or the transformer's `deep` ones.

        H and W are multiples of `COARSEST`.
        """
        pixels = pixels.to(self._hardware.device)[None]
        maps = self.maps(pixels, monitor, not deep, _PLANE_BLOCKS * deep)
        maps = maps if deep else [F.pixel_unshuffle(F.avg_pool2d(pixels, 2), FINEST // 2), *maps]
        return [level[0].permute(1, 2, 0).contiguous() for level in maps]

    def maps(self, pixels: Tensor, monitor: Monitor, convnet: bool, blocks: tuple[int, ...]) -> list[Tensor]:
        """The networks' levels (B, D, h, w) for a batch (B, C, H, W): the `convnet`'s, then those of the `blocks`."""
        photograph = as_photograph(pixels.to(self._hardware.device))
        maps = list(self._convnet(photograph.to(self._hardware.dtype))) if convnet else []
        if blocks:
            maps += self._tokens(photograph, blocks, monitor).unflatten(0, (len(pixels), -1)).chunk(len(blocks), 1)
        return maps

    def _tokens(self, photograph: Tensor, blocks: tuple[int, ...], monitor: Monitor) -> Tensor:
        grid = (photograph.shape[2] // COARSEST, photograph.shape[3] // COARSEST)
        resized = F.interpolate(photograph, (grid[0] * _PATCH, grid[1] * _PATCH), mode="bilinear")

        def attend(window: tiles.Tile) -> Tensor:
            monitor.check()
            rows, columns = (slice(span.start * _PATCH, span.stop * _PATCH) for span in window)
            part = resized[..., rows, columns].to(self._hardware.dtype)
            options = {"norm": True, "intermediates_only": True, "stop_early": True}
            return torch.cat(self._transformer.forward_intermediates(part, list(blocks), **options), 1).flatten(0, 1)

        windows = tiles.cut(grid, _WINDOW, _WINDOW_OVERLAP)
        return tiles.blend(attend, windows, _WINDOW_OVERLAP).to(self._hardware.dtype)
