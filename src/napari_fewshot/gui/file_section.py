"""The panel's tab for the project file, and its offer of paint that a crash has left behind."""

import time
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QVBoxLayout, QWidget

from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.controls import button, note, row, save_dialog
from napari_fewshot.gui.keeper import Keeper
from napari_fewshot.io.project import ENDING, PRIVACY

_FILTER = f"Few-shot project (*{ENDING})"


class FileSection(QWidget):
    def __init__(self, controller: Controller, keeper: Keeper) -> None:
        super().__init__()
        self._controller, self._keeper = controller, keeper
        self.save = button("Save project…", "Save the classes, supports, settings and network", self._save)
        self.open = button(
            "Open project…", "Take up a project, or a base. Your present paint stays in its layers.", self._open
        )
        layout = QVBoxLayout(self)
        layout.addLayout(row(self.save, self.open))
        layout.addWidget(note(f"A project is one {ENDING} file. {PRIVACY}"))
        self.scribbles = button(
            "Import scribbles", "Read step 2's layer as ilastik and Convpaint do, with 1 as background", self._import
        )
        layout.addWidget(self.scribbles)
        self.base = note()
        self.drop_base = button("Drop base", "Go back to the default model", lambda: controller.set_base(None))
        layout.addLayout(row(self.base, self.drop_base))
        layout.addStretch()
        controller.state_changed.connect(self._update)
        self._update()

    def _update(self) -> None:
        base = self._controller.base
        self.base.setText(f"Base: {base.design.recipe}, {base.steps:,} steps" if base else "")
        for control in (self.open, self.drop_base):
            control.setEnabled(not self._controller.busy)
        for widget in (self.base, self.drop_base):
            widget.setVisible(base is not None)

    def _import(self) -> None:
        with self._controller.reporting():
            self._controller.project.require_active().take_as_scribbles()
            self._controller.project.restyle()

    def _save(self) -> None:
        if path := save_dialog(self, "Save the project, with its support images", f"project{ENDING}", _FILTER):
            with self._controller.reporting():
                self._keeper.save(path)

    def _open(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a project", "", _FILTER)[0]:
            with self._controller.reporting():
                self._keeper.open(Path(path))


class RecoveryOffer(QWidget):
    def __init__(self, controller: Controller, keeper: Keeper) -> None:
        super().__init__()
        self._controller, self._keeper, self._text = controller, keeper, note()
        self.restore = button("Restore", "Open it. If its images are open, it goes back onto them.", self._restore)
        self.discard = button("Discard", "Delete it for good", self._discard)
        layout = QVBoxLayout(self)
        layout.addWidget(self._text)
        layout.addLayout(row(self.restore, self.discard))
        controller.state_changed.connect(lambda: self.restore.setEnabled(not controller.busy))

    def follow(self) -> None:
        if found := self._keeper.recovered:
            when = time.strftime("%d %b %H:%M", time.localtime(found.file.stat().st_mtime))
            self._text.setText(f"napari did not close properly. Your paint was autosaved on {when}.")
        self.setVisible(found is not None)

    def _restore(self) -> None:
        with self._controller.reporting():
            self._keeper.restore()
        self.follow()

    def _discard(self) -> None:
        self._keeper.discard()
        self.follow()
