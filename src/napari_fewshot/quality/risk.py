"""The chance that a pixel's label is wrong: a logistic regression on how sure the model is, there and nearby."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.ndimage import find_objects, uniform_filter
from scipy.special import expit

# For each mode, the weights of a constant and of the first terms of `evidence`, from `benchmarks/risk.py fit`.
# Between scans, the last two terms say more about the kind of scan than about a voxel.
WEIGHTS = {
    "planes": (-0.32, -0.54, 0.97, 1.23, 1.4, 1.02, 0.25),
    "volume": (-0.59, -0.13, 0.79, 2.25, 1.0),
}
_CLOSE, _NEARBY, _AROUND = 5, 11, 41  # the sides of windows, in pixels along the finest axis
_LEAST = 1e-4


def error_risk(
    probability: np.ndarray, variance: np.ndarray, labels: np.ndarray, spacing: Sequence[float], mode: str
) -> np.ndarray:
    """For one plane or volume, with the `labels` that its `probability` (classes, ...) gives by default."""
    risk, (constant, *weights) = np.zeros(labels.shape, np.float32), WEIGHTS[mode]
    for box in described(variance, mode):
        terms = evidence(probability[:, *box], variance[box], labels[box], spacing)
        risk[box] = expit(sum((weight * term for weight, term in zip(weights, terms, strict=False)), constant))
    return risk


def described(variance: np.ndarray, mode: str) -> list[tuple[slice, ...]]:
    """The box that the model has looked at, if any: all of a plane, or a volume's surroundings of the structures."""
    return find_objects((variance > 0).view(np.uint8)) if mode == "volume" else [(slice(None),) * variance.ndim]


def evidence(
    probability: np.ndarray, variance: np.ndarray, labels: np.ndarray, spacing: Sequence[float]
) -> Iterator[np.ndarray]:
    def mean(values: np.ndarray, side: int) -> np.ndarray:
        window = [int(side * min(spacing) / step) | 1 for step in spacing]
        return uniform_filter(values, window, np.float32).clip(0)

    inside, foreground = labels > 0, probability.sum(0)
    own = np.where(inside, probability.max(0), 1 - foreground).clip(_LEAST, 1 - _LEAST)
    yield np.log(own / (1 - own))
    yield np.log(mean(1 - own, _NEARBY) + 0.003)
    # Borders are often a little off however sure the model is, and missed objects lie among found ones.
    for side in (_CLOSE, _AROUND):
        yield np.sqrt(np.abs(mean(inside, side) - inside))
    yield np.sqrt(variance)
    yield inside.astype(np.float32)


def at_threshold(risk: np.ndarray, labels: np.ndarray, default: np.ndarray) -> np.ndarray:
    """The risk of `labels`, from that of the `default` ones: where they differ, one is right if the other is wrong."""
    return np.where(labels == default, risk, 1 - risk)
