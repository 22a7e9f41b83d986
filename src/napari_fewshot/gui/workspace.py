"""One image in the viewer, with its paint and its results."""

from typing import Any

import numpy as np
from napari import Viewer, layers
from napari.utils.colormaps import label_colormap

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.classes import Classes
from napari_fewshot.gui.paint import Paint, PaintedPlane
from napari_fewshot.gui.results import MASK, Results
from napari_fewshot.gui.scans import CLASSES, placement_of
from napari_fewshot.gui.slides import WINDOW, Window
from napari_fewshot.gui.source import Source, full_resolution
from napari_fewshot.image import PlaneIndex
from napari_fewshot.labels import BACKGROUND_STROKE, ClassStyle, Mask

# A paint layer's metadata names its image and classes under this key, so that a new panel finds them again.
METADATA = "napari-fewshot"


class Workspace:
    def __init__(self, viewer: Viewer, layer: layers.Image, classes: Classes) -> None:
        self._viewer, self._classes = viewer, classes
        self.source: Source = layer.metadata.get(WINDOW) or Source(layer)
        self.mode = "volume" if self.source.placement else "planes"
        self.results = Results(viewer, self.source, classes)
        self.paint: Paint | None = None
        self._made: Any = None  # the paint layer, if it was made here
        for other in viewer.layers:
            note = other.metadata.get(METADATA, {})
            if isinstance(other, layers.Labels) and note.get("image") == layer.name and len(note["axes"]) == layer.ndim:
                classes.update({value: ClassStyle(*entry) for value, entry in note["classes"].items()})
                self.source.axes, self.mode = note["axes"], note.get("mode", self.mode)
                self.use_labels(other, note.get("is_numbered", False))

    @property
    def is_single_stack(self) -> bool:
        return sum(axis != "C" for axis in self.source.axes) == 3 and self.source.whole is self.source

    @property
    def holds_work(self) -> bool:
        """Whether the user has painted on it, corrected its mask, or given it labels."""
        paint = self.paint.layer if self.paint else None
        return self.results.edited is not None or (paint is not None and (paint is not self._made or paint.data.any()))

    def supports(self) -> dict[PlaneIndex, PaintedPlane]:
        """Each painted plane or, in volume mode, the whole under an empty index."""
        if self.paint is None or not self.paint.planes:
            return {}
        return {(): self.paint.volume()} if self.mode == "volume" else self.paint.planes

    def on_own_grid(self, layer: layers.Labels) -> layers.Labels:
        """`layer`, or a copy placed by its geometry if it comes from a file on another grid than the image.

        Of the labels of a whole slide, a window takes its own part.
        """
        source = self.source
        if isinstance(source, Window) and full_resolution(layer).shape == source.slide.shape:
            layer.visible = False
            return self.new_paint(np.array(full_resolution(layer)[source.box])).layer
        own, other = self.source.placement, placement_of(layer.metadata, layer.data.shape)
        if own is None or other is None or own.shown.matches(other.shown):
            return layer
        data = Mask(layer.data, other.shown).on_grid(own.shown, f"labels '{layer.name}'")
        name, metadata = f"{layer.name} on {self.source.layer.name}", {CLASSES: layer.metadata.get(CLASSES, {})}
        copy = layers.Labels(data, name=name, metadata=metadata, **self.source.geometry())
        self.source.place(copy)
        layer.visible = False
        self._viewer.layers.append(copy)
        return copy

    def paint_layer(self) -> layers.Labels:
        """The layer to paint on, which is made if there is none."""
        if self.paint is not None:
            return self.paint.layer
        if self.source.is_slide:
            raise FewShotError(f"'{self.source.layer.name}' is too large to paint on whole: show it in 2D, face on.")
        return self.new_paint(self.source.blank(np.uint8).data).layer

    def new_paint(self, data: np.ndarray) -> Paint:
        layer = layers.Labels(data, name=f"{self.source.layer.name} paint", **self.source.geometry())
        layer.opacity, layer.brush_size = 0.8, 6
        self._viewer.layers.append(layer)
        self.use_labels(layer)
        self._made = layer
        assert self.paint is not None
        return self.paint

    def own_layers(self) -> list[Any]:
        """The layers that were made for this image."""
        return [
            layer for layer in (self._made, self.results.edited, *self.results.layers.values()) if layer is not None
        ]

    def labels_of(self, layer: layers.Labels) -> Any:
        """The values of any `layer` on this image's grid, without a channel axis."""
        data, source = full_resolution(layer), self.source
        if source.placement and (other := placement_of(layer.metadata, data.shape)):
            return Mask(data, other.shown).on_grid(source.placement.shown, f"labels '{layer.name}'")
        if data.shape not in (source.shape, source.grid.spatial_shape):
            raise FewShotError(f"'{layer.name}' has shape {data.shape}, but the image has {source.grid.spatial_shape}.")
        return source.gather(data) if data.shape == source.shape else data

    def use_labels(self, layer: layers.Labels | None, is_numbered: bool = False) -> None:
        """Take the supports from `layer`. A paint layer that was made here and never used goes away."""
        if self.paint is not None:
            old = self.paint.layer
            if old is layer:
                return
            old.metadata.pop(METADATA, None)
            if old is self._made and old in self._viewer.layers and not old.data.any():
                self._viewer.layers.remove(old)
        self.paint = None if layer is None else Paint(layer, self.source)
        if layer is not None and self.paint is not None:
            layer.visible, self.paint.is_numbered = True, is_numbered
            if (layer.scale == 1).all() and (self.source.layer.scale != 1).any():  # a mask's file seldom has a scale
                self.source.place(layer)
            for value, style in layer.metadata.get(CLASSES, {}).items():
                if value not in self._classes or self._classes[value].name == ClassStyle.default(value).name:
                    self._classes[value] = style
        self.restyle()

    def take_as_scribbles(self) -> None:
        """Paint, on a new layer, what the chosen one means to ilastik and Convpaint: there, 1 is background."""
        if self.paint is None or not self.paint.planes:
            raise FewShotError("Choose the layer of scribbles in step 2 first.")
        old, labels = self.paint.layer, np.asarray(self.labels_of(self.paint.layer))
        strokes = np.where(labels == 1, BACKGROUND_STROKE, labels.astype(np.int64))
        paint = self.new_paint(self.source.spread(strokes.astype(np.min_scalar_type(strokes.max()))))
        paint.scan(self.source.in_view(self._viewer), thorough=True)
        for support in self.supports().values():
            support.chosen_complete, support.strokes_only = False, True
        old.visible = False

    def drop_unused_paint(self) -> None:
        if self.paint is not None and self.paint.layer is self._made and not self.paint.layer.data.any():
            self.use_labels(None)

    def set_axes(self, axes: str) -> None:
        """Change what the axes mean, and lay the paint out again if the channel axis moves."""
        source = self.source
        if source.whole is not source:
            source.whole.axes = axes
            return
        source.axes = axes
        source.pixels()
        source.turn_face_on(self._viewer)
        if self.paint is None or self.paint.layer is not self._made or self.paint.layer.data.shape != source.shape:
            return
        old, new = self.paint.layer.data, source.blank(np.uint8).data
        if new.strides != old.strides and not old.any():
            self.paint.layer.data = new
        elif any(stride == 0 and axis != "C" for axis, stride in zip(axes, old.strides, strict=True)):
            # Paint that all channels shared stays on the first position of the axis that they were on.
            first = tuple(slice(1 if stride == 0 else None) for stride in old.strides)
            own = np.zeros(old.shape, old.dtype)
            own[first] = old[first]
            self.paint.layer.data = own

    def follow_image(self) -> None:
        """Catch up with whatever has been done to the layers."""
        source, present = self.source, self._viewer.layers
        source.channels = [layer for layer in source.channels if layer in present]
        if len(source.axes) != source.layer.ndim:
            source.axes = source.guess_axes()
        if not self.is_single_stack:
            self.mode = "planes"
        if self.paint is not None and self.paint.layer not in present:
            self.paint = None
        for layer in (self._made, *self.results.layers.values()):
            if layer is not None and layer in present:
                source.place(layer)
        if self.paint is not None:
            classes = {value: (entry.name, entry.colour) for value, entry in self._classes.items()}
            note = {"image": source.layer.name, "axes": source.axes, "mode": self.mode, "classes": classes}
            note["is_numbered"] = self.paint.is_numbered
            self.paint.layer.metadata.update({METADATA: note, CLASSES: dict(self._classes)})
        if mask := self.results.layers.get(MASK):
            mask.metadata[CLASSES] = dict(self._classes)

    def restyle(self) -> None:
        """Show the classes' current colours."""
        for layer in (self.paint.layer if self.paint else None, self.results.layers.get(MASK), self.results.edited):
            if layer is not None:
                layer.colormap = self._classes.colormap()
        if self.paint is not None and self.paint.is_numbered:
            self.paint.layer.colormap = label_colormap()

    def set_visible(self, visible: bool, results: set[str]) -> None:
        for layer in (
            self.source.layer,
            self.source.whole.layer,
            *self.source.whole.channels,
            *([self.paint.layer] if self.paint else []),
        ):
            layer.visible = visible
        if self.results.edited is not None:
            self.results.edited.visible = visible
        self.show_results(results if visible else set())

    def show_results(self, shown: set[str]) -> None:
        for kind, layer in self.results.layers.items():
            layer.visible = kind in shown
