"""Pictures, which have no place in the world: TIFF, PNG, OME-Zarr and the formats of microscopes."""

import warnings
from pathlib import Path

import numpy as np
import PIL.Image

from napari_fewshot.errors import FewShotError
from napari_fewshot.image import Image
from napari_fewshot.io import ome_zarr, tiff
from napari_fewshot.io.guards import reading, writing
from napari_fewshot.io.names import MEDICAL, PICTURES, TIFF, VENDORS, ZARR, split_name
from napari_fewshot.io.stored import Stored
from napari_fewshot.labels import Mask
from napari_fewshot.pixel_size import PixelSize

_PNG = ".png"


def read_image(path: Path, axes: str | None = None) -> Image:
    with reading(path):
        return _read(path, keep_palette=False).image(path, axes)


def read_labels(path: Path) -> Mask:
    """A palette file gives its indices, not its colours."""
    with reading(path):
        return _read(path, keep_palette=True).mask()


def write(path: Path, image: Image) -> None:
    check_name(path)
    data, ending = image.data, split_name(path)[1]
    is_colour = image.axes == "YXC" and data.shape[2] == 3
    if ending == _PNG and not ((image.axes == "YX" or is_colour) and data.dtype in (np.uint8, np.uint16)):
        raise FewShotError(f"{path.name}: a PNG holds one plane of labels up to 65,535, so save this as .tif.")
    with writing(path) as partial:
        if ending == _PNG:
            PIL.Image.fromarray(data[...]).save(partial, "PNG")
        else:
            (ome_zarr if ending in ZARR else tiff).write(partial, image)


def check_name(path: Path) -> None:
    if (ending := split_name(path)[1]) not in (known := (*TIFF, _PNG, *ZARR)):
        raise FewShotError(f"{path} is not named as a file of a known kind: {', '.join(known + MEDICAL)}.")
    if ending in ZARR:
        ome_zarr.check_replaceable(path)


def _read(path: Path, keep_palette: bool) -> Stored:
    if (ending := split_name(path)[1]) not in PICTURES:
        raise FewShotError(f"{path} is not named as a file of a known kind: {', '.join(PICTURES + MEDICAL)}.")
    if ending in TIFF + ZARR:
        return tiff.read(path) if ending in TIFF else ome_zarr.read(path)
    return _read_vendors(path) if ending in VENDORS else _read_plain(path, keep_palette)


def _read_plain(path: Path, keep_palette: bool) -> Stored:
    with warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning):
        picture = PIL.Image.open(path)
    with picture:
        if picture.format == "PNG" and picture.mode in ("RGB", "RGBA"):
            import imagecodecs  # Pillow keeps only 8 of 16 bits of a colour

            picture.verify()
            data = imagecodecs.png_decode(path.read_bytes())
        else:
            is_coloured = picture.mode in ("CMYK", "YCbCr") or (picture.mode == "P" and not keep_palette)
            data = np.array(picture.convert("RGB") if is_coloured else picture)
    return Stored(data, "YXS"[: data.ndim], has_alpha=data.ndim == 3 and data.shape[2] in (2, 4))


def _read_vendors(path: Path) -> Stored:
    try:
        from bioio import BioImage
    except ImportError as error:
        raise FewShotError(f"{path} needs bioio: run pip install 'napari-fewshot[formats]'.") from error
    file = BioImage(path)
    if len(file.scenes) > 1:
        raise FewShotError(f"{path} holds {len(file.scenes)} scenes: save each as a file of its own.")
    axes = "".join(axis for axis, size in file.dims.items() if size > 1 or axis in "YX")
    size = PixelSize.of({axis: (getattr(file.physical_pixel_sizes, axis) or 0, "um") for axis in "ZYX"})
    return Stored(file.get_image_dask_data(axes), axes, size, tuple(map(str, file.channel_names)), dialect="ome")
