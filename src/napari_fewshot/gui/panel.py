"""The dock widget, which lays out the sections in the order of the work."""

from napari import Viewer
from qtpy.QtCore import QEvent, QSize, Qt
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QApplication, QFrame, QScrollArea, QVBoxLayout, QWidget

from napari_fewshot.gui.check_section import CheckSection
from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.file_section import FileSection, RecoveryOffer
from napari_fewshot.gui.folder_section import FolderSection
from napari_fewshot.gui.image_section import ImageSection
from napari_fewshot.gui.keeper import Keeper
from napari_fewshot.gui.measure_section import MeasureSection
from napari_fewshot.gui.more_section import MoreSection
from napari_fewshot.gui.paint_section import PaintSection
from napari_fewshot.gui.run_section import RunSection
from napari_fewshot.gui.settings_section import SettingsSection
from napari_fewshot.gui.starting import thaw
from napari_fewshot.gui.support_section import SupportSection

_WELCOME = "Paint a few objects and some background, then click Predict."


class Panel(QScrollArea):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy that wraps a layer anew on each access, and layers are told apart by identity.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        viewer.layers.events.removing.connect(self._use_canvas_context)
        viewer.layers.events.removed.connect(thaw)
        self.controller = Controller(viewer)
        self.image = ImageSection(self.controller)
        self.paint = PaintSection(self.controller)
        self.supports = SupportSection(self.controller)
        self.run = RunSection(self.controller)
        self.settings = SettingsSection(self.controller)
        self.keeper = Keeper(self.controller)
        self.recovery = RecoveryOffer(self.controller, self.keeper)
        self.folder = FolderSection(self.controller)
        self.check = CheckSection(self.controller, self.folder)
        self.measure = MeasureSection(self.controller)
        self.file = FileSection(self.controller, self.keeper)
        pages = {"Check": self.check, "Measure": self.measure, "Folder": self.folder, "File": self.file}
        self.more = MoreSection(pages | {"Settings": self.settings})
        if bar := self.verticalScrollBar():
            bar.rangeChanged.connect(self._scroll_down)
        self.content = QWidget()
        self.content.setStyleSheet("QGroupBox {padding: 0; padding-top: 6px}")
        layout = QVBoxLayout(self.content)
        layout.setContentsMargins(4, 0, 4, 0)
        layout.setSpacing(2)
        layout.addWidget(self.recovery)
        self.recovery.follow()
        for section in (self.image, self.paint, self.supports, self.run):
            layout.addWidget(section, stretch=int(section is self.supports))
            if inner := section.layout():
                inner.setContentsMargins(6, 6, 6, 5)
                inner.setSpacing(4)
        layout.addWidget(self.more)
        self.setWidget(self.content)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        if application := QApplication.instance():
            application.aboutToQuit.connect(self.controller.close)
        self.controller.said.emit(_WELCOME, False)
        self.controller.project.refresh()

    def _scroll_down(self) -> None:
        if self.more.toggle.isChecked():
            self.ensureVisible(0, self.content.height())

    def _use_canvas_context(self) -> None:
        # To remove a layer, napari sends OpenGL commands to whichever context is current. After the progress
        # bar has repainted, that is not the canvas's, and the next frame crashes the process.
        window: QWidget = self
        while parent := window.parentWidget():
            window = parent
        for canvas in window.findChildren(QOpenGLWidget)[:1]:
            canvas.makeCurrent()

    def minimumSizeHint(self) -> QSize:
        return QSize(self.content.minimumSizeHint().width() + 16, 200)

    def sizeHint(self) -> QSize:
        return QSize(self.minimumSizeHint().width(), 900)

    def event(self, event: QEvent | None) -> bool:
        # napari closes a dock by taking its widget's parent away, and sends no close event.
        kind = event and event.type()
        if kind == QEvent.Type.Close or (kind == QEvent.Type.ParentChange and self.parent() is None):
            self.controller.close()
        if kind == QEvent.Type.LayoutRequest:  # the theme has changed the size of the content
            self.setMinimumWidth(self.minimumSizeHint().width())
        return super().event(event)
