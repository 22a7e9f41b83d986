"""Frozen pretrained networks that describe a plane at several scales."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import Mlp
from torch import Tensor, nn

from napari_fewshot import tiles
from napari_fewshot.device import Hardware
from napari_fewshot.features.weights import pretrained
from napari_fewshot.progress import Monitor

CONVNET = "convnext_atto.d2_in1k"
TRANSFORMER = "vit_small_patch14_reg4_dinov2.lvd142m"
FINEST, COARSEST = 4, 16  # pixels per cell in the finest and coarsest levels
WINDOW, OVERLAP = 544, 64  # in pixels: attention costs the square of a window's area
QUICK_LEVELS = 4
_PATCH = 14


@dataclass(frozen=True)
class Tokens:
    """The transformer's `blocks` that are read, and how many pixels a token spans."""

    blocks: tuple[int, ...]
    pixels: int


# The last two blocks tell organs apart. In microscopy, they add too little for their time.
VOLUME_TOKENS, _PLANE_TOKENS = Tokens((5, 8, 11), 16), Tokens((5, 7, 9), 18)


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


class _InPlaceGELU(nn.Module):
    """On a CPU, this takes a third of the time: it needs no fresh memory, and sees that the values are contiguous."""

    def forward(self, x: Tensor) -> Tensor:
        torch.ops.aten.gelu_(x.movedim(1, -1) if x.ndim == 4 else x)
        return x


class FrozenEncoders:
    """The pixels themselves, a small ConvNeXt for edges and texture, and DINOv2 for what things are."""

    def __init__(self, hardware: Hardware, folder: Path | None, monitor: Monitor) -> None:
        self._hardware = hardware
        self._convnet = load_convnet(folder, monitor)
        self._transformer: Any = pretrained(TRANSFORMER, folder, monitor, dynamic_img_size=True)
        for network in (self._convnet, self._transformer):
            network.eval().requires_grad_(False).to(hardware.device, hardware.dtype)
            for module in list(network.modules()):
                if isinstance(module, Mlp):
                    module.act = _InPlaceGELU()

    def levels(self, pixels: Tensor, deep: bool, monitor: Monitor) -> list[Tensor]:
        """Feature maps (h, w, D) of a tile (C, H, W), finest first: the quick ones, or the transformer's `deep` ones.

        H and W are multiples of `COARSEST`.
        """
        pixels = pixels.to(self._hardware.device)[None]
        maps = self.maps(pixels, monitor, not deep, _PLANE_TOKENS if deep else None)
        maps = maps if deep else [F.pixel_unshuffle(F.avg_pool2d(pixels, 2), FINEST // 2), *maps]
        return [level[0].permute(1, 2, 0).contiguous() for level in maps]

    def maps(self, pixels: Tensor, monitor: Monitor, convnet: bool, tokens: Tokens | None) -> list[Tensor]:
        """The networks' levels (B, D, h, w) for a batch (B, C, H, W): the `convnet`'s, then those of the `tokens`."""
        photograph = as_photograph(pixels.to(self._hardware.device))
        maps = list(self._convnet(photograph.to(self._hardware.dtype))) if convnet else []
        if tokens:
            maps += self._tokens(photograph, tokens, monitor)
        return maps

    def _tokens(self, photograph: Tensor, tokens: Tokens, monitor: Monitor) -> list[Tensor]:
        def attend(window: tiles.Tile) -> Tensor:
            monitor.check()
            rows, columns = (slice(span.start * COARSEST, span.stop * COARSEST) for span in window)
            part = photograph[..., rows, columns]
            size = [round(side / tokens.pixels) * _PATCH for side in part.shape[2:]]
            seen = F.interpolate(part, size, mode="bilinear").to(self._hardware.dtype)
            options = {"norm": True, "intermediates_only": True, "stop_early": True}
            maps = torch.cat(self._transformer.forward_intermediates(seen, list(tokens.blocks), **options), 1)
            return F.interpolate(maps, [span.stop - span.start for span in window], mode="bilinear").flatten(0, 1)

        *grid, side, overlap = (length // COARSEST for length in (*photograph.shape[2:], WINDOW, OVERLAP))
        joined = tiles.blend(attend, tiles.cut(grid, side, overlap), overlap).to(self._hardware.dtype)
        return list(joined.unflatten(0, (len(photograph), -1)).chunk(len(tokens.blocks), 1))
