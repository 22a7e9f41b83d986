"""Predicting an image of any size a tile at a time, into arrays on disk."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from napari_fewshot.errors import FewShotError, reason
from napari_fewshot.image import Image, PlaneIndex
from napari_fewshot.io import ome_zarr
from napari_fewshot.io.manifest import Options
from napari_fewshot.labels import DEFAULT_THRESHOLD
from napari_fewshot.planes.plane import ScaledPlane
from napari_fewshot.planes.tiled import TiledModel, finished
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.quality import risk, suggestion
from napari_fewshot.quality.suggestion import Suggestion
from napari_fewshot.tiles import Tile

# The maps of each of a plane's tiles, in their order.
Parts = Callable[[PlaneIndex, ScaledPlane], Iterable[np.ndarray]]


@dataclass(frozen=True, eq=False)
class Streamed:
    """Like a `Prediction`, with `arrays` by the same names, which last as long as their `folder`."""

    folder: Path
    classes: tuple[int, ...]
    arrays: dict[str, Any]
    doubt: float
    suggestion: Suggestion | None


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
    classes, axes, shape = fit.painting.classes, image.spatial_axes, image.spatial_shape
    kinds = {"labels": (axes, np.min_scalar_type(max(classes)))}
    if maps:
        kinds |= dict.fromkeys(("gp_variance", "error_risk"), (axes, np.float32))  # type: ignore[arg-type]
        kinds |= dict.fromkeys(("gp_mean", "probability"), ("C" + axes, np.float32))  # type: ignore[arg-type]
    wrong, found, best = 0.0, 0, None
    try:
        with tempfile.TemporaryDirectory(dir=place, prefix=".partial-") as folder:
            arrays = {}
            for name, (own, dtype) in kinds.items():
                own = own.removeprefix("C") if len(classes) == 1 else own
                size = (len(classes),) * ("C" in own) + shape
                arrays[name] = Image(ome_zarr.scratch(Path(folder, name), size, dtype, own), own)
            for done, index in enumerate(image.indices()):
                plane = model.scaled(fit, image, index)
                computed = (
                    parts(index, plane) if parts else (tile_maps(model, fit, plane, t, monitor) for t in plane.tiles)
                )
                for number, (window, values) in enumerate(finished(plane, map(torch.tensor, computed)), 1):
                    piece = _prediction(classes, values[:-1], options)
                    chances = risk.at_threshold(values[-1], piece.labels, piece.labels_at(DEFAULT_THRESHOLD))
                    for name, array in arrays.items():
                        own_values = chances if name == "error_risk" else getattr(piece, name)
                        own_values = own_values if "C" in array.axes else own_values.reshape(chances.shape)
                        array.data[array.key(index, window)] = array.as_stored(own_values)
                    wrong, found = (
                        wrong + suggestion.expected_errors(chances),
                        found + int(np.count_nonzero(piece.labels)),
                    )
                    worth = suggestion.doubt(chances, piece.labels)
                    if best is None or worth > best.worth:
                        inner: Any = suggestion.region_in(suggestion.need(chances, piece.gp_variance), window)
                        rows, columns = (
                            slice(a.start + b.start, a.start + b.stop) for a, b in zip(window, inner, strict=True)
                        )
                        best = Suggestion(worth, arrays["labels"].key(index, (rows, columns)), axes)
                    monitor.report(
                        Progress("Predicting", (done + number / len(plane.tiles)) / math.prod(image.stack_shape))
                    )
            stored = {name: array.data for name, array in arrays.items()}
            yield Streamed(Path(folder), classes, stored, suggestion.share_wrong(wrong, found), best)
    except OSError as error:
        raise FewShotError(f"Results could not be written to {place}: {reason(error)}.") from error


def _prediction(classes: tuple[int, ...], maps: np.ndarray, options: Options) -> Prediction:
    count = len(classes)
    return Prediction(classes, maps[:count], maps[count:-1], maps[-1], Image(maps[-1], "YX"), options)
