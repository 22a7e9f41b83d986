"""Step 3 of the panel: Predict and Fine-tune, their progress, and what to show of the result."""

import time

from magicgui.widgets import FloatSlider, RadioButtons
from qtpy.QtWidgets import QCheckBox, QGroupBox, QLabel, QPlainTextEdit, QProgressBar, QVBoxLayout

from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.controls import button, note, row, save_dialog
from napari_fewshot.gui.loss_curve import LossCurve
from napari_fewshot.gui.results import MASK, MEAN, RISK, VARIANCE
from napari_fewshot.labels import ClassStyle
from napari_fewshot.progress import Progress

_REDRAW_SECONDS = 0.5
_SHOW_TIP = (
    "Risk: the chance that the mask is wrong.\nGP mean: near 1 on objects, 0 on background.\n"
    "Variance: the GP's, which is high where nothing like it is painted."
)


class RunSection(QGroupBox):
    def __init__(self, controller: Controller) -> None:
        super().__init__("3  Segment")
        self._controller, self._drawn = controller, 0.0
        self.predict = button("Predict", "Segment the plane in view, or the volume", controller.predict)
        self.predict_all = button("Predict all", "Segment every plane", self._predict_all)
        self.accept = button(
            "Accept", "Take the mask in view, with your corrections, as a complete support", self._accept
        )
        self.sizes = QPlainTextEdit()
        self.sizes.setReadOnly(True)
        self.sizes.setFixedHeight(3 * self.fontMetrics().height())
        self.live = QCheckBox("Live")
        self.live.setToolTip("Predict the plane in view again after each stroke, undo or move of a slider")
        self.fine_tune = button(
            "Fine-tune", "Train a GP-UNet on the supports, for a minute or two", controller.fine_tune
        )
        self.undo = button(
            "Undo tuning", "Go back to the model from before the last fine-tuning", controller.undo_fine_tuning
        )
        self.cancel = button("Cancel", "Stop, and keep the previous model", controller.cancel)
        self.progress = QProgressBar()
        self.progress.setRange(0, 1000)
        self.progress.setTextVisible(False)
        self.curve = LossCurve()
        self.curve.hide()
        self.status = note()
        choices = [("Mask", MASK), ("Risk", RISK), (MEAN, MEAN), ("Variance", VARIANCE)]
        self.shown = RadioButtons(choices=choices, orientation="horizontal")
        self.shown.value, self.shown.tooltip = MASK, _SHOW_TIP
        self.shown.native.setStyleSheet("QGroupBox {border: none; margin: 0; padding: 0}")
        self.shown.native.layout().setContentsMargins(0, 0, 0, 0)
        self.shown.native.layout().setSpacing(0)
        self.threshold = FloatSlider(value=controller.options.threshold, min=0.01, max=0.99, step=0.01)
        self.threshold.tooltip = "The probability above which a pixel belongs to an object"
        layout = QVBoxLayout(self)
        layout.addLayout(row(self.predict, self.predict_all, self.accept, self.live))
        layout.addLayout(row(self.fine_tune, self.undo, self.cancel))
        for widget in (self.progress, self.curve, self.status, self.sizes, self.shown.native):
            layout.addWidget(widget)
        layout.addLayout(row(QLabel("Threshold"), self.threshold.native))
        self.live.toggled.connect(controller.set_live)
        self.shown.changed.connect(controller.project.show_result)
        self.threshold.changed.connect(lambda value: controller.set_options(threshold=value))
        controller.said.connect(self._say)
        controller.progressed.connect(self._advance)
        controller.state_changed.connect(self._update)
        controller.project.changed.connect(self._update)
        controller.project.changed.connect(self._measure)
        self._update()

    def _update(self) -> None:
        busy = self._controller.busy
        self.predict_all.setVisible(self._controller.project.mode == "planes")
        for control in (self.predict, self.predict_all, self.accept, self.fine_tune):
            control.setEnabled(not busy)
        self.undo.setEnabled(self._controller.is_fine_tuned and not busy)
        self.cancel.setEnabled(busy)
        with self.threshold.changed.blocked():
            self.threshold.value = min(max(self._controller.options.threshold, self.threshold.min), self.threshold.max)
        self.progress.setVisible(busy)
        self.curve.setVisible(bool(self.curve.curves["training"]) and (busy or self._controller.is_fine_tuned))
        if not busy:
            self.progress.setValue(0)

    def _predict_all(self) -> None:
        active = self._controller.project.active
        if active is None or active.source.whole is active.source:
            self._controller.predict(everything=True)
        elif path := save_dialog(
            self,
            "Write the labels of the whole image",
            f"{active.source.whole.layer.name}_labels.tif",
            "Labels (*.tif *.zarr)",
        ):
            self._controller.predict_to(path)

    def _accept(self) -> None:
        with self._controller.reporting():
            self._controller.project.accept()

    def _measure(self) -> None:
        project, sizes = self._controller.project, []
        if (active := project.active) and project.mode == "volume" and not project.problem:
            voxel = active.source.pixel_size.voxel_millilitres
            for value, count in active.results.voxel_counts().items():
                name = ClassStyle.name_of(value, project.classes)
                sizes.append(f"{name}: " + (f"{count * voxel:.4g} mL" if voxel else f"{count:,} voxels"))
        if (text := " · ".join(sizes)) != self.sizes.toPlainText():
            self.sizes.setPlainText(text)
        self.sizes.setVisible(bool(sizes))

    def _say(self, text: str, is_problem: bool) -> None:
        self.status.setText(text)
        self.status.setStyleSheet("color: #f0683c" if is_problem else "")

    def _advance(self, progress: Progress, is_asked: bool) -> None:
        if not is_asked:
            return
        if progress.loss is not None:
            self.curve.add(progress)
            # Every repaint takes processor time from the training.
            if time.monotonic() - self._drawn < _REDRAW_SECONDS:
                return
            self._drawn = time.monotonic()
            self.curve.show()
            self.curve.update()
        self.progress.setValue(round(progress.fraction * self.progress.maximum()))
        left = "…" if progress.seconds_left is None else f": {progress.seconds_left:.0f} s left"
        self._say(progress.stage + left, False)
