"""What the values in a mask or a paint layer mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from napari_fewshot.errors import FewShotError
from napari_fewshot.geometry import Geometry
from napari_fewshot.image import Image

UNKNOWN = -1
DEFAULT_THRESHOLD = 0.5
MAPS = ("gp_mean", "gp_variance", "probability", "error_risk")  # what a prediction has besides its labels
MAX_CLASSES = {"planes": 32, "volume": 120}
# What the Background brush paints. It fits any 8-bit mask, and unlike 255 no binary mask uses it.
BACKGROUND_STROKE = 254
# These stand out on grey, and stay apart for the common kinds of colour blindness.
COLOURS = ("#ffb000", "#00c8ff", "#ff4fa3", "#3ddc84", "#a98bff", "#fe6100", "#f0e442", "#009e73")


@dataclass
class ClassStyle:
    name: str
    colour: str

    @classmethod
    def default(cls, value: int) -> "ClassStyle":
        return cls(f"Class {value}", COLOURS[(value - 1) % len(COLOURS)])

    @classmethod
    def name_of(cls, value: int, styles: Mapping[int, "ClassStyle"]) -> str:
        return styles.get(value, cls.default(value)).name


@dataclass(frozen=True, eq=False)
class Mask:
    """An array with what its file may add: where it lies, and its classes' names and colours."""

    data: np.ndarray
    geometry: Geometry | None = None
    classes: dict[int, ClassStyle] = field(default_factory=dict)

    def on_grid(self, geometry: Geometry | None, what: str = "labels") -> np.ndarray:
        """The labels on the grid of their image, if both have a place in the world."""
        if self.geometry is None or geometry is None or not geometry.is_scan or self.geometry.matches(geometry):
            return self.data
        placed = self.geometry.resample(self.data, geometry)
        before = np.count_nonzero(self.data) * self.geometry.voxel_millilitres
        if np.count_nonzero(placed) * geometry.voxel_millilitres < before / 2:
            raise FewShotError(
                f"The {what} do not overlap their image, or mostly lie outside it: are they of another scan?"
            )
        return placed


def apply_threshold(likeliest: np.ndarray, foreground: np.ndarray, threshold: float) -> np.ndarray:
    """Keep the likeliest class where the chance of being any object exceeds `threshold`."""
    return likeliest * (foreground > threshold)


def split_paint(
    paint: np.ndarray, complete: bool | np.ndarray, background: int = BACKGROUND_STROKE
) -> tuple[np.ndarray, np.ndarray]:
    """Return a painted plane's labels and known pixels. Unless it is `complete`, only its strokes are known."""
    return np.where(paint == background, 0, paint), (paint != 0) | complete


def split_volume_paint(
    paint: np.ndarray, complete: bool, background: int = BACKGROUND_STROKE
) -> tuple[np.ndarray, np.ndarray]:
    """Return a volume's labels and known voxels. Unless it is `complete`, each slice counts as a plane does."""
    if complete:
        return split_paint(paint, True, background)
    separate = painted_slices(paint)
    painted = np.asarray(paint.any((1, 2), keepdims=True)) if separate is None else separate
    return _split_planes(paint, painted, background)


