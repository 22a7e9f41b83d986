"""An array with named axes, seen as a series of planes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from napari_fewshot.contrast import Contrast
from napari_fewshot.errors import FewShotError, reason
from napari_fewshot.geometry import Geometry
from napari_fewshot.pixel_size import PixelSize

PlaneIndex = tuple[int, ...]
Key = tuple[int | slice, ...]
Window = tuple[slice, slice]

LARGE_PLANE = 4096**2  # a plane of more pixels is never read whole
MAX_PIXELS, MAX_VOXELS = 2**40, 2**29  # of any image, and of a volume, which is read whole
_ALL = slice(None), slice(None)
_PATCHES, _PATCH = 8, 256  # along each side of a large plane, from which its contrast is taken


@dataclass(frozen=True)
class Parts:
    """The `keys` that cut an array of labels into planes or stacks, each of which has these `axes`."""

    axes: str
    keys: list[Key]


@dataclass(frozen=True)
class Image:
    """`data` is anything that slices like a NumPy array; it is read a plane, or a window, at a time.

    `axes` has a letter per axis: Y and X span a plane, C holds channels, and Z and T stack planes.
    With `has_alpha`, the last channel is transparency, which planes leave out. A volume may have a `geometry`.
    `dialect` names the metadata of its file, and `levels` are its coarser copies. If it is cut from a larger image,
    `outer_contrast` gives that image's contrast for each plane.
    """

    data: Any
    axes: str
    has_alpha: bool = False
    geometry: Geometry | None = None
    pixel_size: PixelSize | None = None
    channel_names: tuple[str, ...] = ()
    dialect: str = ""
    levels: tuple[Any, ...] = ()
    outer_contrast: Callable[[PlaneIndex], Sequence[Contrast]] | None = None

    def __post_init__(self) -> None:
        shape = tuple(self.data.shape)
        if len(shape) < 2 or 0 in shape or np.dtype(self.data.dtype).kind not in "biuf":
            raise FewShotError(f"An image needs rows and columns of real numbers, not {self.data.dtype} {shape}.")
        if len(self.axes) != len(shape) or not set(self.axes) <= set("TZCYX"):
            raise FewShotError(f"The axes '{self.axes}' do not fit shape {shape}: give T, Z, C, Y or X for each.")
        if self.axes.count("Y") != 1 or self.axes.count("X") != 1 or self.axes.count("C") > 1:
            raise FewShotError(f"The axes '{self.axes}' need one Y, one X and at most one C.")
        if math.prod(shape) > MAX_PIXELS:
            raise FewShotError(f"The image has the shape {shape}, and the limit is {MAX_PIXELS:,} pixels.")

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
    def plane_shape(self) -> tuple[int, int]:
        return self._sizes("Y")[0], self._sizes("X")[0]

    @property
    def is_large(self) -> bool:
        return math.prod(self.plane_shape) > LARGE_PLANE

    @property
    def calibration(self) -> PixelSize:
        """The pixel size that was given, or else that of the geometry."""
        if self.pixel_size is None and self.geometry is not None:
            sides = zip(self.spatial_axes, self.geometry.spacing.tolist(), strict=True)
            return PixelSize({axis: side for axis, side in sides if axis != "T"}, "mm")
        return self.pixel_size or PixelSize()

    @property
    def grid(self) -> Geometry:
        """Where the voxels of a single stack lie. Without a geometry or a pixel size they are cubes."""
        self._require_volume()
        axes = self.spatial_axes
        return self.geometry or Geometry.of_spacing(self.spatial_shape, self.calibration.in_millimetres(axes), axes)

    def indices(self) -> Iterator[PlaneIndex]:
        """The position of every plane along the T and Z axes."""
        return np.ndindex(self.stack_shape)

    def key(self, index: PlaneIndex, window: Window = _ALL) -> Key:
        """What selects the plane at `index` from `data`, or a `window` along its Y and X."""
        position, spans = iter(index), {"Y": window[0], "X": window[1], "C": slice(None)}
        return tuple(next(position) if axis in "TZ" else spans[axis] for axis in self.axes)

    def plane(self, index: PlaneIndex, window: Window = _ALL) -> np.ndarray:
        """The plane, or a window, as (channels, Y, X). It is a view if `data` is in memory."""
        pixels = self._channels_first(self._read(self.key(index, window)), [a for a in self.axes if a not in "TZ"])
        return self.as_stored(pixels)

    def as_stored(self, plane: np.ndarray) -> np.ndarray:
        """Turn (..., Y, X) to the order of these two in `data`, or back."""
        return plane.swapaxes(-1, -2) if self.axes.index("X") < self.axes.index("Y") else plane

    def sample(self, index: PlaneIndex) -> np.ndarray:
        """The plane or, of a large one, evenly spread patches side by side."""
        if not self.is_large:
            return self.plane(index)
        starts = (np.linspace(0, max(0, size - _PATCH), _PATCHES, dtype=int).tolist() for size in self.plane_shape)
        rows, columns = ([slice(start, start + _PATCH) for start in own] for own in starts)
        return np.block([[self.plane(index, (y, x)) for x in columns] for y in rows])

    def contrast(self, index: PlaneIndex, sample: np.ndarray | None = None) -> list[Contrast]:
        """Each channel's, for the whole plane."""
        if self.outer_contrast:
            return list(self.outer_contrast(index))
        return [Contrast.of(channel) for channel in (self.sample(index) if sample is None else sample)]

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
        return self._channels_first(self._read(own), axes)

    def volume(self) -> np.ndarray:
        """All of a single stack, as (channels, ...) with the other axes in their order in `data`."""
        self._require_volume()
        return self._channels_first(self._read((slice(None),) * len(self.axes)), self.axes)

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
        if math.prod(self.spatial_shape) > MAX_VOXELS:
            raise FewShotError(f"The stack has over {MAX_VOXELS:,} voxels, the limit of volume mode: use planes mode.")

    def _read(self, key: Key) -> np.ndarray:
        try:
            return np.asarray(self.data[key])
        except FewShotError:
            raise
        except Exception as error:  # a lazy array is decoded only now
            raise FewShotError(f"The image could not be read: {reason(error)}.") from error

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
