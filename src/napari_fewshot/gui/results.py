"""The layers that show a prediction."""

from typing import Any

import numpy as np
from napari import Viewer, layers
from napari.utils import Colormap

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.classes import Classes
from napari_fewshot.gui.requests import Result
from napari_fewshot.gui.source import Source, part_of
from napari_fewshot.image import Image, PlaneIndex
from napari_fewshot.labels import DEFAULT_THRESHOLD, apply_threshold
from napari_fewshot.quality.risk import at_threshold

MASK, MEAN, VARIANCE, ALIGNED = "mask", "GP mean", "GP variance", "aligned support"
RISK, OBJECTS, FRAME = "error risk", "objects", "suggestion"
_FLOATS = ("foreground", "default risk", MEAN, VARIANCE, RISK, ALIGNED)
# Low values are transparent, so the image shows through wherever there is nothing to say.
_COLOURS = {
    RISK: [(1, 0.9, 0.2, 0), (1, 0.55, 0.1, 0.7), (1, 0.1, 0.1, 0.95)],
    MEAN: [(0, 0.3, 0.6, 0), (0, 0.75, 0.55, 0.55), (0.9, 1, 0.1, 0.85)],
    VARIANCE: [(0.2, 0, 0.5, 0), (0.8, 0.1, 0.6, 0.55), (1, 0.85, 0.3, 0.95)],
}


