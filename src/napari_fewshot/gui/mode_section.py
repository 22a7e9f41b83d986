"""The panel's choice between planes and a volume, and the alignment of volumes."""

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QComboBox, QWidget

from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.controls import row


class ModeSection(QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self._project = controller, controller.project
        self.mode = QComboBox()
        for mode in ("planes", "volume"):
            self.mode.addItem(mode.capitalize(), mode)
        self.mode.setToolTip(
            "Planes: objects anywhere in each plane, such as cells.\n"
            "Volume: structures with a place in the anatomy, or a stack to complete from a few painted slices."
        )
        self.align = QCheckBox("Align")
        self.align.setToolTip("Register the supports to this scan. Off, the scans are only centred on each other.")
        self.overlay = QCheckBox("Overlay")
        self.overlay.setToolTip("Show the best aligned support over this scan")
        self.setLayout(layout := row(self.mode, self.align, self.overlay))
        layout.setContentsMargins(0, 0, 0, 0)
        self.mode.activated.connect(self._choose)
        self.align.clicked.connect(lambda align: controller.set_options(align=align))
        self.overlay.toggled.connect(self._project.show_aligned)
        self._project.changed.connect(self._update)

    def _choose(self) -> None:
        with self._controller.reporting():
            self._project.choose_mode(self.mode.currentData())
        self._project.refresh()

    def _update(self) -> None:
        with QSignalBlocker(self.mode):
            self.mode.setCurrentIndex(self.mode.findData(self._project.mode))
        self.align.setChecked(self._controller.options.align)
        for box in (self.align, self.overlay):
            box.setVisible(self._project.mode == "volume")
