"""The panel's tab for objects, their measurements, and the comparison with a reference."""

from dataclasses import replace
from typing import Any

import numpy as np
from napari import layers
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QLabel, QSpinBox, QTableView, QVBoxLayout, QWidget

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.controls import button, layer_box, note, offer, row, save_dialog
from napari_fewshot.gui.requests import Outcome, Send
from napari_fewshot.gui.table_model import TableModel
from napari_fewshot.measure import agreement
from napari_fewshot.measure.objects import Objects, objects_in
from napari_fewshot.measure.splitting import Rules
from napari_fewshot.progress import Monitor, ShouldCancel


class MeasureSection(QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self._project = controller, controller.project
        self._objects: tuple[str, Objects] | None = None
        self.split, self.by_plane, self.min_size = QCheckBox("Split touching"), QCheckBox("Per plane"), QSpinBox()
        self.split.setToolTip("Cut objects apart at their necks")
        self.by_plane.setToolTip("Measure each plane on its own, instead of following objects along Z")
        self.min_size.setRange(0, 10**8)
        self.min_size.setSpecialValueText("as learnt")
        self.min_size.setSuffix(" px")
        self.measure = button(
            "Measure", "Find and measure the objects of the mask, with your corrections", self._measure
        )
        self.save = button("Save CSV…", "Save the table for a spreadsheet", self._save)
        self.table = QTableView()
        self.table.setFixedHeight(9 * self.fontMetrics().height())
        self.table.hide()
        if header := self.table.verticalHeader():
            header.hide()
        if header := self.table.horizontalHeader():
            header.setResizeContentsPrecision(10)  # rows to look at: its default of 1,000 stalls the window
        self.reference = layer_box("A Labels layer that is known to be right")
        self.compare = button("Compare", "IoU, Dice and HD95 of the mask against the reference", self._compare)
        self.scores = note()
        layout = QVBoxLayout(self)
        layout.addLayout(row(self.split, self.by_plane))
        layout.addLayout(row(QLabel("Drop specks under"), self.min_size))
        layout.addLayout(row(self.measure, self.save))
        layout.addWidget(self.table)
        layout.addLayout(last := row(QLabel("Reference"), self.reference.native, self.compare))
        last.setStretch(1, 1)
        layout.addWidget(self.scores)
        self.split.toggled.connect(lambda value: controller.set_options(split=value))
        self.by_plane.toggled.connect(lambda value: controller.set_options(by_plane=value))
        self.min_size.valueChanged.connect(lambda value: controller.set_options(min_size=value or None))
        controller.state_changed.connect(self._update)
        self._project.changed.connect(self._update)

    def _update(self) -> None:
        options, busy = self._controller.options, self._controller.busy
        with QSignalBlocker(self.split), QSignalBlocker(self.by_plane), QSignalBlocker(self.min_size):
            self.split.setChecked(options.split)
            self.by_plane.setChecked(options.by_plane)
            if self.min_size.value() != round(options.min_size or 0):
                self.min_size.setValue(min(round(options.min_size or 0), self.min_size.maximum()))
        own = [layer for workspace in self._project.workspaces for layer in workspace.own_layers()]
        found = [
            layer for layer in self._project.viewer.layers if isinstance(layer, layers.Labels) and layer not in own
        ]
        chosen = self.reference.value if self.reference.choices else None
        offer(
            self.reference, [(layer.name, layer) for layer in found], chosen if chosen in found else found and found[0]
        )
        self.measure.setEnabled(not busy)
        self.compare.setEnabled(bool(found) and not busy)
        self.save.setEnabled(self._objects is not None)

    def _measure(self) -> None:
        def work(send: Send, cancel: ShouldCancel) -> Outcome:
            rules = Rules([example for support in supports for example in support.examples()])
            found = objects_in(mask, pixels.whole(), rules, styles, options, Monitor(send, cancel))
            gaps = "" if predicted.all() else f" Only {predicted.sum()} of {predicted.size} planes are predicted."
            return Outcome(found.describe(styles) + gaps, value=found)

        def take_up(outcome: Outcome) -> None:
            self._objects, self._model = (name, outcome.value), TableModel(outcome.value.table)
            self.table.setModel(self._model)
            self.table.resizeColumnsToContents()
            self.table.show()
            if workspace := self._project.holder_of(pixels):
                workspace.results.show_objects(outcome.value.ids)

        with self._controller.reporting():
            active, options = self._project.require_active(), self._controller.options
            (mask, predicted), pixels, name = active.results.mask(), active.source.pixels(), active.source.layer.name
            supports = [own for own in self._project.all_supports() if own.enabled and own.mode == active.mode]
            styles = self._styles()
            self._controller.submit("Measuring", work, take_up)

    def _compare(self) -> None:
        def work(*_: Any) -> Outcome:
            scores = agreement.compare(mask, np.asarray(truth), pixels.images[0], by_plane, predicted)
            return Outcome(f"Compared with '{name}'.", value=agreement.describe(scores, styles))

        with self._controller.reporting():
            active, name, styles = self._project.require_active(), self.reference.value.name, self._styles()
            (mask, predicted), pixels = active.results.mask(), active.source.pixels()
            truth, by_plane = active.labels_of(self.reference.value), active.mode == "planes"
            self._controller.submit("Comparing", work, lambda outcome: self.scores.setText(outcome.value))

    def _save(self) -> None:
        with self._controller.reporting():
            if self._objects is None:
                raise FewShotError("There is no table yet: click Measure.")
            name, objects = self._objects
            if path := save_dialog(self, "Save the table", f"{name}_objects.csv", "Table (*.csv)"):
                objects.save(path)
                self._controller.said.emit(f"Saved {len(objects)} objects in {path.name}.", False)

    def _styles(self) -> dict[int, Any]:
        return {value: replace(style) for value, style in self._project.classes.items()}
