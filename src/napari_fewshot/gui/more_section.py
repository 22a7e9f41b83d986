"""What the panel folds away, in tabs."""

from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QSizePolicy, QTabWidget, QToolButton, QVBoxLayout, QWidget


class MoreSection(QWidget):
    def __init__(self, pages: dict[str, QWidget]) -> None:
        super().__init__()
        self.toggle, self.tabs = QToolButton(), QTabWidget()
        self.toggle.setCheckable(True)
        self.toggle.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.tabs.setStyleSheet("QTabBar::tab {padding: 3px 5px; min-width: 0}")
        self._titles = ", ".join(pages)
        for title, page in pages.items():
            self.tabs.addTab(page, title)
            page.installEventFilter(self)
            if inner := page.layout():
                inner.setContentsMargins(4, 6, 4, 4)
                inner.setSpacing(4)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 2, 0, 2)
        layout.addWidget(self.toggle)
        layout.addWidget(self.tabs)
        self.toggle.toggled.connect(self._fold)
        self._fold(False)

    def open(self, page: QWidget) -> None:
        self.toggle.setChecked(True)
        self.tabs.setCurrentWidget(page)

    def eventFilter(self, page: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Show):
            self._fit()
        return False

    def _fit(self) -> None:
        """Left alone, tabs are as tall as their tallest page."""
        if (page := self.tabs.currentWidget()) and (bar := self.tabs.tabBar()):
            height = page.heightForWidth(self.width()) if page.hasHeightForWidth() else page.sizeHint().height()
            self.tabs.setFixedHeight(height + bar.sizeHint().height() + 8)

    def _fold(self, is_open: bool) -> None:
        self.toggle.setText("▾ Less" if is_open else f"▸ {self._titles}")
        self.tabs.setVisible(is_open)
