"""The painted planes of a Labels layer, which are the supports."""

from dataclasses import dataclass

import numpy as np
from napari import layers
from skimage.measure import label

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.source import Source, full_resolution
from napari_fewshot.image import Image, Key, PlaneIndex
from napari_fewshot.labels import BACKGROUND_STROKE, UNKNOWN, holds_stroke_as_id, is_complete_volume, label_values
from napari_fewshot.masks import without_strays

# Up to this many pixels, every plane is looked at after every stroke.
_QUICK_TO_SCAN = 100_000_000


@dataclass(eq=False)
class PaintedPlane:
    """`paint` is a copy that is replaced and never changed, so a worker may read it while the user paints on."""

    paint: np.ndarray
    values: list[int]
    enabled: bool = True
    chosen_complete: bool | None = None
    stroke: int = BACKGROUND_STROKE
    strokes_only: bool = False
    suspicion: str = ""  # why the last check pointed it out

    @property
    def complete(self) -> bool:
        """What the user chose or else, as in the papers, whether the plane has only class paint."""
        return self.stroke not in self.values if self.chosen_complete is None else self.chosen_complete

    @property
    def kind(self) -> str:
        return "complete" if self.complete else "scribbles"


@dataclass(eq=False)
class PaintedVolume(PaintedPlane):
    """All the paint of a stack as one support. Unless it is complete, its unpainted slices are unknown."""

    looks_complete: bool = True

    @property
    def complete(self) -> bool:
        return self.looks_complete if self.chosen_complete is None else self.chosen_complete

    @property
    def kind(self) -> str:
        return "complete" if self.complete else "scribbles" if self.strokes_only else "some slices"


class Paint:
    """If it `is_numbered`, each value is an object of class 1. If it `holds_stroke`, the stroke value is an id too."""

    is_numbered = holds_stroke = False

    def __init__(self, layer: layers.Labels, source: Source) -> None:
        self.layer, self._source = layer, source
        self.planes: dict[PlaneIndex, PaintedPlane] = {}
        self._seen: set[PlaneIndex] = set()
        self._layout: object = None
        self._volume = PaintedVolume(np.zeros(0), [])
        self._stacked: list[np.ndarray] = []

    @property
    def stroke(self) -> int:
        """The value of background strokes, which no pixel has if the usual one is an id."""
        is_id = self.holds_stroke or any(holds_stroke_as_id(np.array(plane.values)) for plane in self.planes.values())
        return UNKNOWN if is_id else BACKGROUND_STROKE

    def classes(self, plane: PaintedPlane) -> set[int]:
        values = set(plane.values) - {0, plane.stroke}
        return {1} if self.is_numbered and values else values

    def volume(self) -> PaintedVolume:
        """The painted planes of a single stack, put together."""
        paints, grid = [plane.paint for plane in self.planes.values()], self._source.grid
        if list(map(id, paints)) != list(map(id, self._stacked)):
            whole = Image(np.zeros(grid.spatial_shape, self.layer.dtype), grid.spatial_axes)
            for index, plane in self.planes.items():
                whole.plane(index)[:] = plane.paint
            self._stacked, self._volume.paint = paints, whole.data
            self._volume.values = sorted({value for plane in self.planes.values() for value in plane.values})
            self._volume.stroke, self._volume.suspicion = self.stroke, ""
            self._volume.looks_complete = is_complete_volume(whole.data, self.stroke)
        return self._volume

    def scan(self, in_view: PlaneIndex, thorough: bool) -> None:
        """Bring `planes` up to date. In a huge layer, only a `thorough` scan looks beyond where paint is likely."""
        try:
            array = self._array()
        except FewShotError:
            self.planes, self._layout = {}, None
            raise
        layout = id(array.data), array.axes
        if layout != self._layout:
            self._layout, self._seen, thorough = layout, set(), True
        in_memory = isinstance(array.data, np.ndarray) and array.data.size <= _QUICK_TO_SCAN
        planes = {}
        for index in array.indices() if thorough or in_memory else sorted(self._seen | {in_view}):
            channels = array.plane(index)
            if not channels.any():
                continue
            paint, plane = without_strays(channels.max(0)), self.planes.get(index)
            if plane is None:
                plane = PaintedPlane(paint, label_values(paint))
            elif not np.array_equal(plane.paint, paint):
                plane.paint, plane.values, plane.suspicion = paint, label_values(paint), ""
            planes[index] = plane
        self.planes = planes
        self._seen |= planes.keys()
        stroke = self.stroke
        for plane in planes.values():
            plane.stroke = stroke

    def erase(self, index: PlaneIndex) -> None:
        """Clear a plane, or for no `index` all planes, as one step in the layer's undo history."""
        array = self._editable("switch the support off")
        key = array.key(index) if index else (slice(None),) * len(array.axes)
        self._set(key, np.nonzero(array.data[key]), 0)

    def fill(self, index: PlaneIndex, labels: np.ndarray) -> None:
        """Paint `labels` wherever a plane has no paint yet, as one step in the layer's undo history."""
        array = self._editable("choose a new paint layer")
        old = array.plane(index).max(0)
        if self.is_numbered:
            labels = np.where(labels > 0, label(labels) + int(old.max(initial=0, where=old != self.stroke)), 0)
        new = np.where(old == 0, labels, 0).astype(np.int64)
        if not (new.any() or old.any()):  # it takes some paint to be a support
            new[0, 0] = self.stroke
        if new.min() < 0 or new.max() > np.iinfo(old.dtype).max:
            raise FewShotError(f"'{self.layer.name}' cannot hold this mask's values: choose a new paint layer.")
        key = tuple(0 if axis == "C" else at for axis, at in zip(array.axes, array.key(index), strict=True))
        new = array.as_stored(new)
        self._set(key, np.nonzero(new), new[new > 0].astype(old.dtype))

    def _set(self, key: Key, places: tuple[np.ndarray, ...], values: np.ndarray | int) -> None:
        found = iter(places)
        if count := len(places[0]):
            self.layer.data_setitem(
                tuple(next(found) if isinstance(at, slice) else np.full(count, at) for at in key), values
            )

    def _editable(self, advice: str) -> Image:
        array = self._array()
        if self.layer.multiscale or not isinstance(array.data, np.ndarray):
            raise FewShotError(f"'{self.layer.name}' is not in memory and is left alone: {advice}.")
        return array

    def _array(self) -> Image:
        data, grid = full_resolution(self.layer), self._source.grid
        for shape, axes in ((self._source.shape, grid.axes), (grid.spatial_shape, grid.spatial_axes)):
            if tuple(data.shape) == shape:
                return Image(data, axes)
        raise FewShotError(
            f"'{self.layer.name}' has shape {tuple(data.shape)}, but '{self._source.layer.name}' has "
            f"{grid.spatial_shape}: choose labels that match the image."
        )
