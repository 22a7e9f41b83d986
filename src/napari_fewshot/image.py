"""An array with named axes, seen as a series of planes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from napari_fewshot.errors import FewShotError
from napari_fewshot.geometry import Geometry
from napari_fewshot.pixel_size import PixelSize

PlaneIndex = tuple[int, ...]
Key = tuple[int | slice, ...]


@dataclass(frozen=True)
class Parts:
    """The `keys` that cut an array of labels into planes or stacks, each of which has these `axes`."""

    axes: str
    keys: list[Key]


@dataclass(frozen=True)
class Image:
    """`data` is anything that slices like a NumPy array; it is read a plane at a time.

    `axes` has a letter per axis: Y and X span a plane, C holds channels, and Z and T stack planes.
    With `has_alpha`, the last channel is transparency, which planes leave out. A volume may have a `geometry`.
    """

    data: Any
    axes: str
    has_alpha: bool = False
    geometry: Geometry | None = None
    pixel_size: PixelSize | None = None

    def __post_init__(self) -> None:
        shape = tuple(self.data.shape)
        if len(shape) < 2 or 0 in shape or np.dtype(self.data.dtype).kind not in "biuf":
            raise FewShotError(f"An image needs rows and columns of real numbers, not {self.data.dtype} {shape}.")
        if len(self.axes) != len(shape) or not set(self.axes) <= set("TZCYX"):
            raise FewShotError(f"The axes '{self.axes}' do not fit shape {shape}: give T, Z, C, Y or X for each.")
        if self.axes.count("Y") != 1 or self.axes.count("X") != 1 or self.axes.count("C") > 1:
            raise FewShotError(f"The axes '{self.axes}' need one Y, one X and at most one C.")

    @property
    def spatial_axes(self) -> str:
        """The axes of this image's labels: all but the channels."""
        return self.axes.replace("C", "")

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        return self._sizes("TZYX")

    @property
    def channels(self) -> int:
        return sum(self._sizes("C")) - self.has_alpha or 1

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return self._sizes("TZ")

    @property
    def calibration(self) -> PixelSize:
        """The pixel size that was given, or else that of the geometry."""
        if self.pixel_size is None and self.geometry is not None:
            sides = zip(self.spatial_axes, self.geometry.spacing.tolist(), strict=True)
            return PixelSize({axis: side for axis, side in sides if axis != "T"}, "mm")
        return self.pixel_size or PixelSize()

    @property
    def grid(self) -> Geometry:
        """Where the voxels of a single stack lie. Without a geometry they are cubes."""
        self._require_volume()
        return self.geometry or Geometry.of_spacing(self.spatial_shape, None, self.spatial_axes)

    def indices(self) -> Iterator[PlaneIndex]:
        """The position of every plane along the T and Z axes."""
        return np.ndindex(self.stack_shape)

    def key(self, index: PlaneIndex) -> Key:
        """What selects the plane at `index` from `data`."""
        position = iter(index)
        return tuple(next(position) if axis in "TZ" else slice(None) for axis in self.axes)

    def plane(self, index: PlaneIndex) -> np.ndarray:
        """The plane as (channels, rows, columns). Rows and columns keep their order in `data`."""
        return self._channels_first(np.asarray(self.data[self.key(index)]), [a for a in self.axes if a not in "TZ"])

    def parts(self, by_plane: bool) -> Parts:
        """Each plane or, unless `by_plane`, each stack along Z."""
        sizes = dict(zip(self.spatial_axes, self.spatial_shape, strict=True))
        kept = "YX" if by_plane or self.axes.count("Z") != 1 or sizes["Z"] < 2 else "ZYX"
        choices: list[Any] = [
            [slice(None)] if axis in kept else range(size)
            for axis, size in zip(self.spatial_axes, self.spatial_shape, strict=True)
        ]
        return Parts("".join(axis for axis in self.spatial_axes if axis in kept), list(product(*choices)))

    def part(self, key: Key) -> np.ndarray:
        """The pixels under one of `parts`, as (channels, ...)."""
        position = iter(key)
        own = tuple(slice(None) if axis == "C" else next(position) for axis in self.axes)
        axes = [axis for axis, at in zip(self.axes, own, strict=True) if isinstance(at, slice)]
        return self._channels_first(np.asarray(self.data[own]), axes)

    def volume(self) -> np.ndarray:
        """All of a single stack, as (channels, ...) with the other axes in their order in `data`."""
        self._require_volume()
        return self._channels_first(np.asarray(self.data), self.axes)

    def with_spacing(self, spacing: Sequence[float]) -> "Image":
        """The same plane or stack with pixels of this size in millimetres. A scan keeps the size in its file."""
        axes = self.spatial_axes
        if self.geometry is not None:
            return self
        if len(axes) == 3:
            return replace(self, geometry=Geometry.of_spacing(self.spatial_shape, spacing, axes), pixel_size=None)
        size = PixelSize.of({axis: (float(side), "mm") for axis, side in zip(axes, spacing, strict=False)})
        if len(axes) != 2 or len(spacing) != 2 or not size.sides:
            raise FewShotError(
                f"A spacing is a positive number for each axis of a plane or of one stack of slices, but the image "
                f"has the axes {self.axes} and the spacing is {tuple(spacing)}."
            )
        return replace(self, pixel_size=size)

    def _require_volume(self) -> None:
        if len(self.spatial_shape) != 3 or min(self.spatial_shape) < 2:
            raise FewShotError(
                f"Volume mode needs one stack of slices, but the image has the axes {self.spatial_axes} "
                f"{self.spatial_shape}: use planes mode, or take one volume at a time."
            )

    def _channels_first(self, data: np.ndarray, axes: Sequence[str]) -> np.ndarray:
        channels = np.moveaxis(data, axes.index("C"), 0) if "C" in axes else data[None]
        return channels[:-1] if self.has_alpha else channels

    def _sizes(self, letters: str) -> tuple[int, ...]:
        return tuple(size for axis, size in zip(self.axes, self.data.shape, strict=True) if axis in letters)


def guess_axes(shape: tuple[int, ...], colour: bool | None = None) -> str:
    """Rows and columns come last, before the channels of a `colour` image: by default, up to 4 on the last axis."""
    if colour is None:
        colour = len(shape) > 2 and shape[-1] <= 4
    stacked = max(0, len(shape) - 2 - colour)
    return ("T" * stacked + "Z")[1:] + "YX" + "C" * colour
