"""What runs in the worker: the segmenter, kept in step with the panel through frozen requests."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from napari_fewshot.errors import AlignmentWarning
from napari_fewshot.gui.source import Pixels
from napari_fewshot.image import PlaneIndex
from napari_fewshot.labels import split_paint, split_volume_paint
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Progress, ShouldCancel

if TYPE_CHECKING:
    from napari_fewshot.segmenter import Segmenter

# The panel says it itself.
warnings.filterwarnings("ignore", category=AlignmentWarning, module=__name__)


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    weights: str = ""


@dataclass(frozen=True)
class SupportRequest:
    """Two requests are equal if they hold the very same copy of the paint. A volume has an empty `index`."""

    pixels: Pixels
    index: PlaneIndex
    complete: bool
    paint: np.ndarray = field(compare=False)
    name: str = field(compare=False)
    paint_id: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "paint_id", id(self.paint))


@dataclass(frozen=True)
class Request:
    settings: Settings
    supports: tuple[SupportRequest, ...]
    use_fine_tuning: bool
    mode: str
    align: bool


@dataclass(frozen=True)
class Result:
    """The maps of a plane or, with an empty `index`, of a volume."""

    pixels: Pixels
    index: PlaneIndex
    likeliest: np.ndarray
    foreground: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    aligned: np.ndarray | None = None


@dataclass(frozen=True)
class Outcome:
    """What to tell the user when a job has ended."""

    text: str
    is_problem: bool = False


Send = Callable[[Progress | Result], None]


class Engine:
    """Used by one worker at a time, and never by the panel's thread."""

    def __init__(self) -> None:
        self._settings = Settings()
        self._modes: dict[str, tuple[Segmenter, dict[SupportRequest, str]]] = {}

    def predict(
        self, request: Request, pixels: Pixels, indices: Sequence[PlaneIndex], send: Send, cancel: ShouldCancel
    ) -> Outcome:
        """Send each plane's result as soon as it is ready."""
        segmenter = self._prepare(request, send, cancel)
        if request.mode == "volume":
            return self._predict_volume(segmenter, pixels, send, cancel)
        for done, index in enumerate(indices):
            send(Progress(f"Predicting plane {done + 1} of {len(indices)}", done / len(indices)))
            send(_result(pixels, index, segmenter.predict(pixels.plane(index), axes="CYX", cancel=cancel)))
        return Outcome(f"Predicted {len(indices)} plane{'s' * (len(indices) > 1)}.")

    def fine_tune(self, request: Request, seconds: float | None, send: Send, cancel: ShouldCancel) -> Outcome:
        summary = self._prepare(request, send, cancel).fine_tune(seconds=seconds, progress=send, cancel=cancel)
        return Outcome(f"Fine-tuned for {summary.steps} steps in {summary.seconds:.0f} s.")

    def _predict_volume(self, segmenter: "Segmenter", pixels: Pixels, send: Send, cancel: ShouldCancel) -> Outcome:
        prediction = segmenter.predict(pixels.volume(), progress=send, cancel=cancel)
        best = max(prediction.alignments, key=lambda alignment: alignment.weight, default=None)
        send(replace(_result(pixels, (), prediction), aligned=best.image if best else np.zeros(())))
        if prediction.warning:
            return Outcome(prediction.warning, is_problem=True)
        return Outcome(
            f"Alignment quality {best.quality:.2f}, with '{best.support}'." if best else "Completed the volume."
        )

    def _prepare(self, request: Request, send: Send, cancel: ShouldCancel) -> "Segmenter":
        if (settings := request.settings) != self._settings:
            self._settings, self._modes = settings, {}
        if request.mode not in self._modes:
            send(Progress("Starting the model", 0))
            from napari_fewshot.segmenter import Segmenter  # torch takes seconds to import

            self._modes[request.mode] = Segmenter(request.mode, device=settings.device, weights=settings.weights), {}
        segmenter, names = self._modes[request.mode]
        segmenter.align = request.align
        if not request.use_fine_tuning:
            segmenter.discard_fine_tuning()
        for old in names.keys() - request.supports:
            segmenter.remove_support(names.pop(old))
        for new in request.supports - names.keys():
            if request.mode == "volume":
                name = new.name if new.name not in segmenter.supports else None
                names[new] = segmenter.add_support(
                    new.pixels.volume(), *split_volume_paint(new.paint, new.complete), name
                )
            else:
                labels, known = split_paint(new.paint, new.complete)
                names[new] = segmenter.add_support(new.pixels.plane(new.index), labels, known, axes="CYX")
        segmenter.fit(progress=send, cancel=cancel)
        return segmenter


def _result(pixels: Pixels, index: PlaneIndex, prediction: Prediction) -> Result:
    mean = prediction.gp_mean.max(0)
    return Result(pixels, index, prediction.likeliest, prediction.foreground, mean, prediction.gp_variance)
