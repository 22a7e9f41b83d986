"""Reading and writing files, each by the module for its format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_fewshot.image import Image
from napari_fewshot.io import medical, pictures
from napari_fewshot.io.names import MEDICAL, is_medical, split_name
from napari_fewshot.labels import Mask


def read_image(path: Path, axes: str | None = None) -> Image:
    """Read a picture with the given `axes` or else the file's, or a scan with its geometry."""
    if not is_medical(path):
        return pictures.read_image(path, axes)
    scan = medical.read(path)
    return Image(scan.data, "ZYX", geometry=scan.geometry)


def read_labels(path: Path) -> Mask:
    return medical.read(path) if is_medical(path) else pictures.read_labels(path)


def write(path: Path, values: Mask, axes: str, source: Image | None = None, channels: Sequence[str] = ()) -> None:
    """Write labels, or any other map, whole or not at all, with the pixel size of their `source`."""
    if split_name(path)[1] in MEDICAL:
        is_sized = source and source.calibration.in_millimetres("ZYX") and sorted(source.spatial_axes) == [*"XYZ"]
        grid = values.geometry or (source.grid if source and is_sized else None)
        medical.write(path, Mask(np.asarray(values.data), grid, values.classes), axes)
    else:
        size, dialect = (source.calibration, source.dialect) if source else (None, "")
        pictures.write(path, Image(values.data, axes, pixel_size=size, channel_names=tuple(channels), dialect=dialect))
