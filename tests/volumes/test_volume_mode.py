from dataclasses import replace
from unittest.mock import patch

import nibabel
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_auc_score

from napari_fewshot import AlignmentWarning, Cancelled, FewShotError, Segmenter
from napari_fewshot.phantom import patient

pytestmark = pytest.mark.filterwarnings("error::napari_fewshot.AlignmentWarning")
FIRST, SECOND = patient(0), patient(1)


@pytest.fixture(scope="module")
def shared(patients, remembering_encoders):
    segmenter = Segmenter(mode="volume", device="cpu")
    segmenter.add_support(*patients[0], name="first")
    with patch("napari_fewshot.planes.features.FrozenEncoders", remembering_encoders):
        segmenter.fit()
    return segmenter


@pytest.fixture
def model(shared):
    """One segmenter for all tests, which keeps its cached features."""
    yield shared
    shared.align = True
    shared.discard_fine_tuning()
    for name in set(shared.supports) - {"first"}:
        shared.remove_support(name)


@pytest.fixture(scope="module")
def result(shared, patients):
    return shared.predict(patients[1][0])


def test_one_patient_segments_another(result, dice):
    truth = SECOND[1]
    assert dice(result.labels, truth) > 0.85
    assert not ((result.labels == 2) & (truth == 3) | (result.labels == 3) & (truth == 2)).any()
    assert result.gp_mean[0][truth == 1].mean() > 0.6 > 0.1 > result.gp_mean[0][truth == 0].mean()
    assert 0 < result.gp_variance.max() <= 1
    liver = (truth == 1).sum() * np.prod(SECOND[0].geometry.spacing) / 1000
    assert result.millilitres[1] == pytest.approx(liver, rel=0.15)
    (alignment,) = result.alignments
    assert (alignment.support, alignment.weight) == ("first", 1)
    assert np.corrcoef(alignment.image.ravel(), SECOND[0].data.ravel())[0, 1] > 0.75


def test_risk_objects_and_scores_of_a_volume(result, patients):
    wrong = result.labels != SECOND[1]
    assert roc_auc_score(wrong.ravel(), result.error_risk.ravel()) > 0.95
    index, rows, columns = result.suggestion.region
    assert wrong[index, rows, columns].mean() > 5 * wrong.mean()
    table = result.objects().table
    assert table["class"] == [1, 2, 3]
    assert table["volume_mm3"][0] == pytest.approx(result.millilitres[1] * 1000, rel=0.02)
    liver = result.compare(patients[1][1])[1]
    assert (liver.dice > 0.85, 0 < liver.hd95 < 12, liver.unit) == (True, True, "mm")


def test_two_patients_score_each_other(model, result, patients):
    assert model.estimate().before == {}
    model.add_support(*patients[1])
    estimate = model.estimate()
    assert (estimate.metric, estimate.warnings) == ("Dice", [])
    assert estimate.before == pytest.approx({key: own.dice for key, own in result.compare(SECOND[1]).items()}, abs=0.05)


def test_any_axis_order_gives_the_same_mask_on_its_own_grid(model, result, patients, tmp_path, dice):
    turned = nibabel.load(patients[1][0]).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nibabel.save(turned, tmp_path / "turned.nii")
    model.predict(tmp_path / "turned.nii").save(tmp_path / "a.nii.gz")
    result.save(tmp_path / "b.nii.gz")
    saved = [nibabel.load(tmp_path / name) for name in ("a.nii.gz", "b.nii.gz")]
    np.testing.assert_allclose(saved[0].affine, turned.affine, atol=1e-3)
    assert dice(*(np.asarray(nibabel.as_closest_canonical(own).dataobj) for own in saved)) > 0.98


def test_labels_on_another_grid_keep_their_place_and_ids(patients, tmp_path, dice):
    labels, ids = nibabel.load(patients[0][1]).slicer[10:-8, 12:-5, 1:], np.array([0, 300, 7, 40], np.int16)
    other = nibabel.Nifti1Image(ids[np.asarray(labels.dataobj)], labels.affine)
    nibabel.save(other.as_reoriented([[1, -1], [0, -1], [2, 1]]), tmp_path / "labels.nii")
    model = Segmenter(mode="volume")
    model.add_support(patients[0][0], tmp_path / "labels.nii")
    assert dice(model.predict(patients[1][0]).labels, ids[SECOND[1]]) > 0.85


def test_alignment_finds_a_patient_who_is_far_from_the_middle(model, dice):
    data, truth = (np.pad(own, ((0, 6), (40, 0), (0, 50))) for own in (SECOND[0].data, SECOND[1]))
    spacing = SECOND[0].geometry.spacing
    assert dice(model.predict(data, spacing=spacing).labels, truth) > 0.8
    model.align = False
    with pytest.warns(AlignmentWarning, match="probably failed"):
        assert dice(model.predict(data, spacing=spacing).labels, truth) < 0.5


def test_other_anatomy_has_no_say(model, result, dice):
    blobs = gaussian_filter(np.random.default_rng(0).random(FIRST[1].shape), (0.5, 2, 2))
    model.add_support(replace(FIRST[0], data=blobs), FIRST[1], name="blobs")
    both = model.predict(SECOND[0])
    assert {own.support: round(own.weight, 2) for own in both.alignments} == {"first": 1, "blobs": 0}
    assert dice(both.labels, result.labels) > 0.95


