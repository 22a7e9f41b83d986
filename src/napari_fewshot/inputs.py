"""Turning what a caller passes, a path or an array, into images and masks."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_fewshot.image import Image, guess_axes
from napari_fewshot.io import read_image, read_labels
from napari_fewshot.labels import Mask

# A path, or anything that slices like a NumPy array.
Source = Any


def as_image(source: Source, axes: str | None = None, spacing: Sequence[float] | None = None) -> Image:
    axes = axes.upper() if axes else None
    if isinstance(source, str | PathLike):
        source = read_image(Path(source), axes)
    elif not isinstance(source, Image):
        data = source if hasattr(source, "shape") else np.asarray(source)
        source = Image(data, axes or guess_axes(data.shape))
    return source if spacing is None else source.with_spacing(spacing)


def as_mask(source: Source) -> Mask:
    if isinstance(source, str | PathLike):
        return read_labels(Path(source))
    return source if isinstance(source, Mask) else Mask(np.asarray(source))
