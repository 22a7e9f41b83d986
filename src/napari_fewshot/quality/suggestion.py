"""Which results to look at first, and where more paint would teach the most."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter

from napari_fewshot.image import Key

NOTHING_LEFT = "There is nothing left to paint: everything is reviewed, or a complete support."
_NEGLIGIBLE_RISK, _FEW_PIXELS = 0.05, 100
_REGION_SHARE, _LEAST_REGION = 0.25, 32  # of a plane's side, and in pixels


@dataclass(frozen=True)
class Suggestion:
    """`region` indexes the labels of the `image`-th image: a number for each axis that stacks planes, else a slice."""

    worth: float
    region: Key
    axes: str
    image: int = 0

    @property
    def index(self) -> tuple[int, ...]:
        """The plane's position in its stack."""
        return tuple(at for at in self.region if not isinstance(at, slice))

    def __str__(self) -> str:
        return ", ".join(
            f"{axis.lower()} " + (f"{at.start}-{at.stop - 1}" if isinstance(at, slice) else str(at))
            for axis, at in zip(self.axes, self.region, strict=True)
        )


def doubt(risk: np.ndarray, labels: np.ndarray) -> float:
    """The expected wrong pixels, as a share of those and the objects together. Plain background does not count."""
    return share_wrong(expected_errors(risk), int(np.count_nonzero(labels)))


def expected_errors(risk: np.ndarray) -> float:
    return float(risk.sum(where=risk > _NEGLIGIBLE_RISK, dtype=float))


def share_wrong(wrong: float, found: float) -> float:
    return float(wrong / (wrong + found + _FEW_PIXELS))


def need(risk: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Paint mends most where errors are likely and nothing like the place is painted."""
    return risk * np.sqrt(variance)


def region_in(worth: np.ndarray, key: Key) -> Key:
    """Narrow the `key` of a plane to the window in which its `worth` is highest."""
    sides = [min(size, max(_LEAST_REGION, round(size * _REGION_SHARE))) for size in worth.shape]
    middle = np.unravel_index(uniform_filter(worth, sides, mode="constant").argmax(), worth.shape)
    starts = np.clip(np.subtract(middle, np.floor_divide(sides, 2)), 0, np.subtract(worth.shape, sides))
    spans = (slice(start, start + side) for start, side in zip(starts.tolist(), sides, strict=True))
    return tuple(next(spans) if isinstance(at, slice) else at for at in key)
