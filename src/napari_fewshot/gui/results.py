"""The layers that show a prediction."""

from typing import Any

import numpy as np
from napari import Viewer, layers
from napari.utils import Colormap

from napari_fewshot.gui.classes import Classes
from napari_fewshot.gui.engine import Result
from napari_fewshot.gui.source import Source, part_of
from napari_fewshot.image import Image, PlaneIndex
from napari_fewshot.prediction import apply_threshold

MASK, MEAN, VARIANCE, ALIGNED = "mask", "GP mean", "GP variance", "aligned support"
# Low values are transparent, so the image shows through wherever there is nothing to say.
_COLOURS = {
    MEAN: [(0, 0.3, 0.6, 0), (0, 0.75, 0.55, 0.55), (0.9, 1, 0.1, 0.85)],
    VARIANCE: [(0.2, 0, 0.5, 0), (0.8, 0.1, 0.6, 0.55), (1, 0.85, 0.3, 0.95)],
}


class Results:
    """Arrays that fill up plane by plane, each shown by a layer that is made again if the user deletes it."""

    def __init__(self, viewer: Viewer, source: Source, classes: Classes) -> None:
        self._viewer, self._source, self._classes = viewer, source, classes
        self.layers: dict[str, Any] = {}
        self.edited: Any = None  # the last mask that was handed over
        self._arrays: dict[str, Image] = {}
        self._thresholds: dict[PlaneIndex, float] = {}

    def show(self, result: Result, threshold: float, visible: set[str]) -> None:
        """Put a plane's or a volume's result in its place. New layers are hidden unless of a kind in `visible`."""
        self._allocate(result.likeliest.dtype)
        maps = {
            "likeliest": result.likeliest,
            "foreground": result.foreground,
            MEAN: result.mean,
            VARIANCE: result.variance,
        }
        if result.aligned is not None:
            maps[ALIGNED] = result.aligned
        for kind, values in maps.items():
            part_of(self._arrays[kind], result.index)[:] = values
        for index in [result.index] if result.index else self._source.grid.indices():
            self._threshold(index, threshold)
        for kind in (ALIGNED,) * (ALIGNED in maps) + (VARIANCE, MEAN, MASK):
            if self.layers.get(kind) in self._viewer.layers:
                self.layers[kind].refresh()
            else:
                self._add(kind, result, kind in visible)

    def set_threshold(self, threshold: float, only: PlaneIndex | None = None) -> None:
        """Redraw the mask from the stored probabilities, on all predicted planes or `only` on one."""
        stale = [index for index, used in self._thresholds.items() if used != threshold and only in (None, index)]
        for index in stale:
            self._threshold(index, threshold)
        if stale and MASK in self.layers:
            self.layers[MASK].refresh()

    def voxel_counts(self) -> dict[int, int]:
        """How many voxels each class has in the mask that is shown."""
        layer = self.layers.get(MASK) or self.edited
        if layer not in self._viewer.layers:
            return {}
        mask = Image(layer.data, self._source.axes).volume()[0]
        return dict(zip(*(part.tolist() for part in np.unique(mask[mask != 0], return_counts=True)), strict=True))

    def hand_over_mask(self, event: object = None) -> None:
        """The user has edited the mask, or made it a support. It is theirs now, and predictions go to a new layer."""
        if layer := self.layers.pop(MASK, None):
            self._watch(layer, "disconnect")
            layer.name, self.edited = f"{layer.name} (edited)", layer
            self._arrays[MASK] = self._source.blank(self._arrays[MASK].data.dtype)
            self._thresholds = dict.fromkeys(self._thresholds, np.nan)

    def _threshold(self, index: PlaneIndex, threshold: float) -> None:
        likeliest, foreground, mask = (part_of(self._arrays[k], index) for k in ("likeliest", "foreground", MASK))
        mask[:] = apply_threshold(likeliest, foreground, threshold)
        self._thresholds[index] = threshold

    def _allocate(self, dtype: np.dtype) -> None:
        old, source = self._arrays.get(MASK), self._source
        if old and (old.data.shape, old.axes) == (source.shape, source.axes) and np.can_cast(dtype, old.data.dtype):
            return
        types = {MASK: dtype, "likeliest": dtype} | dict.fromkeys(("foreground", MEAN, VARIANCE, ALIGNED), np.float32)
        self._arrays, self._thresholds = {kind: source.blank(own) for kind, own in types.items()}, {}
        for layer in self.layers.values():
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)

    def _add(self, kind: str, first: Result, visible: bool) -> None:
        data = self._arrays[kind].data
        options = self._source.geometry() | {"name": f"{self._source.layer.name} {kind}", "visible": visible}
        if kind == MASK:
            if previous := self.layers.get(MASK):
                self._watch(previous, "disconnect")
            layer: Any = layers.Labels(data, colormap=self._classes.colormap(), opacity=0.45, **options)
            self._watch(layer, "connect")
        elif kind == ALIGNED:
            options |= {"colormap": "green", "blending": "additive", "opacity": 0.6}
            layer = layers.Image(data, rgb=False, contrast_limits=(0, 1), **options)
        else:
            colormap = Colormap(np.array(_COLOURS[kind]), name=kind)
            layer = layers.Image(data, rgb=False, colormap=colormap, contrast_limits=(0, 1), **options)
            layer.contrast_limits = (0, 1) if kind == MEAN else _unusual_range(first.variance)
        self.layers[kind] = layer
        self._source.place(layer)
        # The brush stays in the user's hand, and their paint stays on top.
        stack, selected = self._viewer.layers, list(self._viewer.layers.selection)
        below = [self._source.layer, *self._source.channels, *self.layers.values()]
        stack.insert(max(stack.index(other) for other in below if other in stack) + 1, layer)
        if selected:
            stack.selection.select_only(selected[0])
            stack.selection.update(selected)

    def _watch(self, layer: Any, action: str) -> None:
        # `labels_update` fires at the first touch of a stroke, and `paint` only at its end.
        for emitter in (layer.events.labels_update, layer.events.paint, layer.events.data):
            getattr(emitter, action)(self.hand_over_mask)


def _unusual_range(variance: np.ndarray) -> tuple[float, float]:
    """Limits that leave the more familiar half of an image clear."""
    sample = variance[..., ::4, ::4]
    low, high = np.percentile(sample[sample > 0] if sample.any() else sample, (50, 99.9))
    return float(min(low, 0.5)), float(np.clip(high, min(low, 0.5) + 0.1, 1))
