"""The frozen features of tiles, each computed once while it fits in the cache."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from napari_fewshot.device import Hardware
from napari_fewshot.features.cache import FeatureCache
from napari_fewshot.features.embedding import Embedding, stack_levels
from napari_fewshot.features.encoders import FrozenEncoders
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
            quick = self._levels(tiles[index], None, monitor)
            return quick + self._levels(tiles[index], quick, monitor)

        return Embedding(map(levels, range(len(tiles))), len(tiles), torch.Generator().manual_seed(seed))

    def grid(self, tile: PlaneTile, embedding: Embedding, monitor: Monitor, deep: bool = True) -> Tensor:
        """The quick levels, and perhaps the `deep` ones, on the finest grid, as (h, w, D)."""
        quick = cache(lambda: self._levels(tile, None, monitor))

        def projected(part: bool) -> list[Tensor]:
            monitor.check()
            return self.cache.get(
                (tile.key, part, embedding),
                lambda: embedding.project(self._levels(tile, quick(), monitor) if part else quick(), part),
            )

        return stack_levels(projected(False) + (projected(True) if deep else []))

    def encoders(self, monitor: Monitor) -> FrozenEncoders:
        self._encoders = self._encoders or FrozenEncoders(self.hardware, self.weights, monitor)
        return self._encoders

    def _levels(self, tile: PlaneTile, quick: list[Tensor] | None, monitor: Monitor) -> list[Tensor]:
        return self.cache.get(
            (tile.key, bool(quick)), lambda: self.encoders(monitor).levels(tile.pixels, quick, monitor)
        )
