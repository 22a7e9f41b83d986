"""The model for planes: the instant GP, joined by the GP-UNet once it is fine-tuned."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.features.embedding import Embedding
from napari_fewshot.gp import Posterior
from napari_fewshot.image import Image
from napari_fewshot.io.manifest import Options
from napari_fewshot.labels import UNKNOWN, check_channels, classes_to_learn
from napari_fewshot.planes.contrast import Contrast
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.instant import InstantModel, log_odds
from napari_fewshot.planes.plane import TILE_OVERLAP, PaintedTile, Plane, PlaneTile, ScaledPlane, Support
from napari_fewshot.planes.tuned import TunedNetwork
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.tiles import Tile, blend
from napari_fewshot.training.loop import Budget, TrainingSummary

_SURE = 0.7  # the probability from which the GP's label for an unpainted pixel is trained on


@dataclass(frozen=True)
class _Fit:
    """Everything that follows from one set of supports."""

    key: Hashable
    classes: tuple[int, ...]
    reference: list[Contrast]
    tiles: list[PaintedTile]
    embedding: Embedding
    instant: InstantModel
    tuned: tuple[TunedNetwork, Posterior] | None = None


class PlaneModel:
    """State changes only once a call has succeeded, so a cancelled or failed one leaves the model as it was."""

    budget = Budget(steps=2000, seconds=60)
    prepare, Network = Support, TunedNetwork
    _fit: _Fit | None = None
    tuned: TunedNetwork | None = None

    def __init__(self, features: TileFeatures, seed: int, embedding: Embedding | None = None) -> None:
        self._features, self._seed, self._embedding = features, seed, embedding

    def blank(self) -> "PlaneModel":
        """A model that has seen no labels, to test on. It shares this one's embedding, which holds none."""
        return PlaneModel(self._features, self._seed, self._fit.embedding if self._fit else None)

    @torch.no_grad()
    def fit(self, supports: list[Support], monitor: Monitor) -> _Fit:
        """Condition on `supports`, redoing only what their changes demand."""
        key = tuple(support.key for support in supports)
        fit = self._fit if self._fit and self._fit.key == key else self._fit_instant(key, supports, monitor)
        if self.tuned is None or self.tuned.channels != len(fit.reference):
            fit = replace(fit, tuned=None)
        elif fit.tuned is None or fit.tuned[0] is not self.tuned:
            fit = replace(fit, tuned=(self.tuned, self.tuned.condition(fit.tiles, fit.classes, monitor)))
        self._fit = fit
        return fit

    @torch.no_grad()
    def fine_tune(self, supports: list[Support], budget: Budget, monitor: Monitor) -> TrainingSummary:
        fit = self.fit(supports, monitor)
        tuned = TunedNetwork(self._features, fit.classes, len(fit.reference), self._seed, monitor)
        summary = tuned.learn(fit.tiles, lambda tile: self._target(fit, tile, monitor), budget, monitor)
        self.tuned = tuned
        return summary

    @torch.no_grad()
    def predict(self, fit: _Fit, image: Image, align: bool, monitor: Monitor) -> Prediction:
        """Segment each plane on its own, so there is nothing to `align`."""
        count = len(fit.classes)
        maps = Image(np.empty((2 * count + 1, *image.spatial_shape), np.float32), "C" + image.spatial_axes)
        for done, index in enumerate(image.indices(), 1):
            maps.data[maps.key(index)] = self._maps(fit, image.plane(index), monitor)
            monitor.report(Progress("Predicting", done / math.prod(image.stack_shape)))
        return Prediction(
            fit.classes, maps.data[:count], maps.data[count:-1], maps.data[-1], image, Options(mode="planes")
        )

    def _maps(self, fit: _Fit, pixels: np.ndarray, monitor: Monitor) -> np.ndarray:
        """Stack each class's probability, each class's GP mean, and the GP variance of a plane (C, H, W)."""
        check_channels(len(pixels), len(fit.reference))
        plane = ScaledPlane(Plane(pixels), fit.reference)

        def maps(region: Tile) -> Tensor:
            tile = PlaneTile(plane, region)
            grid = self._features.grid(tile, fit.embedding, monitor)
            mean = fit.instant.mean(grid)
            odds = log_odds(mean)
            if fit.tuned:
                network, posterior = fit.tuned
                for value, vote in zip(network.classes, network.log_odds(tile, posterior, monitor), strict=True):
                    if value in fit.classes:
                        network.vote(odds[fit.classes.index(value)], vote)
            return torch.cat([_probabilities(odds)[1:], mean, fit.instant.variance(grid)]).cpu()

        return blend(maps, plane.tiles, TILE_OVERLAP)[:, : plane.shape[0], : plane.shape[1]].numpy()

    def _fit_instant(self, key: Hashable, supports: list[Support], monitor: Monitor) -> _Fit:
        values = {value for support in supports for value in support.example.values}
        classes = classes_to_learn(values, {len(support.plane.pixels) for support in supports}, "planes")
        channels = zip(*(support.plane.contrast for support in supports), strict=True)
        reference = [max(channel, key=lambda contrast: contrast.clarity) for channel in channels]
        tiles = [tile for support in supports for tile in support.painted_tiles(reference, classes)]
        if self._fit and [tile.key for tile in self._fit.tiles] == [tile.key for tile in tiles]:
            embedding = self._fit.embedding
        else:
            embedding = self._embedding or self._features.learn_embedding(tiles, self._seed, monitor)
        instant = InstantModel(tiles, lambda t: self._features.grid(t, embedding, monitor), len(classes), self._seed)
        return _Fit(key, classes, reference, tiles, embedding, instant)

    def _target(self, fit: _Fit, tile: PaintedTile, monitor: Monitor) -> Tensor:
        """The paint and, between scribbles, the labels of which the GP is sure."""
        if not tile.is_scribbled:
            return tile.paint
        mean = fit.instant.mean(self._features.grid(tile, fit.embedding, monitor))
        chance, guess = _probabilities(log_odds(mean)).cpu().max(0)
        return torch.where(tile.paint == UNKNOWN, guess.masked_fill(chance < _SURE, UNKNOWN).to(torch.int8), tile.paint)


def _probabilities(odds: Tensor) -> Tensor:
    """Background first, then each class."""
    return F.pad(odds, (0, 0, 0, 0, 1, 0)).softmax(0)
