"""The model for volumes: every support is aligned to the query, and votes by how well it fits."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_fewshot.errors import FewShotError
from napari_fewshot.geometry import Geometry
from napari_fewshot.labels import classes_to_learn
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.prediction import Alignment, Prediction
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.training.loop import Budget, TrainingSummary
from napari_fewshot.volumes import regression
from napari_fewshot.volumes.affine import Affine
from napari_fewshot.volumes.atlas import Atlas, Votes
from napari_fewshot.volumes.completion import complete
from napari_fewshot.volumes.deformable import Warp
from napari_fewshot.volumes.features import TOKENS, Region, VolumeFeatures, token_size
from napari_fewshot.volumes.grid import resize
from napari_fewshot.volumes.output import on_voxels
from napari_fewshot.volumes.regression import Maps
from napari_fewshot.volumes.scan import Extent, Scan, nearness
from napari_fewshot.volumes.support import VolumeSupport, image_key
from napari_fewshot.volumes.tuned import VolumeNetwork

_CHOOSINESS = 20  # a support whose quality is lower by the inverse of this has 1/e of the weight
_PROTOTYPE_SHARE, _REDRAWN_SHARE, _NETWORK_SHARE = 0.08, 0.6, 0.6
# Alignment qualities, and the share of the vote that the aligned labels have at each.
_QUALITIES, _LABEL_SHARES = (0.6, 0.72, 0.9), (0.22, 0.55, 0.9)
_COMPLETION_TOKENS, _COMPLETION_SLICES = 18, 64
_PAINT_REACH = 0.1  # how far a query's own paint outvotes the supports, as a share of the structures' length


@dataclass(frozen=True)
class _Fit:
    """A set of supports, and the atlases that have been made of them so far."""

    supports: list[VolumeSupport]
    classes: tuple[int, ...]
    normal: int
    atlases: dict[Hashable, Atlas | None] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _Answer:
    region: Region
    maps: Maps
    length: float
    alignments: tuple[Alignment, ...] = ()
    trust: float = 0

    def with_scores(self, scores: Tensor) -> "_Answer":
        return replace(self, maps=replace(self.maps, scores=scores))


class VolumeModel:
    """State changes only once a step has succeeded, so a cancelled or failed call leaves the model as it was."""

    budget = Budget(steps=3000, seconds=120)
    _fit: _Fit | None = None
    tuned: VolumeNetwork | None = None

    def __init__(self, frozen: TileFeatures, seed: int) -> None:
        self._features, self._seed = VolumeFeatures(frozen), seed

    @torch.no_grad()
    def fit(self, supports: list[VolumeSupport], monitor: Monitor) -> _Fit:
        """Prepare the complete supports. The others are completed when another scan needs them."""
        values = {value for support in supports for value in support.values}
        classes = classes_to_learn(values, {len(support.voxels) for support in supports}, "volume")
        fit, old = _Fit(supports, classes, supports[0].geometry.slice_normal), self._fit
        if old and (old.classes, old.normal) == (classes, fit.normal):
            same = [support.key for support in old.supports] == [support.key for support in supports]
            kept = {support.key for support in supports if same or support.is_complete}
            fit.atlases.update({key: atlas for key, atlas in old.atlases.items() if key in kept})
        self._atlases(fit, [support for support in supports if support.is_complete], monitor)
        self._fit = fit
        return fit

    @torch.no_grad()
    def fine_tune(self, supports: list[VolumeSupport], budget: Budget, monitor: Monitor) -> TrainingSummary:
        fit = self.fit(supports, monitor)
        atlases = [atlas for _, atlas in self._atlases(fit, supports, monitor)]
        if not atlases:
            raise FewShotError("No structure was found to train on: paint more of the supports.")
        tuned = VolumeNetwork(self._features.frozen, fit.classes, atlases[0].scan.channels)
        summary = tuned.learn(atlases, budget, self._seed, monitor)
        self.tuned = tuned
        return summary

    @torch.no_grad()
    def predict(self, fit: _Fit, voxels: np.ndarray, geometry: Geometry, align: bool, monitor: Monitor) -> Prediction:
        """Segment `voxels` (C, ...). If they are those of a partly painted support, its paint is kept."""
        if len(voxels) != (channels := len(fit.supports[0].voxels)):
            raise FewShotError(f"The image has {len(voxels)} channel(s), but the supports have {channels}.")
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
        if not support.is_complete and max(support.values):
            others = self._atlases(fit, [other for other in fit.supports if other.is_complete], monitor)
            labels = self._segment(fit, voxels, geometry, support, others, True, monitor, None).labels
            support = VolumeSupport(support.name, voxels, geometry, labels.astype(np.int32), support.values)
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
            answer = self._from_supports(scan, paint, atlases, align, monitor)
            if network and (network.classes, network.channels) == (fit.classes, scan.channels):
                answer = self._tuned(answer, network, [atlas for _, atlas in atlases], monitor)
            if paint is not None and paint[answer.region.block].max() >= 0:
                answer = self._corrected(answer, paint, len(fit.classes))
        else:
            assert paint is not None
            answer = self._from_paint(scan, paint, len(fit.classes), monitor)
        maps = on_voxels(answer.region, answer.maps, paint)
        return Prediction(fit.classes, *maps, "ZYX", geometry, alignments=answer.alignments)

    def _tuned(self, answer: _Answer, network: VolumeNetwork, atlases: list[Atlas], monitor: Monitor) -> _Answer:
        scores = answer.maps.scores
        scores = scores.lerp(network.vote(answer.region, scores, atlases, monitor), _NETWORK_SHARE)
        return answer.with_scores(refined(answer.region, scores, answer.trust, answer.length, self._seed))

    def _from_paint(self, scan: Scan, paint: np.ndarray, classes: int, monitor: Monitor) -> _Answer:
        extent = Extent.of(scan, paint > 0)
        # Nothing says where the structures end beyond the outermost painted slices.
        size = extent.with_margin.index_fill(0, torch.tensor(0), 2 * float(scan.grid.size[0]))
        block = scan.block(extent.centre, size)
        token = token_size(scan, block, _COMPLETION_TOKENS)
        region = self._features.region(scan, block, token, monitor, _COMPLETION_SLICES)
        region = region.projected(region.learn_axes())
        length = max(extent.length, 0.7 * float(extent.size[1:].prod().sqrt()))
        monitor.report(Progress("Completing the volume", 0))
        return _Answer(region, complete(region, paint, classes, length, self._seed), length)

    def _corrected(self, answer: _Answer, paint: np.ndarray, classes: int) -> _Answer:
        region = answer.region
        own = complete(region, paint, classes, answer.length, self._seed)
        known = torch.from_numpy(paint[region.block] >= 0)[..., None]
        say = nearness(known, region.fine, _PAINT_REACH * answer.length)
        # Paint says nothing of a class that it does not hold, except where the paint itself lies.
        painted = torch.from_numpy(np.isin(np.arange(classes + 1), paint)).float()
        say = say * (answer.maps.scores * painted.index_fill(0, torch.tensor(0), 1)).sum(-1, keepdim=True).clamp(0, 1)
        say = say * (1 - resize(own.variance, region.fine.shape))
        return answer.with_scores(answer.maps.scores.lerp(own.scores, say))

    def _from_supports(
        self, scan: Scan, paint: np.ndarray | None, named: list[tuple[str, Atlas]], align: bool, monitor: Monitor
    ) -> _Answer:
        atlases = [atlas for _, atlas in named]
        starts = [atlas.locate(scan, monitor) if align else Affine.centred(atlas.extent.centre) for atlas in atlases]
        raw = self._region(scan, paint, atlases, starts, monitor)
        regions, qualities = [raw.projected(atlas.axes) for atlas in atlases], []
        warps: list[Warp] = []
        for atlas, region, start in zip(atlases, regions, starts, strict=True):
            monitor.report(Progress("Aligning", len(warps) / len(atlases)))
            warps.append(atlas.align(region, start, monitor) if align else Warp.rigid(start, region))
            qualities.append(atlas.quality(region, warps[-1]))
        weights = (torch.tensor(qualities) * _CHOOSINESS).softmax(0).tolist()
        best, sums = int(np.argmax(weights)), [torch.zeros(())] * 3
        trust = float(np.interp(qualities[best], _QUALITIES, _LABEL_SHARES))
        for done, (atlas, region, warp, weight) in enumerate(zip(atlases, regions, warps, weights, strict=True)):
            monitor.report(Progress("Predicting", done / len(atlases)))
            votes = atlas.vote(region, warp)
            parts = combined(votes, trust), votes.gp.mean, votes.gp.variance
            sums = [total + weight * part for total, part in zip(sums, parts, strict=True)]
        length = atlases[best].extent.length
        sums[0] = refined(regions[best], sums[0], trust, length, self._seed)
        alignments = tuple(
            Alignment(name, quality, weight, partial(atlas.picture, scan, warp))
            for (name, atlas), quality, weight, warp in zip(named, qualities, weights, warps, strict=True)
        )
        return _Answer(regions[best], Maps(*sums), length, alignments, trust)

    def _region(
        self, scan: Scan, paint: np.ndarray | None, atlases: list[Atlas], starts: list[Affine], monitor: Monitor
    ) -> Region:
        """Describe the part of `scan` where the better supports have found their structures, at their scale."""
        top = max(start.score for start in starts)
        found = [pair for pair in zip(atlases, starts, strict=True) if pair[1].score >= top - 0.3 * abs(top)]
        boxes = [(start.place, atlas.extent.with_margin @ start.matrix.abs()) for atlas, start in found]
        if paint is not None and paint.max() > 0:
            painted = Extent.of(scan, paint > 0)
            boxes.append((painted.centre, painted.size))
        low = torch.stack([centre - size / 2 for centre, size in boxes]).amin(0)
        high = torch.stack([centre + size / 2 for centre, size in boxes]).amax(0)
        block = scan.block((low + high) / 2, high - low)
        token = np.mean([atlas.region.token * float(start.shape.det()) ** (1 / 3) for atlas, start in found])
        widest = float(scan.grid_of(block).size[1:].prod().sqrt()) / (1.5 * TOKENS)
        return self._features.region(scan, block, max(float(token), widest), monitor)


def combined(votes: Votes, trust: float) -> Tensor:
    """One support's scores, in which its aligned labels have the share `trust`."""
    looks = votes.gp.scores.lerp(resize(votes.prototypes, votes.gp.scores.shape), _PROTOTYPE_SHARE)
    return resize(looks, votes.labels.shape).lerp_(votes.labels, trust)


def refined(region: Region, scores: Tensor, trust: float, length: float, seed: int) -> Tensor:
    share = _REDRAWN_SHARE * (1 - trust) / (1 - _LABEL_SHARES[0])
    return scores.lerp(regression.redrawn(region, scores, length, seed), share)
