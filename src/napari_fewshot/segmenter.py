"""The one object that the panel, the command line and scripts all call."""

import math
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_fewshot import io, streaming
from napari_fewshot.device import choose_hardware
from napari_fewshot.errors import AlignmentWarning, FewShotError
from napari_fewshot.examples import Example
from napari_fewshot.image import Image
from napari_fewshot.inputs import Source, as_examples, as_image
from napari_fewshot.io import project
from napari_fewshot.io.manifest import Options
from napari_fewshot.io.pictures import check_name
from napari_fewshot.io.project import Base, Document, Weights
from napari_fewshot.labels import DEFAULT_THRESHOLD, ClassStyle, Mask
from napari_fewshot.measure.splitting import Rules
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.model import PlaneModel
from napari_fewshot.planes.tiled import TiledModel
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, OnProgress, Progress, ShouldCancel
from napari_fewshot.quality.estimate import Estimate
from napari_fewshot.quality.suggestion import NOTHING_LEFT, Suggestion
from napari_fewshot.quality.validation import Validation
from napari_fewshot.recipes.plane_model import PaperUNetModel
from napari_fewshot.recipes.volume_model import PrototypeModel
from napari_fewshot.training.loop import Budget, TrainingSummary
from napari_fewshot.volumes.model import VolumeModel


