"""Putting images into the viewer with their axes, pixel size and place."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from napari import layers

from napari_fewshot.gui.scans import as_layer
from napari_fewshot.gui.source import CONTRAST, NAMES, as_dask
from napari_fewshot.image import Image
from napari_fewshot.io import read_image
from napari_fewshot.io.names import VENDORS, ZARR, split_name
from napari_fewshot.labels import Mask

_CHUNK = 2048


def image_layers(name: str, image: Image, is_series: bool = False) -> list[layers.Image]:
    """One layer or, for a scan, which is turned upright, one for each channel."""
    if image.geometry and image.geometry.is_scan:
        scans = (as_layer(name, Mask(channel, image.geometry), False, is_series) for channel in image.volume())
        return [layers.Image(data, **options) for data, options, _ in scans]
    rgb = image.axes.endswith("C") and image.channels == 3
    axes, size = image.axes[: len(image.axes) - rgb], image.calibration
    sides = size.sides
    if image.geometry and not size.in_millimetres(image.spatial_axes):
        sides = dict(zip(image.spatial_axes, image.geometry.spacing, strict=True))
    scale = [sides.get(axis, 1) for axis in axes]
    units = [size.unit if axis in size.sides and size.millimetres else "pixel" for axis in axes]
    options: dict[str, Any] = {"metadata": {NAMES: image.channel_names, CONTRAST: image.outer_contrast}}
    data = image.data
    if not isinstance(data, np.ndarray):
        data, contrast = _levels(image), image.contrast(next(image.indices()))
        data, low = data if len(data) > 1 else data[0], min(own.low for own in contrast)
        options["contrast_limits"] = low, max(np.nextafter(low, np.inf), *(own.high for own in contrast))
    return [
        layers.Image(data, name=name, rgb=rgb, axis_labels=tuple(axes.lower()), scale=scale, units=units, **options)
    ]


def _levels(image: Image) -> list[Any]:
    """napari would read all of a large plane that has no coarser levels."""
    levels = [as_dask(own, image.axes, _CHUNK) for own in (image.data, *image.levels)]
    while image.is_large and max(Image(levels[-1], image.axes).plane_shape) > _CHUNK:
        levels.append(levels[-1][tuple(slice(None, None, 4 if axis in "YX" else 1) for axis in image.axes)])
    return levels if image.is_large else levels[:1]


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """For the formats that napari cannot open itself."""
    return _read if isinstance(path, str) and split_name(Path(path))[1] in ZARR + VENDORS else None


def _read(path: str) -> list[Any]:
    return [layer.as_layer_data_tuple() for layer in image_layers(split_name(Path(path))[0], read_image(Path(path)))]
