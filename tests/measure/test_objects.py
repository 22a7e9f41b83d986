import csv

import numpy as np
import pytest
import tifffile

from napari_fewshot import FewShotError
from napari_fewshot.examples import examples_in
from napari_fewshot.image import Image
from napari_fewshot.io import read_image
from napari_fewshot.io.manifest import Options
from napari_fewshot.labels import ClassStyle, Mask
from napari_fewshot.measure.agreement import compare, object_f1
from napari_fewshot.measure.objects import objects_in
from napari_fewshot.measure.splitting import Rules
from napari_fewshot.phantom import patient
from napari_fewshot.pixel_size import PixelSize


def balls(shape, centres, radius, spacing=1):
    """An id per ball. Where they overlap, the nearest centre wins."""
    places = np.moveaxis(np.indices(shape), 0, -1)
    distances = np.stack([np.linalg.norm((places - centre) * spacing, axis=-1) for centre in centres])
    return np.where(distances.min(0) < radius, distances.argmin(0) + 1, 0)


def measured(labels, image=None, examples=(), styles=None, **options):
    image = image or Image(np.zeros(labels.shape), "ZYX"[-labels.ndim :])
    return objects_in(
        labels.astype(np.int32), image, Rules(examples), styles or {}, Options.of(mode="planes", **options)
    )


PAIRS = balls(
    (120, 120), [(row, column + step) for row in (20, 60, 100) for column in (20, 80) for step in (0, 18)], 12
)


def test_touching_objects_are_split_and_specks_dropped():
    mask = PAIRS > 0
    mask[0, :2] = True
    found = measured(mask)
    assert (len(found), found.dropped, object_f1(found.ids, PAIRS)) == (12, 1, 1)
    assert np.unique(found.ids).tolist() == list(range(13))
    assert (len(measured(mask, split=False)), len(measured(mask, min_size=0))) == (6, 13)
    assert measured(mask, min_size=1000).describe({}) == "No objects (13 specks dropped)."


def test_the_supports_say_whether_a_dumbbell_is_one_object():
    def count(ids):
        image = Image(np.zeros(PAIRS.shape), "YX")
        return len(
            measured(PAIRS > 0, examples=examples_in("a", "planes", image, Mask(PAIRS > 0), None, ids and Mask(ids[0])))
        )

    assert (count([PAIRS]), count([(PAIRS + 1) // 2]), count(None)) == (12, 6, 6)


def test_stacks_are_measured_in_3d_and_in_physical_units():
    ids = balls((14, 40, 60), [(4, 20, 20), (9, 20, 20), (6, 20, 45)], 9, np.array([3, 1, 1]))
    data = np.stack([(ids > 0) * 7, ids * 10], 1)
    image = Image(data, "ZCYX", pixel_size=PixelSize({"Z": 1.5, "Y": 0.5, "X": 0.5}, "um"))
    found = measured(ids > 0, image)
    assert object_f1(found.ids, ids) == 1
    lone = {name: column[found.ids[6, 20, 45] - 1] for name, column in found.table.items()}
    assert lone["volume_um3"] == np.count_nonzero(ids == 3) * 0.375
    assert [lone[f"centroid_{axis}_um"] for axis in "zyx"] == [9, 10, 22.5]
    assert (lone["mean_intensity_1"], lone["mean_intensity_2"]) == (7, 30)
    assert {"z", "area_um2"} <= measured(ids > 0, image, by_plane=True).table.keys()
    assert set(measured(ids > 0, Image(data, "TCYX")).table["t"]) == set(np.flatnonzero(ids.any((1, 2))))


def test_a_scan_gives_one_table_in_any_axis_order():
    image, labels = patient(0)
    grid = image.geometry.upright(0)
    turned = Image(image.geometry.turn(image.data, grid), "ZYX", geometry=grid)
    first, second = measured(labels, image).table, measured(image.geometry.turn(labels, grid), turned).table
    assert first["class"] == second["class"] == [1, 2, 3]
    for name in ("volume_mm3", "centroid_l_mm", "centroid_s_mm", "mean_intensity_1"):
        assert first[name] == pytest.approx(second[name])


@pytest.mark.parametrize("name", ["=SUM(A1)", "+1", "-GFP", "@x", "\t=1+1"])
def test_class_names_stay_text(tmp_path, name):
    styles = {1: ClassStyle(name, "#000000"), 2: ClassStyle('Zellkern, "groß"', "#000000")}
    measured((PAIRS > 0) * (1 + (PAIRS > 4)), styles=styles).save(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["class_name"] for row in csv.DictReader(file)} == {f"'{name}", 'Zellkern, "groß"'}


def test_an_empty_mask_gives_a_table_with_only_a_header(tmp_path):
    measured(PAIRS * 0).save(tmp_path / "t.csv")
    assert len((tmp_path / "t.csv").read_text(encoding="utf-8-sig").splitlines()) == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "ZYX", "unit": "micron", "spacing": 3}},
            (3, 0.5, 0.25),
        ),
        (
            {
                "ome": True,
                "metadata": {
                    "axes": "ZYX",
                    "PhysicalSizeZ": 3000,
                    "PhysicalSizeZUnit": "nm",
                    "PhysicalSizeY": 0.5,
                    "PhysicalSizeX": 0.25,
                },
            },
            (3, 0.5, 0.25),
        ),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
    ],
)
def test_the_pixel_size_comes_from_the_file(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 8, 8), np.uint8), **options)
    sides, unit = read_image(tmp_path / "a.tif").calibration.along("ZYX")
    assert (sides, unit) == (pytest.approx(expected or (1, 1, 1)), "um" if expected else "px")


def test_a_reference_of_object_ids_is_one_class_and_one_of_classes_is_not():
    image, classes = Image(PAIRS, "YX"), (PAIRS > 0) * (1 + PAIRS % 4)
    assert compare(PAIRS > 0, PAIRS, image, by_plane=True)[1].iou == 1
    assert compare(classes == 1, classes, image, by_plane=True)[1].iou == 1


def test_agreement_with_a_reference():
    ours, theirs = np.zeros((2, 3, 50, 50), np.uint8)
    ours[:, 10:30, 10:30], theirs[1, 10:30, 15:35] = 1, 255
    image = Image(ours, "ZYX", pixel_size=PixelSize({"Y": 1, "X": 0.5}, "um"))
    (own,) = compare(ours, theirs, image, by_plane=True).values()
    assert (own.iou, own.dice, own.hd95, own.unit) == (0.6, 0.75, 2.5, "um")
    assert compare(ours, theirs, image, by_plane=False)[1].dice == 0.375
    ours[1, :5], theirs = 2, theirs // 255
    missing = compare(ours, theirs, image, by_plane=True)[2]
    assert (missing.iou, missing.hd95) == (0, np.inf)
    with pytest.raises(FewShotError, match="empty"):
        compare(ours, theirs * 0, image, by_plane=True)
