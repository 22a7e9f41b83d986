import numpy as np
from skimage import data
from sklearn.metrics import roc_auc_score

from napari_fewshot.samples import cells


def test_risk_ranks_and_counts_the_wrong_pixels(model, query):
    image = query[0] + np.random.default_rng(0).normal(0, 150, query[0].shape)
    result = model.predict(image)
    wrong, risk = result.labels != query[1], result.error_risk
    assert (risk.shape, risk.dtype) == (image.shape, np.float32)
    assert roc_auc_score(wrong.ravel(), risk.ravel()) > 0.95
    assert 1 / 3 < risk.sum() / wrong.sum() < 3


def test_a_threshold_against_the_odds_has_a_high_risk(model, query):
    usual = model.predict(query[0])
    model.threshold = 0.98
    strict = model.predict(query[0])
    dropped = usual.labels != strict.labels
    assert strict.error_risk[dropped].mean() > 0.6
    np.testing.assert_array_equal(strict.error_risk[~dropped], usual.error_risk[~dropped])


def test_the_variance_finds_a_foreign_patch(model, query):
    image, inside = query[0].copy(), np.zeros(query[0].shape, bool)
    inside[60:140, 60:140] = True
    image[inside] = data.camera()[100:180, 200:280].ravel() / 255 * np.percentile(image, 99)
    assert roc_auc_score(inside.ravel(), model.predict(image).gp_variance.ravel()) > 0.95


def test_the_suggestion_goes_to_the_unfamiliar_and_never_to_a_support(model):
    stack, truth = cells(planes=3, size=160, seed=2)
    stack[2, 100:150, 10:60] = data.camera()[100:150, 200:250] / 255 * stack.max()
    best = model.suggest(stack[:2], stack)
    plane, rows, columns = best.region
    assert (best.image, plane, best.index) == (1, 2, (2,))
    assert 100 < (rows.start + rows.stop) / 2 < 150
    assert 10 < (columns.start + columns.stop) / 2 < 60
    result = model.predict(stack[2])
    assert result.doubt > model.predict(stack[0]).doubt
    model.accept(result, truth[2])
    assert model.predict(stack[2]).suggestion is None
    assert model.suggest(stack).index != (2,)
