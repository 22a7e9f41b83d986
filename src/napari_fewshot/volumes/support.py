"""A volume and its labels as the user gave them."""

from dataclasses import replace

import numpy as np

from napari_fewshot.channels import Channels, shared_count
from napari_fewshot.examples import Example
from napari_fewshot.geometry import Geometry
from napari_fewshot.image import Image
from napari_fewshot.labels import UNKNOWN, classes_to_learn
from napari_fewshot.planes.plane import MOST_ZOOM, digest


class VolumeSupport:
    """An example of a volume, with the keys by which a model knows it again."""

    def __init__(self, example: Example) -> None:
        self.example, self.name, self.is_complete = example, example.name, example.is_complete
        self.voxels, self.geometry, self.labels = example.pixels, example.image.grid, example.labels
        standard = self.geometry.upright(2)
        self.image_key = image_key(self.voxels, self.geometry)
        self.key = self.image_key, digest(self.geometry.turn(self.labels, standard)), standard.affine[:3, :3].tobytes()

    @property
    def painted_normal(self) -> int:
        """The world axis across which the fewest slices have paint."""
        known = self.geometry.turn(self.labels != UNKNOWN, self.geometry.upright(2))
        shares = [known.any(others).mean() for others in ((0, 1), (0, 2), (1, 2))]
        return min(range(3), key=lambda axis: (shares[axis], axis != self.geometry.slice_normal))

    def positions(self, normal: int, classes: tuple[int, ...]) -> np.ndarray:
        """The labels in slices across `normal`, with each class's position, from 1, in place of its id."""
        labels = self.geometry.turn(self.labels, self.geometry.upright(normal))
        return (np.searchsorted(np.array([UNKNOWN, 0, *classes]), labels) - 1).astype(np.int8)


def as_query(image: Image, support: VolumeSupport) -> tuple[np.ndarray, Geometry]:
    """A volume's voxels, with the support's channels, and their grid."""
    voxels, grid, usual = image.volume(), image.grid, support.geometry
    order = Channels.of(voxels, image.channel_names).order(Channels(len(support.voxels), support.example.channel_names))
    # Of two stacks that are so far apart, one has no voxel size.
    if not (grid.is_scan or usual.is_scan) and not 1 / MOST_ZOOM < grid.spacing.min() / usual.spacing.min() < MOST_ZOOM:
        sides = abs(usual.affine[:3, :3]).sum(1)
        grid = replace(grid, affine=np.diag([*sides, 1]) @ grid.affine / [*grid.spacing, 1])
    return voxels if order == list(range(len(voxels))) else voxels[order], grid


def image_key(voxels: np.ndarray, geometry: Geometry) -> tuple[tuple[int, ...], str, bytes]:
    """The same for one scan in any axis order."""
    return digest(geometry.turn(voxels, geometry.upright(2)))


def taught_classes(supports: list[VolumeSupport]) -> tuple[int, ...]:
    """What `supports` teach, unless they disagree in their channels."""
    classes = classes_to_learn({value for support in supports for value in support.example.values}, "volume")
    shared_count((len(support.voxels) for support in supports), "supports")
    return classes