def _model_for(mode: str, features: TileFeatures, seed: int, base: Base | None) -> Any:
    recipe = base.design.recipe if base and base.design.mode == mode else None
    if base and recipe in ("gp-unet", "prototypes"):
        return (PaperUNetModel if recipe == "gp-unet" else PrototypeModel)(features, seed, base)
    return PlaneModel(features, seed, base if recipe else None) if mode == "planes" else VolumeModel(features, seed)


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
    threshold
        The probability above which a pixel belongs to an object. It may be changed between predictions.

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
        threshold: float = DEFAULT_THRESHOLD,
    ) -> None:
        if mode not in ("planes", "volume"):
            raise FewShotError(f"There is no mode '{mode}': use 'planes' or 'volume'.")
        hardware = choose_hardware(device)
        self.mode, self.device, self.align, self.threshold = mode, str(hardware.device), align, threshold
        self.machine = {"device": device, "weights": weights, "cache_bytes": cache_bytes}
        self.styles: dict[int, ClassStyle] = {}
        self._features = TileFeatures(hardware, Path(weights) if weights else None, cache_bytes)
        self._model: Any = _model_for(mode, self._features, seed, None)
        self._supports: dict[str, list[Any]] = {}
        self._unified: dict[Any, Any] = {}
        self._earlier_network: Any = None
        self._rules = Rules()
        self._validation: tuple[object, Validation] | None = None
        # What a loaded project holds besides, and is saved again: its other mode, and supports that are switched off.
        self._rest = Document(Options.of(mode=mode, seed=seed, threshold=threshold), {}, [])

    @classmethod
    def load(cls, path: str | PathLike[str] | Document, **options: Any) -> "Segmenter":
        """Open a .fewshot file. The `options` are `device`, `weights` and `cache_bytes`."""
        document = path if isinstance(path, Document) else project.read(Path(path))
        stored = document.options
        self = cls(stored.mode, seed=stored.seed, align=stored.align, threshold=stored.threshold, **options)
        self.styles = dict(document.classes)
        self.base, used = document.base, document.used
        for example in used:
            self._supports.setdefault(example.name, []).append(self._model.prepare(example))
        networks = dict(document.networks)
        self.network = networks.pop(self.mode, None)
        self._rest = Document(stored, {}, [own for own in document.examples if own not in used], networks, self.base)
        return self

    def save(self, path: str | PathLike[str]) -> None:
        """Write the classes, the supports with their images, the settings and the network to one file."""
        project.write(Path(path), self.document)

    @property
    def options(self) -> Options:
        return self._rest.options.changed(align=self.align, threshold=self.threshold)

    @property
    def document(self) -> Document:
        """What `save` writes."""
        examples = [own.example for support in self._supports.values() for own in support] + self._rest.examples
        networks = self._rest.networks | ({self.mode: network} if (network := self.network) else {})
        return Document(self.options, dict(self.styles), examples, networks, self.base)

    @property
    def base(self) -> Base | None:
        """The meta-trained network that this builds on. A new one drops the fine-tuning."""
        return self._rest.base

    @base.setter
    def base(self, base: Base | None) -> None:
        self._model = _model_for(self.mode, self._features, self._rest.options.seed, base)
        self._rest, self._earlier_network, self._validation = replace(self._rest, base=base), None, None

    @property
    def network(self) -> Weights | None:
        """The fine-tuned network as plain arrays."""
        tuned = self._model.tuned
        return tuned and Weights(tuned.classes, tuned.channels, tuned.unet.steps, tuned.unet.tensors())

    @network.setter
    def network(self, weights: Weights | None) -> None:
        tuned = None
        if weights is not None:
            tuned = self._model.new_network(weights.classes, weights.channels, Monitor())
            tuned.unet.restore(weights)
        self._model.tuned, self._earlier_network = tuned, None

    @property
    def rules(self) -> Rules:
        """How each class falls into objects."""
        if (examples := [support.example for support in self._sorted()]) != self._rules.examples:
            self._rules = Rules(examples)
        return self._rules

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
        objects: Source | None = None,
        one_class: bool | None = None,
        scribbles: bool = False,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
    ) -> str:
        """Add a copy of an example, in place of any with the same `name`, and return its name.

        In `labels`, 0 is background and every other value a class. `known` marks the pixels that
        were labelled. Without it the mask is complete, except for the unpainted planes of a stack in
        planes mode, and of a volume that is painted on separate slices. `objects` gives each object an id of
        its own, from which `Prediction.objects` learns to split touching ones. `axes` names the image's axes,
        such as "ZCYX", and `spacing` gives an array's voxel size in millimetres along each but C.

        With `one_class`, the labels are such ids, of class 1; by default, if they look it. `scribbles` are as ilastik
        and Convpaint save them: 0 is unknown, and 1 is background.
        """
        if name is None:
            names = (f"support {number}" for number in range(1, len(self._supports) + 2))
            name = next(free for free in names if free not in self._supports)
        picture = as_image(image, axes, spacing)
        examples, styles = as_examples(name, self.mode, picture, labels, known, objects, one_class, scribbles)
        self.put_support(name, examples)
        self.styles |= styles
        return name

    def put_support(self, name: str, examples: Iterable[Example]) -> None:
        self._supports[name] = [self._model.prepare(example) for example in examples]

    def accept(self, result: Prediction, labels: Source | None = None, name: str | None = None) -> str:
        """Make a prediction, or the corrected `labels` for it, a complete support, and return its name."""
        everywhere = Mask(result.gp_variance >= 0)
        return self.add_support(
            result.query, result.labels if labels is None else labels, everywhere, name, one_class=False
        )

    def remove_support(self, name: str) -> None:
        if self._supports.pop(name, None) is None:
            raise FewShotError(f"There is no support named '{name}'.")

    def fit(self, *, progress: OnProgress | None = None, cancel: ShouldCancel | None = None) -> None:
        """Learn from the supports now. `predict` and `fine_tune` do this when they need to."""
        fit = self.conditioned(Monitor(progress, cancel))
        if isinstance(self._model, PlaneModel):
            self._model.for_new_planes(fit)

    def conditioned(self, monitor: Monitor) -> Any:
        """The model's fit, which is all that it takes to answer a stroke on a support."""
        return self._model.fit(self._sorted(), monitor)

    def fine_tune(
        self,
        steps: int | None = None,
        seconds: float | None = None,
        *,
        progress: OnProgress | None = None,
        cancel: ShouldCancel | None = None,
    ) -> TrainingSummary:
        """Train a GP-UNet on the supports for `steps` or `seconds`; with neither, for a minute, or two for volumes.

        Each call starts from the pretrained weights, or the base.
        If it is cancelled or fails, the model stays as it was.
        """
        budget = None
        if steps is not None or seconds is not None:
            budget = Budget(math.inf if steps is None else steps, math.inf if seconds is None else seconds)
        earlier = self._model.tuned
        summary = self._model.fine_tune(self._sorted(), budget, Monitor(progress, cancel))
        self._earlier_network = earlier
        return summary

    def undo_fine_tuning(self) -> None:
        """Go back to the network from before the last `fine_tune`, or to none."""
        self._model.tuned, self._earlier_network = self._earlier_network, None

    def discard_fine_tuning(self) -> None:
        """Go back to predicting from the frozen features alone."""
        self.network = None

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
        picture, monitor = as_image(image, axes, spacing), Monitor(progress, cancel)
        result = self._model.predict(self.conditioned(monitor), picture, self.align, monitor)
        if result.warning:
            warnings.warn(result.warning, AlignmentWarning, stacklevel=2)
        styles = {value: self.styles[value] for value in result.classes if value in self.styles}
        return replace(result, query=picture, options=self.options, styles=styles, rules=self.rules)

    def predict_to(
        self,
        image: Source,
        path: str | PathLike[str],
        *,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        progress: OnProgress | None = None,
        cancel: ShouldCancel | None = None,
    ) -> None:
        """Write the labels of an image of any size to a tiled TIFF or an OME-Zarr, with a few tiles in memory."""
        path, picture = Path(path), as_image(image, axes, spacing)
        check_name(path)
        if isinstance(image, str | PathLike) and Path(image).resolve() in (path.resolve(), *path.resolve().parents):
            raise FewShotError(f"The labels would overwrite their image {image}: choose another name.")
        with self.streamed(picture, path.parent, False, Monitor(progress, cancel)) as result:
            io.write(path, Mask(result.arrays["labels"]), picture.spatial_axes, picture)

    def streamed(
        self, image: Image, place: Path, maps: bool, monitor: Monitor, parts: streaming.Parts | None = None
    ) -> AbstractContextManager[streaming.Streamed]:
        return streaming.streamed(*self.fitted(monitor), image, self.options, place, maps, monitor, parts)

    def fitted(self, monitor: Monitor) -> tuple[TiledModel, Any]:
        """What predicts tiles."""
        if self.mode != "planes":
            raise FewShotError("A volume is predicted whole: use predict, or planes mode.")
        return self._model, self.conditioned(monitor)

    def estimate(self, *, progress: OnProgress | None = None, cancel: ShouldCancel | None = None) -> Estimate:
        """Score each class on held-out paint, and name the supports that disagree with the others.

        If the model is fine-tuned, this trains a second network without the held-out paint, in about half the time.
        """
        monitor, supports = Monitor(progress, cancel), self._sorted()
        self._model.fit(supports, monitor)
        examples = [support.example for support in supports]
        key = examples, self.align, self.threshold
        if self._validation is None or self._validation[0] != key:
            self._validation = key, Validation(self._model, *key)
        return self._validation[1].estimate(self._model.tuned and self._model.tuned.unet.steps, monitor)

    def suggest(
        self,
        *images: Source,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        progress: OnProgress | None = None,
        cancel: ShouldCancel | None = None,
    ) -> Suggestion:
        """The image, plane and region that are most worth labelling."""
        found, monitor = [], Monitor(progress, cancel)
        for number, image in enumerate(images):
            monitor.report(Progress("Looking for what to paint", number / len(images)))
            if best := self.predict(image, axes=axes, spacing=spacing, cancel=cancel).suggestion:
                found.append(replace(best, image=number))
        if not found:
            raise FewShotError(NOTHING_LEFT)
        return max(found, key=lambda own: own.worth)

    def _sorted(self) -> list[Any]:
        """In an order of their own, so that the order in which they were added makes no difference."""
        supports = [one for support in self._supports.values() for one in support]
        kinds = {frozenset(v for one in own for v in one.example.values if v) for own in self._supports.values()}
        if {tuple(own) for own in kinds if own} == {(1,), (255,)}:  # masks of one class, saved as 0/1 and as 0/255
            self._unified = {own: self._unified.get(own) or self._as_class_1(own.example) for own in supports}
            supports = list(self._unified.values())
        return sorted(supports, key=lambda one: one.key)

    def _as_class_1(self, example: Example) -> Any:
        return self._model.prepare(replace(example, labels=np.sign(example.labels)))
