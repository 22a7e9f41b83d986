"""The frozen features of tiles, each computed once while it fits in the cache."""

from collections.abc import Callable
from functools import cache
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
            of_part = self._levels(tiles[index], monitor)
            return [level for part in range(len(PARTS)) for level in of_part(part)]

        return Embedding(map(levels, range(len(tiles))), len(tiles), torch.Generator().manual_seed(seed))

    def grid(self, tile: PlaneTile, embedding: Embedding, monitor: Monitor, parts: int = len(PARTS)) -> Tensor:
        """The levels of so many `parts` on the finest grid, as (h, w, D)."""
        of_part = self._levels(tile, monitor)

        def projected(part: int) -> list[Tensor]:
            monitor.check()
            return self.cache.get((tile.key, part, embedding), lambda: embedding.project(of_part(part), part))

        return stack_levels([level for part in range(parts) for level in projected(part)])

    def encoders(self, monitor: Monitor) -> FrozenEncoders:
        self._encoders = self._encoders or FrozenEncoders(self.hardware, self.weights, monitor)
        return self._encoders

    def _levels(self, tile: PlaneTile, monitor: Monitor) -> Callable[[int], list[Tensor]]:
        """Gives a part's levels. The first is computed once, even if the cache keeps nothing."""

        def computed(part: int, before: Callable[[], list[Tensor]] = list) -> list[Tensor]:
            return self.cache.get(
                (tile.key, part), lambda: self.encoders(monitor).levels(tile.pixels, part, before(), monitor)
            )

        first = cache(lambda: computed(0))
        return lambda part: computed(part, first) if part else first()
