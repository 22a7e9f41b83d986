"""Running one job at a time in a napari thread worker."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, Signal

from napari_fewshot.errors import FewShotError
from napari_fewshot.progress import ShouldCancel

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Job:
    """`work(send, cancel)` runs in the worker. What it sends arrives in the panel's thread."""

    kind: str
    work: Callable[[Callable[[Any], None], ShouldCancel], Any]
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

    def _run(self, job: Job) -> None:
        # Errors travel in the job, because a worker that raises RuntimeError emits no signal at all.
        # napari asks the worker to abort when its window closes.
        try:
            job.outcome = job.work(self.sent.emit, lambda: job.cancelled or self._worker.abort_requested)
        except FewShotError as error:
            job.outcome = error
        except Exception as error:
            _log.exception("%s failed", job.kind)
            reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
            job.outcome = FewShotError(f"{job.kind} failed: {reason.rstrip('.')}.")

    def _finish(self) -> None:
        job, following, self.current, self.waiting = self.current, self.waiting, None, None
        if following is not None:
            self.submit(following)
        self.ended.emit(job)