def split_saved_paint(paint: Image, mode: str, background: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and known pixels of a whole paint layer, of which no support's kind has been switched."""
    if mode == "volume":
        data = paint.volume()[0]
        return split_volume_paint(data, is_complete_volume(data, background), background)
    painted = paint.data.any(tuple(map(paint.axes.index, "YX")), keepdims=True) | (not paint.stack_shape)
    return _split_planes(paint.data, painted, background)


def _split_planes(paint: np.ndarray, painted: np.ndarray, background: int) -> tuple[np.ndarray, np.ndarray]:
    """The `painted` planes are complete, but for those with a background stroke."""
    within = tuple(axis for axis, size in enumerate(painted.shape) if size == 1)
    return split_paint(paint, painted & ~(paint == background).any(within, keepdims=True), background)


def holds_stroke_as_id(labels: np.ndarray) -> bool:
    """In a run of ids, such as single objects' or FreeSurfer's, the usual stroke value is just another id."""
    return bool((labels == BACKGROUND_STROKE - 1).any())


def describe_volumes(sizes: Mapping[int, float], styles: Mapping[int, ClassStyle]) -> list[str]:
    return [f"{ClassStyle.name_of(value, styles)} {size:.4g} mL" for value, size in sizes.items()]


def is_complete_volume(paint: np.ndarray, background: int = BACKGROUND_STROKE) -> bool:
    return painted_slices(paint) is None and not (paint == background).any()


def fit_to_image(mask: Mask, image: Image, what: str = "labels") -> Image:
    """Give a mask the grid and axes of its image. Labels that repeat on every channel count once."""
    labels = mask.on_grid(image.geometry, what)
    if labels.shape == image.spatial_shape:
        return Image(labels, image.spatial_axes)
    if labels.shape == tuple(image.data.shape):
        return Image(without_channels(labels, image.axes.index("C")), image.spatial_axes)
    advice = ": if its other axis holds channels, give its axes" * (
        labels.shape == image.plane_shape and image.channels == 1
    )
    raise FewShotError(f"The {what} have shape {labels.shape}, but their image has {image.spatial_shape}{advice}.")


def without_channels(labels: np.ndarray, axis: int) -> np.ndarray:
    """Drop an axis whose channels are each either empty or the same."""
    merged = labels.max(axis)
    if any(channel.any() and not np.array_equal(channel, merged) for channel in np.moveaxis(labels, axis, 0)):
        raise FewShotError("The labels differ between the image's channels: use one whole number per class.")
    return merged


def label_values(labels: np.ndarray) -> list[int]:
    """The distinct values in `labels`, which must be whole numbers from 0."""
    flat = labels.ravel()
    # Labels come in long runs, and sorting only their starts is much quicker.
    values = np.unique(np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]])).astype(np.float64)
    if not ((values >= 0) & (values < 2**31) & (values == np.round(values))).all():
        raise FewShotError("Labels must be whole numbers from 0 to 2,147,483,647: 0 for background, one per class.")
    return [int(value) for value in values]


def classes_among(values: set[int], mode: str) -> tuple[int, ...]:
    """The class ids among label values, in order."""
    classes = tuple(sorted(values - {0}))
    if len(classes) > MAX_CLASSES[mode]:
        raise FewShotError(
            f"The labels hold {len(classes)} classes and the limit is {MAX_CLASSES[mode]}: if these are ids of "
            "single objects, give all objects of a kind the same value."
        )
    return classes


def classes_to_learn(values: set[int], mode: str) -> tuple[int, ...]:
    """The classes of supports with these label `values`, or why nothing can be learnt."""
    if not values:
        raise FewShotError("There are no supports yet: paint or add a mask on at least one plane.")
    if values == {0}:
        raise FewShotError("The supports hold only background: paint at least one object.")
    if len(values) == 1:
        raise FewShotError("The supports hold only one class: paint some background or a second class too.")
    return classes_among(values, mode)


def painted_slices(paint: np.ndarray) -> np.ndarray | None:
    """If a volume is painted mostly on separate slices, mark those slices, in a shape that broadcasts to it."""
    for axis in np.argsort(paint.shape, stable=True):
        areas = np.count_nonzero(paint, tuple(other for other in range(3) if other != axis), keepdims=True)
        runs = np.flatnonzero(np.diff(areas.ravel() > 0, prepend=False, append=False)).reshape(-1, 2)
        # A stray speck beside a complete mask is no painted slice.
        lengths = [end - start for start, end in runs if areas.ravel()[start:end].max() > areas.max() / 20]
        if lengths and np.median(lengths) < 2:
            return areas > 0
    return None
