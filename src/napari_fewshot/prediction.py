"""What the model says about an image."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from napari_fewshot.files import write_array

DEFAULT_THRESHOLD = 0.5


def apply_threshold(likeliest: np.ndarray, foreground: np.ndarray, threshold: float) -> np.ndarray:
    """Keep the likeliest class where the chance of being any object exceeds `threshold`."""
    return likeliest * (foreground > threshold)


@dataclass(frozen=True, eq=False)
class Prediction:
    """Maps on the query's grid. `probability` and `gp_mean` have a leading axis that follows `classes`."""

    classes: tuple[int, ...]
    probability: np.ndarray
    gp_mean: np.ndarray
    gp_variance: np.ndarray
    axes: str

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
        """Write the labels as TIFF or PNG."""
        write_array(Path(path), self.labels, self.axes)
