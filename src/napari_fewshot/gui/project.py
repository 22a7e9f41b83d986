"""Everything that the user has chosen and painted, kept in step with the viewer."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import numpy as np
from napari import Viewer, layers
from qtpy.QtCore import QObject, QTimer, Signal

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.classes import Classes
from napari_fewshot.gui.compass import show_sides
from napari_fewshot.gui.paint import PaintedPlane
from napari_fewshot.gui.requests import SupportRequest
from napari_fewshot.gui.results import ALIGNED, FRAME, MASK
from napari_fewshot.gui.scans import CLASSES, PLACEMENT, placement_of
from napari_fewshot.gui.slides import Window, in_view
from napari_fewshot.gui.source import GEOMETRY, Pixels, look_at
from napari_fewshot.gui.workspace import METADATA, Workspace
from napari_fewshot.image import Image, Key, PlaneIndex
from napari_fewshot.labels import BACKGROUND_STROKE, classes_among
from napari_fewshot.masks import numbers_objects

_SETTLE_MS = 30
_AROUND = ((0, 0), (0, 1), (1, 1), (1, 0))
_LAYER_EVENTS = ("paint", "set_data", "data", "name", *GEOMETRY)


class Project(QObject):
    """napari announces some edits early and others not at all, so any event leads to one look at the whole state."""

    changed = Signal()

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.viewer = viewer
        self.classes = Classes()
        self.classes.add()
        self.workspaces: list[Workspace] = []
        self.active: Workspace | None = None
        self.shown = {MASK}
        self._chosen_mode: str | None = None
        self._scans: WeakSet[Any] = WeakSet()
        self.problem: str | None = None
        self._emitters: list[Any] = []
        self.closed = False
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self.refresh)

    @property
    def mode(self) -> str:
        return self.active.mode if self.active else "planes"

    def images(self) -> list[layers.Image]:
        """The layers that can be segmented."""
        results = [layer for workspace in self.workspaces for layer in workspace.results.layers.values()]
        return [layer for layer in self.viewer.layers if isinstance(layer, layers.Image) and layer not in results]

    def supports(self) -> Iterator[tuple[Workspace, PlaneIndex, PaintedPlane]]:
        """The supports of all images that are in the same mode as the one in hand."""
        for workspace in self.workspaces:
            for index, plane in workspace.supports().items() if workspace.mode == self.mode else ():
                yield workspace, index, plane

    def require_active(self) -> Workspace:
        if self.active is None:
            raise FewShotError("Open an image first, or try File > Open Sample > Few-shot segmentation.")
        return self.active

    def workspace_of(self, layer: layers.Image) -> Workspace:
        if (workspace := self._workspace(layer)) is None:
            self.workspaces.append(workspace := Workspace(self.viewer, layer, self.classes))
            if self._chosen_mode and workspace.is_single_stack and workspace.paint is None:
                workspace.mode = self._chosen_mode
            workspace.restyle()
        return workspace

    def holder_of(self, pixels: Pixels) -> Workspace | None:
        """The image that still has these `pixels`."""
        present = (own for own in self.workspaces if own.source.layer in self.viewer.layers)
        return next((own for own in present if own.source.holds(pixels)), None)

    def name_of(self, workspace: Workspace) -> str:
        """The name of an image's supports, which goes into project files."""
        placement = workspace.source.placement
        return (
            f"scan {self.workspaces.index(workspace) + 1}"
            if placement and placement.is_series
            else workspace.source.layer.name
        )

    def painted_classes(self) -> set[int]:
        return {value for own, _, plane in self.supports() if own.paint for value in own.paint.classes(plane)}

    def all_supports(self) -> tuple[SupportRequest, ...]:
        """Those of both modes, whether they are switched on or not."""
        return tuple(
            SupportRequest(
                self.name_of(workspace),
                workspace.source.pixels(),
                workspace.mode,
                index,
                plane.kind,
                plane.stroke,
                workspace.paint.is_numbered,
                plane.enabled,
                plane.paint,
            )
            for workspace in self.workspaces
            if workspace.paint
            for index, plane in workspace.supports().items()
        )

    def used_supports(self) -> tuple[SupportRequest, ...]:
        """The supports that are switched on, or the reason why there are none to use."""
        self.require_active()
        if self.problem:
            raise FewShotError(self.problem)
        requests = tuple(own for own in self.all_supports() if own.enabled and own.mode == self.mode)
        if not requests and any(self.supports()):
            raise FewShotError("All supports are switched off: tick at least one.")
        if not requests:
            raise FewShotError("There are no supports yet: pick a brush and paint a few objects.")
        return requests

    def add_images(self, images: list[layers.Image]) -> None:
        """Add layers, without turning to each as to a scan that the user has opened."""
        self._scans.update(images)
        self.viewer.layers.extend(images)

    def choose_image(self, layer: layers.Image) -> None:
        """Work on `layer`, and hide the image that was in hand."""
        self._activate(layer)
        if isinstance(source := self.require_active().source, Window):
            source.bring_into_view(self.viewer)
        self.refresh()

    def choose_mode(self, mode: str) -> None:
        """Set the mode of the image in hand, and of the stacks that are taken up later."""
        active = self.require_active()
        if mode == "volume" and not active.is_single_stack:
            raise FewShotError(f"Volume mode needs one stack of slices, but this image is {active.source.axes}.")
        active.mode = self._chosen_mode = mode

    def accept(self) -> None:
        """Take the predicted volume, or the plane in view, with any corrections, as a complete support."""
        active = self.require_active()
        index = active.source.in_view(self.viewer) if active.mode == "planes" else ()
        if active.mode == "volume":
            self.choose_labels(active.results.mask_layer())
        else:
            mask = active.results.plane(index)
            active.paint_layer()
            assert active.paint is not None
            active.paint.fill(index, mask)
            self.viewer.layers.selection.active = active.paint.layer
        active.results.remove(FRAME)
        self.refresh()
        if support := active.supports().get(index):
            support.chosen_complete, support.enabled = True, True
        self.refresh()

    def choose_labels(self, layer: layers.Labels | None) -> None:
        """Take the active image's supports from `layer` or, for None, from a new paint layer."""
        active = self.require_active()
        layer = layer and active.on_own_grid(layer)
        for workspace in self.workspaces:
            if layer is not None:
                workspace.results.hand_over(layer)
            if workspace is not active and workspace.paint and workspace.paint.layer is layer:
                workspace.use_labels(None)
        active.use_labels(layer)
        active.paint_layer()
        if layer is not None and active.paint and not active.source.placement and METADATA not in layer.metadata:
            labels = Image(active.labels_of(layer), active.source.grid.spatial_axes)
            active.paint.is_numbered = not layer.metadata.get(CLASSES) and numbers_objects(labels, active.mode)
        self.restyle()

    def choose_channels(self, channels: list[layers.Image]) -> None:
        self.require_active().source.whole.channels = channels
        for layer in channels:
            layer.visible = True
        self.refresh()

    def pick_brush(self, value: int) -> None:
        """Put the brush for a class, or for the background, in the user's hand."""
        active = self.require_active()
        layer = active.paint_layer()
        active.source.turn_face_on(self.viewer)
        if value == BACKGROUND_STROKE and value not in self.classes and active.paint and active.paint.stroke != value:
            raise FewShotError(f"'{layer.name}' uses {value} as an id, so it can have no Background strokes.")
        if not layer.editable:
            raise FewShotError(f"napari cannot paint on '{layer.name}': choose a new paint layer.")
        try:
            layer.selected_label = value
        except ValueError as error:
            raise FewShotError(f"'{layer.name}' is of type {layer.dtype}, which cannot hold {value}.") from error
        layer.visible, layer.mode = True, "paint"
        stack = self.viewer.layers
        stack.move(stack.index(layer), len(stack))
        stack.selection.active = layer
        self.refresh()

    def go_to(self, workspace: Workspace, index: PlaneIndex) -> None:
        self.choose_image(workspace.source.layer)
        painted = list(workspace.paint.planes) if workspace.paint else []
        workspace.source.go_to(self.viewer, index or painted[len(painted) // 2])

    def point_at(self, workspace: Workspace, region: Key) -> None:
        """Show and outline a `region`: a plane's index, and then its rows and columns."""
        source, (*index, rows, columns) = workspace.source, region
        self.choose_image(source.layer)
        source.turn_face_on(self.viewer)
        source.go_to(self.viewer, tuple(index))  # type: ignore[arg-type]
        corners = np.tile(np.round(source.layer.world_to_data(self.viewer.dims.point)), (4, 1))
        ends = [(span.start - 0.5, span.stop - 0.5) for span in (rows, columns)]  # type: ignore[union-attr]
        corners[:, [axis in "YX" for axis in source.axes]] = [(ends[0][a], ends[1][b]) for a, b in _AROUND]
        look_at(self.viewer, workspace.results.show_frame(corners), 0.4)
        self.viewer.layers.selection.active = workspace.results.mask_layer()

    def show_result(self, kind: str) -> None:
        self._show(self.shown & {ALIGNED} | {kind})

    def show_aligned(self, shown: bool) -> None:
        self._show(self.shown | {ALIGNED} if shown else self.shown - {ALIGNED})

    def restyle(self) -> None:
        for workspace in self.workspaces:
            workspace.restyle()
        self.refresh()

    def refresh_soon(self, event: object = None) -> None:
        if not self.closed:
            self._timer.start(_SETTLE_MS)

    def refresh(self, thorough: bool = False) -> None:
        if self.closed:
            return
        self._follow_layers()
        with suppress(FewShotError):  # it is reported below
            self._follow_view()
        self.problem = None
        for workspace in self.workspaces:
            workspace.follow_image()
            try:
                if workspace.paint is not None:
                    workspace.paint.scan(workspace.source.in_view(self.viewer), thorough)
                workspace.source.pixels()
                if workspace.source.is_slide:
                    raise FewShotError("This image is too large to segment whole: show it in 2D, on its Y and X axes.")
            except FewShotError as error:
                if workspace is self.active or workspace.paint is not None:
                    self.problem = str(error)
        self._adopt_classes()
        placement = self.active.source.placement if self.active else None
        show_sides(self.viewer, placement.shown if placement else None)
        events = self.viewer.layers.events, self.viewer.dims.events
        emitters = [events[0].inserted, events[0].removed, events[1].point, events[1].order, events[1].ndisplay]
        camera = self.viewer.scene.camera.events
        emitters += [
            camera.orientation,
            *[camera.center, camera.zoom] * isinstance(self.active and self.active.source, Window),
        ]
        for layer in self.viewer.layers:
            emitters += [layer.events[name] for name in (*_LAYER_EVENTS, "selected_label") if name in layer.events]
        self._listen(emitters)
        self.changed.emit()

    def close(self) -> None:
        self.closed = True
        self._timer.stop()
        self._listen([])
        show_sides(self.viewer, None)

    def _show(self, shown: set[str]) -> None:
        self.shown = shown
        if self.active is not None:
            self.active.show_results(shown)

    def _follow_layers(self) -> None:
        images = self.images()
        self.workspaces = [workspace for workspace in self.workspaces if workspace.source.layer in images]
        if self.active not in self.workspaces:
            self.active = None
        # Paint that came with its image, from a sample or an earlier panel, is taken up unasked.
        used = [workspace.paint.layer for workspace in self.workspaces if workspace.paint]
        owners = [layer.metadata.get(METADATA, {}).get("image") for layer in self.viewer.layers if layer not in used]
        for layer in images:
            if layer.name in owners and self._workspace(layer) is None:
                self._activate(layer)
        self._follow_scans(images)
        if self.active is None and images:
            selected = self.viewer.layers.selection.active
            self._activate(selected if selected in images else images[0])

    def _follow_view(self) -> None:
        """On a slide, work in a window on the part in view. One that holds no work goes when the view moves on."""
        old = self.active
        if old is None or not (slide := old.source.whole).is_slide or slide.layer not in self.viewer.layers:
            return
        if self.viewer.dims.ndisplay == 3 or not slide.is_face_on(self.viewer):
            return
        wanted = in_view(slide, self.viewer)
        windows = [
            own for own in (old, *self.workspaces) if isinstance(own.source, Window) and own.source.slide is slide
        ]
        serving = [own for own in windows if own.source.serves(wanted, own.holds_work)]  # type: ignore[attr-defined]
        if serving[:1] == [old]:
            return
        brush = old.paint.layer if old.paint else None
        mode = brush.mode if brush is not None and brush in self.viewer.layers.selection else "pan_zoom"
        layer = serving[0].source.layer if serving else Window(slide, wanted).layer
        if not serving:
            self.add_images([layer])
        self._activate(layer)
        new = self.require_active().paint_layer()
        if brush is not None:
            new.selected_label, new.brush_size, new.mode = brush.selected_label, brush.brush_size, mode
        self.viewer.layers.selection.active = new
        if old in windows and not old.holds_work:
            self.workspaces.remove(old)
            for gone in (*old.own_layers(), old.source.layer):
                if gone in self.viewer.layers:
                    self.viewer.layers.remove(gone)

    def _follow_scans(self, images: list[layers.Image]) -> None:
        """Turn to a scan that has just been opened. The first contours become a support if they fit only one scan."""
        opened = [layer for layer in self.viewer.layers if PLACEMENT in layer.metadata and layer not in self._scans]
        self._scans.update(opened)
        for layer in opened:
            if layer in images:
                self._activate(layer)
            elif isinstance(layer, layers.Labels) and not any(own.supports() for own in self.workspaces):
                grid = layer.metadata[PLACEMENT].shown
                placed = [(image, placement_of(image.metadata, image.data.shape)) for image in images]
                fitting = [image for image, own in placed if own and own.shown.matches(grid)]
                if len(fitting) == 1 and layer.data.any() and METADATA not in layer.metadata:
                    self._activate(fitting[0])
                    self.require_active().use_labels(layer)

    def _workspace(self, layer: layers.Image) -> Workspace | None:
        return next((workspace for workspace in self.workspaces if workspace.source.layer is layer), None)

    def _activate(self, layer: layers.Image) -> None:
        workspace = self.workspace_of(layer)
        if workspace is self.active:
            return
        if self.active is not None:
            self.active.set_visible(False, self.shown)
            self.active.drop_unused_paint()
        self.active = workspace
        if workspace.source.placement:  # only the patient in hand is shown
            for other in self.viewer.layers:
                other.visible &= PLACEMENT not in other.metadata
            workspace.source.bring_into_view(self.viewer)
        workspace.set_visible(True, self.shown)
        with suppress(FewShotError):  # `refresh` reports it
            workspace.source.pixels()
            workspace.paint_layer()

    def _adopt_classes(self) -> None:
        """Give every painted value a class."""
        try:
            new = [value for value in classes_among(self.painted_classes(), self.mode) if value not in self.classes]
        except FewShotError as error:
            self.problem = str(error).replace("give all objects of a kind the same value", "tick Object ids")
            return
        for value in new:
            self.classes.add(value)
        for workspace in self.workspaces if new else ():
            workspace.restyle()

    def _listen(self, emitters: list[Any]) -> None:
        for emitter in set(self._emitters) - set(emitters):
            emitter.disconnect(self.refresh_soon)
        for emitter in set(emitters) - set(self._emitters):
            emitter.connect(self.refresh_soon)
        self._emitters = emitters
