"""napari's reader and writer for medical files.

napari does not reslice an oblique layer, and strokes on one land on other slices. So a scan is shown upright on its
own voxel grid, with its spacing only, and its place in the world travels in the layer's metadata.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_fewshot import io
from napari_fewshot.errors import FewShotError
from napari_fewshot.geometry import Geometry
from napari_fewshot.gui.classes import Classes
from napari_fewshot.io.names import is_dicom, is_medical, split_name
from napari_fewshot.labels import MAX_CLASSES, ClassStyle, Mask, label_values
from napari_fewshot.pixel_size import PixelSize

LayerData = tuple[np.ndarray, dict[str, Any], str]
PLACEMENT, CLASSES = "napari-fewshot placement", "napari-fewshot classes"


@dataclass(frozen=True, eq=False)
class Placement:
    """The grid of a layer's array, and the same voxels as its file had them."""

    shown: Geometry
    stored: Geometry
    is_series: bool = False  # then the layer is named after a DICOM folder, and so perhaps after a patient


def placement_of(metadata: dict[str, Any], shape: tuple[int, ...]) -> Placement | None:
    """A layer's placement, unless its data has since been given another shape."""
    placement = metadata.get(PLACEMENT)
    return placement if placement and placement.shown.shape == tuple(shape) else None


def as_layer(name: str, scan: Mask, is_labels: bool, is_series: bool = False) -> LayerData:
    assert scan.geometry is not None
    shown = scan.geometry.upright()
    data = np.ascontiguousarray(scan.geometry.turn(scan.data, shown))
    metadata: dict[str, Any] = {PLACEMENT: Placement(shown, scan.geometry, is_series)}
    options = {"name": name, "scale": tuple(shown.spacing), "units": ("mm",) * 3, "metadata": metadata}
    options["axis_labels"] = tuple("→".join(letters) for letters in shown.letters)
    if is_labels:
        classes = Classes(scan.classes)
        for value in set(label_values(data)) - {0}:
            classes.add(value)
        metadata[CLASSES] = scan.classes
        whole = data.astype(np.min_scalar_type(max(classes, default=0)))
        return whole, options | {"colormap": classes.colormap()}, "labels"
    low, high = np.nanpercentile(data[:, ::3, ::3], (0.5, 99.5))
    limits = {"contrast_limits": (low, high)} if high > low else {}
    return data, options | limits | {"rgb": False}, "image"


def get_reader(path: str | Sequence[str]) -> Callable[[str | Sequence[str]], list[LayerData]] | None:
    def is_ours(file: Path) -> bool:
        return any(map(is_dicom, file.iterdir())) if file.is_dir() else is_medical(file)

    return read_layers if all(map(is_ours, _paths(path))) else None


def write_layer(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """Save a layer on the grid, and in the axis order, of the scan that it came from."""
    values, metadata = np.asarray(data), attributes["metadata"]
    if values.ndim != 3 or attributes.get("rgb"):
        raise FewShotError(f"A medical file holds one volume, but this layer has shape {values.shape}: use .tif.")
    if placement := placement_of(metadata, values.shape):
        values, geometry = placement.shown.turn(values, placement.stored), placement.stored
    else:
        sides = np.abs(attributes["scale"])
        size = PixelSize.of(
            {a: (side, f"{unit:~}") for a, side, unit in zip("ZYX", sides, attributes["units"], strict=True)}
        )
        if size.voxel_millilitres and size.millimetres:
            sides = np.multiply(size.along("ZYX")[0], size.millimetres)
        geometry = Geometry.of_spacing(values.shape, sides)
    classes: dict[int, ClassStyle] = metadata.get(CLASSES, {})
    io.write(Path(path), Mask(values, geometry, classes), "ZYX")
    return [path]


def _paths(path: str | Sequence[str]) -> list[Path]:
    return [Path(one) for one in ([path] if isinstance(path, str) else path)]


def read_layers(path: str | Sequence[str]) -> list[LayerData]:
    files = _paths(path)
    # Slices that are opened as a stack are one series.
    scans = [(file, io.read_labels(file)) for file in (files[:1] if all(map(is_dicom, files)) else files)]
    return [
        as_layer(split_name(file)[0], scan, _looks_like_labels(scan), not split_name(file)[1]) for file, scan in scans
    ]


def _looks_like_labels(scan: Mask) -> bool:
    """Labels are a few whole numbers, in patches."""
    data = scan.data
    same, filled = data[:, 1:] == data[:, :-1], data[:, 1:] != 0
    if scan.classes or np.count_nonzero(same & filled) < np.count_nonzero(filled) / 2:
        return bool(scan.classes)
    try:
        return len(label_values(data)) <= 2 * MAX_CLASSES["volume"]
    except FewShotError:
        return False
