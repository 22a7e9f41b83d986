"""The single objects in a mask, and a table of their measurements."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import find_objects
from skimage.measure import regionprops_table

from napari_fewshot.image import Image
from napari_fewshot.io.manifest import Options
from napari_fewshot.io.tables import write_csv
from napari_fewshot.labels import ClassStyle, label_values
from napari_fewshot.measure import splitting
from napari_fewshot.measure.pieces import whole_pieces
from napari_fewshot.progress import Monitor, Progress


@dataclass(frozen=True, eq=False)
class Objects:
    """`ids` has the mask's shape, and the `table` a row for each id from 1. `dropped` counts the specks."""

    ids: np.ndarray
    table: dict[str, list[Any]]
    dropped: int

    def __len__(self) -> int:
        return len(self.table["object"])

    @property
    def counts(self) -> dict[int, int]:
        """The number of objects of each class that has any."""
        return dict(sorted(Counter(self.table["class"]).items()))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table as CSV."""
        write_csv(Path(path), self.table)

    def describe(self, styles: Mapping[int, ClassStyle]) -> str:
        counts = ", ".join(f"{ClassStyle.name_of(value, styles)}: {count}" for value, count in self.counts.items())
        return f"{counts or 'No objects'} ({self.dropped} speck{'s' * (self.dropped != 1)} dropped)."


def objects_in(
    labels: Any,
    image: Image,
    rules: Mapping[int, splitting.Rule],
    styles: Mapping[int, ClassStyle],
    options: Options,
    monitor: Monitor = Monitor(),  # noqa: B008  (it is frozen)
    ids: Any = None,
) -> Objects:
    """Find and measure the objects of `labels` on `image`. They may extend along Z, but never along T.

    Given an array of zeros for the `ids`, this works in blocks, so that none of the three need fit in memory.
    """
    parts, in_blocks = image.parts(options.by_plane), ids is not None
    spacing, is_scan = image.calibration.along(parts.axes)[0], bool(image.geometry and image.geometry.is_scan)
    ids, dropped = ids if in_blocks else np.zeros(labels.shape, np.int32), 0
    rows: list[tuple[Any, ...]] = []
    for done, part in enumerate(parts.keys):
        for key, mask, is_own in whole_pieces(labels, part) if in_blocks else [(part, labels[part], None)]:
            monitor.report(Progress("Measuring", done / len(parts.keys)))
            if not (values := [value for value in label_values(mask) if value]):
                continue
            positions, pixels, found = np.searchsorted([0, *values], mask).astype(np.int32), image.part(key), ids[key]
            corner = [span.start or 0 for span in key if isinstance(span, slice)]
            for position, (value, box) in enumerate(zip(values, find_objects(positions), strict=True), 1):
                monitor.check()
                box, rule = splitting.surroundings(box), rules[value]
                # A scan's structures are left whole, unless object ids have said otherwise.
                rule = rule if options.split and (rule.is_numbered or not is_scan) else replace(rule, neck=0)
                own = rule.apply(positions[box] == position, pixels[:, *box], spacing)
                own = own if is_own is None else own * is_own[box]
                sizes = np.bincount(own.ravel())[1:]
                kept = sizes >= max(1, rule.least_size(spacing) if options.min_size is None else options.min_size)
                dropped += int(np.count_nonzero(sizes) - kept.sum())
                own = np.r_[0, kept.cumsum() * kept].astype(np.int32)[own]
                found[box] += np.where(own > 0, own + len(rows), 0)
                start = np.add(corner, [span.start for span in box])
                rows += [(value, key, *row) for row in _measured(own, pixels[:, *box], start)]
            if in_blocks:
                ids[key] = found
    return Objects(ids, _table(rows, image, parts.axes, styles), dropped)


def _measured(ids: np.ndarray, pixels: np.ndarray, start: np.ndarray) -> list[tuple[Any, ...]]:
    """Each object's number of pixels, centroid and mean intensities."""
    found = regionprops_table(ids, np.moveaxis(pixels, 0, -1).astype(float), ("area", "centroid", "intensity_mean"))
    columns = np.stack(list(found.values()), 1)
    return [(row[0], row[1 : 1 + ids.ndim] + start, row[1 + ids.ndim :]) for row in columns]


def _table(
    rows: list[tuple[Any, ...]], image: Image, axes: str, styles: Mapping[int, ClassStyle]
) -> dict[str, list[Any]]:
    values, keys, sizes, centres, means = map(list, zip(*rows, strict=True)) if rows else ([] for _ in range(5))
    table = {"object": list(range(1, len(rows) + 1)), "class": values}
    table["class_name"] = [ClassStyle.name_of(value, styles) for value in values]
    for position, axis in enumerate(image.spatial_axes):
        if axis not in axes:
            name = axis.lower() + "2" * (axis.lower() in table)
            table[name] = [key[position] for key in keys]
    sides, unit = image.calibration.along(axes)
    table[f"area_{unit}2" if len(axes) == 2 else f"volume_{unit}3"] = (np.array(sizes) * np.prod(sides)).tolist()
    places = np.reshape(centres, (-1, len(axes)))
    if image.geometry and image.geometry.is_scan and len(axes) == 3:
        # A scan's place in the world, unlike its indices, does not depend on the order in which it is stored.
        places, axes = places @ image.geometry.affine[:3, :3].T + image.geometry.affine[:3, 3], "LPS"
    else:
        places = places * sides
    table |= {f"centroid_{axis.lower()}_{unit}": column.tolist() for axis, column in zip(axes, places.T, strict=True)}
    intensities = np.reshape(means, (-1, image.channels)).T
    return table | {f"mean_intensity_{number}": column.tolist() for number, column in enumerate(intensities, 1)}
