"""TIFF files, with the axes, channel names and pixel size of ImageJ and OME. Large ones are read as needed."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_fewshot.errors import FewShotError
from napari_fewshot.image import LARGE_PLANE, Image
from napari_fewshot.io.stored import MOST_BYTES_AT_ONCE, Stored
from napari_fewshot.pixel_size import PixelSize

_EAGER_BYTES, _TILE = 2**26, 512
_ALPHA = ((tifffile.EXTRASAMPLE.ASSOCALPHA,), (tifffile.EXTRASAMPLE.UNASSALPHA,))
_LOSSES = re.compile(
    "invalid (page offset|offset to first page)|corrupted|missing|failed to (read|reshape)|shape does not match"
)


def read(path: Path, lazy: bool | None = None) -> Stored:
    """Unless told otherwise, a file is read `lazy` if it is large."""
    with _refusing_losses(path), tifffile.TiffFile(path) as file:
        first, page = file.series[0], file.series[0].keyframe
        # A stack that was written plane by plane has a series for each.
        alike = [series for series in file.series if (series.shape, series.dtype) == (first.shape, first.dtype)]
        _check_sizes(path, alike[-1])
        if lazy is None:
            lazy = first.nbytes * len(alike) > _EAGER_BYTES or page.imagelength * page.imagewidth > LARGE_PLANE
        data, *levels = [_lazy(path, level) for level in first.levels] if lazy else [first.asarray()]
        axes = first.axes
        if len(alike) > 1:
            rest = [_lazy(path, series) if lazy else series.asarray() for series in alike[1:]]
            data, axes, levels = _stacked([data, *rest]) if lazy else np.stack([data, *rest]), "Q" + axes, []
        dialect = "ome" if file.is_ome else "imagej" if file.is_imagej else ""
        # Told nothing, tifffile stores three or four planes as the colours of one.
        is_guessed = axes.endswith("SYX") and "axes" not in (file.shaped_metadata or [{"axes": ""}])[0]
        has_alpha = "S" in axes and page.extrasamples[-1:] in _ALPHA
        return Stored(data, axes, *_metadata(file), has_alpha, dialect, tuple(levels), is_guessed)


def write(path: Path, image: Image) -> None:
    """In the image's `dialect` where that can hold it, and in tiles if it is not in memory."""
    data, axes, size = image.data, image.axes, image.calibration
    kind = "rgb" if axes == "YXC" and data.shape[2] == 3 and data.dtype == np.uint8 else "minisblack"
    axes = "YXS" if kind == "rgb" else axes
    options: dict[str, Any] = {"photometric": kind, "compression": "zlib", "metadata": {"axes": axes}}
    is_tiled = not isinstance(data, np.ndarray)
    (y, x), unit = size.along("YX")
    # These two dialects know only some orders of axes, and readers drop their axes of length 1.
    if (image.dialect or size.millimetres or image.channel_names) and _is_plain(image):
        in_order = list(axes) == sorted(axes, key="TZCYX".index) and data.dtype in (np.uint8, np.uint16, np.float32)
        is_imagej = in_order and image.dialect != "ome" and not is_tiled
        options |= {"imagej": is_imagej, "ome": not is_imagej}
        options["metadata"] |= (_imagej_fields if is_imagej else _ome_fields)(image)
        if size.millimetres:
            per = 1 if is_imagej else 10 / size.millimetres
            options |= {"resolution": (per / x, per / y), "resolutionunit": "NONE" if is_imagej else "CENTIMETER"}
    elif size.millimetres:
        options["metadata"] |= {"unit": unit, "sides": dict(size.sides)}
    if is_tiled:
        options |= {"shape": data.shape, "dtype": data.dtype, "tile": (_TILE, _TILE), "bigtiff": True, "maxworkers": 1}
    tifffile.imwrite(path, _tiles(data) if is_tiled else data, **options)


def _is_plain(image: Image) -> bool:
    axes = image.axes
    return axes.endswith("YX") and len(set(axes)) == len(axes) and 1 not in image.data.shape


def _tiles(data: Any) -> Iterator[np.ndarray]:
    for index in np.ndindex(data.shape[:-2]):
        for y in range(0, data.shape[-2], _TILE):
            for x in range(0, data.shape[-1], _TILE):
                yield data[*index, y : y + _TILE, x : x + _TILE]


def _imagej_fields(image: Image) -> dict[str, Any]:
    size, fields = image.calibration, dict[str, Any]()
    if size.millimetres:
        fields = {"unit": size.unit} | ({"spacing": size.sides["Z"]} if "Z" in size.sides else {})
    if image.channel_names:
        fields["Labels"] = list(image.channel_names) * math.prod(image.stack_shape)
    return fields


