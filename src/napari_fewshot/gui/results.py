"""The layers that show a prediction."""

from typing import Any

import numpy as np
from napari import Viewer, layers
from napari.utils import Colormap

from napari_fewshot.gui.classes import Classes
from napari_fewshot.gui.engine import PlaneResult
from napari_fewshot.gui.source import Source, plane_of
from napari_fewshot.image import Image, PlaneIndex
from napari_fewshot.prediction import apply_threshold

MASK, MEAN, VARIANCE = "mask", "GP mean", "GP variance"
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
        self._arrays: dict[str, Image] = {}
        self._thresholds: dict[PlaneIndex, float] = {}

    def show(self, result: PlaneResult, threshold: float, visible: str) -> None:
        """Put one plane's result in its place. New layers are hidden unless they are of the kind `visible`."""
        self._allocate(result.likeliest.dtype)
        maps = {
            "likeliest": result.likeliest,
            "foreground": result.foreground,
            MEAN: result.mean,
            VARIANCE: result.variance,
        }
        for kind, values in maps.items():
            plane_of(self._arrays[kind], result.index)[:] = values
        self._threshold(result.index, threshold)
        for kind in (VARIANCE, MEAN, MASK):
            if self.layers.get(kind) in self._viewer.layers:
                self.layers[kind].refresh()
            else:
                self._add(kind, result, kind == visible)

    def set_threshold(self, threshold: float, only: PlaneIndex | None = None) -> None:
        """Redraw the mask from the stored probabilities, on all predicted planes or `only` on one."""
        stale = [index for index, used in self._thresholds.items() if used != threshold and only in (None, index)]
        for index in stale:
            self._threshold(index, threshold)
        if stale and MASK in self.layers:
            self.layers[MASK].refresh()

    def hand_over_mask(self, event: object = None) -> None:
        """The user has edited the mask, or made it a support. It is theirs now, and predictions go to a new layer."""
        if layer := self.layers.pop(MASK, None):
            self._watch(layer, "disconnect")
            layer.name = f"{layer.name} (edited)"
            self._arrays[MASK] = self._source.blank(self._arrays[MASK].data.dtype)
            self._thresholds = dict.fromkeys(self._thresholds, np.nan)

    def _threshold(self, index: PlaneIndex, threshold: float) -> None:
        likeliest, foreground, mask = (plane_of(self._arrays[k], index) for k in ("likeliest", "foreground", MASK))
        mask[:] = apply_threshold(likeliest, foreground, threshold)
        self._thresholds[index] = threshold

    def _allocate(self, dtype: np.dtype) -> None:
        old, source = self._arrays.get(MASK), self._source
        if old and (old.data.shape, old.axes) == (source.shape, source.axes) and np.can_cast(dtype, old.data.dtype):
            return
        types = {MASK: dtype, "likeliest": dtype, "foreground": np.float32, MEAN: np.float32, VARIANCE: np.float32}
        self._arrays, self._thresholds = {kind: source.blank(own) for kind, own in types.items()}, {}
        for layer in self.layers.values():
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)

    def _add(self, kind: str, first: PlaneResult, visible: bool) -> None:
        data = self._arrays[kind].data
        options = self._source.geometry() | {"name": f"{self._source.layer.name} {kind}", "visible": visible}
        if kind == MASK:
            if previous := self.layers.get(MASK):
                self._watch(previous, "disconnect")
            layer: Any = layers.Labels(data, colormap=self._classes.colormap(), opacity=0.45, **options)
            self._watch(layer, "connect")
        else:
            top = 1.0 if kind == MEAN else float(np.clip(np.percentile(first.variance[::8, ::8], 99.9) * 1.2, 0.1, 1))
            colormap = Colormap(np.array(_COLOURS[kind]), name=kind)
            layer = layers.Image(data, rgb=False, colormap=colormap, contrast_limits=(0, 1), **options)
            layer.contrast_limits = (0, top)
        self.layers[kind] = layer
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
