"""The model for volumes: which supports are ready, and which of them speak for a query."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from napari_fewshot.errors import FewShotError
from napari_fewshot.geometry import Geometry
from napari_fewshot.image import Image
from napari_fewshot.io.manifest import Options
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor
from napari_fewshot.training.loop import Budget, TrainingSummary
from napari_fewshot.volumes import completion, voting
from napari_fewshot.volumes.atlas import Atlas
from napari_fewshot.volumes.features import VolumeFeatures
from napari_fewshot.volumes.output import on_voxels
from napari_fewshot.volumes.scan import Scan
from napari_fewshot.volumes.support import VolumeSupport, as_query, image_key, taught_classes
from napari_fewshot.volumes.tuned import VolumeNetwork


@dataclass(frozen=True)
class _Fit:
    """A set of supports, and the atlases that have been made of them so far."""

    supports: list[VolumeSupport]
    classes: tuple[int, ...]
    normal: int
    atlases: dict[Hashable, Atlas | None] = field(default_factory=dict)


class VolumeModel:
    """State changes only once a step has succeeded, so a cancelled or failed call leaves the model as it was."""

    budget = Budget(steps=3000, seconds=120)
    prepare = VolumeSupport
    _fit: _Fit | None = None
    tuned: VolumeNetwork | None = None

    def __init__(self, frozen: TileFeatures, seed: int) -> None:
        self._features, self._seed = VolumeFeatures(frozen), seed

    def blank(self) -> "VolumeModel":
        """A model that has seen no labels, to test on."""
        return VolumeModel(self._features.frozen, self._seed)

    def new_network(self, classes: tuple[int, ...], channels: int, monitor: Monitor) -> VolumeNetwork:
        return VolumeNetwork(self._features.frozen, classes, channels, self._seed, monitor)

    @torch.no_grad()
    def fit(self, supports: list[VolumeSupport], monitor: Monitor) -> _Fit:
        """Prepare the complete supports. The others are completed when another scan needs them."""
        classes = taught_classes(supports)
        fit, old = _Fit(supports, classes, supports[0].geometry.slice_normal), self._fit
        if old and (old.classes, old.normal) == (classes, fit.normal):
            same = [support.key for support in old.supports] == [support.key for support in supports]
            kept = {support.key for support in supports if same or support.is_complete}
            fit.atlases.update({key: atlas for key, atlas in old.atlases.items() if key in kept})
        self._atlases(fit, [support for support in supports if support.is_complete], monitor)
        self._fit = fit
        return fit

    @torch.no_grad()
    def fine_tune(self, supports: list[VolumeSupport], budget: Budget | None, monitor: Monitor) -> TrainingSummary:
        fit = self.fit(supports, monitor)
        atlases = [atlas for _, atlas in self._atlases(fit, supports, monitor)]
        if not atlases:
            raise FewShotError("No structure was found to train on: paint more of the supports.")
        tuned = self.new_network(fit.classes, atlases[0].scan.channels, monitor)
        summary = tuned.learn(atlases, budget or self.budget, monitor)
        self.tuned = tuned
        return summary

    @torch.no_grad()
    def predict(self, fit: _Fit, image: Image, align: bool, monitor: Monitor) -> Prediction:
        """Segment a volume. If it is that of a partly painted support, its paint is kept."""
        voxels, geometry = as_query(image, fit.supports[0])
        key = image_key(voxels, geometry)
        own = next((one for one in fit.supports if one.image_key == key and not one.is_complete), None)
        atlases = self._atlases(fit, [support for support in fit.supports if support is not own], monitor)
        return self._segment(fit, voxels, geometry, own, atlases, align, monitor, self.tuned)

    def _atlases(self, fit: _Fit, supports: list[VolumeSupport], monitor: Monitor) -> list[tuple[str, Atlas]]:
        for support in supports:
            if support.key not in fit.atlases:
                fit.atlases[support.key] = self._atlas(fit, support, monitor)
        return [(support.name, atlas) for support in supports if (atlas := fit.atlases[support.key])]

    def _atlas(self, fit: _Fit, support: VolumeSupport, monitor: Monitor) -> Atlas | None:
        voxels, geometry = support.voxels, support.geometry
        if not support.is_complete and max(support.example.values):
            others = self._atlases(fit, [other for other in fit.supports if other.is_complete], monitor)
            labels = self._segment(fit, voxels, geometry, support, others, True, monitor, None).labels
            support = VolumeSupport(replace(support.example, labels=labels.astype(np.int32), is_complete=True))
        if support.labels.max() <= 0:
            return None
        scan = Scan(voxels, geometry, fit.normal)
        return Atlas(
            scan, support.positions(fit.normal, fit.classes), len(fit.classes), self._features, self._seed, monitor
        )

    def _segment(
        self,
        fit: _Fit,
        voxels: np.ndarray,
        geometry: Geometry,
        own: VolumeSupport | None,
        atlases: list[tuple[str, Atlas]],
        align: bool,
        monitor: Monitor,
        network: VolumeNetwork | None,
    ) -> Prediction:
        if own is None and not atlases:
            raise FewShotError("No structure was found in the supports: paint more of them.")
        normal = own.painted_normal if own and not atlases else fit.normal
        scan, paint = Scan(voxels, geometry, normal), own.positions(normal, fit.classes) if own else None
        if atlases:
            answer = voting.from_supports(self._features, scan, paint, atlases, align, self._seed, monitor)
            if network and (network.classes, network.channels) == (fit.classes, scan.channels):
                answer = voting.with_network(answer, network, [atlas for _, atlas in atlases], monitor)
            if paint is not None and paint[answer.region.block].max() >= 0:
                answer = completion.corrected(answer, paint, len(fit.classes), self._seed)
        else:
            assert paint is not None
            answer = completion.from_paint(self._features, scan, paint, len(fit.classes), self._seed, monitor)
        maps = on_voxels(scan, answer.region.block, answer.maps, paint)
        image = Image(voxels, "CZYX", geometry=geometry)
        return Prediction(fit.classes, *maps, image, Options(mode="volume"), alignments=answer.alignments)
