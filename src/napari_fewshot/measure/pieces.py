"""Going through a mask that does not fit in memory, so that each connected piece is met once, and whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.ndimage import label

from napari_fewshot.errors import FewShotError
from napari_fewshot.image import Key
from napari_fewshot.windows import blocks

SIDES = {2: 2048, 3: 256}
_MARGIN, _MOST_PIXELS = 32, 2**26
_NEIGHBOURHOOD = 12  # where a piece is split depends on what lies this near


def whole_pieces(labels: Any, part: Key) -> Iterator[tuple[Key, np.ndarray, np.ndarray]]:
    """For each block of a plane or stack: a window around it, its labels, and which of them begin in the block."""
    shape = [size for size, at in zip(labels.shape, part, strict=True) if isinstance(at, slice)]
    for block in blocks(shape, SIDES[len(shape)]):
        margin = _MARGIN
        while True:
            window = [
                slice(max(0, s.start - margin), min(n, s.stop + margin)) for s, n in zip(block, shape, strict=True)
            ]
            if np.prod([span.stop - span.start for span in window]) > _MOST_PIXELS:
                raise FewShotError(f"An object spreads over more than {_MOST_PIXELS:,} pixels, so none are measured.")
            spans = iter(window)
            mask = labels[key := tuple(next(spans) if isinstance(at, slice) else at for at in part)]
            pieces, count = label(mask, np.ones((3,) * mask.ndim))
            core = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(block, window, strict=True))
            is_met = np.bincount(pieces[core].ravel(), minlength=count + 1) > 0
            is_met[0] = False
            first, last = slice(_NEIGHBOURHOOD), slice(-_NEIGHBOURHOOD, None)
            ends = (
                np.moveaxis(pieces, axis, 0)[end]
                for axis, s in enumerate(window)
                for end in [first] * (s.start > 0) + [last] * (s.stop < shape[axis])
            )
            if not any(is_met[end].any() for end in ends):
                break
            margin *= 2
        # Pieces are numbered in the order of their first pixels.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(pieces.ravel()), prepend=0))
        places = zip(np.unravel_index(firsts, mask.shape), core, strict=True)
        is_own = np.all([(place >= span.start) & (place < span.stop) for place, span in places], 0)
        yield key, mask, np.r_[False, is_own][pieces]
