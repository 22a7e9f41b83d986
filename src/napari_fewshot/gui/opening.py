"""Putting images into the viewer with their axes, pixel size and place."""

from napari import layers

from napari_fewshot.gui.scans import as_layer
from napari_fewshot.image import Image
from napari_fewshot.labels import Mask


def image_layers(name: str, image: Image, is_series: bool = False) -> list[layers.Image]:
    """One layer or, for a scan, which is turned upright, one for each channel."""
    if image.geometry and image.geometry.is_scan:
        scans = (as_layer(name, Mask(channel, image.geometry), False, is_series) for channel in image.volume())
        return [layers.Image(data, **options) for data, options, _ in scans]
    rgb = image.axes.endswith("C") and image.data.shape[-1] == 3
    axes, size = image.axes[: len(image.axes) - rgb], image.calibration
    sides = dict(zip(image.spatial_axes, image.geometry.spacing, strict=True)) if image.geometry else size.sides
    scale = [sides.get(axis, 1) for axis in axes]
    units = [size.unit if axis in size.sides and size.millimetres else "pixel" for axis in axes]
    return [layers.Image(image.data, name=name, rgb=rgb, axis_labels=tuple(axes.lower()), scale=scale, units=units)]
