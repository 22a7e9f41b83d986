"""A small plot of the losses during fine-tuning."""

import math

from qtpy.QtCore import QPointF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from napari_fewshot.progress import Progress

_SMOOTHING = 0.85
_COLOURS = {"training": "#2f9be0", "validation": "#e08a00"}


class LossCurve(QWidget):
    """Both losses on one logarithmic axis, against the share of the budget that is spent."""

    def __init__(self) -> None:
        super().__init__()
        self.setFixedHeight(52)
        self.setToolTip("Loss on the training crops, and on paint that is set aside. Lower is better.")
        self.curves: dict[str, list[tuple[float, float]]] = {name: [] for name in _COLOURS}

    def add(self, progress: Progress) -> None:
        training = self.curves["training"]
        if training and progress.fraction < training[-1][0]:
            for curve in self.curves.values():
                curve.clear()
        if progress.loss is not None:
            previous = training[-1][1] if training else progress.loss
            training.append((progress.fraction, _SMOOTHING * previous + (1 - _SMOOTHING) * progress.loss))
        if progress.validation_loss is not None:
            self.curves["validation"].append((progress.fraction, progress.validation_loss))

    def paintEvent(self, event: QPaintEvent | None) -> None:
        logs = {name: [(x, math.log(max(y, 1e-4))) for x, y in curve] for name, curve in self.curves.items()}
        heights = [y for curve in logs.values() for _, y in curve] or [0]
        top, span, area = max(heights), (max(heights) - min(heights)) or 1, self.rect().adjusted(3, 3, -3, -3)
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.fillRect(self.rect(), QColor(128, 128, 128, 30))
        for line, (name, curve) in enumerate(logs.items()):
            painter.setPen(QPen(QColor(_COLOURS[name]), 1))
            points = [
                QPointF(area.x() + x * area.width(), area.y() + (top - y) / span * area.height()) for x, y in curve
            ]
            painter.drawPolyline(QPolygonF(points))
            for point in points if name == "validation" else ():
                painter.drawEllipse(point, 1.5, 1.5)
            painter.drawText(area, Qt.AlignmentFlag.AlignRight, "\n" * line + f"{name} loss")
        painter.end()
