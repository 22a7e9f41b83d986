"""Episodes for planes: augmented crops in two halves that share no labelled pixel."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.labels import UNKNOWN
from napari_fewshot.training.lighting import Chance, relight

CROP, CROPS = 128, 8
_ZOOM, _STRETCH = 0.3, 0.12  # as natural logarithms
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
        self._examples, self._chance, self._is_stained = examples, Chance(generator), is_stained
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
        angle = float(self._chance.uniform(math.pi))
        normal = torch.tensor([math.cos(angle), math.sin(angle)])
        crops = [self._crop(normal * side, slot) for side in (1, -1) for slot in range(CROPS // 2)]
        pixels, labels = (torch.stack(part) for part in zip(*crops, strict=True))
        labels = (labels + UNKNOWN).to(torch.int8)
        return Episode(relight(pixels, self._chance, self._is_stained), labels[:, 0], labels[:, 1])

    def _crop(self, normal: Tensor, slot: int) -> tuple[Tensor, Tensor]:
        # Every other crop lies on an object, of each class equally often.
        label = 0 if slot % 2 else -1 - int(self._chance.integers(max(1, len(self._centres) - 1), 1))
        candidates = self._centres[label][self._chance.integers(len(self._centres[label]), 16)]
        middles = torch.stack(self._middles)[candidates[:, 0].long()]
        choice = int(((candidates[:, 1:] - middles) @ normal > 0).byte().argmax())
        index, centre = int(candidates[choice, 0]), candidates[choice, 1:] + self._chance.uniform(CROP / 4, 2)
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
        angle = float(self._chance.uniform(math.pi))
        rotation = torch.tensor([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        return (
            (self._chance.uniform(_ZOOM) + self._chance.uniform(_STRETCH, 2, 1)).exp()
            * self._chance.uniform(1, 2, 1).sign()
            * rotation
        )

    def _places(self, target: Tensor) -> dict[int, Tensor]:
        places = {}
        for label in range(int(target.max()) + 1):
            if len(found := (target == label).nonzero().flip(1)):
                places[label] = found[self._chance.integers(len(found), _CENTRES)] + 0.5
        return places

    @staticmethod
    def _middle(places: dict[int, Tensor]) -> Tensor:
        return torch.cat([rows for label, rows in places.items() if label] or [places[0]]).mean(0)


def _offsets(device: torch.device) -> Tensor:
    """(x, y) of the middle of each pixel of a crop, from the middle of the crop."""
    line = torch.arange(CROP, device=device) + (1 - CROP) / 2
    return torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
