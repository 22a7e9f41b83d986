"""Step 1 of the panel: the image, its channels and its axes."""

from magicgui.widgets import ComboBox
from qtpy.QtWidgets import QComboBox, QGridLayout, QGroupBox, QLabel, QMenu, QPushButton, QWidget

from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.controls import layer_box, offer
from napari_fewshot.gui.mode_section import ModeSection

_MEANINGS = {"T": "time", "Z": "depth", "C": "channels", "Y": "rows", "X": "columns"}
_AXES_PER_ROW = 3


class ImageSection(QGroupBox):
    def __init__(self, controller: Controller) -> None:
        super().__init__("1  Image")
        self._controller, self._project = controller, controller.project
        self.image: ComboBox = layer_box("The image to paint on and to segment")
        self.channels = QPushButton()
        self.channels.setToolTip("Use other image layers of the same shape as further channels")
        self.channel_menu = QMenu(self)
        self.channels.setMenu(self.channel_menu)
        self.axes: list[QComboBox] = []
        self._shape: tuple[int, ...] = ()
        self._axes_holder = QWidget()
        self._axes_layout = QGridLayout(self._axes_holder)
        self._axes_layout.setContentsMargins(0, 0, 0, 0)
        layout = QGridLayout(self)
        layout.addWidget(QLabel("Layer"), 0, 0)
        layout.addWidget(self.image.native, 0, 1)
        layout.addWidget(self.channels, 0, 2)
        layout.addWidget(QLabel("Axes"), 1, 0)
        layout.addWidget(self._axes_holder, 1, 1, 1, 2)
        self.mode = ModeSection(controller)
        layout.addWidget(QLabel("Mode"), 2, 0)
        layout.addWidget(self.mode, 2, 1, 1, 2)
        layout.setColumnStretch(1, 1)
        self.image.changed.connect(self._project.choose_image)
        self.channel_menu.aboutToShow.connect(self._list_channels)
        self.channel_menu.triggered.connect(self._choose_channels)
        self._project.changed.connect(self._update)

    def _update(self) -> None:
        shown = self._project.active.source if self._project.active else None
        source = shown and shown.whole
        images = self._project.images()
        offer(self.image, [(layer.name, layer) for layer in images], shown and shown.layer)
        self.channels.setEnabled(len(images) > 1)
        self.channels.setText(f"+{len(source.channels)} as channels" if source and source.channels else "Channels")
        shape = source.shape if source else ()
        if shape != self._shape:
            self._rebuild_axes(shape)
        for box, axis in zip(self.axes, source.axes if source else "", strict=True):
            box.setCurrentIndex(box.findData(axis))

    def _rebuild_axes(self, shape: tuple[int, ...]) -> None:
        for box in self.axes:
            box.hide()
            box.deleteLater()
        self.axes, self._shape = [QComboBox() for _ in shape], shape
        for position, (box, size) in enumerate(zip(self.axes, shape, strict=True)):
            for axis in _MEANINGS:
                box.addItem(f"{axis} {size}", axis)
            box.setToolTip(f"This axis has {size} positions. " + ", ".join(f"{a}: {m}" for a, m in _MEANINGS.items()))
            box.activated.connect(lambda _, position=position: self._choose_axis(position))
            self._axes_layout.addWidget(box, *divmod(position, _AXES_PER_ROW))

    def _choose_axis(self, position: int) -> None:
        with self._controller.reporting():
            active = self._project.require_active()
            axes, chosen = list(active.source.whole.axes), self.axes[position].currentData()
            if chosen in "CYX" and chosen in axes:  # there is only one of these, so two axes trade places
                axes[axes.index(chosen)] = axes[position]
            axes[position] = chosen
            active.set_axes("".join(axes))
        self._project.refresh()

    def _list_channels(self) -> None:
        self.channel_menu.clear()
        if active := self._project.active:
            for layer in self._project.images():
                if layer not in (active.source.layer, active.source.whole.layer) and (
                    action := self.channel_menu.addAction(layer.name.replace("&", "&&"))
                ):
                    action.setData(layer)
                    action.setCheckable(True)
                    action.setChecked(layer in active.source.whole.channels)

    def _choose_channels(self) -> None:
        with self._controller.reporting():
            self._project.choose_channels(
                [action.data() for action in self.channel_menu.actions() if action.isChecked()]
            )
