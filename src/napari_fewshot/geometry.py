"""Where the voxels of a volume lie in the world."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from napari_fewshot.errors import FewShotError

_LETTERS = ("RL", "AP", "IS")  # the two ends of each world axis
# For slices across each world axis, the directions in which slices, rows and columns run on a radiologist's screen.
_UPRIGHT = {
    0: [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    1: [[0, 1, 0], [0, 0, -1], [1, 0, 0]],
    2: [[0, 0, 1], [0, 1, 0], [1, 0, 0]],
}
_THICK = 1.25  # how much coarser than the others an axis must be to count as that of the slices


@dataclass(frozen=True, eq=False)
class Geometry:
    """`affine` (4, 4) takes an index into an array of `shape` to the world, whose axes run left, back and up (LPS).

    Its unit is the millimetre. Unless `is_scan`, the array has only a spacing, and its place is made up.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    is_scan: bool = True

    @classmethod
    def of_spacing(cls, shape: Sequence[int], spacing: Sequence[float] | None, axes: str = "ZYX") -> "Geometry":
        """An array whose voxels are `spacing` apart along each of its `axes`."""
        steps = np.ones(3) if spacing is None else np.asarray(spacing, float)
        if steps.shape != (3,) or not (np.isfinite(steps) & (steps > 0)).all():
            raise FewShotError(f"The spacing must be three positive numbers, one per axis, not {spacing}.")
        affine = np.eye(4)
        affine[:3, :3] = np.eye(3)[:, ["XY".index(axis) if axis in "XY" else 2 for axis in axes]] * steps
        return cls(tuple(shape), affine, is_scan=False)

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def directions(self) -> np.ndarray:
        """Row i is the unit vector along axis i."""
        return (self.affine[:3, :3] / self.spacing).T

    @property
    def voxel_millilitres(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def letters(self) -> tuple[str, ...]:
        """For each axis, the sides of the body at its start and at its end, such as "AP"."""
        sides = self._nearest(np.eye(3))
        return tuple(
            _LETTERS[world][:: int(np.sign(row[world]))] for row, world in zip(self.directions, sides, strict=True)
        )

    @property
    def slice_normal(self) -> int:
        """The world axis that the slices cross: that of the coarsest spacing, or else the upward one."""
        if not self.is_scan:
            return 2
        spacing = self.spacing
        return self._nearest(np.eye(3))[spacing.argmax()] if spacing.max() > _THICK * np.median(spacing) else 2

    @property
    def slice_axis(self) -> int:
        """The axis along which the slices follow each other."""
        return self._nearest(np.eye(3)).index(self.slice_normal)

    def matches(self, other: "Geometry") -> bool:
        """Whether both are one grid, but for the rounding in file headers."""
        corners = np.c_[np.array(list(np.ndindex(2, 2, 2))) * self.shape, np.ones(8)].T
        return self.shape == other.shape and abs((self.affine - other.affine) @ corners).max() < self.spacing.min() / 20

    def upright(self, normal: int | None = None) -> "Geometry":
        """The same voxels, with their axes turned and flipped into slices across the world axis `normal`."""
        wanted = np.array(_UPRIGHT[self.slice_normal if normal is None else normal])
        order = np.argsort(self._nearest(wanted))
        affine = self.affine[:, [*order, 3]]
        shape = tuple(self.shape[axis] for axis in order)
        for axis in np.flatnonzero((affine[:3, :3].T * wanted).sum(1) < 0):
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return Geometry(shape, affine, self.is_scan)

    def turn(self, data: np.ndarray, to: "Geometry") -> np.ndarray:
        """A view of `data` (..., *shape) in the axis order of `to`, which has the same voxels."""
        steps = np.linalg.solve(self.affine, to.affine)[:3, :3]
        order, lead = abs(steps).argmax(0), data.ndim - 3
        turned = data.transpose(*range(lead), *(order + lead))
        return np.flip(turned, tuple(np.flatnonzero(steps[order, range(3)] < 0) + lead))

    def resample(self, labels: np.ndarray, to: "Geometry") -> np.ndarray:
        """Give each voxel of `to` the label at its place in the world, and 0 beyond this grid."""
        from scipy.ndimage import affine_transform  # slow to import, and seldom needed

        if self.matches(to):
            return labels
        matrix = np.linalg.solve(self.affine, to.affine)
        return affine_transform(labels, matrix, output_shape=to.shape, order=0, mode="grid-constant")

    def _nearest(self, targets: np.ndarray) -> tuple[int, ...]:
        """For each axis, a different row of `targets` that it runs along."""
        cosines = abs(self.directions @ targets.T)
        return max(permutations(range(3)), key=lambda choice: cosines[range(3), choice].sum())
