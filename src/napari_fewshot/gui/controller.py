"""Turning clicks and strokes into jobs, and their results into layers and messages."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from napari import Viewer
from qtpy.QtCore import QObject, Signal

from napari_fewshot.errors import Cancelled, FewShotError
from napari_fewshot.gui.engine import Engine
from napari_fewshot.gui.project import Project
from napari_fewshot.gui.requests import Outcome, Request, Result, Settings
from napari_fewshot.gui.source import Pixels
from napari_fewshot.gui.worker import Job, Runner, Writer
from napari_fewshot.image import PlaneIndex
from napari_fewshot.io.manifest import Options
from napari_fewshot.io.project import Base, Weights
from napari_fewshot.progress import Progress

LIVE, AHEAD, PREDICT, FINE_TUNE = "Live prediction", "Looking ahead", "Prediction", "Fine-tuning"
_SIDE_ON = "The view is not on the Y and X axes, so strokes would cross planes: pick a brush to turn it back."


class Controller(QObject):
    said = Signal(str, bool)  # a sentence for the user, and whether it reports a problem
    progressed = Signal(object, bool)  # and whether the user has clicked for the job
    received = Signal(object)  # whatever else a job sends
    predicted = Signal()
    state_changed = Signal()
    closing = Signal()

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.project, self.engine, self.writer = Project(viewer), Engine(), Writer()
        self.settings, self.options = Settings(), Options(mode="planes")
        self.networks: dict[str, list[Weights]] = {"planes": [], "volume": []}  # the last of each is in use
        self.base: Base | None = None
        self._shelf: dict[tuple[str, str], list[Weights]] = {}  # by mode and base
        self.seconds: float | None = None  # how long to fine-tune, if not for the default budget
        self.live = False
        self._runner = Runner()
        self._answered: tuple[Any, ...] | None = None
        self._expected: tuple[Any, ...] | None = None
        self._last_plane: PlaneIndex = ()
        self._warning: str | None = None
        self._runner.sent.connect(self._receive)
        self._runner.ended.connect(self._conclude)
        self.writer.failed.connect(lambda text: self.said.emit(text, True))
        self.project.changed.connect(self._follow_project)

    @property
    def is_fine_tuned(self) -> bool:
        return bool(self.networks[self.project.mode])

    @property
    def busy(self) -> bool:
        """Whether a job that the user clicked for is under way."""
        return any(job and job.clicked for job in (self._runner.current, self._runner.waiting))

    @property
    def idle(self) -> bool:
        return self._runner.current is None and self.writer.idle

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show what goes wrong inside as a sentence in the panel."""
        try:
            yield
        except FewShotError as error:
            self.said.emit(str(error), True)

    def request(self, thorough: bool = True) -> Request:
        """What the model should now be."""
        if thorough:
            self.project.refresh(thorough=True)
        mode = self.project.mode
        network = next(reversed(self.networks[mode]), None)
        return Request(self.settings, self.project.used_supports(), network, mode, self.options.align, self.base)

    def submit(
        self, kind: str, work: Callable[..., Outcome], then: Callable[[Any], None] | None = None, clicked: bool = True
    ) -> None:
        """Run `work`, and hand its outcome's value to `then`. A check that nobody `clicked` for gives way."""
        if (current := self._runner.current) and not current.clicked and current.kind != LIVE:
            current.cancelled = True
        self._runner.submit(Job(kind, work, then, clicked))
        self.state_changed.emit()

    def predict(self, everything: bool = False, preface: str = "") -> None:
        """Predict the volume, or the plane in view and then, for `everything`, the rest from there outwards."""
        with self.reporting():
            request, source = self.request(), self.project.require_active().source
            indices = source.from_view(self.project.viewer)[: None if everything else 1]

            def work(*channels: Any) -> Outcome:
                outcome = self.engine.predict(request, pixels, indices, *channels)
                return Outcome(f"{preface} {outcome.text}".strip(), outcome.is_problem)

            pixels = source.pixels()
            self.submit(PREDICT, work, lambda _: self.predicted.emit())

    def predict_to(self, path: Path) -> None:
        """Predict all of a slide, into a file."""
        with self.reporting():
            request, slide = self.request(), self.project.require_active().source.whole
            if (opened := slide.layer.source.path or slide.layer.metadata.get("path")) and Path(
                opened
            ).resolve() == path.resolve():
                raise FewShotError("The labels would overwrite their image: choose another name.")
            self.submit(PREDICT, partial(self.engine.predict_to, request, self.options.threshold, slide.pixels(), path))

    def fine_tune(self) -> None:
        def take_up(outcome: Outcome) -> None:
            self.networks[request.mode].append(outcome.value)
            self.predict(preface=outcome.text)

        with self.reporting():
            request = self.request()
            self.submit(FINE_TUNE, partial(self.engine.fine_tune, request, self.seconds), take_up)

    def undo_fine_tuning(self) -> None:
        self.networks[self.project.mode].pop()
        self.state_changed.emit()
        self.predict()

    def set_base(self, base: Base | None) -> None:
        """Networks fit only the base that they were tuned from, so they are put aside until that comes back."""
        for mode, networks in self.networks.items():
            old, new = (own.checksum if own and own.design.mode == mode else "" for own in (self.base, base))
            self._shelf[mode, old] = networks
            self.networks[mode] = self._shelf.get((mode, new), [])
        self.base = base
        self.state_changed.emit()
        self.project.refresh_soon()

    def cancel(self) -> None:
        self._runner.cancel()

    def set_live(self, live: bool) -> None:
        self.live, self._answered = live, None
        self.project.refresh()

    def set_options(self, **values: Any) -> None:
        """For a new threshold, the plane in view is redrawn at once, and the others when the slider rests."""
        self.options = Options.of(**self.options.model_dump() | values)
        if active := self.project.active:
            active.results.set_threshold(self.options.threshold, only=active.source.in_view(self.project.viewer))
        self.project.refresh_soon()

    def close(self) -> None:
        """Stop the job, finish what is being written, and leave the viewer alone from now on."""
        if not self.project.closed:
            self.live = False
            self.cancel()
            self.closing.emit()
            self.project.close()
            self.writer.finish()

    def _follow_project(self) -> None:
        project = self.project
        for workspace in project.workspaces:
            workspace.results.set_threshold(self.options.threshold)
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
        request, source = self.request(thorough=False), self.project.require_active().source
        question = source.pixels(), source.in_view(self.project.viewer) if request.mode == "planes" else (), request
        running = any(job and job.kind == LIVE for job in (self._runner.current, self._runner.waiting))
        if (current := self._runner.current) and current.kind == AHEAD and question == self._expected:
            return  # its features are under way, and this is called again when they are done
        if not running and question != self._answered:
            (pixels, index, _), self._answered = question, question
            following, self._last_plane = source.after(self._last_plane, index), index
            then = partial(self._look_ahead, pixels, following, request) if following else None
            self.submit(LIVE, partial(self.engine.predict, request, pixels, [index]), then, clicked=False)
        elif running and self._answered and question[:2] != self._answered[:2]:
            self._answered = None
            self.cancel()

    def _look_ahead(self, pixels: Pixels, index: PlaneIndex, request: Request, _: Outcome) -> None:
        """While the user steps through a stack, get the next plane's features ready."""
        if self.live and self._runner.current is None:
            self._expected = pixels, index, request
            self.submit(AHEAD, partial(self.engine.look_ahead, request, pixels, index), clicked=False)

    def _receive(self, message: object) -> None:
        job = self._runner.current
        if self.project.closed or job is None:
            return
        if isinstance(message, Progress):
            self.progressed.emit(message, job.clicked or job.kind == LIVE)
        elif not isinstance(message, Result):
            self.received.emit(message)
        elif workspace := self.project.holder_of(message.pixels):
            for kind in workspace.results.show(message, self.options.threshold):
                self._runner.defer(partial(self._add_layer, kind, message))
        else:  # the image has meanwhile been deleted, replaced or given other axes
            job.cancelled = True

    def _add_layer(self, kind: str, result: Result) -> None:
        if not self.project.closed and (workspace := self.project.holder_of(result.pixels)):
            workspace.results.add(kind, result, workspace is self.project.active and kind in self.project.shown)

    def _conclude(self, job: Job) -> None:
        if self.project.closed:
            return
        outcome, kept = job.outcome, " The previous model is kept." if job.kind == FINE_TUNE else ""
        if isinstance(outcome, Cancelled):
            if job.clicked:
                self.said.emit(f"{job.kind} was cancelled.{kept}", False)
        elif isinstance(outcome, FewShotError):
            self.said.emit(f"{outcome}{kept}", True)
        else:
            if outcome.text or job.clicked:
                self.said.emit(outcome.text, outcome.is_problem)
            if job.then is not None:
                with self.reporting():
                    job.then(outcome)
        self.state_changed.emit()
        self.project.refresh()
