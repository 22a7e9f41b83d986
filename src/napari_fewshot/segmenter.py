"""The one object that the panel, the command line and scripts all call."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_fewshot.device import choose_hardware
from napari_fewshot.errors import AlignmentWarning, FewShotError
from napari_fewshot.geometry import Geometry
from napari_fewshot.image import Image, guess_axes
from napari_fewshot.io import read_image, read_labels
from napari_fewshot.labels import UNKNOWN, ClassStyle, Mask, classes_among, fit_to_image, label_values, painted_slices
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.model import PlaneModel
from napari_fewshot.planes.plane import Support
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, OnProgress, Progress, ShouldCancel
from napari_fewshot.training.loop import Budget, TrainingSummary
from napari_fewshot.volumes.model import VolumeModel
from napari_fewshot.volumes.support import VolumeSupport

_MODELS = {"planes": PlaneModel, "volume": VolumeModel}

# A path, or anything that slices like a NumPy array.
Source = Any


class Segmenter:
    """Learns to segment images from a few painted examples, the supports.

    Parameters
    ----------
    mode
        "planes" segments each plane of an image on its own. "volume" aligns whole supports to a whole query.
    device
        "cuda", "cuda:N", "mps" or "cpu". By default the first of these that exists.
    seed
        The same seed, supports and fine-tuning steps give the same result on a CPU.
    weights
        A folder that holds the pretrained encoders. By default they are downloaded once.
    cache_bytes
        The most memory that cached features may take.
    align
        Whether volumes are registered, or only centred on each other. It may be changed between predictions.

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
        align: bool = True,
    ) -> None:
        if mode not in _MODELS:
            raise FewShotError(f"There is no mode '{mode}': use 'planes' or 'volume'.")
        hardware = choose_hardware(device)
        self.mode, self.device, self.align = mode, str(hardware.device), align
        self._model: Any = _MODELS[mode](TileFeatures(hardware, Path(weights) if weights else None, cache_bytes), seed)
        self._supports: dict[str, list[Support] | list[VolumeSupport]] = {}
        self._styles: dict[int, ClassStyle] = {}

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
        spacing: Sequence[float] | None = None,
    ) -> str:
        """Add a copy of an example, in place of any with the same `name`, and return its name.

        In `labels`, 0 is background and every other value a class. `known` marks the pixels that
        were labelled. Without it the mask is complete, except for the unpainted planes of a stack in
        planes mode, and of a volume that is painted on separate slices. `axes` names the image's axes,
        such as "ZCYX", and `spacing` gives an array's voxel size in millimetres along each but C.
        """
        picture, given = _as_image(image, axes, spacing), _as_mask(labels)
        mask = fit_to_image(given, picture)
        marks = None if known is None else fit_to_image(_as_mask(known), picture, "known pixels")
        if name is None:
            names = (f"support {number}" for number in range(1, len(self._supports) + 2))
            name = next(free for free in names if free not in self._supports)
        if self.mode == "volume":
            voxels = picture.volume().copy()
            marked = painted_slices(mask.data) if marks is None else marks.data != 0
            marked = np.broadcast_to(True if marked is None else marked, mask.data.shape)
            painted = self._painted(mask.data, marked)
            self._supports[name] = [VolumeSupport(name, voxels, _geometry(picture), *painted)] if painted else []
        else:
            planes = []
            for index in picture.indices():
                plane = mask.plane(index)[0]
                marked = marks.plane(index)[0] != 0 if marks else np.full(plane.shape, plane.any() or not index)
                if painted := self._painted(plane, marked):
                    planes.append(Support(picture.plane(index).copy(), *painted))
            self._supports[name] = planes
        self._styles |= given.classes
        return name

    def remove_support(self, name: str) -> None:
        if self._supports.pop(name, None) is None:
            raise FewShotError(f"There is no support named '{name}'.")

    def fit(self, *, progress: OnProgress | None = None, cancel: ShouldCancel | None = None) -> None:
        """Learn from the supports now. `predict` and `fine_tune` do this when they need to."""
        self._model.fit(self._examples(), Monitor(progress, cancel))

    def fine_tune(
        self,
        steps: int | None = None,
        seconds: float | None = None,
        *,
        progress: OnProgress | None = None,
        cancel: ShouldCancel | None = None,
    ) -> TrainingSummary:
        """Train a GP-UNet on the supports for `steps` or `seconds`; with neither, for a minute, or two for volumes.

        Each call starts from the pretrained weights. If it is cancelled or fails, the model stays as it was.
        """
        if steps is None and seconds is None:
            budget = self._model.budget
        else:
            budget = Budget(math.inf if steps is None else steps, math.inf if seconds is None else seconds)
        return self._model.fine_tune(self._examples(), budget, Monitor(progress, cancel))

    def discard_fine_tuning(self) -> None:
        """Go back to predicting from the frozen features alone."""
        self._model.tuned = None

    def predict(
        self,
        image: Source,
        *,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        progress: OnProgress | None = None,
        cancel: ShouldCancel | None = None,
    ) -> Prediction:
        """Segment every plane of `image`, or the volume. A failed alignment gives an `AlignmentWarning`."""
        picture, monitor = _as_image(image, axes, spacing), Monitor(progress, cancel)
        if self.mode == "volume":
            voxels = picture.volume()
            fit = self._model.fit(self._examples(), monitor)
            result = self._model.predict(fit, voxels, _geometry(picture), self.align, monitor)
        else:
            result = self._predict_planes(picture, monitor)
        if result.warning:
            warnings.warn(result.warning, AlignmentWarning, stacklevel=2)
        styles = {value: self._styles[value] for value in result.classes if value in self._styles}
        return replace(result, axes=picture.spatial_axes, geometry=picture.geometry, styles=styles)

    def _predict_planes(self, picture: Image, monitor: Monitor) -> Prediction:
        fit = self._model.fit(self._examples(), monitor)
        count = len(fit.classes)
        maps = Image(np.empty((2 * count + 1, *picture.spatial_shape), np.float32), "C" + picture.spatial_axes)
        for done, index in enumerate(picture.indices(), 1):
            maps.data[maps.key(index)] = self._model.predict(fit, picture.plane(index), monitor)
            monitor.report(Progress("Predicting", done / math.prod(picture.stack_shape)))
        return Prediction(fit.classes, maps.data[:count], maps.data[count:-1], maps.data[-1], picture.spatial_axes)

    def _painted(self, labels: np.ndarray, marked: np.ndarray) -> tuple[np.ndarray, list[int]] | None:
        """The labels with `UNKNOWN` where they are not `marked`, and their values. None if nothing is marked."""
        if not marked.any():
            return None
        values = label_values(labels[marked])
        classes_among(set(values), self.mode)
        painted = np.full(labels.shape, UNKNOWN, np.min_scalar_type(-1 - values[-1]))
        painted[marked] = labels[marked]
        return painted, values

    def _examples(self) -> list[Support | VolumeSupport]:
        # In an order of their own, so that the order in which they were added makes no difference.
        return sorted((one for support in self._supports.values() for one in support), key=lambda one: one.key)


def _as_image(source: Source, axes: str | None, spacing: Sequence[float] | None) -> Image:
    axes = axes.upper() if axes else None
    if isinstance(source, str | PathLike):
        source = read_image(Path(source), axes)
    elif not isinstance(source, Image):
        data = source if hasattr(source, "shape") else np.asarray(source)
        source = Image(data, axes or guess_axes(data.shape))
    return source if spacing is None else source.with_spacing(spacing)


def _as_mask(source: Source) -> Mask:
    if isinstance(source, str | PathLike):
        return read_labels(Path(source))
    return source if isinstance(source, Mask) else Mask(np.asarray(source))


def _geometry(volume: Image) -> Geometry:
    return volume.geometry or Geometry.of_spacing(volume.spatial_shape, None, volume.spatial_axes)
