"""The panel's settings, folded away because the defaults suit most people."""

from pathlib import Path

from magicgui.types import FileDialogMode
from magicgui.widgets import ComboBox, Container, FileEdit
from superqt import QCollapsible

from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.engine import Settings

_DURATIONS = [("the usual time", 0), ("10 seconds", 10), ("3 minutes", 180), ("10 minutes", 600)]
_LOCKED = " (fixed while the model is fine-tuned)"


class SettingsSection(QCollapsible):
    def __init__(self, controller: Controller) -> None:
        super().__init__("Settings")
        self._controller = controller
        self.device = ComboBox(
            label="Device", choices=["auto", "cpu", "cuda", "mps"], tooltip=f"Where to compute{_LOCKED}"
        )
        self.weights = FileEdit(
            label="Weights",
            mode=FileDialogMode.EXISTING_DIRECTORY,
            tooltip=f"A folder with the encoders, to work offline{_LOCKED}",
        )
        self.weights.line_edit.native.setPlaceholderText("download once")
        self.weights.line_edit.native.setMinimumWidth(60)
        self.weights.choose_btn.text = "Folder…"
        self.seconds = ComboBox(label="Fine-tune for", choices=_DURATIONS)
        self._form = Container(widgets=[self.device, self.weights, self.seconds])
        self._form.margins = (0, 0, 0, 0)
        self._form.changed.connect(self._apply)
        self.addWidget(self._form.native)
        if layout := self.layout():
            layout.setContentsMargins(0, 0, 0, 0)
        controller.state_changed.connect(self._update)

    def _apply(self) -> None:
        folder = self.weights.line_edit.value.strip()
        self._controller.settings = Settings(self.device.value, str(Path(folder)) if folder else "")
        self._controller.seconds = self.seconds.value or None

    def _update(self) -> None:
        # Another device or other weights mean a new model, which would lose the fine-tuning.
        self.device.enabled = self.weights.enabled = not (self._controller.has_networks or self._controller.busy)
