"""How the mask of one class falls into objects, learnt from the supports as far as they tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import find_objects, gaussian_filter
from skimage.measure import label

from napari_fewshot.examples import Example
from napari_fewshot.measure.agreement import object_f1
from napari_fewshot.measure.watershed import Basins

_NECKS, _BRIGHTNESSES = (0.95, 0.9, 0.8, 0.65, 0.5, 0.0), (0.0, 0.5)
_LEAST_PIXELS, _SPECK_SHARE = 5, 0.1
_EXAMPLES, _PIECES, _MOST_CUT = 3, 5, 0.4


@dataclass(frozen=True)
class Rule:
    """Cut at `neck`, or nowhere if it is 0, and drop what is under `least_width` pixels across.

    The contrast with the background, to the power `brightness`, deepens the necks that are dim.
    """

    neck: float = _NECKS[0]
    brightness: float = 0
    least_width: float = 0
    is_numbered: bool = False  # whether it comes from object ids

    def least_size(self, spacing: Sequence[float]) -> float:
        """In pixels or voxels of this `spacing`."""
        return max(_LEAST_PIXELS, self.least_width ** len(spacing) / _cell(spacing))

    def apply(self, mask: np.ndarray, pixels: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
        if not self.neck:
            return label(mask, connectivity=1)
        return _basins(mask, pixels, spacing, self.brightness).cut(self.neck)


class Rules(dict[int, Rule]):
    """Each class's rule, learnt from the `examples` when it is first asked for."""

    def __init__(self, examples: Sequence[Example] = ()) -> None:
        self.examples = examples

    def __missing__(self, value: int) -> Rule:
        return self.setdefault(value, _learn(self.examples, value))


def _learn(examples: Sequence[Example], value: int) -> Rule:
    rule = Rule()
    whole = [one for one in examples if one.is_complete and value in one.values]
    numbered = [one for one in whole if one.objects is not None]
    if not whole:
        return rule
    chosen = sorted(numbered or whole, key=lambda one: -np.count_nonzero(one.labels == value))[:_EXAMPLES]
    cases = [_Case.of(one, value) for one in chosen]
    widths = np.concatenate([case.widths for case in cases])
    rule = replace(rule, least_width=float(np.percentile(widths, 5)) * _SPECK_SHARE ** (1 / cases[0].ids.ndim))
    if numbered:
        return _from_ids(replace(rule, is_numbered=True), cases)
    return _from_pieces(rule, cases) if len(widths) >= _PIECES else rule


@dataclass(frozen=True, eq=False)
class _Case:
    """The objects of one class in one support."""

    ids: np.ndarray
    pixels: np.ndarray
    spacing: tuple[float, ...]

    @classmethod
    def of(cls, example: Example, value: int) -> "_Case":
        mask = example.labels == value
        box = surroundings(find_objects(mask.view(np.uint8))[0])
        ids = mask[box] if example.objects is None else (example.objects[box].astype(np.int64) + 1) * mask[box]
        spacing = (1.0, 1.0) if example.geometry is None else tuple(example.geometry.spacing)
        return cls(label(ids, connectivity=1 if example.objects is None else None), example.pixels[:, *box], spacing)

    @property
    def widths(self) -> np.ndarray:
        return (np.bincount(self.ids.ravel())[1:] * _cell(self.spacing)) ** (1 / self.ids.ndim)


def surroundings(box: tuple[slice, ...]) -> tuple[slice, ...]:
    """A box with enough background around it for the distances and contrasts inside."""
    return tuple(slice(max(0, span.start - 4), span.stop + 4) for span in box)


def _from_ids(rule: Rule, cases: list[_Case]) -> Rule:
    """The cut that best finds the numbered objects again, in a mask as smooth as a predicted one."""
    scores: dict[Rule, float] = {}
    for case in cases:
        smooth = gaussian_filter((case.ids > 0).astype(np.float32), 1.5 * min(case.spacing) / np.array(case.spacing))
        for brightness in _BRIGHTNESSES:
            basins = _basins((smooth > 0.45) | (case.ids > 0), case.pixels, case.spacing, brightness)
            for neck in _NECKS:
                tried = replace(rule, neck=neck, brightness=brightness)
                scores[tried] = scores.get(tried, 0) + object_f1(basins.cut(neck), case.ids)
    return max(scores, key=scores.__getitem__)


def _from_pieces(rule: Rule, cases: list[_Case]) -> Rule:
    """Most separate pieces of paint are single objects, so a cut that breaks many of them is too keen."""
    basins = [Basins(case.ids > 0, case.spacing) for case in cases]

    def broken(neck: float) -> float:
        parts = [
            np.bincount(case.ids.flat[np.unique(own.cut(neck), return_index=True)[1]])[1:]
            for case, own in zip(cases, basins, strict=True)
        ]
        return float(np.mean(np.concatenate(parts) > 1))

    return replace(rule, neck=next(neck for neck in _NECKS if broken(neck) <= _MOST_CUT))


def _basins(mask: np.ndarray, pixels: np.ndarray, spacing: Sequence[float], brightness: float) -> Basins:
    if not brightness or mask.all():
        return Basins(mask, spacing)
    finite = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    contrast = sum(np.abs(channel - np.median(channel[~mask])) for channel in finite)
    return Basins(mask, spacing, (contrast + np.mean(contrast) / 100 + 1e-30) ** brightness)


def _cell(spacing: Sequence[float]) -> float:
    """A voxel's volume, in cubes of its finest side."""
    return float(np.prod(np.divide(spacing, min(spacing))))
