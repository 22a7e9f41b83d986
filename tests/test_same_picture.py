"""The same picture gives the same mask, however it and its supports are stored."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from skimage.measure import label
from skimage.transform import rescale, resize

from napari_fewshot import FewShotError, MaskWarning, Segmenter
from napari_fewshot.image import Image
from napari_fewshot.masks import numbers_objects
from napari_fewshot.samples import cells


def learnt(image, labels, **options):
    segmenter = Segmenter(device="cpu")
    segmenter.add_support(image, labels, **options)
    return segmenter


@pytest.fixture(scope="module")
def plain(support):
    return learnt(support[0], support[1] > 0)


@pytest.mark.parametrize("seed", range(12))
def test_any_shape_type_and_order_of_axes(plain, query, tmp_path, seed):
    random = np.random.default_rng(seed)
    rows, columns = random.choice([1, 2, 7, 15, 16, 33, 70], 2)
    planes = (query[0][:, : 2 * columns][:rows] // 32).reshape(rows, 2, columns).swapaxes(0, 1)
    expected = np.stack([plain.predict(plane, axes="YX").labels for plane in planes])
    dtype = np.dtype(random.choice(["u1", "i1", ">u2", "i2", "u4", ">i8", "f2", ">f4", "f8"]))
    stored = np.stack([planes.astype(int) - 20 * (dtype.kind != "u")] * random.choice([1, 3]))[None].astype(dtype)
    order = random.permutation(5)
    axes = "".join("TCZYX"[axis] for axis in order)
    result = plain.predict(stored.transpose(order), axes=axes)
    result.save(tmp_path / "labels.tif")
    for labels in (result.labels, tifffile.imread(tmp_path / "labels.tif")):
        np.testing.assert_array_equal(np.einsum(f"{axes.replace('C', '')}->TZYX", labels)[0], expected)


def test_grey_in_colour_and_faulty_pixels(plain, support, query, iou):
    grey = (query[0] // 16).astype(np.uint8)
    expected, faulty = plain.predict(grey).labels, grey.astype(np.float32)
    np.testing.assert_array_equal(plain.predict(np.dstack([grey] * 3 + [np.full_like(grey, 255)])).labels, expected)
    np.testing.assert_array_equal(learnt(np.dstack([support[0]] * 3), support[1] > 0).predict(grey).labels, expected)
    faulty[3::40, 5::40], faulty[20::40, 20::40], faulty[9::70, 30::70] = 1e6, np.nan, -np.inf
    found = plain.predict(faulty).labels
    assert iou(found, expected) > 0.995
    assert label(found).max() == label(expected).max()


@pytest.mark.parametrize("zoom", [0.5, 2.5])
def test_another_pixel_size_is_rescaled(support, query, iou, zoom):
    model, image = learnt(*support, spacing=(1e-3, 1e-3)), rescale(query[0].astype(float), zoom, order=3)
    truth = resize(query[1], image.shape, order=0)
    scaled, unaware = (model.predict(image, spacing=size).labels for size in ((1e-3 / zoom,) * 2, None))
    assert iou(scaled, truth) > max(0.8, iou(unaware, truth) + 0.02)
    with pytest.raises(FewShotError, match="check their calibration"):
        model.predict(image, spacing=(1, 1))


def test_channels_are_known_by_name(support, query, tmp_path):
    first, second = (
        Image(np.stack([own, own.T]), "CYX", channel_names=("DAPI", "GFP")) for own in (support[0], query[0])
    )
    learnt(first, support[1]).save(tmp_path / "p.fewshot")
    model = Segmenter.load(tmp_path / "p.fewshot")
    swapped = replace(second, data=second.data[::-1], channel_names=("gfp", "dapi"))
    np.testing.assert_array_equal(model.predict(swapped).labels, model.predict(second).labels)
    with pytest.raises(FewShotError, match=r"\(DAPI, mCherry\), but the supports have 2 channel\(s\) \(DAPI, GFP\)"):
        model.predict(replace(second, channel_names=("DAPI", "mCherry")))
    assert not model.predict(np.zeros((40, 40))).labels.any()


def test_a_stack_that_fades_stays_segmented(plain, query, iou):
    noise = np.random.default_rng(0).normal(100, 3, (3, *query[0].shape))
    for plane in plain.predict(query[0] * np.array([1, 0.3, 0.06])[:, None, None] + noise).labels:
        assert iou(plane, query[1] > 0) > 0.85


def test_masks_as_people_have_them(plain, support, query, strokes):
    inside, expected = support[1] > 0, plain.predict(query[0]).labels > 0
    white = inside * np.uint8(255)
    stray = white.copy()
    stray[::60, ::60] = np.where(inside[::60, ::60], 254, np.arange(25).reshape(5, 5) + 1)
    for mask in (white, stray, inside * 1.0, inside[..., None] * np.array([0, 200, 90], np.uint8)):
        result = learnt(support[0], mask).predict(query[0])
        assert len(result.classes) == 1
        np.testing.assert_array_equal(result.labels > 0, expected)
    with pytest.warns(MaskWarning, match="id for each object"):
        np.testing.assert_array_equal(learnt(support[0], label(inside)).predict(query[0]).labels, expected)
    known = strokes(support[1])
    ilastik = learnt(support[0], (inside + 1) * known, scribbles=True).predict(query[0]).labels
    np.testing.assert_array_equal(ilastik, learnt(support[0], inside * 2, known=known).predict(query[0]).labels)


def test_masks_of_1_and_of_255_are_one_class_and_a_small_class_is_no_stray(support, query):
    other, labels = (part[0] for part in cells(planes=1, size=96, seed=2))
    model = learnt(support[0], support[1] > 0)
    model.add_support(other, (labels > 0) * 255)
    assert model.predict(query[0]).classes == (1,)
    mask = (support[1] > 0) * 255
    mask[:4, :4] = 9
    assert learnt(support[0], mask).predict(query[0]).classes == (9, 255)


def test_the_structures_of_an_atlas_stay_classes():
    atlas, balls = np.zeros((200, 200), int), np.zeros((20, 60, 60), int)
    atlas[20:80, 20:80] = np.arange(1, 17).reshape(4, 4).repeat(15, 0).repeat(15, 1)
    balls[5:9, 5::7, 5:9] = np.arange(1, 9)[:, None]
    assert not numbers_objects(Image(atlas, "YX"), "planes")
    assert not numbers_objects(Image(balls, "ZYX"), "volume")
    assert numbers_objects(Image(balls, "ZYX"), "planes")