def _ome_fields(image: Image) -> dict[str, Any]:
    size, fields = image.calibration, dict[str, Any]()
    for axis, side in size.sides.items() if size.millimetres else ():
        unit = {"um": "µm", "inch": "in"}.get(size.unit, size.unit)
        fields |= {f"PhysicalSize{axis}": side, f"PhysicalSize{axis}Unit": unit}
    return fields | ({"Channel": {"Name": list(image.channel_names)}} if image.channel_names else {})


def _metadata(file: tifffile.TiffFile) -> tuple[PixelSize, tuple[str, ...]]:
    """The pixel size and the channels' names. A plain TIFF's resolution is mostly that of a screen or a printer."""
    if file.ome_metadata and (pixels := ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")) is not None:
        keys = {axis: f"PhysicalSize{axis}" for axis in "ZYX"}
        lengths = {axis: (float(pixels.get(key, 0)), pixels.get(f"{key}Unit", "um")) for axis, key in keys.items()}
        return PixelSize.of(lengths), tuple(own.get("Name", "") for own in pixels.findall("{*}Channel"))
    if "sides" in (own := (file.shaped_metadata or [{}])[0]):
        return PixelSize.of({axis: (side, own["unit"]) for axis, side in own["sides"].items()}), ()
    fields, (x, y) = file.imagej_metadata or {}, file.pages.first.resolution
    sides = {"Z": abs(fields.get("spacing", 1.0)), "Y": y and 1 / y, "X": x and 1 / x}
    unit, labels, count = fields.get("unit", ""), fields.get("Labels", []), fields.get("channels", 1)
    size = PixelSize.of({axis: (side, str(fields.get(f"{axis.lower()}unit", unit))) for axis, side in sides.items()})
    # ImageJ labels slices, and often with their file's name or their position.
    names = [] if isinstance(labels, str) else labels[:count]
    is_named = labels == names * (len(labels) // count) and not any(
        re.search(r"[:/\n]|\.\w{2,4}$", own) for own in names
    )
    return size, tuple(names) if is_named else ()


def _check_sizes(path: Path, series: tifffile.TiffPageSeries) -> None:
    """What the header claims, against what the file holds, before any memory is asked for."""
    page, last = series.keyframe, series[-1] if series.dataoffset is None else series.keyframe
    is_raw, length = page.compression == tifffile.COMPRESSION.NONE, path.stat().st_size
    ends = np.add(last.dataoffsets, last.databytecounts) if last is not None else np.array([math.inf])
    is_short = len(page.dataoffsets) < math.prod(page.chunked) or (
        is_raw and all(page.databytecounts) and sum(page.databytecounts) < page.size * page.bitspersample // 8
    )
    if is_short or (
        not series.is_multifile and (ends.max() > length or (series.dataoffset and series.nbytes > length))
    ):
        raise FewShotError(f"{path} could not be read: it is cut short, or too small for its shape {series.shape}.")
    if series.dataoffset is None and math.prod(page.chunks) * series.dtype.itemsize > MOST_BYTES_AT_ONCE:
        raise FewShotError(f"{path} is compressed in pieces of over 2 GiB: save it in tiles.")


@contextmanager
def _refusing_losses(path: Path) -> Iterator[None]:
    """tifffile only logs that planes are lost, and goes on with the rest."""
    lost: list[bool] = []

    def note(record: logging.LogRecord) -> bool:
        # What it quotes is the file's name, and it mends some faults of metadata that lose no pixels.
        lost.append(bool(_LOSSES.search(re.sub("'.*?'", "", record.getMessage()))))
        return False

    (logger := logging.getLogger("tifffile")).addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
        if any(lost):
            raise FewShotError(f"{path} could not be read: it is cut short or damaged, so planes are missing.")


@dataclass(frozen=True)
class _Mapped:
    """Pixels that lie in a file as they would in memory. A map that stayed open would keep all that it has read."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.array(np.memmap(self.path, self.dtype.newbyteorder(self.order), "r", self.offset, self.shape)[key])


def _lazy(path: Path, series: tifffile.TiffPageSeries) -> Any:
    if series.dataoffset is not None and series.parent:
        return _Mapped(path.absolute(), series.dataoffset, series.shape, series.dtype, series.parent.byteorder)
    import zarr  # slow to import, and seldom needed

    return zarr.open(series.aszarr(level=0), mode="r")


def _stacked(arrays: list[Any]) -> Any:
    import dask.array as da

    return da.stack([da.from_array(own, chunks=2048, name=False) for own in arrays])