def test_a_few_slices_complete_a_volume_and_then_serve_as_a_support(dice):
    image, truth = FIRST
    paint = truth * (np.arange(len(truth)) % 3 == 0)[:, None, None]
    model = Segmenter(mode="volume")
    model.add_support(image, paint)
    labels = model.predict(image).labels
    painted = paint.any((1, 2))
    np.testing.assert_array_equal(labels[painted], truth[painted])
    assert dice(labels[~painted], truth[~painted]) > 0.85
    assert dice(model.predict(SECOND[0]).labels, SECOND[1]) > 0.8


def test_a_stack_of_channels_is_completed_along_any_axis(dice):
    image, truth = FIRST[0].data.transpose(1, 0, 2), FIRST[1].transpose(1, 0, 2)
    channels, known = np.stack([image, -image], -1), np.zeros(truth.shape, bool)
    known[::6] = True
    model, options = Segmenter(mode="volume"), {"axes": "ZYXC", "spacing": FIRST[0].geometry.spacing[[1, 0, 2]]}
    model.add_support(channels, truth, known, **options)
    assert dice(model.predict(channels, **options).labels[~known], truth[~known]) > 0.85


def test_a_stroke_on_the_query_corrects_it_and_leaves_the_rest(model, result, dice):
    known = np.zeros(SECOND[1].shape, bool)
    middle = np.argwhere(SECOND[1] == 1).mean(0).astype(int)
    known[middle[0], middle[1], middle[2] - 3 : middle[2] + 3] = True
    model.add_support(SECOND[0], np.zeros_like(SECOND[1]), known)
    labels = model.predict(SECOND[0]).labels
    assert result.labels[known].all()
    assert not labels[known].any()
    assert dice(labels, result.labels * (result.labels > 1)) > 0.95


def test_fine_tuning_changes_the_result_and_cancelling_does_not(model, result, patients, dice, tmp_path):
    seen = []
    with pytest.raises(Cancelled):
        model.fine_tune(progress=seen.append, cancel=lambda: len(seen) > 2)
    assert not model.is_fine_tuned
    assert model.fine_tune(steps=24).steps == 24
    tuned = model.predict(patients[1][0])
    assert not np.array_equal(tuned.probability, result.probability)
    assert dice(tuned.labels, SECOND[1]) > 0.85
    model.save(tmp_path / "a.fewshot")
    loaded = Segmenter.load(tmp_path / "a.fewshot", device="cpu")
    np.testing.assert_array_equal(loaded.predict(patients[1][0]).probability, tuned.probability)


@pytest.mark.parametrize("shape", [(2, 5, 5), (3, 90, 6)])
def test_tiny_and_blank_volumes_get_finite_answers(model, shape):
    with pytest.warns(AlignmentWarning):
        assert np.isfinite(model.predict(np.zeros(shape)).probability).all()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((9, 9), {}, "needs one stack"),
        ((2, 3, 9, 9), {}, "needs one stack"),
        ((2, 3, 9, 9), {"axes": "CZYX"}, "2 channel"),
        ((3, 9, 9), {"spacing": (1, 0, 1)}, "three positive numbers"),
    ],
)
def test_bad_queries_are_named(model, shape, options, message):
    with pytest.raises(FewShotError, match=message):
        model.predict(np.random.default_rng(0).random(shape), **options)


def test_a_prostate_is_found_across_institutions(real_data, dice):
    folder, model = real_data / "mr/promise12", Segmenter(mode="volume")
    model.add_support(folder / "images/UCL_case26.nii.gz", folder / "labels/UCL_case26.nii.gz")
    truth = np.asarray(nibabel.load(folder / "labels/BIDMC_case04.nii.gz").dataobj).T
    assert dice(model.predict(folder / "images/BIDMC_case04.nii.gz").labels, truth) > 0.7


@pytest.mark.parametrize(("classes", "passes"), [((1, 2, 3), 1), ((2,), 2)])
def test_the_transformer_sees_a_scan_once_if_the_structures_fill_it(classes, passes, dice):
    (image, labels), (query, truth) = ((scan, own * np.isin(own, classes)) for scan, own in (FIRST, SECOND))
    model, stages = Segmenter(mode="volume", device="cpu"), set()
    model.add_support(image, labels)
    model.fit()
    result = model.predict(query, progress=lambda own: stages.add(own.stage))
    assert len(stages & {"Finding the structures", "Describing the scan"}) == passes
    assert dice(result.labels, truth) > 0.75


def test_a_gland_of_quite_another_size_is_found_on_a_second_try(real_data):
    folder, model = real_data / "mr/prostate_zones", Segmenter(mode="volume")
    model.add_support(folder / "images/RUNMC_case17.nii.gz", folder / "labels/RUNMC_case17.nii.gz")
    with pytest.warns(AlignmentWarning):
        result = model.predict(folder / "images/RUNMC_case23.nii.gz")
    assert result.compare(folder / "labels/RUNMC_case23.nii.gz")[2].dice > 0.4
