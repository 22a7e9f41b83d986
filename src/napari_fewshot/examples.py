"""A support as plain arrays: what a model learns from, and what a project file stores."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from napari_fewshot.contrast import Contrast
from napari_fewshot.geometry import Geometry
from napari_fewshot.image import Image, PlaneIndex
from napari_fewshot.labels import UNKNOWN, Mask, classes_among, fit_to_image, label_values, painted_slices
from napari_fewshot.pixel_size import PixelSize
from napari_fewshot.windows import blocks

_PART, _MOST_PARTS = 1024, 12  # of a large plane


@dataclass(frozen=True, eq=False)
class Example:
    """The `pixels` (C, ...) of the plane at `index` of the support `name`, or of a volume on its `geometry`.

    A label is `UNKNOWN`, 0 for background, or a class's id. `objects` may give each object an id of its own.
    `is_complete` says that the user labelled every pixel, even if some labels are withheld for a test.
    If it is cut from a large plane, `contrast` is that plane's.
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
    channel_names: tuple[str, ...] = ()
    contrast: tuple[Contrast, ...] = ()

    @property
    def mode(self) -> str:
        return "planes" if self.geometry is None else "volume"

    @cached_property
    def values(self) -> list[int]:
        return label_values(self.labels[self.labels != UNKNOWN])

    @property
    def image(self) -> Image:
        axes, contrast = (
            "CYX" if self.geometry is None else "CZYX",
            (lambda _: self.contrast) if self.contrast else None,
        )
        return Image(
            self.pixels, axes, False, self.geometry, self.pixel_size, self.channel_names, outer_contrast=contrast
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
        is_cut = not geometry and image.is_large
        contrast = tuple(image.contrast(index)) if is_cut or (image.outer_contrast and not geometry) else ()
        for part in _painted_parts(mask, marked) if is_cut else [(slice(None), slice(None))]:
            pixels = _storable(image.volume() if geometry else image.plane(index, (part[0], part[1])))
            painted, numbered = _painted(mask[part], marked[part], mode), None if ids is None else _numbered(ids[part])
            facts = index, geometry, image.calibration, numbered, True, image.channel_names, contrast
            examples.append(Example(name, pixels, painted, bool(marked[part].all()), *facts))
    return examples


def _painted(mask: np.ndarray, marked: np.ndarray, mode: str) -> np.ndarray:
    values = label_values(mask[marked])
    classes_among(set(values), mode)
    painted = np.full(mask.shape, UNKNOWN, np.min_scalar_type(-1 - values[-1]))
    painted[marked] = mask[marked]
    return painted


def _numbered(ids: np.ndarray) -> np.ndarray | None:
    numbers = [number for number in label_values(ids) if number]
    return ids.astype(np.min_scalar_type(numbers[-1])) if len(numbers) > 1 else None


def _painted_parts(mask: np.ndarray, marked: np.ndarray) -> list[tuple[slice, ...]]:
    """Some blocks of a large plane: for each label in turn, the one that has most of it."""
    counts: dict[int, list[tuple[int, int]]] = {}
    parts = [part for part in blocks(mask.shape, _PART) if marked[part].any()]
    for number, part in enumerate(parts):
        for value, count in zip(*np.unique(mask[part][marked[part]], return_counts=True), strict=True):
            counts.setdefault(value, []).append((-count, number))
    # A complete mask has background around its objects, so empty blocks teach little.
    ranked = [sorted(own)[: 1 if value == 0 and marked.all() else None] for value, own in counts.items()]
    turns = sorted((turn, number) for own in ranked for turn, (_, number) in enumerate(own))
    return [parts[number] for number in list(dict.fromkeys(n for _, n in turns))[: max(_MOST_PARTS, len(counts))]]


def _storable(pixels: np.ndarray) -> np.ndarray:
    """A copy in a type that a project file gives back unchanged."""
    return pixels.astype(np.float64 if pixels.itemsize > 8 else pixels.dtype.newbyteorder("="), order="C")
