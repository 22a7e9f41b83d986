"""Filling in a volume from a few painted slices or strokes."""

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.volumes import regression
from napari_fewshot.volumes.answer import Answer
from napari_fewshot.volumes.atlas import class_shares
from napari_fewshot.volumes.features import Recipe, Region, VolumeFeatures, token_size
from napari_fewshot.volumes.grid import Grid, resize
from napari_fewshot.volumes.regression import Maps
from napari_fewshot.volumes.scan import Extent, Scan, nearness

_RECIPE: Recipe = {"meaning": 0.25, "shapes": 0.2, "parts": 0.1, "texture": 0.1, "edges": 0.1, "intensity": 0.5}
_TOKENS, _SLICES = 18, (64, 64)
_PAINT_REACH = 0.1  # how far a query's own paint outvotes the supports, as a share of the structures' length
_SHAPE_SHARE, _REDRAWN_SHARE = 0.15, 0.5


def from_paint(
    features: VolumeFeatures, scan: Scan, paint: np.ndarray, classes: int, seed: int, monitor: Monitor
) -> Answer:
    """Complete a scan from its own `paint` alone."""
    extent = Extent.of(scan, paint > 0)
    # Nothing says where the structures end beyond the outermost painted slices.
    size = extent.with_margin.index_fill(0, torch.tensor(0), 2 * float(scan.grid.size[0]))
    block = scan.block(extent.centre, size)
    token = token_size(scan, block, _TOKENS)
    region = features.region(scan, block, token, monitor, slices=_SLICES)
    region = region.projected(region.learn_axes())
    length = max(extent.length, 0.7 * float(extent.size[1:].prod().sqrt()))
    monitor.report(Progress("Completing the volume", 0))
    return Answer(region, _complete(region, paint, classes, length, seed), length)


def corrected(answer: Answer, paint: np.ndarray, classes: int, seed: int) -> Answer:
    """Let a scan's own `paint` overrule what other supports say, where it is near and alike."""
    region = answer.region
    own = _complete(region, paint, classes, answer.length, seed)
    known = torch.from_numpy(paint[region.block] >= 0)[..., None]
    say = nearness(known, region.fine, _PAINT_REACH * answer.length)
    # Paint says nothing of a class that it does not hold, except where the paint itself lies.
    painted = torch.from_numpy(np.isin(np.arange(classes + 1), paint)).float()
    say = say * (answer.maps.scores * painted.index_fill(0, torch.tensor(0), 1)).sum(-1, keepdim=True).clamp(0, 1)
    say = say * (1 - resize(own.variance, region.fine.shape))
    return answer.with_scores(answer.maps.scores.lerp(own.scores, say))


def _complete(region: Region, positions: np.ndarray, classes: int, length: float, seed: int) -> Maps:
    """Scores on the region's fine grid, from its own paint: `positions`, which is negative where unknown."""
    grid = region.fine.cut((region.fine.shape[0], *region.grid(regression.CELLS_PER_TOKEN).shape[1:]))
    shares = class_shares(positions[region.block], classes, grid)
    known = shares.sum(-1, keepdim=True)
    shares /= known.clamp(min=1e-6)
    weights = known * regression.attention(nearness(shares[..., 1:].sum(-1, keepdim=True), grid, 0.2 * length), grid)
    cells = regression.inputs(region, _RECIPE, grid, grid.points(), length)
    maps = regression.regress(regression.condition(cells, shares, weights, 768, seed), cells)
    scores = maps.scores.lerp(_between(shares, known > 0, grid, length), _SHAPE_SHARE)
    scores = torch.where(known > 0, shares, scores)
    scores = scores.lerp(regression.redrawn(region, scores, length, seed), _REDRAWN_SHARE)
    return Maps(resize(scores, region.fine.shape), maps.mean, maps.variance)


def _between(shares: Tensor, known: Tensor, grid: Grid, length: float) -> Tensor:
    """Shapes that pass from one painted place to the next: each cell leans to the class whose paint is nearest."""
    kinds = torch.where(known[..., 0], shares.max(-1).indices, -1).numpy()
    distances = [
        distance_transform_edt(kinds != kind, grid.spacing.tolist()) if (kinds == kind).any() else kinds * 0 + np.inf
        for kind in range(shares.shape[-1])
    ]
    return (-torch.from_numpy(np.stack(distances, -1)).float() / (0.02 * length)).softmax(-1)
