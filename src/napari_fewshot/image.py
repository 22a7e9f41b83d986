"""An array with named axes, seen as a series of planes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_fewshot.errors import FewShotError

PlaneIndex = tuple[int, ...]


@dataclass(frozen=True)
class Image:
    """`data` is anything that slices like a NumPy array; it is read a plane at a time.

    `axes` has a letter per axis: Y and X span a plane, C holds channels, and Z and T stack planes.
    With `has_alpha`, the last channel is transparency, which planes leave out.
    """

    data: Any
    axes: str
    has_alpha: bool = False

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
    def stack_shape(self) -> tuple[int, ...]:
        return self._sizes("TZ")

    def indices(self) -> Iterator[PlaneIndex]:
        """The position of every plane along the T and Z axes."""
        return np.ndindex(self.stack_shape)

    def key(self, index: PlaneIndex) -> tuple[int | slice, ...]:
        """What selects the plane at `index` from `data`."""
        position = iter(index)
        return tuple(next(position) if axis in "TZ" else slice(None) for axis in self.axes)

    def plane(self, index: PlaneIndex) -> np.ndarray:
        """The plane as (channels, rows, columns). Rows and columns keep their order in `data`."""
        plane = np.asarray(self.data[self.key(index)])
        kept = [axis for axis in self.axes if axis not in "TZ"]
        channels = np.moveaxis(plane, kept.index("C"), 0) if "C" in kept else plane[None]
        return channels[:-1] if self.has_alpha else channels

    def _sizes(self, letters: str) -> tuple[int, ...]:
        return tuple(size for axis, size in zip(self.axes, self.data.shape, strict=True) if axis in letters)


def guess_axes(shape: tuple[int, ...], colour: bool | None = None) -> str:
    """Rows and columns come last, before the channels of a `colour` image: by default, up to 4 on the last axis."""
    if colour is None:
        colour = len(shape) > 2 and shape[-1] <= 4
    stacked = max(0, len(shape) - 2 - colour)
    return ("T" * stacked + "Z")[1:] + "YX" + "C" * colour
