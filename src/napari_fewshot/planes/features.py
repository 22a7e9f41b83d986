"""The frozen features of tiles, each computed once while it fits in the cache."""

from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from napari_fewshot.device import Hardware
from napari_fewshot.features.cache import FeatureCache
from napari_fewshot.features.embedding import Embedding, stack_levels
from napari_fewshot.features.encoders import PARTS, FrozenEncoders
from napari_fewshot.planes.plane import PaintedTile, PlaneTile
from napari_fewshot.progress import Monitor, Progress


class TileFeatures:
    """Loads the encoders when they are first needed, and caches what they and an embedding compute."""

    def __init__(self, hardware: Hardware, weights: Path | None, cache_bytes: int) -> None:
        self.hardware, self.weights, self.cache = hardware, weights, FeatureCache(cache_bytes)
        self._encoders: FrozenEncoders | None = None

    def learn_embedding(self, tiles: list[PaintedTile], seed: int, monitor: Monitor) -> Embedding:
        def levels(index: int) -> list[Tensor]:
            monitor.report(Progress("Reading the supports", index / len(tiles)))
            first = self._levels(tile := tiles[index], 0, [], monitor)
            return first + [own for part in range(1, len(PARTS)) for own in self._levels(tile, part, first, monitor)]

        return Embedding(map(levels, range(len(tiles))), len(tiles), torch.Generator().manual_seed(seed))

    def grid(self, tile: PlaneTile, embedding: Embedding, monitor: Monitor, parts: int = len(PARTS)) -> Tensor:
        """The levels of so many `parts` on the finest grid, as (h, w, D)."""
        first = cache(lambda: self._levels(tile, 0, [], monitor))  # once, even if the feature cache keeps nothing

        def projected(part: int) -> list[Tensor]:
            return embedding.project(self._levels(tile, part, first(), monitor) if part else first(), part)

        found = (self.cache.get((tile.key, part, embedding), partial(projected, part)) for part in range(parts))
        return stack_levels([level for levels in found for level in levels])

    def encoders(self, monitor: Monitor) -> FrozenEncoders:
        self._encoders = self._encoders or FrozenEncoders(self.hardware, self.weights, monitor)
        return self._encoders

    def _levels(self, tile: PlaneTile, part: int, first: list[Tensor], monitor: Monitor) -> list[Tensor]:
        monitor.check()
        return self.cache.get(
            (tile.key, part), lambda: self.encoders(monitor).levels(tile.pixels, part, first, monitor)
        )
