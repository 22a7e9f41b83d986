"""A plane of pixels, with or without paint, and the tiles in which it is processed."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from napari_fewshot import tiles
from napari_fewshot.examples import Example
from napari_fewshot.features.encoders import COARSEST
from napari_fewshot.labels import UNKNOWN
from napari_fewshot.planes.contrast import Contrast, is_stained, rescale, windows

TILE, TILE_OVERLAP = 1024, 96


def digest(array: np.ndarray) -> tuple[tuple[int, ...], str, bytes]:
    """A key that differs whenever the content does."""
    return array.shape, array.dtype.str, hashlib.sha256(np.ascontiguousarray(array).data).digest()


class Plane:
    """Pixels (C, H, W) as the user gave them."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels = pixels
        self.key = digest(pixels)
        self.contrast = [Contrast.of(channel) for channel in pixels]


class ScaledPlane:
    """A plane on the supports' intensity scale, mirrored at its far edges to a whole number of coarse cells."""

    def __init__(self, plane: Plane, reference: list[Contrast]) -> None:
        self._plane = plane
        self._windows = windows(plane.contrast, reference)
        self.key = plane.key, self._windows
        self.is_stained = is_stained(reference)
        self.shape = plane.pixels.shape[1:]
        self.padding = [(0, -side % COARSEST) for side in self.shape]
        padded = tuple(side + extra for side, (_, extra) in zip(self.shape, self.padding, strict=True))
        self.tiles = tiles.cut(padded, TILE, TILE_OVERLAP, COARSEST)

    @cached_property
    def pixels(self) -> Tensor:
        scaled = rescale(self._plane.pixels, self._windows, [channel.median for channel in self._plane.contrast])
        return torch.from_numpy(np.pad(scaled, [(0, 0), *self.padding], mode="symmetric"))


@dataclass(frozen=True, eq=False)
class PlaneTile:
    plane: ScaledPlane
    tile: tiles.Tile

    @property
    def key(self) -> Hashable:
        return self.plane.key, self.tile[0].start, self.tile[1].start

    @property
    def pixels(self) -> Tensor:
        return self.plane.pixels[:, self.tile[0], self.tile[1]]


@dataclass(frozen=True, eq=False)
class PaintedTile(PlaneTile):
    """`paint` (H, W) holds `UNKNOWN`, 0 for background, or a class's position in the model, from 1."""

    paint: Tensor
    is_scribbled: bool


class Support:
    """An example of a plane, with the key by which a model knows it again."""

    def __init__(self, example: Example) -> None:
        self.example, self.plane = example, Plane(example.pixels)
        self.key = self.plane.key, digest(example.labels), example.is_complete

    @staticmethod
    def reference(supports: "list[Support]") -> list[Contrast]:
        """The clearest contrast of each channel."""
        channels = zip(*(support.plane.contrast for support in supports), strict=True)
        return [max(channel, key=lambda contrast: contrast.clarity) for channel in channels]

    def scaled(self, reference: list[Contrast]) -> Tensor:
        plane = ScaledPlane(self.plane, reference)
        return plane.pixels[:, : plane.shape[0], : plane.shape[1]]

    def painted_tiles(self, reference: list[Contrast], classes: tuple[int, ...]) -> list[PaintedTile]:
        plane = ScaledPlane(self.plane, reference)
        labels, scribbled = self.example.labels, not self.example.is_complete
        paint = np.full(labels.shape, UNKNOWN, np.int8)
        for position, value in enumerate((0, *classes)):
            paint[labels == value] = position
        padded = torch.from_numpy(np.pad(paint, plane.padding, constant_values=UNKNOWN))
        return [PaintedTile(plane, tile, padded[tile], scribbled) for tile in plane.tiles if padded[tile].max() >= 0]
