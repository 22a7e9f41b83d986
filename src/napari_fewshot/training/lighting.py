"""Random numbers for augmentation, and the changes of lighting that planes and volumes share."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_GAIN, _OFFSET, _TINT, _GAMMA, _NOISE = 0.25, 0.1, 0.1, 0.3, 0.04
_BLUR, _SHADING, _SATURATION, _HUE = 1.0, 0.2, 0.5, 0.3
_SIGNAL, _COIL, _CURVE = 0.3, 0.3, 0.2


@dataclass(frozen=True)
class Chance:
    generator: torch.Generator

    def uniform(self, reach: float, *shape: int) -> Tensor:
        return (2 * torch.rand(shape, generator=self.generator) - 1) * reach

    def integers(self, limit: int, count: int) -> Tensor:
        return torch.randint(limit, (count,), generator=self.generator)


def rescanned(pixels: Tensor, shares: Tensor, chance: Chance) -> Tensor:
    """Vary what differs between patients and MR sequences: each class's signal, the tissue contrast, and the coil.

    `shares` (B, classes, H, W) says roughly where the classes lie.
    """
    count = len(pixels)
    signal = (shares * chance.uniform(_SIGNAL, count, shares.shape[1], 1, 1)).sum(1, keepdim=True)
    coil = F.interpolate(chance.uniform(_COIL, count, 1, 4, 4), pixels.shape[2:], mode="bicubic")
    pixels = pixels * (signal + coil).exp()
    for turns in (1, 2):
        pixels = pixels + chance.uniform(_CURVE / turns, count, 1, 1, 1) * (pixels * turns * torch.pi).sin()
    return pixels


def relight(pixels: Tensor, chance: Chance, is_stained: bool = False) -> Tensor:
    """Vary what differs between slides, microscopes and scanners: gamma, colour, focus, contrast, shading and noise."""
    count, channels = pixels.shape[:2]

    def each(reach: float, depth: int = 1, side: int = 1) -> Tensor:
        values = chance.uniform(reach, count, depth, side, side).to(pixels.device)
        return values if side == 1 else F.interpolate(values, pixels.shape[2:], mode="bilinear")

    pixels = pixels.sign() * pixels.abs() ** each(_GAMMA).exp()
    if is_stained:
        grey = pixels.mean(1, keepdim=True)
        mixing = torch.eye(3, device=pixels.device) * each(_SATURATION).exp()[:, 0] + each(_HUE, 9).view(-1, 3, 3)
        pixels = grey + torch.einsum("bij,bjhw->bihw", mixing, pixels - grey)
    pixels = pixels.lerp(F.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False), each(_BLUR))
    tint, level = _TINT * (channels > 1), pixels.mean((2, 3), keepdim=True)
    pixels = (pixels - level) * (each(_GAIN) + each(tint, channels)).exp() + level + each(tint, channels)
    noise = torch.randn(pixels.shape[1:], generator=chance.generator).to(pixels.device) * each(_NOISE).clamp(min=0)
    return pixels * each(_SHADING, side=3).exp() + each(_OFFSET) + each(_OFFSET, side=3) + noise
