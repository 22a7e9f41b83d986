from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import binary_dilation

from napari_fewshot import Cancelled, Segmenter
from napari_fewshot.examples import examples_in
from napari_fewshot.image import Image
from napari_fewshot.labels import Mask
from napari_fewshot.phantom import patient
from napari_fewshot.planes.tuned import TunedNetwork
from napari_fewshot.quality.folds import plan
from napari_fewshot.samples import cells


@pytest.fixture(scope="module")
def planes():
    return [[own[0] for own in cells(planes=1, size=192, seed=seed)] for seed in (3, 4, 5)]


def with_planes(planes):
    model = Segmenter(device="cpu")
    for number, (image, labels) in enumerate(planes):
        model.add_support(image, labels, name=f"plane {number}")
    return model


def test_one_plane_is_scored_by_regions_close_to_the_truth(model, query, iou):
    estimate, labels = model.estimate(), model.predict(query[0]).labels
    assert (estimate.metric, estimate.after, estimate.warnings) == ("IoU", {}, [])
    assert "3 regions" in estimate.describe({})
    assert estimate.before[1] == pytest.approx(iou(labels == 1, query[1] == 1), abs=0.08)
    # Of the few rods, a region's model learns from only one or two.
    assert 0.6 < estimate.before[2] < iou(labels == 2, query[1] == 2)


def test_labels_that_cannot_be_learnt_get_a_low_score(support):
    """The model reproduces them on the plane itself, so any leak would show."""
    blocks = np.kron(np.random.default_rng(0).random((8, 8)) < 0.25, np.ones((32, 32), bool))
    model = with_planes([(support[0], blocks), (support[0].T, blocks[::-1])])
    assert model.estimate().before[1] < 0.3
    model.remove_support("plane 1")
    assert model.estimate().before[1] < 0.3
    model.add_support(support[0], blocks, name="a copy")
    assert model.estimate().before.get(1, 0) < 0.3


def test_tested_regions_lie_apart_from_those_that_are_kept(support):
    folds = plan(examples_in("a", "planes", Image(support[0], "YX"), Mask(support[1]))).folds
    tested = [fold.tested[0].labels >= 0 for fold in folds]
    assert (sum(tested) == 1).all()
    for fold, own in zip(folds, tested, strict=True):
        assert not (binary_dilation(own, iterations=15) & (fold.kept[0].labels >= 0)).any()


def test_too_little_paint_gets_no_score(model, support, strokes):
    model.add_support(*support, strokes(support[1]), "first")
    assert model.estimate().describe({}).startswith("No score, because scribbles")
    model.add_support(support[0], np.pad(np.ones((30, 30)), 113), name="first")
    assert "too little paint" in model.estimate().describe({})
    assert model.estimate().before == {}


def test_volumes_are_held_out_whole_or_by_slices():
    (image, labels), (other, others) = patient(0), patient(1)
    (first,), (second,) = (examples_in("a", "volume", a, Mask(b)) for a, b in ((image, labels), (other, others)))
    assert (plan([first]).folds, "add a second" in plan([first]).basis) == ([], True)
    assert [(fold.kept, fold.tested) for fold in plan([first, second]).folds] == [
        ([second], [first]),
        ([first], [second]),
    ]
    sparse = replace(
        first, labels=np.where(np.arange(len(labels))[:, None, None] % 2, -1, first.labels), is_complete=False
    )
    for fold in plan([sparse]).folds:
        kept, tested = (own[0].labels >= 0 for own in (fold.kept, fold.tested))
        assert tested.any()
        np.testing.assert_array_equal(kept ^ tested, sparse.labels >= 0)


def test_a_half_painted_or_mislabelled_support_is_pointed_out(planes):
    model, (image, labels) = with_planes(planes), planes[1]
    assert model.estimate().suspects == {}
    model.add_support(image, labels * (np.arange(192) < 80), name="plane 1")
    assert list(model.estimate().suspects) == [("plane 1", ())]
    assert model.estimate().warnings[0].startswith("'plane 1' has unpainted objects")
    model.add_support(image, np.array([0, 2, 1])[labels], name="plane 1")
    assert "check its classes" in model.estimate().suspects["plane 1", ()]


def test_a_harmful_fine_tuning_says_so_and_is_undone(planes, monkeypatch):
    model, learnt, learn = with_planes(planes[:2]), [], TunedNetwork.learn
    monkeypatch.setattr(
        TunedNetwork, "learn", lambda self, tiles, *a: learnt.append(len(tiles)) or learn(self, tiles, *a)
    )
    plain = model.predict(planes[2][0]).probability
    model.fine_tune(steps=1)
    first = model.predict(planes[2][0]).probability
    model.fine_tune(steps=2)
    monkeypatch.setattr(TunedNetwork, "log_odds", lambda self, tile, *_: tile.pixels.new_full((2, 192, 192), -9.0))
    with pytest.raises(Cancelled):
        model.estimate(cancel=lambda: len(learnt) == 3)
    estimate = model.estimate()
    assert learnt == [2, 2, 1, 1], "the network under test never sees the held-out plane"
    assert estimate.is_worse
    assert "→" in estimate.describe({})
    assert "undo" in estimate.warnings[0]
    monkeypatch.undo()
    model.undo_fine_tuning()
    np.testing.assert_array_equal(model.predict(planes[2][0]).probability, first)
    model.undo_fine_tuning()
    np.testing.assert_array_equal(model.predict(planes[2][0]).probability, plain)
