"""Cutting an array into blocks that do not overlap."""

from collections.abc import Iterator, Sequence
from itertools import product


def blocks(shape: Sequence[int], side: int) -> Iterator[tuple[slice, ...]]:
    return product(*([slice(start, min(start + side, size)) for start in range(0, size, side)] for size in shape))
