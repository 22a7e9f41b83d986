import numpy as np
import pytest
import torch
from scipy.ndimage import binary_erosion

from napari_fewshot import Cancelled, FewShotError, Segmenter
from napari_fewshot.features.encoders import FrozenEncoders
from napari_fewshot.samples import cells


def learnt(image, labels, **options):
    segmenter = Segmenter(device="cpu")
    segmenter.add_support(image, labels, **options)
    return segmenter


def test_classes_keep_their_ids(support, query, iou):
    ids = np.array([0, 300, 7])
    result = learnt(support[0], ids[support[1]]).predict(query[0])
    assert result.classes == (7, 300)
    assert iou(result.labels, ids[query[1]]) > 0.85
    assert result.probability.shape == result.gp_mean.shape == (2, *query[0].shape)
    assert result.gp_variance.shape == query[0].shape
    assert result.gp_mean[1][query[1] == 1].mean() > 0.7
    assert abs(result.gp_mean[1][query[1] == 0].mean()) < 0.05
    assert (result.labels_at(0.9) > 0).sum() < (result.labels > 0).sum() < (result.labels_at(0.1) > 0).sum()


@pytest.mark.parametrize("value", [127, 128, 255, 32767, 32768, 65535, 2**31 - 1])
def test_ids_at_the_limits_of_their_types(support, iou, value):
    labels = (support[1] > 0) * value
    assert iou(learnt(support[0], labels).predict(support[0]).labels, labels) > 0.85


def test_scribbles_ignore_what_is_not_known(support, query, strokes, iou):
    known = strokes(support[1])
    labels = learnt(support[0], support[1], known=known).predict(query[0]).labels
    assert iou(labels, query[1]) > 0.7
    misleading = np.where(known, support[1], 9)
    np.testing.assert_array_equal(learnt(support[0], misleading, known=known).predict(query[0]).labels, labels)


def test_supports_from_several_images_add_up(support, query, iou):
    other, labels = (part[0] for part in cells(planes=1, size=200, seed=2))
    model = learnt(support[0], support[1], known=support[1] != 2)
    model.add_support(other, labels, known=labels != 1)
    assert iou(model.predict(query[0]).labels, query[1]) > 0.7


def test_the_same_name_replaces_and_supports_are_copied(model, support, query):
    image, labels = support[0].copy(), (support[1] == 2).astype(int) * 5
    model.add_support(image, labels, name="first")
    image[:], labels[:] = 0, 0
    assert model.supports == ("first",)
    assert (model.predict(query[0]).labels[query[1] == 2] == 5).mean() > 0.8
    model.remove_support("first")
    with pytest.raises(FewShotError, match="no supports"):
        model.predict(query[0])


def test_types_gains_and_offsets_give_the_same_mask(model, query, iou):
    image = query[0].astype(np.float64)
    holes = image.astype(np.float32)
    holes[::50, ::50], holes[7, 7] = np.nan, np.inf
    expected = model.predict(query[0]).labels
    variants = [(image / 12).astype(np.uint8), (image - 2000).astype(np.int16), image * 1e-9, image + 1e9]
    for variant in [*variants, image.astype(">u2"), image.astype(np.float16), holes]:
        assert iou(model.predict(variant).labels, expected) > 0.98, variant.dtype


@pytest.mark.parametrize("channels", [2, 3, 5])
def test_any_channel_can_hold_the_objects(support, query, iou, channels):
    def spread(image):
        noise = np.random.default_rng(image.size).normal(size=(channels - 1, *image.shape))
        return np.concatenate([noise, image[None]])

    model = learnt(spread(support[0]), support[1] > 0, axes="CYX")
    assert iou(model.predict(spread(query[0]), axes="CYX").labels, query[1] > 0) > 0.75


@pytest.mark.parametrize("axes", ["TZYX", "ZCYX", "YXZ", "CYZX"])
def test_stacks_in_any_order_equal_their_planes(model, axes):
    planes = cells(planes=2, size=64)[0]
    expected = np.stack([model.predict(plane).labels for plane in planes])

    def arranged(stack, order):
        full = stack[None, None].transpose(["TCZYX".index(axis) for axis in sorted("TCZYX", key=order.find)])
        return full.reshape(full.shape[5 - len(order) :])

    result = model.predict(arranged(planes, axes), axes=axes)
    np.testing.assert_array_equal(result.labels, arranged(expected, axes.replace("C", "")))


def test_unpainted_planes_of_a_stack_are_not_background(iou):
    image, truth = cells(planes=3, size=160)
    paint = truth * (np.arange(3) == 1)[:, None, None]
    assert iou(learnt(image, paint).predict(image).labels, truth) > 0.85


