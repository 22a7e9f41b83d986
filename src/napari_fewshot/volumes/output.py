"""Carrying maps from a region's grids to the voxels of the scan, in the order in which it is stored."""

import numpy as np
import torch

from napari_fewshot.planes.views import resized
from napari_fewshot.volumes.grid import resize
from napari_fewshot.volumes.regression import Maps
from napari_fewshot.volumes.scan import Block, Scan

STEEPNESS = 8
_NEGLIGIBLE, _HOPELESS = 0.02, 0.6  # a GP mean, and how far a score lies under the best


def on_voxels(
    scan: Scan, block: Block, maps: Maps, paint: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's probability, each class's GP mean, and the GP variance. Painted voxels keep their class."""
    classes = maps.mean.shape[-1]
    # Zeros take no memory until they are written to, and a class is written only on the slices where it matters.
    stored = np.zeros((2 * classes + 1, *scan.stored.shape), np.float32)
    upright = scan.stored.turn(stored, scan.geometry)
    count, *plane = scan.grid_of(block).shape
    tables = [resize(own, (count, *own.shape[1:3])).movedim(-1, 1) for own in (maps.scores, maps.mean, maps.variance)]
    for index, target in enumerate(upright[(slice(None), *block)].swapaxes(0, 1)):
        scores, mean, variance = (table[index] for table in tables)
        is_likely = (scores - scores.amax(0)).amax((1, 2)) > -_HOPELESS
        is_likely[0] = True
        likely, felt = is_likely.nonzero()[:, 0], (mean.abs().amax((1, 2)) > _NEGLIGIBLE).nonzero()[:, 0]
        target[likely[1:].numpy() - 1] = (resized(scores[likely], plane) * STEEPNESS).softmax(0)[1:].numpy()
        moments = torch.cat([mean[felt], resized(variance, mean.shape[1:])])
        target[[*(felt + classes).tolist(), -1]] = resized(moments, plane).numpy()
    if paint is not None:
        for index in np.flatnonzero((paint >= 0).any((1, 2))).tolist():
            own = paint[index] == np.arange(1, classes + 1)[:, None, None]
            np.copyto(upright[:classes, index], own, where=paint[index] >= 0)
    return stored[:classes], stored[classes:-1], stored[-1]
