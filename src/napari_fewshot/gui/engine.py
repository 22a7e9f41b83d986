"""What runs in the worker: the segmenter, kept in step with the panel through frozen requests."""

import uuid
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_fewshot.errors import AlignmentWarning, FewShotError
from napari_fewshot.gui.requests import Outcome, Request, Result, Send, Settings, SupportRequest
from napari_fewshot.gui.source import Pixels
from napari_fewshot.gui.starting import segmenter_class
from napari_fewshot.image import PlaneIndex
from napari_fewshot.io.project import Weights
from napari_fewshot.labels import DEFAULT_THRESHOLD, ClassStyle
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, Progress, ShouldCancel
from napari_fewshot.quality.suggestion import NOTHING_LEFT
from napari_fewshot.results_folder import Outputs, ResultsFolder

if TYPE_CHECKING:
    from napari_fewshot.segmenter import Segmenter

# The panel says it itself.
warnings.filterwarnings("ignore", category=AlignmentWarning, module=__name__)


@dataclass(eq=False)
class _Model:
    """A segmenter, and which of the panel's supports and networks it holds."""

    segmenter: "Segmenter"
    names: dict[SupportRequest, str] = field(default_factory=dict)
    network: Weights | None = None


class Engine:
    """Used by one worker at a time, and never by the panel's thread."""

    def __init__(self) -> None:
        self._settings = Settings()
        self._models: dict[str, _Model] = {}

    def predict(
        self,
        request: Request,
        pixels: Pixels,
        indices: Sequence[PlaneIndex],
        send: Send,
        cancel: ShouldCancel,
        suggest: bool = False,
    ) -> Outcome:
        """Send each plane's result as soon as it is ready. To `suggest`, the value is the place to paint next."""
        segmenter, found = self._prepare(request, send, cancel), []
        if request.mode == "volume":
            prediction = segmenter.predict(pixels.whole(), progress=send, cancel=cancel)
            outcome = _send_volume(prediction, pixels, send)
            found = [prediction.suggestion] if suggest else []
        else:
            outcome = Outcome(f"Predicted {len(indices)} plane{'s' * (len(indices) > 1)}.")
            for done, index in enumerate(indices):
                send(Progress(f"Predicting plane {done + 1} of {len(indices)}", done / len(indices)))
                prediction = segmenter.predict(pixels.plane(index), cancel=cancel)
                send(_result(pixels, index, prediction))
                if suggest and (own := prediction.suggestion):
                    axes = pixels.images[0].axes
                    found.append(
                        replace(own, region=(*index, *own.region[:: 1 if axes.index("Y") < axes.index("X") else -1]))
                    )
        if suggest and not any(found):
            raise FewShotError(NOTHING_LEFT)
        return replace(outcome, value=max(filter(None, found), key=lambda own: own.worth, default=None))

    def look_ahead(self, request: Request, pixels: Pixels, index: PlaneIndex, _: Send, cancel: ShouldCancel) -> Outcome:
        """Leave a plane's features in the cache. What is wrong with it is said if the user goes there."""
        with suppress(FewShotError):
            self._prepare(request, lambda _: None, cancel).predict(pixels.plane(index), cancel=cancel)
        return Outcome("")

    def predict_to(
        self, request: Request, threshold: float, pixels: Pixels, path: Path, send: Send, cancel: ShouldCancel
    ) -> Outcome:
        self._prepare(request, send, cancel, threshold).predict_to(pixels.unread(), path, progress=send, cancel=cancel)
        return Outcome(f"Wrote the labels of the whole image to {path.name}.")

    def fine_tune(self, request: Request, seconds: float | None, send: Send, cancel: ShouldCancel) -> Outcome:
        summary = self._prepare(request, send, cancel).fine_tune(seconds=seconds, progress=send, cancel=cancel)
        model = self._models[request.mode]
        model.network = model.segmenter.network
        return Outcome(f"Fine-tuned for {summary.steps} steps in {summary.seconds:.0f} s.", value=model.network)

    def estimate(self, request: Request, threshold: float, send: Send, cancel: ShouldCancel) -> Outcome:
        estimate = self._prepare(request, send, cancel, threshold).estimate(progress=send, cancel=cancel)
        return Outcome(" ".join(estimate.warnings[:2]), bool(estimate.warnings), estimate)

    def run_folder(
        self,
        request: Request,
        threshold: float,
        styles: dict[int, ClassStyle],
        images: Path,
        folder: ResultsFolder,
        outputs: Outputs,
        send: Send,
        cancel: ShouldCancel,
    ) -> Outcome:
        """Send each image's step as soon as it is taken."""
        folder.check([images])
        segmenter, count = self._prepare(request, send, cancel, threshold), 0
        errors: list[str | None] = []
        segmenter.styles = styles
        for step in folder.run(segmenter, [images], outputs, progress=send, cancel=cancel):
            send(replace(step, result=None))
            errors, count = errors + [step.error] * bool(step.error), count + 1
        if errors:
            return Outcome(f"{len(errors)} of {count} images failed. {errors[0]}", is_problem=True)
        return Outcome(f"{count} results are in {folder.path.name}, to review.")

    def _prepare(
        self, request: Request, send: Send, cancel: ShouldCancel, threshold: float = DEFAULT_THRESHOLD
    ) -> "Segmenter":
        if (own := request.settings) != self._settings:
            self._settings, self._models = own, {}
        if request.mode not in self._models:
            send(Progress("Starting the model", 0))
            segmenter = segmenter_class()(request.mode, device=own.device, weights=own.weights, seed=own.seed)
            self._models[request.mode] = _Model(segmenter)
        model = self._models[request.mode]
        segmenter, names = model.segmenter, model.names
        segmenter.align, segmenter.threshold = request.align, threshold
        for old in names.keys() - request.supports:
            segmenter.remove_support(names.pop(old))
        for new in request.supports - names.keys():
            segmenter.put_support(name := uuid.uuid4().hex, new.examples())
            names[new] = name
        if segmenter.base is not request.base:
            segmenter.base, model.network = request.base, None
        if model.network is not request.network:
            segmenter.network = request.network
            model.network = request.network
        segmenter.conditioned(Monitor(send, cancel))
        return segmenter


def _send_volume(prediction: Prediction, pixels: Pixels, send: Send) -> Outcome:
    best = max(prediction.alignments, key=lambda alignment: alignment.weight, default=None)
    send(replace(_result(pixels, (), prediction), aligned=best.image if best else np.zeros(())))
    if prediction.warning:
        return Outcome(prediction.warning, is_problem=True)
    return Outcome(f"Alignment quality {best.quality:.2f}, with '{best.support}'." if best else "Segmented the volume.")


def _result(pixels: Pixels, index: PlaneIndex, own: Prediction) -> Result:
    return Result(pixels, index, own.likeliest, own.foreground, own.gp_mean.max(0), own.gp_variance, own.error_risk)
