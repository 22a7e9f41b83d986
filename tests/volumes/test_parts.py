import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from napari_fewshot.examples import Example
from napari_fewshot.geometry import Geometry
from napari_fewshot.phantom import patient
from napari_fewshot.volumes.answer import Answer
from napari_fewshot.volumes.cells import Cells
from napari_fewshot.volumes.deformable import strain_slope
from napari_fewshot.volumes.grid import Grid
from napari_fewshot.volumes.prototypes import WINDOWS, LocalPrototypes
from napari_fewshot.volumes.regression import Maps
from napari_fewshot.volumes.scan import Scan
from napari_fewshot.volumes.smoothing import along_edges
from napari_fewshot.volumes.support import VolumeSupport
from napari_fewshot.volumes.voting import with_network


def test_reading_a_table_equals_grid_sample_with_its_gradient():
    torch.manual_seed(0)
    grid, table = Grid(torch.tensor([1.0, 2, 3]), torch.tensor([10.0, 20, 40]), (4, 5, 6)), torch.rand(4, 5, 6, 3)
    points = (grid.centre + (torch.rand(200, 3) - 0.5) * grid.size * 1.2).requires_grad_()
    unit = ((points - grid.centre) / grid.size * 2).flip(1)[None, None, None]
    expected = F.grid_sample(table.movedim(-1, 0)[None], unit, padding_mode="border", align_corners=False)[0, :, 0, 0].T
    torch.testing.assert_close(grid.read(table, points.detach()), expected, atol=3e-3, rtol=0)
    features = F.normalize(torch.randn(200, 3))
    cosines, slopes = grid.likeness(table, points.detach(), features)
    torch.testing.assert_close(cosines, wanted := F.cosine_similarity(expected, features), atol=3e-3, rtol=0)
    (gradient,) = torch.autograd.grad(wanted.sum(), points)
    assert gradient.abs().mean() > 0.01
    assert torch.isclose(slopes, gradient, atol=1e-3).float().mean() > 0.99  # all but at the very last cell's middle


@pytest.mark.parametrize("values", [1, 3, 20])
def test_a_table_is_the_same_whether_it_is_enlarged_or_read_cell_by_cell(values):
    torch.manual_seed(0)
    cells = Cells((5, 9, 8), [torch.rand(3, 4, 8, values), torch.rand(5, 9, 8, 2)])
    rows = torch.randperm(360)[:100]
    torch.testing.assert_close(cells.at(rows), cells.table().flatten(0, 2)[rows], atol=3e-3, rtol=0)


def test_the_slope_of_strain_is_its_gradient():
    field, shifts = (
        Grid(torch.zeros(3), torch.tensor([10.0, 20, 40]), (4, 5, 6)),
        torch.rand(4, 5, 6, 3).requires_grad_(),
    )
    strain = sum(3 * (shifts.diff(dim=axis) / field.spacing[axis]).square().mean() for axis in range(3))
    torch.testing.assert_close(strain_slope(shifts.detach(), field), torch.autograd.grad(strain, shifts)[0])


def test_prototypes_follow_the_papers_equations():
    torch.manual_seed(0)
    shape = (8, 16, 16)
    features, mask, queries = torch.randn(*shape, 5), (torch.rand(shape) < 0.5).float(), torch.randn(7, 5)
    shares, sides = (
        torch.stack([1 - mask, mask], -1),
        [size // count for size, count in zip(shape, WINDOWS, strict=True)],
    )
    expected = torch.full((7, 2), -1.0)
    for corner in itertools.product(*(range(size - side + 1) for size, side in zip(shape, sides, strict=True))):
        window = tuple(slice(start, start + side) for start, side in zip(corner, sides, strict=True))
        for kind in range(2):
            if (own := shares[window][..., kind, None]).sum() > 1:
                prototype = (features[window] * own).sum((0, 1, 2)) / own.sum()
                expected[:, kind] = expected[:, kind].maximum(F.cosine_similarity(queries, prototype[None]))
    torch.testing.assert_close(LocalPrototypes(features, shares).similarity(queries, torch.full((7, 3), 0.5)), expected)


def test_gain_offset_and_most_of_a_coil_are_removed():
    image, labels = patient(0)
    coil = np.exp(np.linspace(-0.8, 0.8, image.data.shape[2]))
    ratios = []
    for voxels in (image.data, image.data * coil * 1e-6 - 3e-4):
        values = Scan(voxels[None], image.geometry, 2).intensities[..., 0].numpy()
        ratios.append(values[labels == 3].mean() / values[labels == 2].mean())
    raw = (
        np.broadcast_to(coil, labels.shape)[labels == 3].mean()
        / np.broadcast_to(coil, labels.shape)[labels == 2].mean()
    )
    assert raw > 1.6
    assert abs(np.log(ratios[1] / ratios[0])) < np.log(raw) / 3


@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_a_blank_scan_stays_finite(value):
    scan = Scan(np.full((1, 4, 9, 9), value, np.float32), Geometry.of_spacing((4, 9, 9), None), 2)
    assert not scan.intensities.any()


def test_a_support_with_a_new_spacing_is_prepared_again():
    labels = np.eye(4, dtype=np.int8)[None].repeat(3, 0)
    grids = [Geometry.of_spacing(labels.shape, spacing) for spacing in [(1e-4,) * 3, (1e-4,) * 3, (3e-4, 1e-4, 1e-4)]]
    first, same, other = (VolumeSupport(Example("a", labels[None], labels, True, geometry=grid)).key for grid in grids)
    assert first == same != other


def halves(intensities):
    """A region of 2 x 8 x 8 cells whose left and right halves have these intensities."""
    table = torch.tensor(intensities).repeat_interleave(4).expand(2, 8, 8)[..., None]
    return SimpleNamespace(fine=Grid(torch.zeros(3), torch.tensor([2.0, 8, 8]), (2, 8, 8)), levels={"intensity": table})


@pytest.mark.parametrize(("quality", "share", "expected"), [(0.5, 0.95, 1), (0.5, 0.7, 0), (0.95, 0.7, 1)])
def test_a_blind_network_erases_neither_a_sure_nor_a_well_aligned_structure(quality, share, expected):
    scores = torch.tensor([1 - share, share]).expand(2, 8, 8, 2)
    blind = SimpleNamespace(vote=lambda *_: torch.tensor([1.0, 0.0]).expand(2, 8, 8, 2))
    answer = Answer(halves([0.0, 0.0]), Maps(scores, None, None), 1, (SimpleNamespace(quality=quality),))
    assert (with_network(answer, blind, [], None).maps.scores.argmax(-1) == expected).all()


def test_scores_spread_within_a_patch_and_stop_at_its_edge():
    shares = torch.full((2, 8, 8), 0.45)
    shares[:, :6, :4] = 0.9
    spread = along_edges(halves([0.0, 5.0]), torch.stack([1 - shares, shares], -1)).argmax(-1)
    assert spread[..., :4].all()
    assert not spread[..., 4:].any()
