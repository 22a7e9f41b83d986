"""What runs in the worker: the segmenter, kept in step with the panel through frozen requests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from napari_fewshot.gui.source import Pixels
from napari_fewshot.image import PlaneIndex
from napari_fewshot.labels import split_paint
from napari_fewshot.progress import Progress, ShouldCancel

if TYPE_CHECKING:
    from napari_fewshot.segmenter import Segmenter
    from napari_fewshot.training.loop import TrainingSummary


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    weights: str = ""


@dataclass(frozen=True)
class SupportRequest:
    """Two requests are equal if they hold the very same copy of the paint."""

    pixels: Pixels
    index: PlaneIndex
    complete: bool
    paint: np.ndarray = field(compare=False)
    paint_id: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "paint_id", id(self.paint))


@dataclass(frozen=True)
class Request:
    settings: Settings
    supports: tuple[SupportRequest, ...]
    use_fine_tuning: bool


@dataclass(frozen=True)
class PlaneResult:
    pixels: Pixels
    index: PlaneIndex
    likeliest: np.ndarray
    foreground: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


Send = Callable[[Progress | PlaneResult], None]


class Engine:
    """Used by one worker at a time, and never by the panel's thread."""

    def __init__(self) -> None:
        self._built: tuple[Settings, Segmenter] | None = None
        self._names: dict[SupportRequest, str] = {}

    def predict(
        self, request: Request, pixels: Pixels, indices: Sequence[PlaneIndex], send: Send, cancel: ShouldCancel
    ) -> int:
        """Send each plane's result as soon as it is ready, and return how many there were."""
        segmenter = self._prepare(request, send, cancel)
        for done, index in enumerate(indices):
            send(Progress(f"Predicting plane {done + 1} of {len(indices)}", done / len(indices)))
            result = segmenter.predict(pixels.plane(index), axes="CYX", cancel=cancel)
            mean = result.gp_mean.max(0)
            send(PlaneResult(pixels, index, result.likeliest, result.foreground, mean, result.gp_variance))
        return len(indices)

    def fine_tune(self, request: Request, seconds: float | None, send: Send, cancel: ShouldCancel) -> "TrainingSummary":
        return self._prepare(request, send, cancel).fine_tune(seconds=seconds, progress=send, cancel=cancel)

    def _prepare(self, request: Request, send: Send, cancel: ShouldCancel) -> "Segmenter":
        if self._built is None or self._built[0] != request.settings:
            send(Progress("Starting the model", 0))
            from napari_fewshot.segmenter import Segmenter  # torch takes seconds to import

            settings = request.settings
            self._built, self._names = (settings, Segmenter(device=settings.device, weights=settings.weights)), {}
        segmenter = self._built[1]
        if not request.use_fine_tuning:
            segmenter.discard_fine_tuning()
        for old in self._names.keys() - request.supports:
            segmenter.remove_support(self._names.pop(old))
        for new in request.supports - self._names.keys():
            labels, known = split_paint(new.paint, new.complete)
            self._names[new] = segmenter.add_support(new.pixels.plane(new.index), labels, known, axes="CYX")
        segmenter.fit(progress=send, cancel=cancel)
        return segmenter
