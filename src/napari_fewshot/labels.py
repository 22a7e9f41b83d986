"""What the values in a mask or a paint layer mean."""

import numpy as np

from napari_fewshot.errors import FewShotError
from napari_fewshot.image import Image

UNKNOWN = -1
MAX_CLASSES = 32
# What the Background brush paints. It fits any 8-bit mask, and unlike 255 no binary mask uses it.
BACKGROUND_STROKE = 254


def split_paint(
    paint: np.ndarray, complete: bool | np.ndarray, background: int = BACKGROUND_STROKE
) -> tuple[np.ndarray, np.ndarray]:
    """Return a painted plane's labels and known pixels. Unless it is `complete`, only its strokes are known."""
    return np.where(paint == background, 0, paint), (paint != 0) | complete


def fit_to_image(labels: np.ndarray, image: Image, what: str = "labels") -> Image:
    """Give `labels` the axes of their image. Labels that repeat on every channel count once."""
    if labels.shape == image.spatial_shape:
        return Image(labels, image.spatial_axes)
    if labels.shape == tuple(image.data.shape):
        return Image(without_channels(labels, image.axes.index("C")), image.spatial_axes)
    raise FewShotError(f"The {what} have shape {labels.shape}, but their image has {image.spatial_shape}.")


def without_channels(labels: np.ndarray, axis: int) -> np.ndarray:
    """Drop an axis whose channels are each either empty or the same."""
    merged = labels.max(axis)
    if any(channel.any() and not np.array_equal(channel, merged) for channel in np.moveaxis(labels, axis, 0)):
        raise FewShotError("The labels are in colour, or differ between channels: use one whole number per class.")
    return merged


def label_values(labels: np.ndarray) -> list[int]:
    """The distinct values in `labels`, which must be whole numbers from 0."""
    flat = labels.ravel()
    # Labels come in long runs, and sorting only their starts is much quicker.
    values = np.unique(np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]])).astype(np.float64)
    if not ((values >= 0) & (values < 2**31) & (values == np.round(values))).all():
        raise FewShotError("Labels must be whole numbers from 0 to 2,147,483,647: 0 for background, one per class.")
    return [int(value) for value in values]


def classes_among(values: set[int]) -> tuple[int, ...]:
    """The class ids among label values, in order."""
    classes = tuple(sorted(values - {0}))
    if len(classes) > MAX_CLASSES:
        raise FewShotError(
            f"The labels hold {len(classes)} classes and the limit is {MAX_CLASSES}: if these are ids of single "
            "objects, give all objects of a kind the same value."
        )
    return classes
