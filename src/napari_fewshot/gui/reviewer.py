"""One result of a folder in the viewer, whose corrections go back to its file as they are made."""

from collections.abc import Callable

import numpy as np
from qtpy.QtCore import QObject, QTimer, Signal
from scipy.ndimage import find_objects

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.opening import image_layers
from napari_fewshot.io.names import split_name
from napari_fewshot.labels import Mask
from napari_fewshot.results_folder import Entry, ResultsFolder

_SAVE_MS = 2000


class Review(QObject):
    written = Signal()

    def __init__(self, controller: Controller, folder: ResultsFolder, entry: Entry) -> None:
        super().__init__()
        self._controller, self._folder, self.entry = controller, folder, entry
        project, (image, labels) = controller.project, folder.read(entry)
        self._stored = image.geometry
        (layer,) = image_layers(entry.name, image, is_series=not split_name(entry.image)[1])
        project.add_images([layer])
        self.workspace = project.workspace_of(layer)
        self.workspace.source.axes, self.workspace.mode = image.axes[: layer.ndim], entry.options.mode
        project.choose_image(layer)
        self.workspace.source.turn_face_on(project.viewer)
        self.workspace.source.bring_into_view(project.viewer)
        for value in set(np.unique(labels).tolist()) - {0, *project.classes}:
            project.classes.add(value)
            project.classes[value] = entry.styles.get(value, project.classes[value])
        self._saved = self._as_shown(labels)
        project.viewer.layers.selection.active = self.workspace.results.adopt(self._saved)
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self.save)
        project.changed.connect(self._save_soon)
        controller.closing.connect(self.save)

    def point_at_suggestion(self) -> None:
        if best := self.entry.suggestion:
            region = best.region
            if self._stored is not None and self._stored.is_scan:
                marked = np.zeros(self._stored.shape, np.uint8)
                marked[region] = 1
                first, *others = find_objects(self._as_shown(marked))[0]
                region = (first.start, *others)
            else:
                region = (*best.index, *(at for at in region if isinstance(at, slice)))
            self._controller.project.point_at(self.workspace, region)

    def save(self, then: Callable[[], None] | None = None) -> None:
        """Write the corrections, if there are new ones. With `then`, approve the result too."""
        source, name = self.workspace.source, self.entry.name
        # Once the user edits a newer prediction of this image, that is the correction.
        data = self.workspace.results.edited.data
        now = source.gather(data).copy() if data.shape == source.shape else self._saved
        mask = Mask(now, source.placement.shown if source.placement else None)

        def write() -> None:
            if not np.array_equal(now, self._saved):
                self._folder.correct(name, mask)
                self._saved = now
            if then is not None:
                self._folder.accept(name)

        if then is not None or not np.array_equal(now, self._saved):
            self._controller.writer.submit("Saving the correction", write, then or self.written.emit)

    def close(self) -> None:
        """Take the layers away, unless the image has become a support. Corrections that cannot be saved stay open."""
        project, source = self._controller.project, self.workspace.source
        self.save()
        self._controller.writer.finish()
        data = self.workspace.results.edited.data
        if data.shape == source.shape and not np.array_equal(source.gather(data), self._saved):
            raise FewShotError(f"The correction of {self.entry.name} could not be saved.")
        self._timer.stop()
        project.changed.disconnect(self._save_soon)
        self._controller.closing.disconnect(self.save)
        if not self.workspace.supports():
            for layer in (*self.workspace.own_layers(), source.layer):
                if layer in project.viewer.layers:
                    project.viewer.layers.remove(layer)

    def _save_soon(self) -> None:
        if not self._timer.isActive():
            self._timer.start(_SAVE_MS)

    def _as_shown(self, labels: np.ndarray) -> np.ndarray:
        placement = self.workspace.source.placement
        return self._stored.turn(labels, placement.shown) if self._stored and placement else labels
