"""Running one job at a time in a napari thread worker, and writing files beside it."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, Qt, QTimer, Signal

from napari_fewshot.errors import FewShotError
from napari_fewshot.progress import ShouldCancel

_log = logging.getLogger(__name__)
_TURN_MS = 5


@dataclass(eq=False)
class Job:
    """`work(send, cancel)` runs in the worker. What it sends arrives in the panel's thread, where `then` runs too."""

    kind: str
    work: Callable[[Callable[[Any], None], ShouldCancel], Any]
    then: Callable[[Any], None] | None = None
    clicked: bool = True
    cancelled: bool = False
    outcome: Any = None  # what `work` returned, or the FewShotError that stopped it


class Runner(QObject):
    """Runs a job, and holds at most one more to run next."""

    sent = Signal(object)
    ended = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.current: Job | None = None
        self.waiting: Job | None = None
        self._worker: Any = None
        self._steps: deque[Callable[[], None]] = deque()
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._step)

    def submit(self, job: Job) -> None:
        if self.current is not None:
            self.waiting = job
            return
        self.current = job
        self._worker = create_worker(self._run, job, _start_thread=False)
        self._worker.finished.connect(self._finish)
        self._worker.start()

    def cancel(self) -> None:
        for job in (self.current, self.waiting):
            if job is not None:
                job.cancelled = True

    def defer(self, step: Callable[[], None]) -> None:
        """Take a slow `step` in the panel's thread once the window has had a turn, and before the job ends."""
        self._steps.append(step)
        self._timer.start(_TURN_MS)

    def _step(self) -> None:
        try:
            self._steps.popleft()()
        finally:
            if self._steps:
                self._timer.start(_TURN_MS)

    def _run(self, job: Job) -> None:
        # napari asks the worker to abort when its window closes.
        job.outcome = _attempt(
            job.kind, job.work, self.sent.emit, lambda: job.cancelled or self._worker.abort_requested
        )

    def _finish(self) -> None:
        if self._steps:
            self.defer(self._finish)
            return
        job, following, self.current, self.waiting = self.current, self.waiting, None, None
        if following is not None:
            self.submit(following)
        self.ended.emit(job)


class Writer(QObject):
    """Writes in the order asked, in a thread of its own, so that saving waits for no job and is never cancelled."""

    failed = Signal(str)
    _done = Signal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self._thread, self._pending = ThreadPoolExecutor(1), 0
        self._done.connect(self._conclude, Qt.ConnectionType.QueuedConnection)

    @property
    def idle(self) -> bool:
        return not self._pending

    def submit(self, kind: str, write: Callable[[], object], then: Callable[[], object] | None = None) -> None:
        self._pending += 1
        self._thread.submit(lambda: self._done.emit(_attempt(kind, write), then))

    def finish(self) -> None:
        """Wait for all that has been asked."""
        self._thread.submit(int).result()

    def _conclude(self, outcome: object, then: Callable[[], object] | None) -> None:
        self._pending -= 1
        if isinstance(outcome, FewShotError):
            self.failed.emit(str(outcome))
        elif then is not None:
            then()


def _attempt(kind: str, work: Callable[..., object], *arguments: object) -> object:
    """Errors travel as values, because a napari worker that raises RuntimeError emits no signal at all."""
    try:
        return work(*arguments)
    except FewShotError as error:
        return error
    except Exception as error:
        _log.exception("%s failed", kind)
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        return FewShotError(f"{kind} failed: {reason.rstrip('.')}.")
