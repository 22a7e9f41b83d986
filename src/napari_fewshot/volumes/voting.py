"""Joining the opinions of the supports, each by how well it fits the query."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from napari_fewshot.prediction import LEAST_QUALITY, Alignment
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.volumes import regression
from napari_fewshot.volumes.affine import Affine
from napari_fewshot.volumes.answer import Answer
from napari_fewshot.volumes.atlas import Atlas
from napari_fewshot.volumes.deformable import Warp
from napari_fewshot.volumes.features import TOKENS, Region, VolumeFeatures
from napari_fewshot.volumes.grid import interpolated, resize
from napari_fewshot.volumes.regression import Maps
from napari_fewshot.volumes.scan import Extent, Scan
from napari_fewshot.volumes.smoothing import along_edges
from napari_fewshot.volumes.tuned import VolumeNetwork

_CHOOSINESS = 20  # a support whose quality is lower by the inverse of this has 1/e of the weight
_PROTOTYPE_SHARE, _REDRAWN_SHARE = 0.08, 0.6
# The network has seen only the supports' scanners, so it cannot outvote sure voxels.
_NETWORK_SHARE = 0.45
_FAR_ZOOMS, _CLEARLY = (0.45, 1.6, 2.3), 1.1  # so odd a size is believed only if it fits this many times better
# Alignment qualities, and the share of the vote that the aligned labels have at each.
_QUALITIES, _LABEL_SHARES = (0.6, 0.72, 0.9), (0.3, 0.6, 0.9)
_NETWORK_SAYS = (1, 1, 0.25)  # a near-perfect alignment draws small structures better than the network does


@dataclass(frozen=True, eq=False)
class _Aligned:
    """For each support, the query's region in its terms, its warp, and how well that fits."""

    regions: list[Region]
    warps: list[Warp]
    qualities: list[float]


def from_supports(
    features: VolumeFeatures,
    scan: Scan,
    paint: np.ndarray | None,
    named: list[tuple[str, Atlas]],
    align: bool,
    seed: int,
    monitor: Monitor,
) -> Answer:
    """Align each of the `named` atlases to `scan`, and join their votes."""
    atlases = [atlas for _, atlas in named]

    def attempt(starts: list[Affine]) -> _Aligned:
        return _aligned(_region(features, scan, paint, atlases, starts, monitor), atlases, starts, align, monitor)

    def promise(starts: list[Affine]) -> float:
        raw = _region(features, scan, paint, atlases, starts, monitor)
        pairs = zip(atlases, starts, strict=True)
        return max(atlas.closer(raw.projected(atlas.axes), start).score for atlas, start in pairs)

    found = attempt(
        [atlas.locate(scan, monitor) if align else Affine.centred(atlas.extent.centre) for atlas in atlases]
    )
    if align and max(found.qualities) < LEAST_QUALITY:
        # Features at one scale do not find structures of quite another, such as an enlarged gland.
        others = ([atlas.locate_at(zoom, scan, monitor) for atlas in atlases] for zoom in _FAR_ZOOMS)
        other = attempt(max(others, key=promise))
        found = other if max(other.qualities) > _CLEARLY * max(found.qualities) else found
    regions, warps, qualities = found.regions, found.warps, found.qualities
    weights = (torch.tensor(qualities) * _CHOOSINESS).softmax(0).tolist()
    best, sums = int(np.argmax(weights)), [torch.zeros(())] * 4
    trust = float(np.interp(qualities[best], _QUALITIES, _LABEL_SHARES))
    for done, (atlas, region, warp, weight) in enumerate(zip(atlases, regions, warps, weights, strict=True)):
        monitor.report(Progress("Predicting", done / len(atlases)))
        votes = atlas.vote(region, warp)
        looks = votes.gp.scores.lerp(resize(votes.prototypes, votes.gp.scores.shape), _PROTOTYPE_SHARE)
        parts = votes.labels, looks, votes.gp.mean, votes.gp.variance
        sums = [part.mul_(weight).add_(total) for total, part in zip(sums, parts, strict=True)]
    (labels, looks, mean, variance), length = sums, atlases[best].extent.length
    scores = _joined(regions[best], labels, looks, trust, length, seed)
    alignments = tuple(
        Alignment(name, quality, weight, partial(atlas.picture, scan, warp))
        for (name, atlas), quality, weight, warp in zip(named, qualities, weights, warps, strict=True)
    )
    return Answer(regions[best], Maps(scores, mean, variance), length, alignments)


def _aligned(raw: Region, atlases: list[Atlas], starts: list[Affine], align: bool, monitor: Monitor) -> _Aligned:
    result = _Aligned([raw.projected(atlas.axes) for atlas in atlases], [], [])
    for atlas, region, start in zip(atlases, result.regions, starts, strict=True):
        monitor.report(Progress("Aligning", len(result.warps) / len(atlases)))
        result.warps.append(atlas.align(region, start, monitor) if align else Warp.rigid(start, region))
        result.qualities.append(atlas.quality(region, result.warps[-1]))
    return result


def with_network(answer: Answer, network: VolumeNetwork, atlases: list[Atlas], monitor: Monitor) -> Answer:
    scores = answer.maps.scores
    joined = scores.lerp(network.vote(answer.region, scores, atlases, monitor), _NETWORK_SHARE)
    quality = max((alignment.quality for alignment in answer.alignments), default=0)
    say = float(np.interp(quality, _QUALITIES, _NETWORK_SAYS))
    return answer.with_scores(scores.lerp(along_edges(answer.region, joined), say))


def _region(
    features: VolumeFeatures,
    scan: Scan,
    paint: np.ndarray | None,
    atlases: list[Atlas],
    starts: list[Affine],
    monitor: Monitor,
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
    overview = next((atlas.overview_of(scan, monitor) for atlas, _ in found if atlas.is_wide), None)
    return features.region(scan, block, max(float(token), widest), monitor, overview)


def _joined(region: Region, labels: Tensor, looks: Tensor, trust: float, length: float, seed: int) -> Tensor:
    """Scores in which the aligned `labels` have the share `trust`, redrawn. Only `labels` are on the fine grid."""
    share = _REDRAWN_SHARE * (1 - trust) / (1 - _LABEL_SHARES[0])
    rough = looks.lerp(regression.with_background(interpolated(labels, looks.shape)), trust)
    others = ((1 - trust) * looks).lerp(regression.redrawn(region, rough, length, seed), share)
    scores = resize(others, labels.shape)
    scores[..., 1:].add_(labels, alpha=trust * (1 - share))
    scores[..., 0] = 1 - scores[..., 1:].sum(-1)
    return scores
