"""Reading and writing TIFF and PNG files."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import tifffile

from napari_fewshot.errors import FewShotError
from napari_fewshot.image import Image
from napari_fewshot.io.guards import reading, writing
from napari_fewshot.labels import without_channels
from napari_fewshot.pixel_size import PixelSize

_PNG = ".png"
_ALPHA = ((tifffile.EXTRASAMPLE.ASSOCALPHA,), (tifffile.EXTRASAMPLE.UNASSALPHA,))


def read_image(path: Path, axes: str | None = None) -> Image:
    """Read an image with the given `axes`, or else with those that the file names.

    Transparency is dropped, and grey that is stored as colour becomes one channel.
    """
    data, stored, size = _read(path, keep_palette=False)
    if axes is not None:
        return Image(data, axes.upper(), pixel_size=size)
    if "S" in stored and np.ptp(data, axis=stored.index("S")).max() == 0:
        data, stored = data.take(0, stored.index("S")), stored.replace("S", "")
    named = "".join(axis if axis in "TCYX" else "C" if axis == "S" else "Z" for axis in stored)
    return Image(data, named, pixel_size=size)


def read_labels(path: Path) -> np.ndarray:
    """Read a mask. A palette file gives its indices, not its colours."""
    data, stored, _ = _read(path, keep_palette=True)
    return without_channels(data, stored.index("S")) if stored.endswith("S") else data


def write_array(path: Path, data: np.ndarray, axes: str) -> None:
    is_png = path.suffix.lower() == _PNG
    if is_png and (axes not in ("YX", "YXS") or data.dtype not in (np.uint8, np.uint16)):
        raise FewShotError(f"{path.name}: a PNG holds one plane of labels up to 65,535, so save this as .tif.")
    photometric = "rgb" if axes.endswith("S") else "minisblack"
    with writing(path) as partial:
        if is_png:
            PIL.Image.fromarray(data).save(partial, "PNG")
        else:
            tifffile.imwrite(partial, data, photometric=photometric, compression="zlib", metadata={"axes": axes})


def _read(path: Path, keep_palette: bool) -> tuple[np.ndarray, str, PixelSize | None]:
    """The pixels, their axes in tifffile's letters, where S holds colours, and their size."""
    with reading(path):
        return (*_read_png(path, keep_palette), None) if path.suffix.lower() == _PNG else _read_tiff(path)


def _read_png(path: Path, keep_palette: bool) -> tuple[np.ndarray, str]:
    with PIL.Image.open(path) as picture:
        plain = {"RGBA": "RGB", "LA": "L"} | ({} if keep_palette else {"P": "RGB"})
        data = np.array(picture.convert(plain[picture.mode]) if picture.mode in plain else picture)
    return data, "YXS"[: data.ndim]


def _read_tiff(path: Path) -> tuple[np.ndarray, str, PixelSize]:
    with tifffile.TiffFile(path) as file:
        first, page = file.series[0], file.pages.first
        # A stack that was written plane by plane has a series for each.
        alike = [series for series in file.series if (series.shape, series.dtype) == (first.shape, first.dtype)]
        data, axes = np.stack([series.asarray() for series in alike]), "Q" + first.axes
        if "S" in axes and page.extrasamples[-1:] in _ALPHA:
            data = np.delete(data, -1, axes.index("S"))
        size = _pixel_size(file)
    return (data, axes, size) if len(alike) > 1 else (data[0], axes[1:], size)


def _pixel_size(file: tifffile.TiffFile) -> PixelSize:
    """From OME or ImageJ metadata. A plain TIFF's resolution is mostly that of a screen or a printer."""
    if file.ome_metadata and (pixels := ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")) is not None:
        keys = {axis: f"PhysicalSize{axis}" for axis in "ZYX"}
        return PixelSize.of({a: (float(pixels.get(key, 0)), pixels.get(f"{key}Unit", "um")) for a, key in keys.items()})
    fields, (x, y) = file.imagej_metadata or {}, file.pages.first.resolution
    sides = {"Z": abs(fields.get("spacing", 1.0)), "Y": y and 1 / y, "X": x and 1 / x}
    unit = fields.get("unit", "")
    return PixelSize.of({axis: (side, str(fields.get(f"{axis.lower()}unit", unit))) for axis, side in sides.items()})
