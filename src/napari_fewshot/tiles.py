"""Running a function over a plane in overlapping tiles, and blending the results without seams."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, product

import torch
from torch import Tensor

Tile = tuple[slice, slice]


def cut(shape: Sequence[int], size: int, overlap: int, step: int = 1, joined: int = 0) -> list[Tile]:
    """Cover a plane with the fewest equal tiles of at most `size` that share at least `overlap`.

    Tiles start at multiples of `step`, of which `shape`, `size` and `overlap` must be multiples. Along each axis,
    neighbours are then joined for as long as they stay within the length `joined`.
    """

    def spans(length: int) -> list[slice]:
        cells, most, shared = length // step, size // step, overlap // step
        count = max(1, -((shared - cells) // (most - shared)))
        side = -(-(cells + shared * (count - 1)) // count)
        starts = [i * (cells - side) // max(1, count - 1) * step for i in range(count)]
        group = max(1, (joined // step - shared) // max(1, side - shared))
        return [slice(starts[i], starts[: i + group][-1] + side * step) for i in range(0, count, group)]

    return list(product(spans(shape[0]), spans(shape[1])))


def stream(parts: Iterable[Tensor], tiles: list[Tile], overlap: int) -> Iterator[tuple[Tile, Tensor]]:
    """Blend the `parts` (C, h, w) of `tiles`, in their order, and give each place as soon as it is finished.

    A tile fades out over its last `overlap` pixels. Only the overlaps of one row of tiles are held.
    """
    rows, columns = (_weights({tile[axis].start: tile[axis].stop for tile in tiles}, overlap) for axis in (0, 1))
    beside, above = None, dict[int, Tensor]()
    for (y, x), part in zip(tiles, parts, strict=True):
        (down, height), (across, width) = rows[y.start], columns[x.start]
        total = part if len(tiles) == 1 else part * (down[:, None] * across).to(part.device)
        if x.start and beside is not None:
            total[:, :, : beside.shape[2]] += beside
        total, beside = total[:, :, :width], total[:, :, width:]
        if y.start:
            total[:, : above[x.start].shape[1]] += above[x.start]
        above[x.start] = total[:, height:].clone()
        yield (slice(y.start, y.start + height), slice(x.start, x.start + width)), total[:, :height]


def blend(compute: Callable[[Tile], Tensor], tiles: list[Tile], overlap: int) -> Tensor:
    """Join `compute(tile)`, each (C, h, w), into (C, H, W)."""
    rows = groupby(stream(map(compute, tiles), tiles, overlap), lambda piece: piece[0][0].start)
    return torch.cat([torch.cat([part for _, part in row], 2) for _, row in rows], 1)


def _weights(spans: dict[int, int], overlap: int) -> dict[int, tuple[Tensor, int]]:
    """By each span's start: its share of each of its pixels, and how many come before the next span."""
    total, fades = torch.zeros(max(spans.values())), {}
    for start, stop in spans.items():
        position = torch.arange(stop - start) + 0.5
        ramp = (torch.minimum(position, stop - start - position) / overlap).clamp(max=1)
        fades[start] = ramp.square() * (3 - 2 * ramp)
        total[start:stop] += fades[start]
    ends = [*list(spans)[1:], len(total)]
    return {
        start: (fades[start] / total[start : spans[start]], end - start) for start, end in zip(spans, ends, strict=True)
    }
