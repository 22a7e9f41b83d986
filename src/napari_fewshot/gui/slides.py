"""Windows on an image that is too large to paint on whole. Each is an image of its own to the rest of the panel."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
from napari import Viewer, layers

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.source import Pixels, Source, as_dask
from napari_fewshot.image import Image
from napari_fewshot.pixel_size import PixelSize

WINDOW = "napari-fewshot window"
_LEAST, _MOST, _STEP = 512, 1536, 128  # pixels a side
_COVERED = 0.7

Box = tuple[slice, ...]  # a span along each of the slide's dimensions


class Window(Source):
    """Its layer is only a frame. The pixels are read from the `slide` when a job needs them."""

    def __init__(self, slide: Source, box: Box) -> None:
        self.slide, self.box, self._outer = slide, box, Pixels(())
        corner, options = [span.start for span in box], slide.geometry()
        options["translate"] = slide.layer.affine.inverse(slide.layer.data_to_world(corner))
        place = ", ".join(f"{axis.lower()} {at}" for axis, at in zip(slide.axes, corner, strict=True) if axis != "C")
        blank = np.broadcast_to(np.uint8(0), [span.stop - span.start for span in box])
        frame = layers.Image(blank, rgb=False, name=f"{slide.layer.name} ({place})", contrast_limits=(0, 1), **options)
        frame.blending, frame.bounding_box.visible, frame.bounding_box.points = "additive", True, False
        frame.bounding_box.line_color, frame.metadata[WINDOW] = "white", self
        super().__init__(frame)
        self.axes = slide.axes

    @property
    def whole(self) -> Source:
        return self.slide

    @property
    def is_slide(self) -> bool:
        return False

    @property
    def pixel_size(self) -> PixelSize:
        return self.slide.pixel_size

    def pixels(self) -> Pixels:
        if self.slide.axes != self.axes:
            raise FewShotError(f"'{self.layer.name}' was painted with the axes {self.axes}: go back to those.")
        if (outer := self.slide.pixels()) is not self._outer:
            self._outer, self._pixels = outer, Pixels(tuple(map(self._cut, outer.images)))
        return self._pixels

    def serves(self, wanted: Box, is_kept: bool) -> bool:
        """Whether it covers most of what is `wanted` or, if it holds work that `is_kept`, the middle of that."""
        pairs = list(zip(self.box, wanted, strict=True))
        if self.axes != self.slide.axes:
            return False
        if is_kept:
            return all(own.start <= (other.start + other.stop) // 2 < own.stop for own, other in pairs)
        shared = (max(0, min(a.stop, b.stop) - max(a.start, b.start)) / (b.stop - b.start) for a, b in pairs)
        return math.prod(shared) >= _COVERED

    def _cut(self, image: Image) -> Image:
        index = tuple(span.start for axis, span in zip(self.axes, self.box, strict=True) if axis in "TZ")
        data = as_dask(image.data, image.axes, _MOST)
        contrast = self.slide.contrasts.setdefault((id(image.data), image.axes), cache(image.contrast))
        return replace(image, data=data[self.box], geometry=None, outer_contrast=lambda _: contrast(index))


def in_view(slide: Source, viewer: Viewer) -> Box:
    """The plane in view or, of a large one, as much around the middle of the canvas as can be predicted at once."""
    point, camera = list(viewer.dims.point), viewer.scene.camera
    for dimension, at in zip(viewer.dims.displayed[-2:], camera.center[-2:], strict=True):
        point[dimension] = at
    box, reach = [], max(viewer.canvas.size) / camera.zoom
    for axis, size, at, scale in zip(
        slide.axes, slide.shape, slide.layer.world_to_data(point), slide.layer.scale, strict=True
    ):
        side = 1 if axis in "TZ" else size
        if axis in "YX" and slide.grid.is_large:
            side = min(size, int(np.clip(math.ceil(reach / abs(scale) / _STEP) * _STEP, _LEAST, _MOST)))
        start = int(np.clip(round(at) if side == 1 else round((at - side / 2) / _STEP) * _STEP, 0, size - side))
        box.append(slice(start, start + side))
    return tuple(box)
