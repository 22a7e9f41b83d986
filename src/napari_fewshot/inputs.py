"""Turning what a caller passes, a path or an array, into images, masks and supports."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_fewshot.errors import MaskWarning
from napari_fewshot.examples import Example, examples_in
from napari_fewshot.image import Image, guess_axes
from napari_fewshot.io import read_image, read_labels
from napari_fewshot.labels import ClassStyle, Mask, fit_to_image
from napari_fewshot.masks import check_mask_size, from_colours, numbers_objects, without_strays

# A path, or anything that slices like a NumPy array.
Source = Any

_OPAQUE = (1, 255, 65535)
_AS_OBJECTS = (
    "The labels look like an id for each object, so all count as class 1: to keep them as classes, give "
    "--no-one-class or one_class=False."
)


def as_image(source: Source, axes: str | None = None, spacing: Sequence[float] | None = None) -> Image:
    axes = axes.upper() if axes else None
    if isinstance(source, str | PathLike):
        source = read_image(Path(source), axes)
    elif not isinstance(source, Image):
        data = source if hasattr(source, "shape") else np.asarray(source)
        source = Image(data, axes or guess_axes(data.shape))
        if source.axes.endswith("C") and source.channels == 4:
            last = source.sample(next(source.indices()))[-1]
            source = replace(source, has_alpha=any((last == value).all() for value in _OPAQUE))
    return source if spacing is None else source.with_spacing(spacing)


def as_mask(source: Source, image: Image | None = None) -> Mask:
    """An array with the shape of its `image` and a last axis of three or four more is in colour."""
    if isinstance(source, str | PathLike):
        return read_labels(Path(source))
    if isinstance(source, Mask):
        return source
    check_mask_size(np.shape(source))
    data = np.asarray(source)
    if image and data.shape in ((*image.spatial_shape, 3), (*image.spatial_shape, 4)) and data.dtype == np.uint8:
        return from_colours(data, data.shape[-1] == 4)
    return Mask(data)


def as_examples(
    name: str,
    mode: str,
    image: Image,
    labels: Source,
    known: Source | None,
    objects: Source | None,
    one_class: bool | None,
    scribbles: bool,
) -> tuple[list[Example], dict[int, ClassStyle]]:
    """A support as `Segmenter.add_support` takes it, and its classes' names and colours."""
    given = as_mask(labels, image)
    marks, ids = (None if source is None else as_mask(source) for source in (known, objects))
    fitted = fit_to_image(given, image)
    data, styles = without_strays(fitted.data), given.classes
    if scribbles:
        data, marks = np.where(data == 1, 0, data), Mask(data != 0)
    if one_class is None and ids is None and not (image.geometry and image.geometry.is_scan):
        marked = data if marks is None else data * (fit_to_image(marks, image, "known pixels").data != 0)
        is_complete = marks is None or int(np.count_nonzero(marks.data)) >= math.prod(image.plane_shape)
        is_named = any(style.name != style.colour for style in styles.values())
        if one_class := is_complete and not is_named and numbers_objects(replace(fitted, data=marked), mode):
            warnings.warn(_AS_OBJECTS, MaskWarning, stacklevel=3)
    if one_class:
        data, ids, styles = data > 0, ids or Mask(data), {}
    return examples_in(name, mode, image, Mask(data), marks, ids), styles
