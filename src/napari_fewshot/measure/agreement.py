"""How well a mask agrees with a reference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_erosion
from scipy.spatial import KDTree

from napari_fewshot.errors import FewShotError
from napari_fewshot.image import Image
from napari_fewshot.labels import ClassStyle, label_values
from napari_fewshot.masks import has_object_ids

_LEAST_IDS = 4


@dataclass(frozen=True)
class Agreement:
    """`hd95` is the larger of the 95th percentiles of the distances from each border to the other, in `unit`."""

    iou: float
    dice: float
    hd95: float
    unit: str


def overlap(mask: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The pixels that both have, and the sum of their sizes. These add up over planes."""
    return np.array([np.count_nonzero(mask & reference), np.count_nonzero(mask) + np.count_nonzero(reference)])


def iou(counts: np.ndarray) -> float:
    return float(counts[0] / (counts[1] - counts[0]))


def dice(counts: np.ndarray) -> float:
    return float(2 * counts[0] / counts[1])


def object_f1(ids: np.ndarray, reference: np.ndarray) -> float:
    """The F1 score of objects, which match if their IoU is above one half."""
    ours, theirs = np.bincount(ids.ravel()), np.bincount(reference.ravel())
    both = (ids > 0) & (reference > 0)
    pairs, shared = np.unique(ids[both].astype(np.int64) * len(theirs) + reference[both], return_counts=True)
    matches = 3 * shared > ours[pairs // len(theirs)] + theirs[pairs % len(theirs)]
    return float(2 * matches.sum() / max(1, np.count_nonzero(ours[1:]) + np.count_nonzero(theirs[1:])))


def compare(
    labels: np.ndarray, reference: np.ndarray, image: Image, by_plane: bool, only: np.ndarray | bool = True
) -> dict[int, Agreement]:
    """Score each class of two masks of `image`. `by_plane`, planes on which the reference is empty are left out.

    So are those that `only` does not mark. If `labels` has one class, a reference with one value, or with an id per
    object, counts as that class.
    """
    own, others = ([value for value in label_values(mask) if value] for mask in (labels, reference))
    if not others:
        raise FewShotError("The reference is empty, so there is nothing to compare with.")
    parts, marked = image.parts(by_plane), np.broadcast_to(only, labels.shape)
    keys = [key for key in parts.keys if reference[key].any() and marked[key].any()]
    if not keys:
        raise FewShotError("No plane has both a prediction and labels in the reference: click Predict all first.")
    is_scan = image.geometry is not None and image.geometry.is_scan
    if len(own) == 1 and (
        len(others) == 1 or (not is_scan and any(has_object_ids(reference[key], _LEAST_IDS) for key in keys))
    ):
        reference, others = np.where(reference > 0, own[0], 0), own
    sides, unit = image.calibration.along(parts.axes)
    scores = {}
    for value in sorted({*own, *others}):
        pairs = [(labels[key] == value, reference[key] == value) for key in keys]
        if (counts := np.sum([overlap(*pair) for pair in pairs], 0))[1]:
            scores[value] = Agreement(iou(counts), dice(counts), _hd95(pairs, sides), unit)
    return scores


def describe(scores: Mapping[int, Agreement], styles: Mapping[int, ClassStyle]) -> str:
    return "\n".join(
        f"{ClassStyle.name_of(value, styles)}: IoU {own.iou:.3f}, Dice {own.dice:.3f}, HD95 {own.hd95:.3g} {own.unit}"
        for value, own in scores.items()
    )


def _hd95(pairs: list[tuple[np.ndarray, np.ndarray]], sides: tuple[float, ...]) -> float:
    """A border with nothing opposite it is infinitely far off."""
    borders = [[np.argwhere(mask & ~binary_erosion(mask, mask=mask)) * sides for mask in pair] for pair in pairs]
    worst = 0.0
    for start in (0, 1):
        distances = np.concatenate([KDTree(pair[1 - start]).query(pair[start])[0] for pair in borders])
        worst = max(worst, float(np.percentile(distances, 95, method="higher")) if len(distances) else math.inf)
    return worst
