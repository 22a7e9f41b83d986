"""A plane of pixels, with or without paint, and the tiles in which it is processed."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot import tiles
from napari_fewshot.channels import Channels
from napari_fewshot.contrast import Contrast, is_stained, rescale, windows
from napari_fewshot.errors import FewShotError
from napari_fewshot.examples import Example
from napari_fewshot.features.encoders import COARSEST, OVERLAP, WINDOW
from napari_fewshot.image import Image, PlaneIndex
from napari_fewshot.labels import UNKNOWN
from napari_fewshot.planes.views import resized

TILE = 1024
_SAME_SIZE, MOST_ZOOM = 0.04, 8


def digest(array: np.ndarray) -> tuple[tuple[int, ...], str, bytes]:
    """A key that differs whenever the content does."""
    return array.shape, array.dtype.str, hashlib.sha256(np.ascontiguousarray(array).data).digest()


class Plane:
    """The plane at `index`, as the user gave it. A large one is read a tile at a time."""

    def __init__(self, image: Image, index: PlaneIndex = ()) -> None:
        sample = image.sample(index)
        self._image, self._index = (image, index) if image.is_large else (Image(sample, "CYX"), ())
        self.shape, self.pixel_size = image.plane_shape, image.calibration.in_millimetres("YX")
        self.channels, self.contrast = Channels.of(sample, image.channel_names), image.contrast(index, sample)

    def read(self, tile: tiles.Tile) -> np.ndarray:
        return self._image.plane(self._index, tile)


@dataclass(frozen=True)
class Reference:
    """The supports' channels, the clearest contrast of each, and their usual pixel size, if they have any."""

    channels: Channels
    contrast: list[Contrast]
    pixel_size: tuple[float, ...] | None

    @classmethod
    def of(cls, planes: Sequence[Plane]) -> "Reference":
        channels = Channels.shared([plane.channels for plane in planes])
        contrasts = zip(*([own.contrast[i] for i in own.channels.order(channels)] for own in planes), strict=True)
        sizes = sorted(plane.pixel_size for plane in planes if plane.pixel_size)
        clearest = [max(channel, key=lambda contrast: contrast.clarity) for channel in contrasts]
        return cls(channels, clearest, sizes[(len(sizes) - 1) // 2] if sizes else None)

    def zoom(self, plane: Plane) -> tuple[float, ...]:
        if not (self.pixel_size and plane.pixel_size):
            return 1, 1
        zoom = np.divide(plane.pixel_size, self.pixel_size)
        if not ((zoom <= MOST_ZOOM) & (zoom >= 1 / MOST_ZOOM)).all():
            raise FewShotError(
                f"The image has pixels of {plane.pixel_size[1] * 1000:.3g} µm and the supports of "
                f"{self.pixel_size[1] * 1000:.3g} µm, over {MOST_ZOOM} times apart: check their calibration."
            )
        return (1, 1) if abs(zoom - 1).max() < _SAME_SIZE else tuple(zoom.tolist())


class ScaledPlane:
    """A plane as the supports would show it. Its `tiles` are in its own pixels, and may reach past its far edges."""

    def __init__(self, plane: Plane, reference: Reference, side: int) -> None:
        self._plane, self.shape, self.zoom = plane, plane.shape, reference.zoom(plane)
        self._order = plane.channels.order(reference.channels)
        self._contrast = [plane.contrast[channel] for channel in self._order]
        self._windows = windows(self._contrast, reference.contrast)
        self.key = self._windows, self.zoom
        self.is_stained = is_stained(reference.contrast)
        # What the transformer sees depends on its windows, so a tile is a group of those that the whole plane has.
        window, joined = (_whole(length / max(0.5, *self.zoom)) for length in (min(side, WINDOW), side))
        self.overlap = min(_whole(OVERLAP / min(self.zoom)), _whole(window / 3))
        padded = [-(-size // COARSEST) * COARSEST for size in self.shape]
        self.tiles = tiles.cut(padded, window, self.overlap, COARSEST, joined)

    def read(self, tile: tiles.Tile) -> np.ndarray:
        return self._plane.read(tile)[self._order]

    def scaled(self, pixels: np.ndarray) -> np.ndarray:
        return rescale(pixels, self._windows, [channel.median for channel in self._contrast])


@dataclass(frozen=True, eq=False)
class PlaneTile:
    plane: ScaledPlane
    tile: tiles.Tile

    @cached_property
    def key(self) -> Hashable:
        return digest(self._raw), self.plane.key, self.shape

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.tile)

    @cached_property
    def pixels(self) -> Tensor:
        """At the supports' pixel size, mirrored at the plane's far edges to a whole number of coarse cells."""
        padding = [(0, size - own) for size, own in zip(self.shape, self._raw.shape[1:], strict=True)]
        pixels = torch.from_numpy(np.pad(self.plane.scaled(self._raw), [(0, 0), *padding], mode="symmetric"))
        return resized(pixels, _zoomed(self.shape, self.plane.zoom))

    @cached_property
    def _raw(self) -> np.ndarray:
        return self.plane.read(self.tile)


@dataclass(frozen=True, eq=False)
class PaintedTile(PlaneTile):
    """`paint` (H, W) holds `UNKNOWN`, 0 for background, or a class's position in the model, from 1."""

    paint: Tensor
    is_scribbled: bool


class TurnedTile(PaintedTile):
    """A support seen on its side, which the encoders describe a little differently."""

    @classmethod
    def of(cls, tile: PaintedTile) -> "TurnedTile":
        return cls(tile.plane, tile.tile, tile.paint.rot90(1, (-2, -1)), tile.is_scribbled)

    @cached_property
    def key(self) -> Hashable:
        return super().key, "turned"

    @cached_property
    def pixels(self) -> Tensor:
        return PlaneTile(self.plane, self.tile).pixels.rot90(1, (-2, -1))


class Support:
    """An example of a plane, with the key by which a model knows it again."""

    def __init__(self, example: Example) -> None:
        self.example, self.plane = example, Plane(example.image)
        # Supports are sorted by this, so it begins with what does not depend on how they are stored.
        facts = example.is_complete, example.contrast, example.channel_names, self.plane.pixel_size
        self.key = (
            digest(np.sign(example.labels).astype(np.int8)),
            digest(example.labels),
            digest(example.pixels),
            repr(facts),
        )

    def painted_tiles(self, reference: Reference, classes: tuple[int, ...], side: int) -> list[PaintedTile]:
        plane, labels, found = ScaledPlane(self.plane, reference, side), self.example.labels, []
        paint = np.full([span.stop for span in plane.tiles[-1]], UNKNOWN, np.int8)
        for position, value in enumerate((0, *classes)):
            paint[: labels.shape[0], : labels.shape[1]][labels == value] = position
        for tile in plane.tiles:
            own = torch.from_numpy(paint[tile])
            if (size := _zoomed(own.shape, plane.zoom)) != list(own.shape):
                own = F.interpolate(own[None, None].float(), size, mode="nearest-exact")[0, 0].to(torch.int8)
            if own.max() >= 0:
                found.append(PaintedTile(plane, tile, own, not self.example.is_complete))
        return found


def _whole(length: float) -> int:
    return max(1, round(length / COARSEST)) * COARSEST


def _zoomed(shape: Sequence[int], zoom: Sequence[float]) -> list[int]:
    return [_whole(size * factor) for size, factor in zip(shape, zoom, strict=True)]
