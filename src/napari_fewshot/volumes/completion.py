"""Filling in a volume from a few painted slices or strokes."""

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from napari_fewshot.volumes import regression
from napari_fewshot.volumes.atlas import class_shares
from napari_fewshot.volumes.features import Recipe, Region
from napari_fewshot.volumes.grid import Grid, resize
from napari_fewshot.volumes.regression import Maps
from napari_fewshot.volumes.scan import nearness

_RECIPE: Recipe = {"meaning": 0.25, "shapes": 0.2, "parts": 0.1, "texture": 0.1, "edges": 0.1, "intensity": 0.5}
_SHAPE_SHARE, _REDRAWN_SHARE = 0.15, 0.5


def complete(region: Region, positions: np.ndarray, classes: int, length: float, seed: int) -> Maps:
    """Scores on the region's fine grid, from its own paint: `positions`, which is negative where unknown."""
    grid = region.fine.cut((region.fine.shape[0], *region.grid(regression.CELLS_PER_TOKEN).shape[1:]))
    shares = class_shares(positions[region.block], classes, grid)
    known = shares.sum(-1, keepdim=True)
    shares /= known.clamp(min=1e-6)
    weights = known * regression.attention(nearness(shares[..., 1:].sum(-1, keepdim=True), grid, 0.2 * length), grid)
    table = regression.inputs(region, _RECIPE, grid, grid.points(), length)
    maps = regression.regress(regression.condition(table, shares, weights, 768, seed), table)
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
