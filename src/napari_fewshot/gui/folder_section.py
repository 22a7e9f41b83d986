"""The panel's tab for segmenting a folder, and reviewing its results."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from magicgui.types import FileDialogMode
from magicgui.widgets import Container, FileEdit
from qtpy.QtWidgets import QCheckBox, QHeaderView, QTreeWidget, QTreeWidgetItem, QVBoxLayout, QWidget

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.controls import button, row
from napari_fewshot.gui.reviewer import Review
from napari_fewshot.results_folder import Entry, Outputs, ResultsFolder, Step

_RESULTS = "results"


class FolderSection(QWidget):
    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self.review: Review | None = None
        self._entries: list[Entry] = []
        self.images, self.results = (
            FileEdit(label=label, mode=FileDialogMode.EXISTING_DIRECTORY) for label in ("Images", "Results")
        )
        for edit, hint in ((self.images, "a folder"), (self.results, f"'{_RESULTS}', inside it")):
            edit.line_edit.native.setPlaceholderText(hint)
            edit.line_edit.native.setMinimumWidth(60)
            edit.line_edit.native.editingFinished.connect(self._list)
            edit.margins = (0, 0, 0, 0)
            edit.choose_btn.text = "Folder…"
            edit.choose_btn.changed.connect(self._list)
        self._form = Container(widgets=[self.images, self.results])
        self._form.margins = (0, 0, 0, 0)
        self._form.native.layout().setSpacing(2)
        self.objects = QCheckBox("Objects")
        self.objects.setToolTip("Also write a table of each image's objects, with the settings under Measure")
        self.run = button("Run", "Segment the folder. After Cancel, it goes on where it stopped.", self._run)
        self.list = QTreeWidget()
        self.list.setHeaderLabels(["Least certain first", "Doubt", "State"])
        self.list.setRootIsDecorated(False)
        self.list.setFixedHeight(8 * self.fontMetrics().height())
        if header := self.list.header():
            header.setStretchLastSection(False)
            header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
            header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.open = button("Review", "Open the selected result. What you paint on its mask is saved.", self._open)
        self.approve = button("Approve, and next", "Mark the open result as right, and open the next", self._approve)
        layout = QVBoxLayout(self)
        layout.addWidget(self._form.native)
        layout.addLayout(row(self.run, self.objects))
        layout.addWidget(self.list)
        layout.addLayout(row(self.open, self.approve))
        self.list.itemDoubleClicked.connect(self._open)
        controller.received.connect(self._receive)
        controller.state_changed.connect(self._update)
        self._update()

    @property
    def is_chosen(self) -> bool:
        return bool(self.images.line_edit.value.strip())

    def suggest(self) -> None:
        """Bring the results up to date, and open the one that is most worth labelling."""

        def go_there(_: object) -> None:
            self._list()
            entry = self._folder().suggest()
            self._show(entry).point_at_suggestion()
            self._controller.said.emit(
                f"Correct the mask of {entry.name}, most of all in the frame, then Accept.", False
            )

        self._run(go_there)

    def _folder(self) -> ResultsFolder:
        if not self.is_chosen:
            raise FewShotError("Choose a folder of images first.")
        return ResultsFolder(Path(self.results.line_edit.value.strip() or self._images() / _RESULTS).expanduser())

    def _images(self) -> Path:
        return Path(self.images.line_edit.value.strip()).expanduser()

    def _run(self, then: Callable[[object], None] | None = None) -> None:
        controller = self._controller
        with controller.reporting():
            folder, request, own = self._folder(), controller.request(), controller.options
            # The open result would no longer be the one in its file.
            self._leave()
            self._list()
            outputs = Outputs(
                objects=self.objects.isChecked(), split=own.split, min_size=own.min_size, by_plane=own.by_plane
            )
            styles = {value: replace(style) for value, style in controller.project.classes.items()}
            arguments = request, own.threshold, styles, self._images(), folder, outputs
            controller.submit("The folder's run", partial(controller.engine.run_folder, *arguments), then)

    def _receive(self, step: object) -> None:
        if isinstance(step, Step) and step.entry and step.entry not in self._entries:
            others = [entry for entry in self._entries if entry.name != step.entry.name]
            self._fill(sorted([*others, step.entry], key=lambda entry: entry.turn))

    def _list(self) -> None:
        with self._controller.reporting():
            self._fill(self._folder().entries() if self.is_chosen else [])

    def _fill(self, entries: list[Entry]) -> None:
        self._entries, names = entries, [entry.name for entry in entries]
        self.list.clear()
        self.list.addTopLevelItems([QTreeWidgetItem([own.name, f"{own.doubt:.2f}", own.state]) for own in entries])
        shown = self.review and self.review.entry.name
        self.list.setCurrentItem(self.list.topLevelItem(names.index(shown) if shown in names else 0))
        self._update()

    def _open(self) -> None:
        if not self._controller.busy:
            with self._controller.reporting():
                self._show(self._entries[self.list.currentIndex().row()])

    def _show(self, entry: Entry) -> Review:
        self._leave()
        self.review = Review(self._controller, self._folder(), entry)
        self.review.written.connect(self._list)
        self._controller.said.emit(f"Reviewing {entry.name}: paint on its mask to correct it.", False)
        self._list()
        return self.review

    def _leave(self) -> None:
        if self.review is not None:
            self.review.close()
        self.review = None

    def _approve(self) -> None:
        def go_on() -> None:
            if self._controller.project.closed:
                return
            self._list()
            with self._controller.reporting():
                if self._entries and self._entries[0].state != "accepted":
                    self._show(self._entries[0])
                else:
                    self._controller.said.emit("All results are approved.", False)

        with self._controller.reporting():
            if self.review is not None:
                self.review.save(go_on)

    def _update(self) -> None:
        free = not self._controller.busy
        self.run.setEnabled(free)
        self._form.enabled = free
        self.open.setEnabled(free and bool(self._entries))
        self.approve.setEnabled(free and self.review is not None)
