"""What every model for planes does: read the supports as tiles, and predict tile by tile."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import psutil
import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot import tiles
from napari_fewshot.errors import FewShotError
from napari_fewshot.features.encoders import COARSEST
from napari_fewshot.image import Image, PlaneIndex
from napari_fewshot.io.manifest import Options
from napari_fewshot.labels import classes_to_learn
from napari_fewshot.planes import plane as planes
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.plane import PaintedTile, Plane, PlaneTile, Reference, ScaledPlane, Support
from napari_fewshot.planes.views import resized
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, Progress

_LEAST_TILE = 256
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False)
class Painting:
    """A set of supports, on one scale of intensity and size, and in tiles."""

    key: Hashable
    classes: tuple[int, ...]
    reference: Reference
    tiles: list[PaintedTile]

    @property
    def channels(self) -> int:
        return self.reference.channels.count


class TiledModel:
    """State changes only once a call has succeeded, so a cancelled or failed one leaves the model as it was."""

    prepare = Support
    features: TileFeatures
    _painting: Painting | None = None
    _halvings = 0

    def condition(self, painting: Painting, monitor: Monitor) -> Any:
        """A fit, which has the `painting` as an attribute."""
        raise NotImplementedError

    def opinion(self, fit: Any, tile: PlaneTile, monitor: Monitor) -> tuple[Tensor, Tensor, Tensor]:
        """Each class's log odds, each class's GP mean, and the GP variance (1, H, W)."""
        raise NotImplementedError

    @torch.no_grad()
    def fit(self, supports: list[Support], monitor: Monitor) -> Any:
        """Condition on `supports`, redoing only what their changes demand."""
        return self._within_memory(lambda: self.condition(self._painted(supports), monitor))

    def predict(self, fit: Any, image: Image, align: bool, monitor: Monitor) -> Prediction:
        """Segment each plane on its own, so there is nothing to `align`."""
        classes = fit.painting.classes
        count, total = len(classes), math.prod(image.stack_shape)
        if 4 * math.prod(shape := (2 * count + 1, *image.spatial_shape)) > psutil.virtual_memory().total:
            raise FewShotError(f"The maps of an image of shape {shape[1:]} do not fit in memory: use predict_to.")
        maps = Image(np.empty(shape, np.float32), "C" + image.spatial_axes)
        for done, index in enumerate(image.indices()):
            plane = self.scaled(fit, image, index)
            parts = (self.tile_maps(fit, plane, tile, monitor) for tile in plane.tiles)
            for number, (window, values) in enumerate(finished(plane, parts), 1):
                maps.plane(index, window)[:] = values
                monitor.report(Progress("Predicting", (done + number / len(plane.tiles)) / total))
        return Prediction(classes, maps.data[:count], maps.data[count:-1], maps.data[-1], image, Options(mode="planes"))

    def scaled(self, fit: Any, image: Image, index: PlaneIndex) -> ScaledPlane:
        return ScaledPlane(Plane(image, index), fit.painting.reference, self._side)

    @torch.no_grad()
    def tile_maps(self, fit: Any, plane: ScaledPlane, region: tiles.Tile, monitor: Monitor) -> Tensor:
        """Stack each class's probability, each class's GP mean, and the GP variance."""

        def compute(part: tiles.Tile) -> Tensor:
            rows, columns = (
                slice(at.start + own.start, at.start + own.stop) for at, own in zip(region, part, strict=True)
            )
            odds, mean, variance = self.opinion(fit, tile := PlaneTile(plane, (rows, columns)), monitor)
            return resized(torch.cat([probabilities(odds)[1:], mean, variance]), tile.shape).cpu()

        def whole() -> Tensor:
            """Once memory has run out, a tile that was cut before is done in parts."""
            shape = PlaneTile(plane, region).shape
            side = max(
                2 * plane.overlap,
                round(self._side / max(plane.zoom) / COARSEST) * COARSEST,
                *shape * (not self._halvings),
            )
            return tiles.blend(compute, tiles.cut(shape, side, plane.overlap, COARSEST), plane.overlap)

        return self._within_memory(whole)

    @property
    def _side(self) -> int:
        return planes.TILE >> self._halvings

    def _painted(self, supports: list[Support]) -> Painting:
        key = self._side, *(support.key for support in supports)
        if self._painting is None or self._painting.key != key:
            classes = classes_to_learn({value for own in supports for value in own.example.values}, "planes")
            reference = Reference.of([support.plane for support in supports])
            painted = [tile for support in supports for tile in support.painted_tiles(reference, classes, self._side)]
            self._painting = Painting(key, classes, reference, painted)
        return self._painting

    def _within_memory(self, work: Callable[[], _Result]) -> _Result:
        """When a GPU runs out of memory, drop the cached features and go on with smaller tiles."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError as error:
                if self._side <= _LEAST_TILE:
                    raise FewShotError("The GPU has too little free memory: choose the device 'cpu'.") from error
            self._halvings += 1
            self.features.cache.clear()
            torch.cuda.empty_cache()


def finished(plane: ScaledPlane, parts: Iterable[Tensor]) -> Iterator[tuple[tiles.Tile, np.ndarray]]:
    """Blend the maps of a plane's tiles into windows that do not overlap, and end at its edges."""
    for (rows, columns), values in tiles.stream(parts, plane.tiles, plane.overlap):
        own = values[:, : plane.shape[0] - rows.start, : plane.shape[1] - columns.start].numpy()
        yield (slice(rows.start, rows.start + own.shape[1]), slice(columns.start, columns.start + own.shape[2])), own


def probabilities(odds: Tensor) -> Tensor:
    """Background first, then each class."""
    return F.pad(odds, (0, 0, 0, 0, 1, 0)).softmax(0)
