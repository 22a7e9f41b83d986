import numpy as np
import pytest
import torch

from napari_fewshot import Cancelled, FewShotError, Segmenter


def test_fine_tuning_improves_the_mask_and_still_listens_to_paint(model, query, iou):
    image, truth = query
    before = model.predict(image).labels
    reports = []
    summary = model.fine_tune(steps=150, progress=reports.append)
    assert iou(model.predict(image).labels, truth) > iou(before, truth) + 0.005
    assert summary.steps == len(reports) == 150
    assert summary.validation_loss == min(r.validation_loss for r in reports if r.validation_loss is not None)

    # Calling the rods background outvotes the network that learnt them, and a class it never saw appears.
    model.add_support(image, truth == 1, name="first")
    assert iou(model.predict(image).labels, truth == 1) > 0.85
    model.add_support(image, np.where(truth == 2, 3, truth), name="first")
    assert iou(model.predict(image).labels == 3, truth == 2) > 0.8


@pytest.mark.own_encoders
def test_the_same_seed_and_steps_give_the_same_result(support, query):
    def tuned(seed):
        model = Segmenter(device="cpu", seed=seed)
        model.add_support(*support)
        model.fit()
        state = torch.get_rng_state()
        model.fine_tune(steps=4)
        assert torch.equal(torch.get_rng_state(), state)
        return model.predict(query[0]).probability

    first = tuned(1)
    np.testing.assert_array_equal(tuned(1), first)
    assert not np.array_equal(tuned(2), first)


def test_cancel_and_failure_keep_the_previous_model(model, query, monkeypatch):
    untuned = model.predict(query[0]).probability
    model.fine_tune(steps=3)
    tuned = model.predict(query[0]).probability
    assert not np.array_equal(tuned, untuned)
    reports = []
    with pytest.raises(Cancelled):
        model.fine_tune(progress=reports.append, cancel=lambda: len(reports) == 2)
    monkeypatch.setattr("napari_fewshot.planes.tuned.cross_entropy_and_dice", lambda x, _: (x.sum() * np.nan, 0))
    with pytest.raises(FewShotError, match="diverged"):
        model.fine_tune()
    np.testing.assert_array_equal(model.predict(query[0]).probability, tuned)
    model.discard_fine_tuning()
    np.testing.assert_array_equal(model.predict(query[0]).probability, untuned)


def test_fine_tuning_on_scribbles(support, query, strokes, iou):
    model = Segmenter(device="cpu")
    model.add_support(*support, known=strokes(support[1]))
    before = iou(model.predict(query[0]).labels, query[1])
    model.fine_tune(steps=60)
    assert iou(model.predict(query[0]).labels, query[1]) > before - 0.02


def test_two_dabs_on_a_tiny_plane_of_many_channels_can_be_tuned():
    image = np.random.default_rng(0).random((5, 12, 20))
    image[:, :, 10:] += 3
    labels, known = np.zeros((12, 20), int), np.zeros((12, 20), bool)
    labels[6, 17], known[6, 17], known[6, 2] = 1, True, True
    model = Segmenter(device="cpu")
    model.add_support(image, labels, known, axes="CYX")
    model.fine_tune(steps=20)
    assert model.predict(image, axes="CYX").labels[6, [2, 17]].tolist() == [0, 1]


@pytest.mark.parametrize("budget", [{"steps": 0}, {"seconds": -1}, {"seconds": np.inf}, {"seconds": np.nan}])
def test_a_budget_must_be_positive_and_finite(model, budget):
    with pytest.raises(FewShotError, match="positive"):
        model.fine_tune(**budget)
