"""Masks as people save them: in colour, with stray pixels, or with an id for each object."""

import math

import numpy as np

from napari_fewshot.errors import FewShotError
from napari_fewshot.image import Image
from napari_fewshot.labels import MAX_CLASSES, ClassStyle, Mask, label_values

MAX_MASK = 2**31
_FEWEST_IDS, _SMALL_SHARE, _APART = 6, 0.015, 0.75
_WHITES = (255, 65535)
_STRAY_SHARE, _LEAST_PIECE = 0.02, 9


def check_mask_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_MASK:
        raise FewShotError(f"A mask of shape {shape} is over the limit of {MAX_MASK:,} pixels: cut out a painted part.")


def from_colours(colours: np.ndarray, has_alpha: bool) -> Mask:
    """Ids for (..., colours): a grey's own value, and else red + 256 green + 65,536 blue, as in COCO's masks.

    So a colour has the same id in every file. What is transparent is background, and so is white without any black.
    """
    if has_alpha:
        colours, alpha = colours[..., :-1], colours[..., -1:]
        if alpha.any() and not alpha.all():
            colours = colours * (alpha > 0) if colours.any() else alpha
    is_grey = (colours == colours[..., :1]).all(-1)
    if is_grey.all() or not colours[..., 1:].any():
        return Mask(colours[..., 0])
    if colours.shape[-1] != 3 or colours.dtype != np.uint8:
        raise FewShotError("A mask in colour must be 8-bit RGB: save it so, or with one whole number per class.")
    ids = np.where(is_grey, colours[..., 0], colours @ np.array([1, 2**8, 2**16], np.int32))
    if ids.all():
        ids[is_grey & (ids == 255)] = 0
    values, places = np.unique(ids, return_index=True)
    shades = zip(values.tolist(), ["#" + own.tobytes().hex() for own in colours.reshape(-1, 3)[places]], strict=True)
    styles = {value: ClassStyle(shade, shade) for value, shade in shades if value}
    return Mask(ids, classes=styles if len(styles) <= MAX_CLASSES["planes"] else {})


def numbers_objects(labels: Image, mode: str) -> bool:
    """Whether a complete mask has an id per object.

    So it has with more single pieces than there can be classes or, on a plane, with small ones that mostly lie apart.
    The structures of an atlas are as small, but touch each other.
    """
    planes = (labels.plane(index)[0] for index in labels.indices())
    data = max(planes, key=np.count_nonzero) if mode == "planes" else np.asarray(labels.data)
    if (count := np.count_nonzero(label_values(data))) <= MAX_CLASSES[mode]:
        if mode != "planes" or count < _FEWEST_IDS or np.count_nonzero(data) / count > _SMALL_SHARE * data.size:
            return False
        if np.count_nonzero(np.diff(data > 0)) < _APART * np.count_nonzero(np.diff(data)):
            return False
    return has_object_ids(data, _FEWEST_IDS)


def has_object_ids(labels: np.ndarray, least: int = 8) -> bool:
    """Whether there are at `least` so many values, and most are a single piece."""
    if (values := np.count_nonzero(label_values(labels))) < least:
        return False
    from skimage.measure import label  # slow to import, and seldom needed

    return bool(label(labels.astype(np.int32), return_num=True)[1] < 1.5 * values)


def without_strays(labels: np.ndarray) -> np.ndarray:
    """In a black and white mask, give a few lone pixels of other greys to whichever of the two is nearer."""
    if (white := labels.max()) not in _WHITES:
        return labels
    strays = (labels != 0) & (labels != white)
    if not 0 < (count := np.count_nonzero(strays)) <= _STRAY_SHARE * np.count_nonzero(labels):
        return labels
    from skimage.measure import label

    # A small class, or a stroke, comes in larger pieces.
    if count >= _LEAST_PIECE and np.bincount(label((labels * strays).astype(np.int32))[strays]).max() >= _LEAST_PIECE:
        return labels
    return np.where(labels > white / 2, white, 0).astype(labels.dtype)
