"""The image layers that are being segmented, and how layers derived from them are laid out."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from napari import Viewer, layers

from napari_fewshot.errors import FewShotError
from napari_fewshot.geometry import Geometry
from napari_fewshot.gui.scans import PLACEMENT, Placement, placement_of
from napari_fewshot.image import Image, PlaneIndex, guess_axes
from napari_fewshot.io import tiff
from napari_fewshot.io.guards import reading
from napari_fewshot.io.names import TIFF, split_name
from napari_fewshot.pixel_size import PixelSize

GEOMETRY = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")
# Under these keys, a layer's metadata may have its channels' names, and the contrast of the image that it is cut from.
NAMES, CONTRAST = "channel names", "outer contrast"
_MOST_PIXELS, _MOST_OF_A_PLANE = 2**31, 8192**2
_AXIS_NAMES = {"t": "T", "time": "T", "z": "Z", "c": "C", "ch": "C", "channel": "C", "y": "Y", "x": "X"}


def as_dask(data: Any, axes: str, side: int) -> Any:
    """In chunks of one plane and at most `side` pixels a side, unless it is a dask array already."""
    chunks = [side if axis in "YX" else -1 if axis == "C" else 1 for axis in axes]
    return data if isinstance(data, da.Array) else da.from_array(data, chunks, False, fancy=False)


def full_resolution(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


@dataclass(frozen=True, eq=False)
class Pixels:
    """Images that together give a plane its channels. A worker holds these, and never a layer."""

    images: tuple[Image, ...]
    spacing: tuple[object, ...] = ()

    def plane(self, index: PlaneIndex) -> Image:
        first, pixels = self.images[0], np.concatenate([image.plane(index) for image in self.images])
        sides, unit = first.calibration.along("YX")
        plane = Image(pixels, "CYX", False, None, PixelSize(dict(zip("YX", sides, strict=True)), unit), self._names)
        if first.outer_contrast is None:
            return plane
        return replace(plane, outer_contrast=lambda _: [own for image in self.images for own in image.contrast(index)])

    def whole(self) -> Image:
        first = self.images[0]
        data = np.concatenate([image.part((slice(None),) * len(first.spatial_axes)) for image in self.images])
        return Image(data, "C" + first.spatial_axes, False, first.geometry, first.pixel_size, self._names)

    def unread(self) -> Image:
        """Like `whole`, for what is too large to read."""
        if len(self.images) == 1:
            return self.images[0]
        arrays = [(da.asarray(own.data), own) for own in self.images]
        arrays = [
            (da.moveaxis(data, own.axes.index("C"), 0) if "C" in own.axes else data[None], own) for data, own in arrays
        ]
        data = da.concatenate([data[: own.channels] for data, own in arrays])
        return Image(data, "C" + self.images[0].spatial_axes, pixel_size=self.images[0].pixel_size)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.images[0].channel_names if len(self.images) == 1 else ()


class Source:
    """An image `layer`, other layers as further `channels`, and a letter for each of the layer's dimensions."""

    def __init__(self, layer: layers.Image) -> None:
        self.layer = layer
        self.channels: list[layers.Image] = []
        self._file = _header(layer)
        self.axes = self.guess_axes()
        self._pixels = Pixels(())
        self.contrasts: dict[object, Any] = {}  # those of its planes, which its windows share

    @property
    def whole(self) -> "Source":
        """The image whose axes and channels the user chooses: this one, unless it is a window on another."""
        return self

    @property
    def is_slide(self) -> bool:
        """Whether it is too large for paint and results of its own size."""
        is_small = isinstance(self.layer.data, np.ndarray) and math.prod(self.grid.plane_shape) <= _MOST_OF_A_PLANE
        return math.prod(self.shape) > _MOST_PIXELS or (self.grid.is_large and not is_small)

    @property
    def placement(self) -> Placement | None:
        """Where the image lies in the world, if it is a scan."""
        return placement_of(self.layer.metadata, self.shape) if "C" not in self.axes else None

    @property
    def pixel_size(self) -> PixelSize:
        """Without units of length, only the pixels' proportions are known."""
        rows = zip(self.axes, self.layer.scale, self.layer.units, strict=True)
        lengths = {axis: (abs(float(scale)), f"{unit:~}") for axis, scale, unit in rows if axis in "ZYX"}
        size, least = PixelSize.of(lengths), min(side for side, _ in lengths.values())
        if not size.sides and self._file and self._file.calibration.sides and (self.layer.scale == 1).all():
            return self._file.calibration
        return size if size.sides else PixelSize({axis: side / least for axis, (side, _) in lengths.items()})

    @property
    def shape(self) -> tuple[int, ...]:
        """The layer's dimensions, which leave out the colours of an RGB layer."""
        return tuple(full_resolution(self.layer).shape[: self.layer.ndim])

    @property
    def grid(self) -> Image:
        """The axes and sizes alone. This raises if the axes make no sense."""
        if self.layer.rgb and "C" in self.axes:
            raise FewShotError("An RGB image has its channels already, so no other axis can be C.")
        return Image(np.broadcast_to(False, self.shape), self.axes)

    def guess_axes(self) -> str:
        named = "".join(_AXIS_NAMES.get(str(label).lower(), "?") for label in self.layer.axis_labels)
        usable = "?" not in named and len(set(named)) == len(named) and {"X", "Y"} <= set(named)
        if (
            self._file
            and not usable
            and len(stored := self._file.axes[: len(self._file.axes) - self.layer.rgb]) == self.layer.ndim
        ):
            return stored
        return named if usable else guess_axes(self.shape, colour=False if self.layer.rgb else None)

    def pixels(self) -> Pixels:
        """The same object for as long as the layers' data, axes and spacing stay the same."""
        images, geometry, grid = [], None, self.grid
        size = self.pixel_size
        spacing = tuple(abs(scale) for axis, scale in zip(self.axes, self.layer.scale, strict=True) if axis != "C")
        if len(spacing) == 3:
            spacing = size.in_millimetres(grid.spatial_axes) or spacing
            geometry = (
                self.placement.shown
                if self.placement
                else Geometry.of_spacing(grid.spatial_shape, spacing, grid.spatial_axes)
            )
        for layer in (self.layer, *self.channels):
            data = full_resolution(layer)
            if tuple(data.shape[: layer.ndim]) != self.shape or (layer.rgb and "C" in self.axes):
                raise FewShotError(f"'{layer.name}' has shape {data.shape}, so it is no channel of {self.shape}.")
            image = Image(data, grid.axes + "C" * layer.rgb, layer.rgb and data.shape[-1] == 4, geometry, size)
            names = layer.metadata.get(NAMES, self._file.channel_names if self._file else ())
            names = names if len(names) == image.channels else ()
            images.append(replace(image, channel_names=names, outer_contrast=layer.metadata.get(CONTRAST)))
        now, before = ([(id(image.data), image.axes) for image in own] for own in (images, self._pixels.images))
        if (now, (spacing, size)) != (before, self._pixels.spacing):
            self._pixels = Pixels(tuple(images), (spacing, size))
        return self._pixels

    def holds(self, pixels: Pixels) -> bool:
        """Whether `pixels` are still this source's."""
        try:
            return self.pixels() is pixels
        except FewShotError:
            return False

    def blank(self, dtype: Any) -> Image:
        """Zeros in the layer's shape. All positions along a channel axis share their memory."""
        zeros = np.zeros([1 if axis == "C" else size for axis, size in zip(self.axes, self.shape, strict=True)], dtype)
        if "C" not in self.axes:
            return Image(zeros, self.axes)
        strides = [0 if axis == "C" else stride for axis, stride in zip(self.axes, zeros.strides, strict=True)]
        return Image(np.lib.stride_tricks.as_strided(zeros, self.shape, strides), self.axes)

    def spread(self, labels: np.ndarray) -> np.ndarray:
        """A copy of `labels`, which have no channel axis, in the layer's shape."""
        data = self.blank(labels.dtype).data
        self.gather(data)[...] = labels
        return data

    def gather(self, data: Any) -> Any:
        """A view of an array in the layer's shape, without its channel axis."""
        return data[tuple(0 if axis == "C" else slice(None) for axis in self.axes)]

    def geometry(self) -> dict[str, Any]:
        return {name: getattr(self.layer, name) for name in GEOMETRY} | {"affine": self.layer.affine.affine_matrix}

    def place(self, layer: layers.Layer) -> None:
        """Move a derived layer to where the image is."""
        for name, value in self.geometry().items():
            current = layer.affine.affine_matrix if name == "affine" else getattr(layer, name)
            if layer.ndim == self.layer.ndim and not np.array_equal(current, value):
                setattr(layer, name, value)
        if self.placement:
            layer.metadata[PLACEMENT] = self.placement

    def in_view(self, viewer: Viewer) -> PlaneIndex:
        position = np.clip(np.round(self.layer.world_to_data(viewer.dims.point)), 0, np.array(self.shape) - 1)
        return tuple(int(at) for axis, at in zip(self.axes, position, strict=True) if axis in "TZ")

    def from_view(self, viewer: Viewer) -> list[PlaneIndex]:
        """All planes, outwards from the one in view."""
        here = self.in_view(viewer)
        return sorted(self.grid.indices(), key=lambda index: [abs(a - b) for a, b in zip(index, here, strict=True)])

    def after(self, last: PlaneIndex, index: PlaneIndex) -> PlaneIndex | None:
        """The plane that comes next on the way from `last` to `index`, if any."""
        if len(last) != len(index) or last == index:
            return None
        following = np.add(index, np.sign(np.subtract(index, last)))
        return tuple(following.tolist()) if ((following >= 0) & (following < self.grid.stack_shape)).all() else None

    def is_face_on(self, viewer: Viewer) -> bool:
        """Whether the viewer shows the plane of Y and X, in which strokes belong."""
        return set(viewer.dims.displayed) == set(self._plane_dimensions(viewer))

    def turn_face_on(self, viewer: Viewer) -> None:
        if not self.is_face_on(viewer):
            plane = self._plane_dimensions(viewer)
            viewer.dims.ndisplay = 2
            viewer.dims.order = (*(d for d in range(viewer.dims.ndim) if d not in plane), *plane)

    def go_to(self, viewer: Viewer, index: PlaneIndex) -> None:
        here = self.layer.world_to_data(viewer.dims.point)
        there = [now if isinstance(at, slice) else at for at, now in zip(self.grid.key(index), here, strict=True)]
        viewer.dims.set_point(range(viewer.dims.ndim - len(there), viewer.dims.ndim), self.layer.data_to_world(there))

    def bring_into_view(self, viewer: Viewer) -> None:
        """Show the middle slice, filling the canvas."""
        self.go_to(viewer, tuple(size // 2 for size in self.grid.stack_shape))
        look_at(viewer, self.layer, 0.9)

    def describe(self, index: PlaneIndex) -> str:
        stacked = [axis for axis in self.axes if axis in "TZ"]
        return "".join(f"{axis.lower()} {at} · " for axis, at in zip(stacked, index, strict=False)) + self.layer.name

    def _plane_dimensions(self, viewer: Viewer) -> list[int]:
        return [viewer.dims.ndim - len(self.axes) + i for i, axis in enumerate(self.axes) if axis in "YX"]


def _header(layer: layers.Image) -> Image | None:
    """napari's own reader drops a TIFF's axes, pixel size and channel names."""
    if (path := layer.source.path) and split_name(path := Path(path))[1] in TIFF:
        with suppress(FewShotError), reading(path):
            stored = tiff.read(path, lazy=True).image(path, None)
            return stored if stored.data.shape == full_resolution(layer).shape else None
    return None


def look_at(viewer: Viewer, layer: layers.Layer, share: float) -> None:
    """Centre `layer`, and let it fill that `share` of the canvas."""
    low, high = layer.extent.world[:, np.array(viewer.dims.displayed[-2:]) - viewer.dims.ndim]
    viewer.scene.camera.center = tuple((low + high) / 2)
    viewer.scene.camera.zoom = share * min(np.array(viewer.canvas.size) / np.maximum(high - low, 1e-9))


def part_of(array: Image, index: PlaneIndex) -> np.ndarray:
    """A writable view into an array made by `Source.blank`: of one plane or, for no `index`, of the whole stack."""
    return (array.plane(index) if len(index) == len(array.stack_shape) else array.volume())[0]