@pytest.mark.parametrize("shape", [(1, 1), (5, 40), (17, 33)])
def test_tiny_planes(model, query, shape):
    result = model.predict(query[0][: shape[0], : shape[1]])
    assert result.labels.shape == shape
    assert np.isfinite([result.gp_variance, *result.gp_mean]).all()


def test_tiles_leave_no_seams(model, monkeypatch, iou):
    image = cells(planes=1, size=450, seed=3)[0][0]
    whole = model.predict(image)
    monkeypatch.setattr("napari_fewshot.planes.plane.TILE", 320)
    tiled = model.predict(image[::-1].copy()[::-1] * 1.0)
    assert not np.array_equal(tiled.gp_mean, whole.gp_mean)
    assert iou(tiled.labels, whole.labels) > 0.97
    for axis in (0, 1):
        steps = np.abs(np.diff(tiled.gp_variance - whole.gp_variance, axis=axis)).mean(1 - axis)
        assert steps.max() < np.abs(np.diff(whole.gp_variance, axis=axis)).mean()


def test_an_empty_field_stays_empty(query):
    random = np.random.default_rng(0)
    for ground, contrast in ((100, 900), (2000, -900)):
        model = learnt(random.normal(ground + contrast * (query[1] > 0), 10), query[1] > 0)
        assert not model.predict(random.normal(ground, 10, (128, 128))).labels.any()
        assert not model.predict(np.full((64, 64), ground)).labels.any()


def test_variance_is_high_on_what_was_never_painted(model, query):
    image = query[0].copy()
    patch = np.zeros(image.shape, bool)
    patch[64:128, 64:128] = True
    image[patch] = np.where(np.indices(image.shape).sum(0) // 4 % 2, image.max(), image.min())[patch]
    variance = model.predict(image).gp_variance
    assert np.median(variance[binary_erosion(patch, iterations=8)]) > np.percentile(variance[~patch], 95)


def test_a_new_stroke_does_not_run_the_encoders_again(support, strokes, monkeypatch):
    known = strokes(support[1])
    model = learnt(support[0], support[1], known=known, name="painted")
    before = model.predict(support[0]).gp_mean
    monkeypatch.delattr(FrozenEncoders, "levels")
    known[100:104] = True
    model.add_support(support[0].copy(), support[1], known, "painted")
    assert not np.array_equal(model.predict(support[0].copy()).gp_mean, before)


@pytest.mark.own_encoders
def test_the_cache_changes_no_result(model, support, query):
    uncached = Segmenter(device="cpu", cache_bytes=0)
    uncached.add_support(*support)
    image = query[0].copy()
    model.predict(image)
    image[:100] = image[:100, ::-1].copy()
    np.testing.assert_array_equal(model.predict(image).probability, uncached.predict(image).probability)


def test_predict_reports_progress_and_can_be_cancelled(model):
    reports = []
    with pytest.raises(Cancelled):
        model.predict(
            cells(planes=4, size=64)[0],
            progress=reports.append,
            cancel=lambda: any(report.fraction >= 0.5 for report in reports),
        )
    assert [report.fraction for report in reports if report.stage == "Predicting"] == [0.25, 0.5]
    assert torch.is_grad_enabled()


ONES, HALF = np.ones((32, 32), int), np.tri(32, dtype=int)


@pytest.mark.parametrize(
    ("image", "labels", "options", "message"),
    [
        (HALF, ONES * 0, {}, "only background"),
        (HALF, ONES, {}, "only one class"),
        (HALF, HALF, {"known": HALF}, "only one class"),
        (HALF, HALF, {"known": ONES * 0}, "no supports"),
        (HALF, HALF[:20], {}, r"shape \(20, 32\), but their image has \(32, 32\)"),
        (HALF, HALF, {"known": HALF[:20]}, "known pixels have shape"),
        (HALF, HALF * 0.5, {}, "whole numbers"),
        (HALF, -HALF, {}, "whole numbers"),
        (HALF, np.where(HALF, np.nan, 0), {}, "whole numbers"),
        (HALF, np.arange(1024).reshape(32, 32), {"one_class": False}, "1023 classes"),
        (HALF[0], HALF[0], {}, "rows and columns"),
        (HALF * 1j, HALF, {}, "real numbers"),
        (HALF, HALF, {"axes": "ZYX"}, "do not fit"),
        (HALF, HALF, {"axes": "XX"}, "one Y, one X"),
        (np.dstack([HALF, HALF.T, HALF]), HALF, {}, "1 channel.*supports have 3"),
    ],
)
def test_bad_supports_get_a_clear_error(image, labels, options, message):
    with pytest.raises(FewShotError, match=message):
        learnt(image, labels, **options).predict(HALF)


def test_unknown_modes_and_devices_are_refused():
    with pytest.raises(FewShotError, match="use 'planes'"):
        Segmenter(mode="lines")
    with pytest.raises(FewShotError, match=r"choose from auto.*cpu"):
        Segmenter(device="cuda:99")
