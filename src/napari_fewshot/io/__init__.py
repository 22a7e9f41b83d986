"""Reading and writing files, each by the module for its format."""

from pathlib import Path

from napari_fewshot.errors import FewShotError
from napari_fewshot.image import Image
from napari_fewshot.io import medical, pictures
from napari_fewshot.io.names import MEDICAL, PICTURES, is_medical, split_name
from napari_fewshot.labels import Mask


def read_image(path: Path, axes: str | None = None) -> Image:
    """Read a picture with the given `axes` or else the file's, or a scan with its geometry."""
    if not is_medical(path):
        return pictures.read_image(_checked(path), axes)
    scan = medical.read(path)
    return Image(scan.data, "ZYX", geometry=scan.geometry)


def read_labels(path: Path) -> Mask:
    return medical.read(path) if is_medical(path) else Mask(pictures.read_labels(_checked(path)))


def write(path: Path, values: Mask, axes: str) -> None:
    """Write labels, or any other map, whole or not at all."""
    if split_name(path)[1] in MEDICAL:
        medical.write(path, values, axes)
    else:
        pictures.write_array(_checked(path), values.data, axes)


def _checked(path: Path) -> Path:
    if split_name(path)[1] not in PICTURES:
        raise FewShotError(f"{path} is not named as a file of a known kind: {', '.join(PICTURES + MEDICAL)}.")
    return path
