"""What every model for planes does: read the supports as tiles, and predict tile by tile."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.image import Image
from napari_fewshot.io.manifest import Options
from napari_fewshot.labels import check_channels, classes_to_learn
from napari_fewshot.planes.contrast import Contrast
from napari_fewshot.planes.plane import TILE_OVERLAP, PaintedTile, Plane, PlaneTile, ScaledPlane, Support
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.tiles import blend


@dataclass(frozen=True, eq=False)
class Painting:
    """A set of supports, on one intensity scale and in tiles."""

    key: Hashable
    classes: tuple[int, ...]
    reference: list[Contrast]
    tiles: list[PaintedTile]

    @classmethod
    def of(cls, supports: list[Support], known: "Painting | None") -> "Painting":
        key = tuple(support.key for support in supports)
        if known and known.key == key:
            return known
        values = {value for support in supports for value in support.example.values}
        classes = classes_to_learn(values, {len(support.plane.pixels) for support in supports}, "planes")
        reference = Support.reference(supports)
        return cls(key, classes, reference, [t for own in supports for t in own.painted_tiles(reference, classes)])

    @property
    def channels(self) -> int:
        return len(self.reference)


class TiledModel:
    """State changes only once a call has succeeded, so a cancelled or failed one leaves the model as it was."""

    prepare = Support

    def opinion(self, fit: Any, tile: PlaneTile, monitor: Monitor) -> tuple[Tensor, Tensor, Tensor]:
        """Each class's log odds, each class's GP mean, and the GP variance (1, H, W)."""
        raise NotImplementedError

    @torch.no_grad()
    def predict(self, fit: Any, image: Image, align: bool, monitor: Monitor) -> Prediction:
        """Segment each plane on its own, so there is nothing to `align`."""
        classes = fit.painting.classes
        count = len(classes)
        maps = Image(np.empty((2 * count + 1, *image.spatial_shape), np.float32), "C" + image.spatial_axes)
        for done, index in enumerate(image.indices(), 1):
            maps.data[maps.key(index)] = self._maps(fit, image.plane(index), monitor)
            monitor.report(Progress("Predicting", done / math.prod(image.stack_shape)))
        return Prediction(classes, maps.data[:count], maps.data[count:-1], maps.data[-1], image, Options(mode="planes"))

    def _maps(self, fit: Any, pixels: np.ndarray, monitor: Monitor) -> np.ndarray:
        check_channels(len(pixels), fit.painting.channels)
        plane = ScaledPlane(Plane(pixels), fit.painting.reference)

        def maps(region: Any) -> Tensor:
            odds, mean, variance = self.opinion(fit, PlaneTile(plane, region), monitor)
            return torch.cat([probabilities(odds)[1:], mean, variance]).cpu()

        return blend(maps, plane.tiles, TILE_OVERLAP)[:, : plane.shape[0], : plane.shape[1]].numpy()


def probabilities(odds: Tensor) -> Tensor:
    """Background first, then each class."""
    return F.pad(odds, (0, 0, 0, 0, 1, 0)).softmax(0)
