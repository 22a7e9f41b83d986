"""Small controls that several sections of the panel share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QFileDialog, QHBoxLayout, QLabel, QPushButton, QWidget


def button(text: str, tip: str, clicked: Callable[[], object]) -> QPushButton:
    result = QPushButton(text)
    result.setToolTip(tip)
    result.clicked.connect(lambda: clicked())
    return result


def row(*widgets: QWidget) -> QHBoxLayout:
    layout = QHBoxLayout()
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def note(text: str = "") -> QLabel:
    """Text that wraps, can be copied, and is never taken for markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    label.setMinimumWidth(1)
    return label


def save_dialog(parent: QWidget, title: str, name: str, kinds: str) -> Path | None:
    """Ask where to save. The dialog adds the ending itself, so that it also asks before it replaces a file."""
    dialog = QFileDialog(parent, title, filter=kinds)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(Path(name).suffix)
    dialog.selectFile(name)
    return Path(dialog.selectedFiles()[0]) if dialog.exec() else None


def layer_box(tip: str) -> ComboBox:
    """A choice of layers whose long names do not widen the panel."""
    box = ComboBox(tooltip=tip)
    box.native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.native.setMinimumContentsLength(8)
    return box


def offer(box: ComboBox, choices: list[tuple[str, Any]], value: Any) -> None:
    """Show `choices` with `value` chosen, without that counting as the user's choice."""
    with box.changed.blocked():
        if choices != [(box.native.itemText(i), layer) for i, layer in enumerate(box.choices)]:
            box.choices = ()
            box.choices = choices
        if choices:
            box.value = value