class Results:
    """Arrays that fill up plane by plane, each shown by a layer that is made again if the user deletes it."""

    def __init__(self, viewer: Viewer, source: Source, classes: Classes) -> None:
        self._viewer, self._source, self._classes = viewer, source, classes
        self.layers: dict[str, Any] = {}
        self.edited: Any = None  # the last mask that was handed over
        self._is_adopted = False
        self._arrays: dict[str, Image] = {}
        self._thresholds: dict[PlaneIndex, float] = {}

    def show(self, result: Result, threshold: float) -> list[str]:
        """Put a plane's or a volume's result in its place, and name the kinds of layer that are yet to `add`."""
        self._allocate(result.likeliest.dtype)
        maps = {
            "likeliest": result.likeliest,
            "foreground": result.foreground,
            "default risk": result.risk,
            MEAN: result.mean,
            VARIANCE: result.variance,
        }
        if result.aligned is not None:
            maps[ALIGNED] = result.aligned
        for kind, values in maps.items():
            part_of(self._arrays[kind], result.index)[:] = values
        for index in [result.index] if result.index else self._source.grid.indices():
            self._threshold(index, threshold)
        kinds = (ALIGNED,) * (ALIGNED in maps) + (VARIANCE, MEAN, RISK, MASK)
        for kind in filter(self._has, kinds):
            self.layers[kind].refresh()
        return [kind for kind in kinds if not self._has(kind)]

    def set_threshold(self, threshold: float, only: PlaneIndex | None = None) -> None:
        """Redraw the mask from the stored probabilities, on all predicted planes or `only` on one."""
        stale = [index for index, used in self._thresholds.items() if used != threshold and only in (None, index)]
        for index in stale:
            self._threshold(index, threshold)
        for kind in self.layers.keys() & {MASK, RISK} if stale else ():
            self.layers[kind].refresh()

    def voxel_counts(self) -> dict[int, int]:
        """How many voxels each class has in the mask that is shown."""
        layer: Any = self.layers.get(MASK) or self.edited
        if layer not in self._viewer.layers:
            return {}
        mask = self._source.gather(layer.data)
        return dict(zip(*(part.tolist() for part in np.unique(mask[mask != 0], return_counts=True)), strict=True))

    def mask_layer(self, index: PlaneIndex | None = None) -> Any:
        """The edited mask while it is selected, and has objects on the plane at `index`. Else the newest."""
        present: list[Any] = [own for own in (self.layers.get(MASK), self.edited) if own in self._viewer.layers]
        if not (present := [own for own in present if own.data.shape == self._source.shape]):
            raise FewShotError("There is no mask of this image yet: click Predict first.")
        is_chosen = present[-1] is self._viewer.layers.selection.active
        if is_chosen and (index is None or part_of(Image(present[-1].data, self._source.axes), index).any()):
            return present[-1]
        return present[0]

    def mask(self) -> tuple[np.ndarray, np.ndarray]:
        """A copy of the mask without a channel axis, and which planes are predicted, in a shape that broadcasts."""
        mask = Image(self._source.gather(self.mask_layer().data).copy(), self._source.grid.spatial_axes)
        predicted = mask.data.any(tuple(map(mask.axes.index, "YX")), keepdims=True) | self._is_adopted
        for index in self._thresholds:
            predicted[mask.key(index)] = True
        return mask.data, predicted

    def plane(self, index: PlaneIndex) -> np.ndarray:
        """The mask of one plane."""
        plane = part_of(Image(self.mask_layer(index).data, self._source.axes), index)
        if not (plane.any() or index in self._thresholds or self._is_adopted):
            raise FewShotError("This plane is not predicted yet: click Predict first.")
        return plane

    def adopt(self, labels: np.ndarray) -> Any:
        """Show a mask from a file, for the user to correct."""
        data = self._source.spread(labels.astype(np.result_type(labels.dtype, np.min_scalar_type(max(self._classes)))))
        options = self._source.geometry() | {"name": f"{self._source.layer.name} result", "opacity": 0.45}
        self.edited, self._is_adopted = layers.Labels(data, colormap=self._classes.colormap(), **options), True
        self._insert(self.edited)
        return self.edited

    def show_objects(self, ids: np.ndarray) -> None:
        if self._refill(OBJECTS, data := self._source.spread(ids)):
            return
        layer = layers.Labels(data, opacity=0.6, **self._source.geometry())
        self._replace(OBJECTS, layer)
        layer.events.paint.connect(lambda: self.hand_over(layer))

    def show_frame(self, corners: np.ndarray) -> Any:
        """Outline a rectangle, given in the image's pixels."""
        width = max(0.3, float(np.ptp(corners, axis=0).max()) / 100)
        options = self._source.geometry() | {"edge_color": "white", "face_color": "transparent"}
        if not self._refill(FRAME, [corners]):
            self._replace(FRAME, layers.Shapes([corners], shape_type="rectangle", **options))
        self.layers[FRAME].edge_width = width
        return self.layers[FRAME]

    def remove(self, kind: str) -> None:
        if (layer := self.layers.pop(kind, None)) in self._viewer.layers:
            self._viewer.layers.remove(layer)

    def _refill(self, kind: str, data: Any) -> bool:
        """Use the old layer, if there is one, as napari takes a fifth of a second to add another."""
        if is_present := self._has(kind):
            self.layers[kind].data, self.layers[kind].visible = data, True
        return is_present

    def _replace(self, kind: str, layer: Any) -> None:
        self.remove(kind)
        layer.name, self.layers[kind] = f"{self._source.layer.name} {kind}", layer
        self._insert(layer)

    def hand_over(self, layer: Any) -> None:
        """If `layer` is the mask or the objects, it is the user's from now on, and is never replaced."""
        if layer is self.layers.get(MASK):
            self.hand_over_mask()
        elif layer is self.layers.get(OBJECTS):
            self.layers.pop(OBJECTS).name += " (edited)"

    def hand_over_mask(self, event: object = None) -> None:
        """The user has edited the mask, or made it a support. It is theirs now, and predictions go to a new layer."""
        if layer := self.layers.pop(MASK, None):
            self._watch(layer, "disconnect")
            layer.name, self.edited = f"{layer.name} (edited)", layer
            self._arrays[MASK] = self._source.blank(self._arrays[MASK].data.dtype)
            self._thresholds = dict.fromkeys(self._thresholds, np.nan)

    def _threshold(self, index: PlaneIndex, threshold: float) -> None:
        likeliest, foreground, mask = (part_of(self._arrays[k], index) for k in ("likeliest", "foreground", MASK))
        mask[:], risk = apply_threshold(likeliest, foreground, threshold), part_of(self._arrays["default risk"], index)
        default = apply_threshold(likeliest, foreground, DEFAULT_THRESHOLD)
        part_of(self._arrays[RISK], index)[:] = at_threshold(risk, mask, default)
        self._thresholds[index] = threshold

    def _allocate(self, dtype: np.dtype) -> None:
        old, source = self._arrays.get(MASK), self._source
        if old and (old.data.shape, old.axes) == (source.shape, source.axes) and np.can_cast(dtype, old.data.dtype):
            return
        types = {MASK: dtype, "likeliest": dtype} | dict.fromkeys(_FLOATS, np.float32)
        self._arrays, self._thresholds = {kind: source.blank(own) for kind, own in types.items()}, {}
        for kind in list(self.layers):
            self.remove(kind)

    def _has(self, kind: str) -> bool:
        return self.layers.get(kind) in self._viewer.layers

    def add(self, kind: str, first: Result, visible: bool) -> None:
        """Make the layer for what has been shown, unless it exists by now."""
        if self._has(kind):
            return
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
            layer.contrast_limits = (
                _unusual_range(first.variance) if kind == VARIANCE else (0, 1 if kind == MEAN else 0.6)
            )
        self.layers[kind] = layer
        self._insert(layer)

    def _insert(self, layer: Any) -> None:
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
