"""A support as plain arrays: what a model learns from, and what a project file stores."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from napari_fewshot.geometry import Geometry
from napari_fewshot.image import Image, PlaneIndex
from napari_fewshot.labels import UNKNOWN, Mask, classes_among, fit_to_image, label_values, painted_slices
from napari_fewshot.pixel_size import PixelSize


@dataclass(frozen=True, eq=False)
class Example:
    """The `pixels` (C, ...) of the plane at `index` of the support `name`, or of a volume on its `geometry`.

    A label is `UNKNOWN`, 0 for background, or a class's id. `objects` may give each object an id of its own.
    `is_complete` says that the user labelled every pixel, even if some labels are withheld for a test.
    """

    name: str
    pixels: np.ndarray
    labels: np.ndarray
    is_complete: bool
    index: PlaneIndex = ()
    geometry: Geometry | None = None
    pixel_size: PixelSize = field(default_factory=PixelSize)
    objects: np.ndarray | None = None
    enabled: bool = True

    @property
    def mode(self) -> str:
        return "planes" if self.geometry is None else "volume"

    @cached_property
    def values(self) -> list[int]:
        return label_values(self.labels[self.labels != UNKNOWN])

    @property
    def image(self) -> Image:
        return Image(
            self.pixels, "CYX" if self.geometry is None else "CZYX", geometry=self.geometry, pixel_size=self.pixel_size
        )

    @property
    def title(self) -> str:
        return f"{self.name} (plane {', '.join(map(str, self.index))})" if self.index else self.name


def examples_in(
    name: str, mode: str, image: Image, labels: Mask, known: Mask | None = None, objects: Mask | None = None
) -> list[Example]:
    """Copy each painted plane of `image`, or its volume if that is painted."""
    given = {"labels": labels, "known pixels": known, "objects": objects}
    layers = [fit_to_image(own, image, what) if own else None for what, own in given.items()]
    geometry, examples = image.grid if mode == "volume" else None, []
    for index in [()] if geometry else image.indices():
        mask, marks, ids = ((layer.data if geometry else layer.plane(index)[0]) if layer else None for layer in layers)
        assert mask is not None
        if marks is None:
            marks = painted_slices(mask) if geometry else np.asarray(mask.any() or not index)
        marked = np.broadcast_to(True if marks is None else marks != 0, mask.shape)
        if not marked.any():
            continue
        values = label_values(mask[marked])
        classes_among(set(values), mode)
        painted = np.full(mask.shape, UNKNOWN, np.min_scalar_type(-1 - values[-1]))
        painted[marked] = mask[marked]
        numbers = [] if ids is None else [number for number in label_values(ids) if number]
        ids = ids.astype(np.min_scalar_type(numbers[-1])) if ids is not None and len(numbers) > 1 else None
        pixels = _storable(image.volume() if geometry else image.plane(index))
        examples.append(Example(name, pixels, painted, bool(marked.all()), index, geometry, image.calibration, ids))
    return examples


def _storable(pixels: np.ndarray) -> np.ndarray:
    """A copy in a type that a project file gives back unchanged."""
    return pixels.astype(np.float64 if pixels.itemsize > 8 else pixels.dtype.newbyteorder("="), order="C")
