"""OME-Zarr, which is read as needed and written block by block."""

import math
from pathlib import Path
from typing import Any

import lazy_loader
import numpy as np

from napari_fewshot.errors import FewShotError
from napari_fewshot.image import Image, guess_axes
from napari_fewshot.io.stored import Stored
from napari_fewshot.pixel_size import NAMES, PixelSize
from napari_fewshot.windows import blocks

zarr = lazy_loader.load("zarr")
_CHUNK, _BLOCK, _SMALLEST = 512, 2048, 1024
_KINDS = {"T": "time", "C": "channel"}


def read(path: Path) -> Stored:
    if isinstance(node := zarr.open(path, mode="r"), zarr.Array):
        axes = guess_axes(node.shape)
        return Stored(node, axes.replace("T", "Q").replace("Z", "Q").replace("C", "S"))
    import ngff_zarr  # slow to import

    pyramid: Any = ngff_zarr.from_ngff_zarr(path)
    first, omero = pyramid.images[0], pyramid.metadata.omero
    units = first.axes_units or {}
    size = PixelSize.of({a.upper(): (side, units.get(a) or "") for a, side in first.scale.items() if a in "zyx"})
    names = tuple(channel.label or "" for channel in omero.channels) if omero else ()
    # zarr itself reads a window much sooner than a dask graph of the whole image does.
    data, *levels = (node[dataset.path] for dataset in pyramid.metadata.datasets)
    axes = "".join(axis.upper() if axis in "tczyx" else "Q" for axis in first.dims)
    return Stored(data, axes, size, names, dialect="ome", levels=tuple(levels))


def scratch(path: Path, shape: tuple[int, ...], dtype: Any, axes: str) -> Any:
    """An array of zeros on disk."""
    return zarr.create_array(path, shape=shape, dtype=dtype, chunks=_chunks(shape, axes), fill_value=0)


def check_replaceable(path: Path) -> None:
    if path.exists() and not any((path / mark).exists() for mark in ("zarr.json", ".zgroup", ".zarray")):
        raise FewShotError(f"{path} is no Zarr image, and is not replaced: choose another name.")


def write(path: Path, image: Image) -> None:
    """Version 0.4, which most viewers read, with levels that take every other pixel."""
    if len(set(axes := image.axes)) < len(axes):
        raise FewShotError(f"{path.name}: OME-Zarr cannot hold the axes {axes}, so save this as .tif.")
    group, size, datasets = zarr.create_group(path, zarr_format=2), image.calibration, []
    above, step = image, 1
    for level in range(1 + max(0, math.ceil(math.log2(max(image.plane_shape) / _SMALLEST)))):
        shape = tuple(
            -(-side // step) if axis in "YX" else side for axis, side in zip(axes, above.data.shape, strict=True)
        )
        options = {"chunks": _chunks(shape, axes), "chunk_key_encoding": {"name": "v2", "separator": "/"}}
        own = Image(group.create_array(str(level), shape=shape, dtype=image.data.dtype, fill_value=0, **options), axes)
        for index in own.indices():
            for window in blocks(own.plane_shape, _BLOCK):
                rows, columns = (slice(span.start * step, span.stop * step, step) for span in window)
                own.data[own.key(index, (window[0], window[1]))] = np.asarray(
                    above.data[above.key(index, (rows, columns))]
                )
        scale = [size.sides.get(axis, 1.0) * 2 ** (level * (axis in "YX")) for axis in axes]
        datasets.append({"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale}]})
        above, step = own, 2
    units = {axis: {"unit": NAMES[size.unit]} for axis in size.sides if size.millimetres}
    described = [{"name": axis.lower(), "type": _KINDS.get(axis, "space")} | units.get(axis, {}) for axis in axes]
    group.attrs["multiscales"] = [{"version": "0.4", "name": path.name, "axes": described, "datasets": datasets}]
    if image.channel_names:
        shown = {"color": "FFFFFF", "window": {"min": 0, "max": 1, "start": 0, "end": 1}}
        group.attrs["omero"] = {"channels": [{"label": name} | shown for name in image.channel_names]}


def _chunks(shape: tuple[int, ...], axes: str) -> tuple[int, ...]:
    return tuple(min(side, _CHUNK) if axis in "YX" else 1 for axis, side in zip(axes, shape, strict=True))
