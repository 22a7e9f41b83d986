"""Cutting a mask into objects at its necks, in two or three dimensions."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from skimage.measure import label
from skimage.morphology import local_maxima
from skimage.segmentation import watershed


class Basins:
    """A watershed of the distance to the background of `mask`, times `weight`, with every basin still apart."""

    def __init__(self, mask: np.ndarray, spacing: Sequence[float], weight: np.ndarray | float = 1) -> None:
        steps = np.divide(spacing, min(spacing))
        depth = ndimage.distance_transform_edt(mask, steps) if not mask.all() else np.ones(mask.shape)
        depth = np.where(mask, ndimage.gaussian_filter(depth * weight, 1 / steps), -1)
        self._ids = watershed(-depth, label(local_maxima(depth) & mask), mask=mask)
        # A piece that meets a deeper one only at a corner has no peak of its own.
        rest = label(mask & (self._ids == 0), connectivity=1)
        self._ids += np.where(rest > 0, rest + self._ids.max(), 0).astype(self._ids.dtype)
        self._peaks = np.zeros(self._ids.max() + 1)
        np.maximum.at(self._peaks, self._ids[mask], depth[mask])
        passes = []
        for axis in range(mask.ndim):
            ids, depths = np.moveaxis(self._ids, axis, 0), np.moveaxis(depth, axis, 0)
            meet = (ids[1:] != ids[:-1]) & (ids[1:] > 0) & (ids[:-1] > 0)
            passes.append([np.minimum(depths[1:][meet], depths[:-1][meet]), ids[1:][meet], ids[:-1][meet]])
        heights, *ends = (np.concatenate(column) for column in zip(*passes, strict=True))
        order = np.argsort(-heights, stable=True)
        pairs = np.sort(np.stack(ends, 1)[order], 1)
        first = np.sort(np.unique(pairs, axis=0, return_index=True)[1])
        self._passes = list(zip(heights[order][first].tolist(), pairs[first].tolist(), strict=True))

    def cut(self, neck: float) -> np.ndarray:
        """Object ids, with gaps. Two parts stay apart if they meet below the share `neck` of the lower one's peak."""
        groups, peaks = DisjointSet(range(len(self._peaks))), self._peaks.copy()
        for height, (one, other) in self._passes:
            own = peaks[[groups[one], groups[other]]]
            if height > neck * own.min():
                groups.merge(one, other)
                peaks[groups[one]] = own.max()
        return np.array([groups[basin] for basin in range(len(peaks))], np.int32)[self._ids]
