"""How a long job reports on itself and learns that it should stop."""

from collections.abc import Callable
from dataclasses import dataclass

from napari_fewshot.errors import Cancelled


@dataclass(frozen=True)
class Progress:
    """One report from a running job. `fraction` runs from 0 to 1 within each `stage`."""

    stage: str
    fraction: float
    seconds_left: float | None = None
    loss: float | None = None
    validation_loss: float | None = None


OnProgress = Callable[[Progress], object]
ShouldCancel = Callable[[], bool]


@dataclass(frozen=True)
class Monitor:
    """A caller's two optional callbacks, passed down together."""

    progress: OnProgress | None = None
    cancel: ShouldCancel | None = None

    def check(self) -> None:
        """Raise `Cancelled` if the caller wants to stop."""
        if self.cancel is not None and self.cancel():
            raise Cancelled("Cancelled.")

    def report(self, progress: Progress) -> None:
        """Pass on a report, then give the caller the chance to stop."""
        if self.progress is not None:
            self.progress(progress)
        self.check()
