"""Episodes for planes: augmented crops in two halves that share no labelled pixel."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.labels import UNKNOWN

CROP, CROPS = 128, 8
_ZOOM, _STRETCH = 0.3, 0.12  # as natural logarithms
_GAIN, _OFFSET, _TINT, _GAMMA, _NOISE = 0.25, 0.1, 0.1, 0.3, 0.04
_BLUR, _SHADING, _SATURATION, _HUE = 1.0, 0.2, 0.5, 0.3
_CENTRES = 4096


@dataclass(frozen=True)
class Example:
    """A tile to learn from. `paint` is what the user gave; `target` may add guesses where that is unknown."""

    pixels: Tensor  # (C, H, W)
    paint: Tensor  # (H, W)
    target: Tensor  # (H, W)


@dataclass(frozen=True)
class Episode:
    pixels: Tensor
    paint: Tensor
    target: Tensor


class Episodes:
    """Draws batches in which each half may serve as the support of the other.

    A random line through the objects cuts every example in two, and each half of the batch keeps only
    the labels on its own side. So no pixel is scored by a posterior that has seen its label.
    """

    def __init__(self, examples: list[Example], generator: torch.Generator, is_stained: bool = False) -> None:
        self._examples, self._generator, self._is_stained = examples, generator, is_stained
        self._labels = [torch.stack([example.paint, example.target]).float() - UNKNOWN for example in examples]
        self._offsets = _offsets(examples[0].pixels.device)
        places = [self._places(example.target.cpu()) for example in examples]
        self._middles = [self._middle(own) for own in places]
        # Per label, rows of (example, x, y) on which a crop may be centred.
        self._centres = [
            torch.cat([F.pad(own[label], (1, 0), value=index) for index, own in enumerate(places) if label in own])
            for label in sorted({label for own in places for label in own})
        ]

    def draw(self) -> Episode:
        angle = float(self._uniform(math.pi))
        normal = torch.tensor([math.cos(angle), math.sin(angle)])
        crops = [self._crop(normal * side, slot) for side in (1, -1) for slot in range(CROPS // 2)]
        pixels, labels = (torch.stack(part) for part in zip(*crops, strict=True))
        labels = (labels + UNKNOWN).to(torch.int8)
        return Episode(self._relight(pixels), labels[:, 0], labels[:, 1])

    def _crop(self, normal: Tensor, slot: int) -> tuple[Tensor, Tensor]:
        # Every other crop lies on an object, of each class equally often.
        label = 0 if slot % 2 else -1 - int(self._integers(max(1, len(self._centres) - 1), 1))
        candidates = self._centres[label][self._integers(len(self._centres[label]), 16)]
        middles = torch.stack(self._middles)[candidates[:, 0].long()]
        choice = int(((candidates[:, 1:] - middles) @ normal > 0).byte().argmax())
        index, centre = int(candidates[choice, 0]), candidates[choice, 1:] + self._uniform(CROP / 4, 2)
        example, matrix = self._examples[index], self._warp()
        device = example.pixels.device
        places = self._offsets @ matrix.to(device) + centre.to(device)
        size = torch.tensor(example.paint.shape[::-1], device=device)

        def sample(source: Tensor, mode: str, padding: str) -> Tensor:
            return F.grid_sample(source[None], (2 * places / size - 1)[None], mode, padding, align_corners=False)[0]

        # Judging by the pixel that is sampled puts each pixel on exactly one side.
        own_side = (places.floor() + 0.5 - middles[choice].to(device)) @ normal.to(device) > 0
        return (
            sample(example.pixels, "bilinear", "reflection"),
            sample(self._labels[index], "nearest", "zeros") * own_side,
        )

    def _warp(self) -> Tensor:
        """A random rotation, mirroring, zoom and stretch."""
        angle = float(self._uniform(math.pi))
        rotation = torch.tensor([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        return (self._uniform(_ZOOM) + self._uniform(_STRETCH, 2, 1)).exp() * self._uniform(1, 2, 1).sign() * rotation

    def _relight(self, pixels: Tensor) -> Tensor:
        """Vary what differs between slides and microscopes: gamma, colour, focus, contrast, shading and noise."""
        count, channels = pixels.shape[:2]

        def each(reach: float, depth: int = 1, side: int = 1) -> Tensor:
            values = self._uniform(reach, count, depth, side, side).to(pixels.device)
            return values if side == 1 else F.interpolate(values, (CROP, CROP), mode="bilinear")

        pixels = pixels.sign() * pixels.abs() ** each(_GAMMA).exp()
        if self._is_stained:
            grey = pixels.mean(1, keepdim=True)
            mixing = torch.eye(3, device=pixels.device) * each(_SATURATION).exp()[:, 0] + each(_HUE, 9).view(-1, 3, 3)
            pixels = grey + torch.einsum("bij,bjhw->bihw", mixing, pixels - grey)
        pixels = pixels.lerp(F.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False), each(_BLUR))
        tint, level = _TINT * (channels > 1), pixels.mean((2, 3), keepdim=True)
        pixels = (pixels - level) * (each(_GAIN) + each(tint, channels)).exp() + level + each(tint, channels)
        noise = torch.randn(pixels.shape[1:], generator=self._generator).to(pixels.device) * each(_NOISE).clamp(min=0)
        return pixels * each(_SHADING, side=3).exp() + each(_OFFSET) + each(_OFFSET, side=3) + noise

    def _places(self, target: Tensor) -> dict[int, Tensor]:
        places = {}
        for label in range(int(target.max()) + 1):
            if len(found := (target == label).nonzero().flip(1)):
                places[label] = found[self._integers(len(found), _CENTRES)] + 0.5
        return places

    @staticmethod
    def _middle(places: dict[int, Tensor]) -> Tensor:
        return torch.cat([rows for label, rows in places.items() if label] or [places[0]]).mean(0)

    def _uniform(self, reach: float, *shape: int) -> Tensor:
        return (2 * torch.rand(shape, generator=self._generator) - 1) * reach

    def _integers(self, limit: int, count: int) -> Tensor:
        return torch.randint(limit, (count,), generator=self._generator)


def _offsets(device: torch.device) -> Tensor:
    """(x, y) of the middle of each pixel of a crop, from the middle of the crop."""
    line = torch.arange(CROP, device=device) + (1 - CROP) / 2
    return torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
