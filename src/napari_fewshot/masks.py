"""Masks as people save them: with stray pixels, or with an id for each object."""

import numpy as np

from napari_fewshot.labels import label_values

_WHITES = (255, 65535)
_STRAY_SHARE, _LEAST_PIECE = 0.02, 9


def has_object_ids(labels: np.ndarray, least: int = 8) -> bool:
    """Whether there are at `least` so many values, and most are a single piece."""
    if (values := np.count_nonzero(label_values(labels))) < least:
        return False
    from skimage.measure import label  # slow to import, and seldom needed

    return bool(label(labels.astype(np.int32), return_num=True)[1] < 1.5 * values)


def without_strays(labels: np.ndarray) -> np.ndarray:
    """In a black and white mask, give a few lone pixels of other greys to whichever of the two is nearer."""
    if (white := labels.max()) not in _WHITES:
        return labels
    strays = (labels != 0) & (labels != white)
    if not 0 < (count := np.count_nonzero(strays)) <= _STRAY_SHARE * np.count_nonzero(labels):
        return labels
    from skimage.measure import label

    pieces = label(np.where(strays, labels, 0).astype(np.int32))[strays]
    if count >= _LEAST_PIECE and np.bincount(pieces).max() >= _LEAST_PIECE:  # a small class, or a stroke
        return labels
    return np.where(labels > white / 2, white, 0).astype(labels.dtype)
