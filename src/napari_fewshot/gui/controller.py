"""Turning clicks and strokes into jobs, and their results into layers and messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from napari import Viewer
from qtpy.QtCore import QObject, Signal

from napari_fewshot.errors import Cancelled, FewShotError
from napari_fewshot.gui.engine import Engine, Request, Result, Settings
from napari_fewshot.gui.project import Project
from napari_fewshot.gui.worker import Job, Runner
from napari_fewshot.prediction import DEFAULT_THRESHOLD
from napari_fewshot.progress import Progress

LIVE, PREDICT, FINE_TUNE = "Live prediction", "Prediction", "Fine-tuning"
_SIDE_ON = "The view is not on the Y and X axes, so strokes would cross planes: pick a brush to turn it back."


class Controller(QObject):
    said = Signal(str, bool)  # a sentence for the user, and whether it reports a problem
    progressed = Signal(object)
    state_changed = Signal()

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.project = Project(viewer)
        self.settings = Settings()
        self.seconds: float | None = None  # how long to fine-tune, if not for the default budget
        self.threshold = DEFAULT_THRESHOLD
        self.live = False
        self.align = True
        self._tuned_modes: set[str] = set()
        self._tuning_mode = ""
        self._engine, self._runner = Engine(), Runner()
        self._answered: tuple[Any, ...] | None = None
        self._warning: str | None = None
        self._summary = ""
        self._runner.sent.connect(self._receive)
        self._runner.ended.connect(self._conclude)
        self.project.changed.connect(self._follow_project)

    @property
    def is_fine_tuned(self) -> bool:
        return self.project.mode in self._tuned_modes

    @property
    def has_networks(self) -> bool:
        """Whether either mode is fine-tuned."""
        return bool(self._tuned_modes)

    @property
    def busy(self) -> bool:
        """Whether a job that the user clicked for is under way."""
        return any(job and job.kind != LIVE for job in (self._runner.current, self._runner.waiting))

    @property
    def idle(self) -> bool:
        return self._runner.current is None

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show what goes wrong inside as a sentence in the panel."""
        try:
            yield
        except FewShotError as error:
            self.said.emit(str(error), True)

    def predict(self, everything: bool = False) -> None:
        """Predict the volume, or the plane in view and then, for `everything`, the rest from there outwards."""
        with self.reporting():
            self.project.refresh(thorough=True)
            request, source = self._request(), self.project.require_active().source
            here = source.in_view(self.project.viewer)
            indices = list(source.grid.indices()) if everything else [here]
            indices.sort(key=lambda index: [abs(a - b) for a, b in zip(index, here, strict=True)])
            self._submit(PREDICT, partial(self._engine.predict, request, source.pixels(), indices))

    def fine_tune(self) -> None:
        with self.reporting():
            self.project.refresh(thorough=True)
            self._tuning_mode = self.project.mode
            self._submit(FINE_TUNE, partial(self._engine.fine_tune, self._request(), self.seconds))

    def discard_fine_tuning(self) -> None:
        self._tuned_modes.discard(self.project.mode)
        self.state_changed.emit()
        self.predict()

    def cancel(self) -> None:
        self._runner.cancel()

    def set_live(self, live: bool) -> None:
        self.live, self._answered = live, None
        self.project.refresh()

    def set_align(self, align: bool) -> None:
        self.align = align
        self.project.refresh()

    def set_threshold(self, threshold: float) -> None:
        """Redraw the plane in view at once, and the others when the slider rests."""
        self.threshold = threshold
        if active := self.project.active:
            active.results.set_threshold(threshold, only=active.source.in_view(self.project.viewer))
        self.project.refresh_soon()

    def close(self) -> None:
        """Stop the job, and leave the viewer alone from now on."""
        self.live = False
        self.cancel()
        self.project.close()

    def _request(self) -> Request:
        return Request(
            self.settings, self.project.support_requests(), self.is_fine_tuned, self.project.mode, self.align
        )

    def _submit(self, kind: str, work: Callable[..., Any]) -> None:
        self._runner.submit(Job(kind, work))
        self.state_changed.emit()

    def _follow_project(self) -> None:
        project = self.project
        for workspace in project.workspaces:
            workspace.results.set_threshold(self.threshold)
        side_on = (
            project.active
            and project.viewer.dims.ndisplay == 2
            and not project.active.source.is_face_on(project.viewer)
        )
        warning = project.problem or (_SIDE_ON if side_on else None)
        if warning != self._warning:
            self._warning = warning
            self.said.emit(warning or "", bool(warning))
        if self.live and not self.busy:
            with self.reporting():
                self._predict_live()

    def _predict_live(self) -> None:
        request, source = self._request(), self.project.require_active().source
        question = source.pixels(), source.in_view(self.project.viewer) if request.mode == "planes" else (), request
        if self.idle and question != self._answered:
            self._answered = question
            self._submit(LIVE, partial(self._engine.predict, request, question[0], [question[1]]))
        elif not self.idle and self._answered and question[:2] != self._answered[:2]:
            self._answered = None
            self.cancel()

    def _receive(self, message: Progress | Result) -> None:
        if self.project.closed:
            return
        if isinstance(message, Progress):
            self.progressed.emit(message)
            return
        # A result is dropped if its image has meanwhile been deleted, replaced or given other axes.
        for workspace in self.project.workspaces:
            if workspace.source.layer in self.project.viewer.layers and workspace.source.holds(message.pixels):
                visible = self.project.shown if workspace is self.project.active else set()
                workspace.results.show(message, self.threshold, visible)
                return
        if self._runner.current is not None:
            self._runner.current.cancelled = True

    def _conclude(self, job: Job) -> None:
        if self.project.closed:
            return
        kept = " The previous model is kept." if job.kind == FINE_TUNE else ""
        outcome, summary, self._summary = job.outcome, self._summary, ""
        if isinstance(outcome, Cancelled):
            if job.kind != LIVE:
                self.said.emit(f"{job.kind} was cancelled.{kept}", False)
        elif isinstance(outcome, FewShotError):
            self.said.emit(f"{outcome}{kept}", True)
        elif job.kind == FINE_TUNE:
            self._tuned_modes.add(self._tuning_mode)
            self._summary, self._answered = outcome.text, None
            self.said.emit(self._summary, False)
            self.predict()
        else:
            self.said.emit(f"{summary} {outcome.text}".strip(), outcome.is_problem)
        self.state_changed.emit()
        self.project.refresh()
