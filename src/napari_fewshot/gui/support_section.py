"""The panel's list of supports."""

import html

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QGroupBox, QHeaderView, QLabel, QTreeWidget, QTreeWidgetItem, QVBoxLayout

from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.controls import button, row
from napari_fewshot.gui.paint import PaintedPlane
from napari_fewshot.gui.workspace import Workspace
from napari_fewshot.image import PlaneIndex

_COMPLETE = "Complete: all that is unpainted is background.\n"
# For each mode, what the other kind of support means, and the button that chooses it.
_PARTIAL = {
    "planes": ("Scribbles: only the strokes count.", "Make scribbles"),
    "volume": ("Some slices: Predict fills in the others.", "Only these slices"),
}


class SupportSection(QGroupBox):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self._project = controller, controller.project
        self._entries: list[tuple[Workspace, PlaneIndex, PaintedPlane]] = []
        self.list = QTreeWidget()
        self.list.setColumnCount(2)
        self.list.setHeaderHidden(True)
        self.list.setRootIsDecorated(False)
        self.list.setMinimumHeight(3 * self.fontMetrics().height())
        self.list.setSizePolicy(self.list.sizePolicy().horizontalPolicy(), self.list.sizePolicy().Policy.Ignored)
        self.list.setToolTip("Every painted plane, or volume, is a support. Untick one to leave it out.")
        if header := self.list.header():
            header.setStretchLastSection(False)
            header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
            header.setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self.go_to = button("Go to", "Show the selected support", self._go_to)
        self.kind = button("", "The kind of a support follows from its paint until you switch it", self._switch)
        self.remove = button("Remove", "Erase this support's paint. Undo brings it back.", self._remove)
        self._hint = QLabel()
        self._hint.setStyleSheet("font-size: 11px")
        layout = QVBoxLayout(self)
        layout.addWidget(self.list, 1)
        layout.addWidget(self._hint)
        layout.addLayout(row(self.go_to, self.kind, self.remove))
        self.list.itemChanged.connect(self._toggle)
        self.list.itemDoubleClicked.connect(self._go_to)
        self.list.currentItemChanged.connect(self._update_buttons)
        self._project.changed.connect(self._update)

    def _update(self) -> None:
        entries = list(self._project.supports())
        with QSignalBlocker(self.list):
            if entries != self._entries:
                fresh = [position for position, entry in enumerate(entries) if entry not in self._entries]
                self.list.clear()
                self.list.addTopLevelItems([QTreeWidgetItem() for _ in entries])
                self.list.setCurrentItem(self.list.topLevelItem(fresh[0] if fresh else 0))
                self._entries = entries
            for position, (workspace, index, plane) in enumerate(entries):
                if item := self.list.topLevelItem(position):
                    item.setText(0, workspace.source.describe(index))
                    item.setText(1, "⚠ " * bool(plane.suspicion) + plane.kind)
                    item.setToolTip(1, plane.suspicion and f"<qt>{html.escape(plane.suspicion)}</qt>")
                    item.setCheckState(0, Qt.CheckState.Checked if plane.enabled else Qt.CheckState.Unchecked)
        self.setTitle(f"Supports (K = {sum(plane.enabled for _, _, plane in entries)})")
        self._update_buttons()

    def _selected(self) -> tuple[Workspace, PlaneIndex, PaintedPlane]:
        return self._entries[self.list.currentIndex().row()]

    def _update_buttons(self) -> None:
        for control in (self.go_to, self.kind, self.remove):
            control.setEnabled(bool(self._entries))
        hint, action = _PARTIAL[self._project.mode]
        self._hint.setText(_COMPLETE + hint)
        self.kind.setText(action if self._entries and self._selected()[2].complete else "Make complete")

    def _toggle(self, item: QTreeWidgetItem) -> None:
        self._entries[self.list.indexOfTopLevelItem(item)][2].enabled = item.checkState(0) == Qt.CheckState.Checked
        self._project.refresh_soon()

    def _go_to(self) -> None:
        with self._controller.reporting():
            self._project.go_to(*self._selected()[:2])

    def _switch(self) -> None:
        plane = self._selected()[2]
        plane.chosen_complete = not plane.complete
        self._project.refresh()

    def _remove(self) -> None:
        workspace, index, _ = self._selected()
        with self._controller.reporting():
            if workspace.paint is not None:
                workspace.paint.erase(index)
                self._project.viewer.layers.selection.active = workspace.paint.layer
                self._controller.said.emit("The support's paint is erased. Undo (Ctrl+Z) brings it back.", False)
        self._project.refresh()
