"""The panel's tab of settings, whose defaults suit most people."""

from dataclasses import replace
from pathlib import Path

from magicgui.types import FileDialogMode
from magicgui.widgets import ComboBox, Container, FileEdit
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_fewshot.gui.controller import Controller

_DURATIONS = [("the usual time", 0), ("10 seconds", 10), ("3 minutes", 180), ("10 minutes", 600)]


class SettingsSection(QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self.device = ComboBox(label="Device", choices=["auto", "cpu", "cuda", "mps"], tooltip="Where to compute")
        self.weights = FileEdit(
            label="Weights",
            mode=FileDialogMode.EXISTING_DIRECTORY,
            tooltip="A folder with the encoders, to work offline",
        )
        self.weights.line_edit.native.setPlaceholderText("download once")
        self.weights.line_edit.native.setMinimumWidth(60)
        self.weights.choose_btn.text = "Folder…"
        self.seconds = ComboBox(label="Fine-tune for", choices=_DURATIONS)
        self._form = Container(widgets=[self.device, self.weights, self.seconds])
        self._form.margins = (0, 0, 0, 0)
        self._form.changed.connect(self._apply)
        layout = QVBoxLayout(self)
        layout.addWidget(self._form.native)
        layout.addStretch()

    def _apply(self) -> None:
        controller, folder = self._controller, self.weights.line_edit.value.strip()
        controller.settings = replace(
            controller.settings, device=self.device.value, weights=folder and str(Path(folder))
        )
        controller.seconds = self.seconds.value or None
