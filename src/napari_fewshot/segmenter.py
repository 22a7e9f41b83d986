"""The one object that the panel, the command line and scripts all call."""

import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_fewshot.device import choose_hardware
from napari_fewshot.errors import FewShotError
from napari_fewshot.files import read_image, read_labels
from napari_fewshot.image import Image, guess_axes
from napari_fewshot.labels import UNKNOWN, classes_among, fit_to_image, label_values
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.model import PlaneModel
from napari_fewshot.planes.plane import Support
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, OnProgress, Progress, ShouldCancel
from napari_fewshot.training.loop import Budget, TrainingSummary

DEFAULT_BUDGET = Budget(steps=2000, seconds=60)

# A path, or anything that slices like a NumPy array.
Source = Any


class Segmenter:
    """Learns to segment images from a few painted examples, the supports.

    Parameters
    ----------
    mode
        "planes" segments each plane of an image on its own.
    device
        "cuda", "cuda:N", "mps" or "cpu". By default the first of these that exists.
    seed
        The same seed, supports and fine-tuning steps give the same result on a CPU.
    weights
        A folder that holds the pretrained encoders. By default they are downloaded once.
    cache_bytes
        The most memory that cached features may take.

    Notes
    -----
    The long methods take `progress`, which is called with each `Progress`, and `cancel`, which is
    polled and raises `Cancelled` once it returns True. One thread may use a segmenter at a time.
    """

    def __init__(
        self,
        mode: str = "planes",
        *,
        device: str | None = None,
        seed: int = 0,
        weights: str | PathLike[str] | None = None,
        cache_bytes: int = 2**30,
    ) -> None:
        if mode != "planes":
            raise FewShotError(f"There is no mode '{mode}': use 'planes'.")
        hardware = choose_hardware(device)
        self.mode, self.device = mode, str(hardware.device)
        self._model = PlaneModel(TileFeatures(hardware, Path(weights) if weights else None, cache_bytes), seed)
        self._supports: dict[str, list[Support]] = {}

    @property
    def supports(self) -> tuple[str, ...]:
        """The supports' names."""
        return tuple(self._supports)

    @property
    def is_fine_tuned(self) -> bool:
        return self._model.tuned is not None

    def add_support(
        self,
        image: Source,
        labels: Source,
        known: Source | None = None,
        name: str | None = None,
        *,
        axes: str | None = None,
    ) -> str:
        """Add a copy of an example, in place of any with the same `name`, and return its name.

        In `labels`, 0 is background and every other value a class. `known` marks the pixels that
        were labelled. Without it the mask is complete, except that the planes of a stack that hold
        no label at all are left out. `axes` names the image's axes, such as "ZCYX".
        """
        picture = _as_image(image, axes)
        mask = fit_to_image(_as_labels(labels), picture)
        marks = None if known is None else fit_to_image(_as_labels(known) != 0, picture, "known pixels")
        planes = []
        for index in picture.indices():
            plane = mask.plane(index)[0]
            marked = marks.plane(index)[0] if marks else np.full(plane.shape, plane.any() or not index)
            if marked.any():
                values = label_values(plane[marked])
                classes_among(set(values))
                painted = np.full(plane.shape, UNKNOWN, np.min_scalar_type(-1 - values[-1]))
                painted[marked] = plane[marked]
                planes.append(Support(picture.plane(index).copy(), painted, values))
        if name is None:
            names = (f"support {number}" for number in range(1, len(self._supports) + 2))
            name = next(free for free in names if free not in self._supports)
        self._supports[name] = planes
        return name

    def remove_support(self, name: str) -> None:
        if self._supports.pop(name, None) is None:
            raise FewShotError(f"There is no support named '{name}'.")

    def fit(self, *, progress: OnProgress | None = None, cancel: ShouldCancel | None = None) -> None:
        """Learn from the supports now. `predict` and `fine_tune` do this when they need to."""
        self._model.fit(self._planes(), Monitor(progress, cancel))

    def fine_tune(
        self,
        steps: int | None = None,
        seconds: float | None = None,
        *,
        progress: OnProgress | None = None,
        cancel: ShouldCancel | None = None,
    ) -> TrainingSummary:
        """Train a GP-UNet on the supports for `steps` or `seconds`; with neither, for 60 s or 2,000 steps.

        Each call starts from the pretrained weights. If it is cancelled or fails, the model stays as it was.
        """
        if steps is None and seconds is None:
            budget = DEFAULT_BUDGET
        else:
            budget = Budget(math.inf if steps is None else steps, math.inf if seconds is None else seconds)
        return self._model.fine_tune(self._planes(), budget, Monitor(progress, cancel))

    def discard_fine_tuning(self) -> None:
        """Go back to predicting from the frozen features alone."""
        self._model.tuned = None

    def predict(
        self,
        image: Source,
        *,
        axes: str | None = None,
        progress: OnProgress | None = None,
        cancel: ShouldCancel | None = None,
    ) -> Prediction:
        """Segment every plane of `image`."""
        picture, monitor = _as_image(image, axes), Monitor(progress, cancel)
        fit = self._model.fit(self._planes(), monitor)
        count = len(fit.classes)
        maps = Image(np.empty((2 * count + 1, *picture.spatial_shape), np.float32), "C" + picture.spatial_axes)
        for done, index in enumerate(picture.indices(), 1):
            maps.data[maps.key(index)] = self._model.predict(fit, picture.plane(index), monitor)
            monitor.report(Progress("Predicting", done / math.prod(picture.stack_shape)))
        return Prediction(fit.classes, maps.data[:count], maps.data[count:-1], maps.data[-1], picture.spatial_axes)

    def _planes(self) -> list[Support]:
        # In an order of their own, so that the order in which they were added makes no difference.
        return sorted((plane for planes in self._supports.values() for plane in planes), key=lambda plane: plane.key)


def _as_image(source: Source, axes: str | None) -> Image:
    axes = axes.upper() if axes else None
    if isinstance(source, str | PathLike):
        return read_image(Path(source), axes)
    data = source if hasattr(source, "shape") else np.asarray(source)
    return Image(data, axes or guess_axes(data.shape))


def _as_labels(source: Source) -> np.ndarray:
    return read_labels(Path(source)) if isinstance(source, str | PathLike) else np.asarray(source)
