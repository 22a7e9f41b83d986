from types import SimpleNamespace

import numpy as np
import pytest
import torch

from napari_fewshot import Segmenter
from napari_fewshot.features.encoders import FrozenEncoders
from napari_fewshot.planes.instant import _observed
from napari_fewshot.planes.regression import MASK_EDGE, Regression
from napari_fewshot.planes.tuned import TunedNetwork
from napari_fewshot.samples import cells


def test_objects_have_the_same_share_of_the_observations_with_any_number_of_supports():
    kinds = torch.tensor([0] * 60_000 + [1] * 3_000 + [2] * 20)
    one, many = (kinds[_observed(kinds, count, torch.Generator().manual_seed(0))] for count in (16_000, 2_000))
    assert len(many) == 2_000
    assert float((many == 1).float().mean()) == pytest.approx(float((one == 1).float().mean()), abs=0.03)
    assert (many == 2).sum() > 10


def test_features_are_left_out_only_where_the_supports_do_not_need_them(monkeypatch, iou):
    (image, labels), (query, truth) = ((own[0] for own in cells(planes=1, size=320, seed=seed)) for seed in (0, 1))
    asked, levels = [], FrozenEncoders.levels
    monkeypatch.setattr(FrozenEncoders, "levels", lambda *own: asked.append(own[2]) or levels(*own))
    # Half of an even field cannot be told from the other by its texture.
    for mask, last in ((labels > 0, 0), (labels, 1), (np.indices(labels.shape)[0] % 128 < 40, 2)):
        model = Segmenter(device="cpu")
        model.add_support(image, mask)
        model.fit()
        asked.clear()
        found = model.predict(query).labels
        assert max(asked) == last
        assert last == 2 or iou(found, truth if last else truth > 0) > 0.9


def test_a_vote_drops_a_doubtful_speck_but_neither_a_sure_line_nor_new_paint():
    gp, network = torch.full((2, 64, 192), -4.0)
    gp[30:34, 30:34] = network[30:34, 30:34] = 0.4
    gp[30:32, 70:120], network[30:32, 70:120] = 1.0, 6.0
    gp[26:38, 150:170], network[26:38, 150:170] = 5.0, -20.0
    TunedNetwork.vote(SimpleNamespace(share=0.5), gp, network)
    assert not (gp[:, :64] > 0).any()
    assert (gp[30:32, 70:120] > 0).all()
    assert (gp[30:34, 155:165] > 0).all()


def test_a_dim_object_keeps_its_size_and_a_faint_patch_is_none():
    means, regression = torch.zeros(1, 30, 90), Regression(None, MASK_EDGE, torch.ones(1))
    bump = (-((torch.arange(30) - 15) ** 2) / 40).exp()
    for place, peak in enumerate((1.0, 0.75, 0.5)):
        means[0, :, 30 * place : 30 * place + 30] = peak * bump[:, None] * bump
    bright, dim, faint = (int(own.sum()) for own in (means > regression._edges(means)).chunk(3, 2))
    assert (dim, faint) == (pytest.approx(bright, rel=0.15), 0)
    halves = means[:, :, :30].expand(2, -1, -1) / 2
    assert (halves > Regression(None, MASK_EDGE, torch.ones(2))._edges(halves))[0].sum() == pytest.approx(
        bright, rel=0.15
    )
