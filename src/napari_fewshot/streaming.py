"""Predicting an image of any size a tile at a time, into arrays on disk."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from napari_fewshot.errors import FewShotError, reason
from napari_fewshot.image import Image, PlaneIndex
from napari_fewshot.io import ome_zarr
from napari_fewshot.io.manifest import Options
from napari_fewshot.labels import DEFAULT_THRESHOLD, MAPS
from napari_fewshot.planes.plane import ScaledPlane
from napari_fewshot.planes.tiled import TiledModel, finished
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.quality.risk import at_threshold
from napari_fewshot.quality.suggestion import Suggestion, expected_errors, need, region_in, share_wrong
from napari_fewshot.tiles import Tile

# The maps of each of a plane's tiles, in their order.
Parts = Callable[[PlaneIndex, ScaledPlane], Iterable[np.ndarray]]


class Streamed:
    """Like a `Prediction`, with `arrays` by the same names, which last as long as their `folder`."""

    suggestion: Suggestion | None = None

    def __init__(self, folder: Path, classes: tuple[int, ...], image: Image, options: Options, maps: bool) -> None:
        self.folder, self.classes, self._options = folder, classes, options
        self._maps, self._wrong, self._found = {}, 0.0, 0
        for name in ("labels", *MAPS * maps):
            lead = (len(classes),) * (name in ("gp_mean", "probability") and len(classes) > 1)
            axes, dtype = "C" * len(lead) + image.spatial_axes, np.min_scalar_type(max(classes))
            array = ome_zarr.scratch(
                folder / name, lead + image.spatial_shape, np.float32 if name in MAPS else dtype, axes
            )
            self._maps[name] = Image(array, axes)
        self.arrays = {name: own.data for name, own in self._maps.items()}

    @property
    def doubt(self) -> float:
        return share_wrong(self._wrong, self._found)

    def add(self, index: PlaneIndex, window: Tile, values: np.ndarray) -> None:
        """Take the blended `tile_maps` of a finished window."""
        piece = _prediction(self.classes, values[:-1], self._options)
        risk = at_threshold(values[-1], piece.labels, piece.labels_at(DEFAULT_THRESHOLD))
        for name, array in self._maps.items():
            own = risk if name == "error_risk" else getattr(piece, name)
            array.data[array.key(index, window)] = array.as_stored(
                own if "C" in array.axes else own.reshape(risk.shape)
            )
        wrong, found = expected_errors(risk), int(np.count_nonzero(piece.labels))
        self._wrong, self._found, worth = self._wrong + wrong, self._found + found, share_wrong(wrong, found)
        if self.suggestion is None or worth > self.suggestion.worth:
            inner: Any = region_in(need(risk, piece.gp_variance), window)
            rows, columns = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(window, inner, strict=True))
            labels = self._maps["labels"]
            self.suggestion = Suggestion(worth, labels.key(index, (rows, columns)), labels.axes)


def tile_maps(model: TiledModel, fit: Any, plane: ScaledPlane, tile: Tile, monitor: Monitor) -> np.ndarray:
    """The model's maps, and then the error risk, which is blended like them because it depends on its surroundings."""
    with model.features.cache.closed():
        maps = model.tile_maps(fit, plane, tile, monitor).numpy()
    return np.concatenate([maps, _prediction(fit.painting.classes, maps, Options(mode="planes")).error_risk[None]])


@contextmanager
def streamed(
    model: TiledModel,
    fit: Any,
    image: Image,
    options: Options,
    place: Path,
    maps: bool,
    monitor: Monitor,
    parts: Parts | None,
) -> Iterator[Streamed]:
    """Work in a hidden folder in `place`. The tiles are computed here, unless `parts` has them computed elsewhere."""

    def here(index: PlaneIndex, plane: ScaledPlane) -> Iterator[np.ndarray]:
        return (tile_maps(model, fit, plane, tile, monitor) for tile in plane.tiles)

    classes, planes = fit.painting.classes, math.prod(image.stack_shape)
    try:
        with tempfile.TemporaryDirectory(dir=place, prefix=".partial-") as folder:
            result = Streamed(Path(folder), classes, image, options, maps)
            for done, index in enumerate(image.indices()):
                plane = model.scaled(fit, image, index)
                pieces = finished(plane, map(torch.tensor, (parts or here)(index, plane)))
                for number, (window, values) in enumerate(pieces, 1):
                    result.add(index, window, values)
                    monitor.report(Progress("Predicting", (done + number / len(plane.tiles)) / planes))
            yield result
    except OSError as error:
        raise FewShotError(f"Results could not be written to {place}: {reason(error)}.") from error


def _prediction(classes: tuple[int, ...], maps: np.ndarray, options: Options) -> Prediction:
    count = len(classes)
    return Prediction(classes, maps[:count], maps[count:-1], maps[-1], Image(maps[-1], "YX"), options)
