"""Running a function over a plane in overlapping tiles, and blending the results without seams."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor

Tile = tuple[slice, slice]


def cut(shape: tuple[int, ...], size: int, overlap: int, step: int = 1) -> list[Tile]:
    """Cover a plane with the fewest equal tiles of at most `size` that share at least `overlap`.

    Tiles start at multiples of `step`, of which `shape`, `size` and `overlap` must be multiples.
    """

    def spans(length: int) -> list[slice]:
        cells, most, shared = length // step, size // step, overlap // step
        count = max(1, -((shared - cells) // (most - shared)))
        side = -(-(cells + shared * (count - 1)) // count)
        starts = (i * (cells - side) // max(1, count - 1) for i in range(count))
        return [slice(start * step, (start + side) * step) for start in starts]

    return list(product(spans(shape[0]), spans(shape[1])))


def blend(compute: Callable[[Tile], Tensor], tiles: list[Tile], overlap: int) -> Tensor:
    """Join `compute(tile)`, each (C, h, w), into (C, H, W). A tile fades out over its last `overlap` pixels."""
    part = compute(tiles[0])
    if len(tiles) == 1:
        return part
    rows, columns = (_fade(side, overlap).to(part.device) for side in part.shape[1:])
    weight = rows[:, None] * columns
    coverage = weight.new_zeros(tiles[-1][0].stop, tiles[-1][1].stop)
    total = weight.new_zeros(len(part), *coverage.shape)
    for index, tile in enumerate(tiles):
        total[:, tile[0], tile[1]].addcmul_(compute(tile) if index else part, weight)
        coverage[tile] += weight
    return total.div_(coverage)


def _fade(length: int, overlap: int) -> Tensor:
    position = torch.arange(length) + 0.5
    ramp = (torch.minimum(position, length - position) / overlap).clamp(max=1)
    return ramp.square() * (3 - 2 * ramp)
