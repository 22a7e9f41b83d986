"""Saving and opening the panel's project, and autosaving it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from qtpy.QtCore import QObject, QTimer

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.autosave import Autosave
from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.restoring import restore
from napari_fewshot.io import project

_AUTOSAVE_SECONDS, _REST = 3, 10  # large supports are written less often, so as to take a tenth of the time at most


class Keeper(QObject):
    """`recovered` is a copy that a crash has left behind, until the user restores or discards it."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self._autosave = controller, Autosave()
        self._kept: object = None
        self.recovered = Autosave.left_behind()
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._keep)
        controller.project.changed.connect(self._keep_soon)
        controller.closing.connect(self._close)

    def save(self, path: Path) -> None:
        controller = self._controller
        controller.project.refresh(thorough=True)
        if controller.project.problem:
            raise FewShotError(controller.project.problem)
        if not (state := self._state())[0]:
            raise FewShotError("There is no paint to save yet.")
        controller.writer.submit(
            "Saving",
            lambda: project.write(path, _document(*state)),
            lambda: controller.said.emit(f"Saved {path.name}. {project.PRIVACY}", False),
        )

    def open(self, path: Path) -> None:
        controller, document = self._controller, project.read(path)
        if document.base and not document.examples:
            controller.set_base(document.base)
            controller.said.emit(f"{path.name} is now the base in {document.base.design.mode} mode.", False)
            return
        restore(controller.project, document)
        controller.set_base(document.base)
        controller.options, controller.settings = (
            document.options,
            replace(controller.settings, seed=document.options.seed),
        )
        for mode, networks in controller.networks.items():
            networks[:] = [document.networks[mode]] if mode in document.networks else []
        controller.state_changed.emit()
        controller.project.refresh()
        controller.said.emit(f"Opened {path.name}: paint on, or click Predict.", False)

    def restore(self) -> None:
        """The old copy goes only once this panel has one of its own."""
        if old := self.recovered:
            self.open(old.file)
            self.recovered, self._kept = None, None
            self._keep(old.delete)

    def discard(self) -> None:
        if self.recovered:
            self.recovered.delete()
        self.recovered = Autosave.left_behind()

    def _state(self) -> tuple[Any, ...]:
        """Values that compare equal for as long as the project is unchanged."""
        own = self._controller
        styles = {value: replace(style) for value, style in own.project.classes.items()}
        networks = {mode: trained[-1] for mode, trained in own.networks.items() if trained}
        return own.project.all_supports(), own.options.changed(mode=own.project.mode), styles, networks, own.base

    def _keep_soon(self) -> None:
        if not self._timer.isActive():
            self._timer.start(round(1000 * max(_AUTOSAVE_SECONDS, _REST * self._autosave.seconds)))

    def _keep(self, then: Callable[[], object] | None = None) -> None:
        if not self._controller.writer.idle and then is None:
            self._keep_soon()
        elif not self._controller.project.problem and (state := self._state()) != self._kept:
            self._kept = state
            write = (lambda: self._autosave.write(lambda: _document(*state))) if state[0] else self._autosave.delete
            self._controller.writer.submit("Autosaving", write, then)

    def _close(self) -> None:
        self._timer.stop()
        self._controller.writer.submit("Autosaving", self._autosave.delete)
        if self.recovered:
            self.recovered.release()


def _document(supports: Any, options: Any, styles: Any, networks: Any, base: Any) -> project.Document:
    examples = [one for support in supports for one in support.examples()]
    return project.Document(options, styles, examples, networks, base)
