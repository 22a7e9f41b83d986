"""What the model says about an image."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from napari_fewshot import io
from napari_fewshot.geometry import Geometry
from napari_fewshot.labels import ClassStyle, Mask

DEFAULT_THRESHOLD = 0.5
LEAST_QUALITY = 0.4


def apply_threshold(likeliest: np.ndarray, foreground: np.ndarray, threshold: float) -> np.ndarray:
    """Keep the likeliest class where the chance of being any object exceeds `threshold`."""
    return likeliest * (foreground > threshold)


@dataclass(frozen=True, eq=False)
class Alignment:
    """How well a `support` fits the query, from 0 to 1, and its share of the vote."""

    support: str
    quality: float
    weight: float
    _draw: Callable[[], np.ndarray] = field(repr=False)

    @cached_property
    def image(self) -> np.ndarray:
        """The aligned support on the query's grid, from 0 to about 1."""
        return self._draw()


@dataclass(frozen=True, eq=False)
class Prediction:
    """Maps on the query's grid. `probability` and `gp_mean` have a leading axis that follows `classes`."""

    classes: tuple[int, ...]
    probability: np.ndarray
    gp_mean: np.ndarray
    gp_variance: np.ndarray
    axes: str
    geometry: Geometry | None = None
    styles: dict[int, ClassStyle] = field(default_factory=dict)
    alignments: tuple[Alignment, ...] = ()

    @property
    def warning(self) -> str | None:
        """A sentence, if no support could be aligned well."""
        best = max((alignment.quality for alignment in self.alignments), default=1)
        if best >= LEAST_QUALITY:
            return None
        return (
            f"Alignment has probably failed (quality {best:.2f}): check the result, and add a support that shows the "
            "same anatomy with the same contrast."
        )

    @property
    def millilitres(self) -> dict[int, float]:
        """Each class's volume, if the query's spacing is known."""
        return self.millilitres_at(DEFAULT_THRESHOLD)

    def millilitres_at(self, threshold: float) -> dict[int, float]:
        if self.geometry is None:
            return {}
        labels, voxel = self.labels_at(threshold), self.geometry.voxel_millilitres
        return {value: int(np.count_nonzero(labels == value)) * voxel for value in self.classes}

    @cached_property
    def labels(self) -> np.ndarray:
        """0 for background, else the class's id in the supports."""
        return self.labels_at(DEFAULT_THRESHOLD)

    @cached_property
    def foreground(self) -> np.ndarray:
        """The probability of any class."""
        return self.probability.sum(0)

    @cached_property
    def likeliest(self) -> np.ndarray:
        """The id of the most probable class, even where the background is more probable."""
        result = np.full(self.gp_variance.shape, self.classes[0], np.min_scalar_type(max(self.classes)))
        best = self.probability[0]
        for value, probability in zip(self.classes[1:], self.probability[1:], strict=True):
            result[probability > best] = value
            best = np.maximum(best, probability)
        return result

    def labels_at(self, threshold: float) -> np.ndarray:
        """The labels for another threshold on `foreground`."""
        return apply_threshold(self.likeliest, self.foreground, threshold)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the labels in the format that `path` names, with the query's geometry if the format has one."""
        io.write(Path(path), Mask(self.labels, self.geometry, self.styles), self.axes)
