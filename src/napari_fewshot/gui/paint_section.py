"""Step 2 of the panel: the paint layer and the brushes."""

from napari import layers
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QCheckBox, QColorDialog, QGroupBox, QLabel, QListWidget, QListWidgetItem, QVBoxLayout

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.classes import BACKGROUND_COLOUR
from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.controls import button, layer_box, offer, row
from napari_fewshot.labels import BACKGROUND_STROKE, MAX_CLASSES

_NEW_LAYER = "New paint layer"
_VALUE = Qt.ItemDataRole.UserRole


class PaintSection(QGroupBox):
    def __init__(self, controller: Controller) -> None:
        super().__init__("2  Pick a brush and paint")
        self._controller, self._project = controller, controller.project
        self.labels = layer_box("Where this image's supports are painted. Any Labels layer of its shape will do.")
        self.numbered = QCheckBox("Object ids")
        self.numbered.setToolTip(
            "Each value in this layer is one object of class 1. Measure learns from that to split."
        )
        self.numbered.clicked.connect(self._number)
        self.brushes = QListWidget()
        self.brushes.setToolTip("Click to paint with a brush. Double-click a class to rename it.")
        self.brushes.setFlow(QListWidget.Flow.LeftToRight)
        self.brushes.setWrapping(True)
        self.brushes.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.brushes.setFixedHeight(3 * self.fontMetrics().height() + 4)
        self.add = button("Add class", "Add a brush for another kind of object", self._add)
        self.colour = button("Colour…", "Change the colour of the selected class", self._recolour)
        self.remove = button("Remove", "Remove the selected class, if none of it is painted", self._remove)
        self._listed: list[tuple[int, str, str]] = []
        layout = QVBoxLayout(self)
        layout.addLayout(first := row(QLabel("Layer"), self.labels.native, self.numbered))
        first.setStretch(1, 1)
        layout.addWidget(self.brushes)
        layout.addLayout(row(self.add, self.colour, self.remove))
        self.labels.changed.connect(self._choose_labels)
        self.brushes.itemPressed.connect(lambda item: self._pick(item.data(_VALUE)))
        self.brushes.itemChanged.connect(self._rename)
        self._project.changed.connect(self._update)

    def _update(self) -> None:
        project = self._project
        paint = project.active.paint if project.active else None
        choices = [(layer.name, layer) for layer in project.viewer.layers if isinstance(layer, layers.Labels)]
        offer(self.labels, [*choices, (_NEW_LAYER, _NEW_LAYER)], paint.layer if paint else _NEW_LAYER)
        self.numbered.setEnabled(paint is not None)
        self.numbered.setChecked(bool(paint and paint.is_numbered))
        listed = [(value, entry.name, entry.colour) for value, entry in project.classes.items()]
        listed.insert(0, (BACKGROUND_STROKE, "Background", BACKGROUND_COLOUR))
        with QSignalBlocker(self.brushes):
            if listed != self._listed:
                self._listed = listed
                self.brushes.clear()
                for entry in listed:
                    self.brushes.addItem(_brush(*entry))
            values = [value for value, _, _ in listed]
            held = paint.layer.selected_label if paint else None
            self.brushes.setCurrentRow(values.index(held) if held in values else -1)
        self.add.setEnabled(len(project.classes) < MAX_CLASSES[project.mode])
        self.colour.setEnabled(held in project.classes)
        self.remove.setEnabled(held in project.classes and len(project.classes) > 1)

    def _selected(self) -> int:
        return self._listed[self.brushes.currentRow()][0]

    def _choose_labels(self, choice: layers.Labels | str) -> None:
        with self._controller.reporting():
            self._project.choose_labels(None if isinstance(choice, str) else choice)
        self._project.refresh_soon()

    def _number(self, is_numbered: bool) -> None:
        project = self._project
        if project.active and (paint := project.active.paint):
            ids, paint.is_numbered = project.painted_classes(), is_numbered
            for value in ids - project.painted_classes() - {1}:
                project.classes.pop(value, None)
        project.restyle()

    def _pick(self, value: int) -> None:
        with self._controller.reporting():
            self._project.pick_brush(value)

    def _add(self) -> None:
        value = self._project.classes.add()
        self._project.restyle()
        self._pick(value)

    def _rename(self, item: QListWidgetItem) -> None:
        entry = self._project.classes[item.data(_VALUE)]
        entry.name = item.text().strip() or entry.name
        with QSignalBlocker(self.brushes):
            item.setText(entry.name)
        self._project.refresh_soon()

    def _recolour(self) -> None:
        entry = self._project.classes[self._selected()]
        colour = QColorDialog.getColor(QColor(entry.colour), self)
        if colour.isValid():
            entry.colour = colour.name()
            self._project.restyle()

    def _remove(self) -> None:
        value, classes = self._selected(), self._project.classes
        with self._controller.reporting():
            if value in self._project.painted_classes():
                raise FewShotError(f"'{classes[value].name}' is painted: erase it before removing the class.")
            del classes[value]
            self._project.pick_brush(next(iter(classes)))


def _brush(value: int, name: str, colour: str) -> QListWidgetItem:
    swatch = QPixmap(12, 12)
    swatch.fill(QColor(colour))
    icon = QIcon(swatch)
    icon.addPixmap(swatch, QIcon.Mode.Selected)
    item = QListWidgetItem(icon, name)
    item.setData(_VALUE, value)
    if value != BACKGROUND_STROKE:
        item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
    return item
