"""The default model for planes: the instant GP, joined by the GP-UNet once it is fine-tuned."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from napari_fewshot.features.embedding import Embedding
from napari_fewshot.features.encoders import PARTS
from napari_fewshot.gp import Posterior
from napari_fewshot.io.project import Base
from napari_fewshot.labels import UNKNOWN
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.instant import InstantModel
from napari_fewshot.planes.plane import PaintedTile, PlaneTile, Support, TurnedTile
from napari_fewshot.planes.regression import Regression
from napari_fewshot.planes.tiled import Painting, TiledModel, probabilities
from napari_fewshot.planes.tuned import TunedNetwork
from napari_fewshot.progress import Monitor
from napari_fewshot.training.loop import Budget, TrainingSummary

_SURE = 0.7  # the probability from which the GP's label for an unpainted pixel is trained on


@dataclass(frozen=True)
class _Fit:
    """Everything that follows from one set of supports."""

    painting: Painting
    embedding: Embedding
    instant: InstantModel
    voter: tuple[TunedNetwork, Posterior] | None = None


class PlaneModel(TiledModel):
    """Fine-tuning starts from the `base`, if there is one. Until then, that votes as far as it fits the supports."""

    budget = Budget(steps=2000, seconds=60)
    _fit: _Fit | None = None
    tuned: TunedNetwork | None = None

    def __init__(
        self, features: TileFeatures, seed: int, base: Base | None = None, embedding: Embedding | None = None
    ) -> None:
        self.features, self._seed, self._base, self._embedding = features, seed, base, embedding
        self._untuned: TunedNetwork | None = None

    def blank(self) -> "PlaneModel":
        """A model that has seen no labels, to test on. It shares this one's embedding, which holds none."""
        return PlaneModel(self.features, self._seed, self._base, self._fit.embedding if self._fit else None)

    def new_network(self, classes: tuple[int, ...], channels: int, monitor: Monitor) -> TunedNetwork:
        network = TunedNetwork(self.features, classes, channels, self._seed, monitor)
        if self._base:
            network.unet.start_from(self._base)
        return network

    def condition(self, painting: Painting, monitor: Monitor) -> _Fit:
        fit = self._fit if self._fit and self._fit.painting is painting else self._fit_instant(painting, monitor)
        is_tuned = self.tuned is not None and self.tuned.channels == painting.channels
        network = self.tuned if is_tuned else self._base_network(painting, monitor)
        if network is None:
            fit = replace(fit, voter=None)
        elif fit.voter is None or fit.voter[0] is not network:
            posterior = network.condition(painting.tiles, painting.classes, monitor)
            if not is_tuned:
                network.earn_share(painting.tiles, posterior, monitor)
            fit = replace(fit, voter=(network, posterior))
        self._fit = fit
        return fit

    @torch.no_grad()
    def fine_tune(self, supports: list[Support], budget: Budget | None, monitor: Monitor) -> TrainingSummary:
        fit = self.fit(supports, monitor)
        tuned = self.new_network(fit.painting.classes, fit.painting.channels, monitor)
        summary = tuned.learn(
            fit.painting.tiles, lambda tile: self._target(fit, tile, monitor), budget or self.budget, monitor
        )
        self.tuned = tuned
        return summary

    @torch.no_grad()
    def for_new_planes(self, fit: _Fit) -> tuple[Regression, int]:
        """The GP on as few parts of the features as will do, which is chosen and fitted once."""
        return fit.instant.quick or (fit.instant.full, len(PARTS))

    def opinion(self, fit: _Fit, tile: PlaneTile, monitor: Monitor) -> tuple[Tensor, Tensor, Tensor]:
        # A support has all its features already, and a stroke should not wait for a second GP.
        is_support, classes = any(tile.key == own.key for own in fit.painting.tiles), fit.painting.classes
        regression, parts = (fit.instant.full, len(PARTS)) if is_support else self.for_new_planes(fit)
        odds, mean, variance = regression.maps(self.features.grid(tile, fit.embedding, monitor, parts))
        if fit.voter and fit.voter[0].share:
            network, posterior = fit.voter
            for value, vote in zip(network.classes, network.log_odds(tile, posterior, monitor), strict=True):
                if value in classes:
                    network.vote(odds[classes.index(value)], vote)
        return odds, mean, variance

    def _base_network(self, painting: Painting, monitor: Monitor) -> TunedNetwork | None:
        """The base knows one class, in grey or in colour."""
        if not self._base or len(painting.classes) > 1 or painting.channels not in (1, 3):
            return None
        wanted, old = (painting.classes, painting.channels), self._untuned
        self._untuned = old if old and (old.classes, old.channels) == wanted else self.new_network(*wanted, monitor)
        return self._untuned

    def _fit_instant(self, painting: Painting, monitor: Monitor) -> _Fit:
        tiles, count = painting.tiles, len(painting.classes)
        if self._fit and [tile.key for tile in self._fit.painting.tiles] == [tile.key for tile in tiles]:
            embedding = self._fit.embedding
        else:
            embedding = self._embedding or self.features.learn_embedding(tiles, self._seed, monitor)
        if len(tiles) == 1 and not tiles[0].is_scribbled:
            tiles = [*tiles, TurnedTile.of(tiles[0])]
        embed = partial(self.features.grid, embedding=embedding, monitor=monitor)
        instant = InstantModel(tiles, embed, embedding.quick, count, self._seed)
        return _Fit(painting, embedding, instant)

    def _target(self, fit: _Fit, tile: PaintedTile, monitor: Monitor) -> Tensor:
        """The paint and, between scribbles, the labels of which the GP is sure."""
        if not tile.is_scribbled:
            return tile.paint
        odds = fit.instant.full.maps(self.features.grid(tile, fit.embedding, monitor))[0]
        chance, guess = probabilities(odds).cpu().max(0)
        return torch.where(tile.paint == UNKNOWN, guess.masked_fill(chance < _SURE, UNKNOWN).to(torch.int8), tile.paint)
