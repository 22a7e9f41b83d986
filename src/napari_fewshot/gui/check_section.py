"""The panel's tab for the held-out score, and for where to paint next."""

from functools import partial

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_fewshot.errors import FewShotError
from napari_fewshot.gui.controller import Controller
from napari_fewshot.gui.controls import button, note, row
from napari_fewshot.gui.folder_section import FolderSection
from napari_fewshot.gui.requests import Outcome, Request
from napari_fewshot.io.project import Weights
from napari_fewshot.progress import Progress
from napari_fewshot.quality.estimate import Estimate

_UNCHECKED = "Score tests the model on paint that it has not learnt from."
_STALE = " The supports or the model have changed since."


class CheckSection(QWidget):
    def __init__(self, controller: Controller, folder: FolderSection) -> None:
        super().__init__()
        self._controller, self._project, self._folder = controller, controller.project, folder
        self.check = button("Score", "Estimate each class's IoU or Dice on held-out supports", self._check)
        self.suggest = button(
            "Where to paint next",
            "Go to the plane and region most worth labelling: in the folder if one is chosen, else in this image",
            self._suggest,
        )
        self.score = note(_UNCHECKED)
        self._scored: tuple[Request, float, Estimate] | None = None
        self._checked_networks: set[Weights | None] = set()
        layout = QVBoxLayout(self)
        layout.addLayout(row(self.check, self.suggest))
        layout.addWidget(self.score)
        layout.addStretch()
        controller.predicted.connect(self._check_unasked)
        controller.progressed.connect(self._advance)
        controller.state_changed.connect(self._update)
        self._project.changed.connect(self._update)

    def _check(self, clicked: bool = True) -> None:
        def take_up(outcome: Outcome) -> None:
            self._scored = request, threshold, outcome.value
            self._checked_networks.add(request.network)
            for workspace, index, plane in self._project.supports():
                plane.suspicion = outcome.value.suspects.get((self._project.name_of(workspace), index), "")

        controller = self._controller
        with controller.reporting():
            request, threshold = controller.request(), controller.options.threshold
            controller.submit("Scoring", partial(controller.engine.estimate, request, threshold), take_up, clicked)

    def _check_unasked(self) -> None:
        """Check each new network once and, while there is none, planes that can be tested against each other."""
        with self._controller.reporting():
            request = self._controller.request(thorough=False)
            planes = sum(own.kind == "complete" and own.mode == "planes" for own in request.supports)
            if not self._controller.busy and (
                request.network not in self._checked_networks if request.network else planes > 1
            ):
                self._check(clicked=False)

    def _suggest(self) -> None:
        def go_there(outcome: Outcome) -> None:
            if workspace := self._project.holder_of(pixels):
                self._project.point_at(workspace, outcome.value.region)
                place = workspace.source.describe(outcome.value.index)
                controller.said.emit(f"Correct the mask of {place}, most of all in the frame, then Accept.", False)

        controller = self._controller
        with controller.reporting():
            if self._folder.is_chosen:
                self._folder.suggest()
                return
            request, source = controller.request(), self._project.require_active().source
            pixels, indices = source.pixels(), source.from_view(self._project.viewer)
            work = partial(controller.engine.predict, request, pixels, indices, suggest=True)
            controller.submit("Looking for what to paint", work, go_there)

    def _advance(self, progress: Progress, clicked: bool) -> None:
        if not clicked:
            self.score.setText(f"{progress.stage}: {progress.fraction:.0%}")

    def _update(self) -> None:
        controller, text = self._controller, _UNCHECKED
        for control in (self.check, self.suggest):
            control.setEnabled(not controller.busy)
        if self._scored:
            request, threshold, estimate = self._scored
            try:
                is_current = (request, threshold) == (controller.request(thorough=False), controller.options.threshold)
            except FewShotError:
                is_current = False
            text = " ".join([estimate.describe(self._project.classes), *(estimate.warnings if is_current else [])])
            text += "" if is_current else _STALE
        self.score.setText(text)
