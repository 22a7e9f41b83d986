"""Setting some of the paint aside to test on: whole supports if possible, else whole slices or regions of one."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import label

from napari_fewshot.examples import Example
from napari_fewshot.labels import UNKNOWN

_MOST_FOLDS, _REGIONS = 5, 3
_GAP = 16  # pixels between a tested region and the paint that is learnt from
_LEAST_OBJECTS, _LEAST_PIXELS, _LEAST_SLICES = 4, 400, 5


@dataclass(frozen=True, eq=False)
class Fold:
    """Learn from `kept`, and score on the known labels of each of `tested`."""

    kept: list[Example]
    tested: list[Example]


@dataclass(frozen=True, eq=False)
class Plan:
    """The folds, and in words what they hold out or why there are none. With `whole`, they hold out whole supports."""

    folds: list[Fold]
    basis: str
    whole: bool = False


def plan(examples: list[Example]) -> Plan:
    complete = [one for one in examples if one.is_complete and max(one.values)]
    if len(complete) > 1:
        count = min(len(complete), _MOST_FOLDS)
        groups = [complete[start::count] for start in range(count)]
        # A copy of a tested image would give its labels away.
        folds = [Fold([one for one in examples if not _among(one, group)], group) for group in groups]
        noun = "planes" if examples[0].mode == "planes" else "volumes"
        return Plan(folds, f"{len(complete)} {noun}, held out in turn", whole=True)
    if examples[0].mode == "planes":
        if not complete:
            return Plan([], "scribbles have no borders to test on: paint one plane completely")
        return _regions(complete[0], examples)
    if complete:
        return Plan([], "one volume cannot tell how well another will fit it: add a second")
    return _slices(max(examples, key=lambda one: np.count_nonzero(one.labels > 0)), examples)


def _among(example: Example, group: list[Example]) -> bool:
    return any(example is other or np.array_equal(example.pixels, other.pixels) for other in group)


def _regions(example: Example, examples: list[Example]) -> Plan:
    """Strips across the plane, each with the same share of the objects."""
    inside = example.labels > 0
    if label(inside)[1] < _LEAST_OBJECTS or inside.sum() < _LEAST_PIXELS:
        return Plan([], f"there is too little paint to hold any out: paint {_LEAST_OBJECTS} objects, or a second plane")
    places = np.nonzero(inside)
    axis = int(np.argmax(np.ptp(places, axis=1)))
    line = np.expand_dims(np.arange(inside.shape[axis]), 1 - axis)
    cuts = [0, *np.quantile(places[axis], np.arange(1, _REGIONS) / _REGIONS), inside.shape[axis]]
    others, folds = [one for one in examples if not _among(one, [example])], []
    for start, stop in pairwise(cuts):
        kept = _only(example, (line < start - _GAP) | (line >= stop + _GAP))
        folds.append(Fold([kept, *others], [_only(example, (line >= start) & (line < stop))]))
    return Plan(folds, f"{_REGIONS} regions of one plane, held out in turn")


def _slices(example: Example, examples: list[Example]) -> Plan:
    """Completely painted slices of a volume. Its first and last stay, as they say where the structures end."""
    for axis in range(3):
        within = tuple(other for other in range(3) if other != axis)
        painted = np.flatnonzero((example.labels >= 0).all(within) & (example.labels > 0).any(within))
        if len(painted) >= _LEAST_SLICES:
            inner, line = painted[1:-1], np.expand_dims(np.arange(example.labels.shape[axis]), within)
            held = [np.isin(line, inner[start::_REGIONS]) for start in range(_REGIONS)]
            others = [one for one in examples if one is not example]
            folds = [Fold([_only(example, ~own), *others], [_only(example, own)]) for own in held]
            return Plan(folds, f"{len(inner)} slices, held out in turn")
    return Plan([], f"there is too little paint to hold any out: paint {_LEAST_SLICES} slices completely")


def _only(example: Example, known: np.ndarray) -> Example:
    return replace(example, labels=np.where(known, example.labels, example.labels.dtype.type(UNKNOWN)))
