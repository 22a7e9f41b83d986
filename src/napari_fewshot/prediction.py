"""What the model says about an image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from pathlib import Path

import numpy as np

from napari_fewshot import io
from napari_fewshot.geometry import Geometry
from napari_fewshot.image import Image, Key
from napari_fewshot.inputs import Source, as_mask
from napari_fewshot.io.manifest import Options
from napari_fewshot.labels import DEFAULT_THRESHOLD, ClassStyle, Mask, apply_threshold, fit_to_image
from napari_fewshot.measure.agreement import Agreement, compare
from napari_fewshot.measure.objects import Objects, objects_in
from napari_fewshot.measure.splitting import Rules
from napari_fewshot.quality import risk, suggestion
from napari_fewshot.quality.suggestion import Suggestion

LEAST_QUALITY = 0.4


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
    """Maps on the grid of the `query`. `probability` and `gp_mean` have a leading axis that follows `classes`."""

    classes: tuple[int, ...]
    probability: np.ndarray
    gp_mean: np.ndarray
    gp_variance: np.ndarray
    query: Image = field(repr=False)
    options: Options
    styles: dict[int, ClassStyle] = field(default_factory=dict)
    alignments: tuple[Alignment, ...] = ()
    rules: Rules = field(default_factory=Rules, repr=False)

    @property
    def mode(self) -> str:
        return self.options.mode

    @property
    def threshold(self) -> float:
        return self.options.threshold

    @property
    def axes(self) -> str:
        return self.query.spatial_axes

    @property
    def geometry(self) -> Geometry | None:
        return self.query.geometry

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
        if self.geometry is None:
            return {}
        voxel = self.geometry.voxel_millilitres
        return {value: int(np.count_nonzero(self.labels == value)) * voxel for value in self.classes}

    @cached_property
    def labels(self) -> np.ndarray:
        """0 for background, else the class's id in the supports."""
        return self.labels_at(self.threshold)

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

    @cached_property
    def error_risk(self) -> np.ndarray:
        """The chance that each of `labels` is wrong."""
        default, chances = self.labels_at(DEFAULT_THRESHOLD), np.empty(self.gp_variance.shape, np.float32)
        spacing = self.query.grid.spacing.tolist() if self.mode == "volume" else (1, 1)
        for key in [(slice(None),) * 3] if self.mode == "volume" else self.query.parts(by_plane=True).keys:
            maps = self.probability[:, *key], self.gp_variance[key], default[key]
            chances[key] = risk.error_risk(*maps, spacing, self.mode)
        return chances if self.threshold == DEFAULT_THRESHOLD else risk.at_threshold(chances, self.labels, default)

    @cached_property
    def doubt(self) -> float:
        """From 0 to 1: how much this result needs looking at. A failed alignment has 1."""
        return 1.0 if self.warning else suggestion.doubt(self.error_risk, self.labels)

    @cached_property
    def suggestion(self) -> Suggestion | None:
        """Where in this image to paint next, unless all of it is a complete support."""
        risks, variance, is_volume = self.error_risk, self.gp_variance, self.mode == "volume"

        def worth(key: Key) -> float:
            if is_volume:
                return float(suggestion.need(risks[key], variance[key]).mean())
            return suggestion.doubt(risks[key], self.labels[key])

        if (key := max(self._open_planes(), key=worth, default=None)) is None:
            return None
        region = suggestion.region_in(suggestion.need(risks[key], variance[key]), key)
        # With other images, a volume competes as a whole.
        return Suggestion(self.doubt if is_volume else worth(key), region, self.axes)

    def labels_at(self, threshold: float) -> np.ndarray:
        """The labels for another threshold on `foreground`."""
        return apply_threshold(self.likeliest, self.foreground, threshold)

    def objects(
        self, *, split: bool | None = None, min_size: float | None = None, by_plane: bool | None = None
    ) -> Objects:
        """Tell the objects apart, drop those under `min_size` pixels, and measure the rest."""
        options = self.options.changed(split=split, min_size=min_size, by_plane=by_plane)
        return objects_in(self.labels, self.query, self.rules, self.styles, options)

    def compare(self, reference: Source) -> dict[int, Agreement]:
        """Each class's IoU, Dice and HD95. In planes mode, planes that the reference leaves empty do not count."""
        truth = fit_to_image(as_mask(reference, self.query), self.query, "reference labels").data
        return compare(self.labels, truth, self.query, by_plane=self.mode == "planes")

    def save(self, path: str | PathLike[str]) -> None:
        """Write the labels in the format that `path` names, with the query's geometry if the format has one."""
        io.write(Path(path), Mask(self.labels, self.geometry, self.styles), self.axes, self.query)

    def _open_planes(self) -> Iterator[Key]:
        """The planes, or slices, that are not completely painted."""
        if self.mode == "planes":
            whole = [own.pixels for own in self.rules.examples if own.is_complete]
            for key in self.query.parts(by_plane=True).keys:
                if self.query.is_large:
                    yield key
                    continue
                pixels = self.query.as_stored(self.query.part(key))
                if not any(np.array_equal(pixels, own, equal_nan=True) for own in whole):
                    yield key
            return
        grid = self.query.grid
        standard, known = grid.upright(2), np.zeros(grid.shape, bool)
        voxels = grid.turn(self.query.volume(), standard)
        for own in self.rules.examples:
            turn = partial(own.image.grid.turn, to=own.image.grid.upright(2))
            if np.array_equal(turn(own.pixels), voxels, equal_nan=True):
                known |= standard.turn(turn(own.labels), grid) >= 0
        for index in range(grid.shape[grid.slice_axis]):
            key = tuple(index if axis == grid.slice_axis else slice(None) for axis in range(3))
            if not known[key].all():
                yield key
