from itertools import permutations

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from napari_fewshot import FewShotError
from napari_fewshot.geometry import Geometry
from napari_fewshot.labels import Mask, painted_slices

DATA = np.arange(4 * 5 * 6).reshape(4, 5, 6)


def oblique(order=(0, 1, 2), signs=(1, 1, 1), spacing=(1, 1, 3)):
    affine = np.eye(4)
    tilt = Rotation.from_euler("xyz", (20, -10, 5), degrees=True).as_matrix()
    affine[:3] = np.c_[(tilt * spacing * signs)[:, order], (7, -3, 11)]
    return Geometry(DATA.shape, affine)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1), (1, -1, 1)])
def test_turning_upright_moves_no_voxel_in_the_world(order, signs):
    stored = oblique(order, signs)
    upright = stored.upright()
    turned = stored.turn(DATA, upright)
    assert upright.letters == ("IS", "AP", "RL")
    for index in [(0, 0, 0), (1, 2, 3), (3, 0, 2)]:
        before = np.unravel_index(turned[index], DATA.shape)
        np.testing.assert_allclose(upright.affine @ (*index, 1), stored.affine @ (*before, 1))
    np.testing.assert_array_equal(upright.turn(turned, stored), DATA)
    np.testing.assert_array_equal(stored.resample(DATA, upright), turned)


@pytest.mark.parametrize(
    ("spacing", "letters"),
    [((4, 1, 1), ("RL", "SI", "AP")), ((1, 4, 1), ("AP", "SI", "RL")), ((1.1, 1, 1), ("IS", "AP", "RL"))],
)
def test_thick_slices_are_shown_as_they_were_acquired(spacing, letters):
    assert oblique(spacing=spacing).upright().letters == letters


def test_labels_elsewhere_are_refused():
    far = oblique()
    far.affine[0, 3] += 100
    with pytest.raises(FewShotError, match="do not overlap"):
        Mask(DATA, far).on_grid(oblique())


@pytest.mark.parametrize("axis", range(3))
def test_separate_slices_are_told_from_a_complete_mask(axis):
    solid = np.zeros((20, 21, 22), bool)
    solid[4:15, 4:15, 4:15] = solid[0, 0, 0] = solid[19, 19, 19] = True
    assert painted_slices(solid) is None
    sparse = np.moveaxis(np.moveaxis(solid, axis, -1) & np.isin(np.arange(solid.shape[axis]), (5, 9, 10, 14)), -1, axis)
    marked = painted_slices(sparse)
    assert marked.shape[axis] == solid.shape[axis]
    assert np.flatnonzero(marked).tolist() == [5, 9, 10, 14]
