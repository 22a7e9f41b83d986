import pytest
import torch

from napari_fewshot.planes.instant import _observed


def test_objects_have_the_same_share_of_the_observations_with_any_number_of_supports():
    kinds = torch.tensor([0] * 60_000 + [1] * 3_000 + [2] * 20)
    one, many = (kinds[_observed(kinds, count, torch.Generator().manual_seed(0))] for count in (16_000, 2_000))
    assert len(many) == 2_000
    assert float((many == 1).float().mean()) == pytest.approx(float((one == 1).float().mean()), abs=0.03)
    assert (many == 2).sum() > 10
