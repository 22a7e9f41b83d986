import csv

import numpy as np
import tifffile

from napari_fewshot import Segmenter
from napari_fewshot.samples import cells


def test_risk_suggestion_and_accept(painted, stack):
    layers, run, check = painted.viewer.layers, painted.panel.run, painted.panel.check
    painted.click(run.accept)
    assert "click Predict first" in painted.status
    painted.click(check.suggest)
    plane = painted.viewer.dims.current_step[0]
    model = Segmenter()
    model.add_support(stack[0][1], stack[1][1])
    best = model.suggest(stack[0])
    assert (plane,) == best.index != (1,)
    corners = layers["cells suggestion"].data[0]
    assert corners.min(0).tolist() == [plane, best.region[1].start - 0.5, best.region[2].start - 0.5]
    run.threshold.value = model.threshold = 0.7
    painted.settle()
    np.testing.assert_array_equal(layers["cells error risk"].data, model.predict(stack[0]).error_risk)

    mask, paint = layers["cells mask"], layers["cells paint"]
    mask.paint((plane, 5, 5), 2)
    paint.data[plane, 100, :4] = 1
    expected = np.where(paint.data[plane], paint.data[plane], mask.data[plane])
    painted.click(run.accept)
    np.testing.assert_array_equal(paint.data[plane], expected)
    assert [kind for _, kind in painted.supports] == ["complete"] * 2
    assert "cells suggestion" not in layers
    paint.undo()
    assert np.count_nonzero(paint.data[plane]) == 4


def test_a_half_painted_plane_is_pointed_out_unasked(painted, stack):
    paint = painted.viewer.layers["cells paint"]
    paint.data[0], paint.data[2, :70] = stack[1][0], stack[1][2, :70]
    painted.click(painted.panel.run.predict)
    assert painted.status.startswith("'cells (plane 2)' has unpainted objects")
    assert [kind for _, kind in painted.supports] == ["complete", "complete", "⚠ complete"]
    assert painted.panel.check.score.text().startswith("IoU: Class 1 0.")
    paint.data[2] = stack[1][2]
    paint.refresh()
    painted.settle()
    assert painted.panel.check.score.text().endswith("changed since.")
    assert "⚠" not in painted.supports[2][1]


def test_objects_table_and_reference(painted, stack, tmp_path, answer_dialog):
    viewer, measure = painted.viewer, painted.panel.measure
    viewer.layers["cells"].scale, viewer.layers["cells"].units = (2, 0.5, 0.5), ("um",) * 3
    painted.panel.paint.brushes.item(1).setText("=1+1")
    painted.click(painted.panel.run.predict_all)
    painted.click(measure.measure)
    ids = viewer.layers["cells objects"].data
    assert measure.table.model().rowCount() == ids.max() > 5
    answer_dialog(tmp_path / "t.csv")
    painted.click(measure.save)
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    assert (first["class_name"], float(first["volume_um3"])) == ("'=1+1", np.count_nonzero(ids == 1) * 0.5)
    viewer.layers["cells objects"].paint((1, 5, 5), 99)
    painted.click(measure.measure)
    assert viewer.layers["cells objects (edited)"].data[1, 5, 5] == 99
    truth = viewer.add_labels(stack[1], name="truth")
    painted.settle()
    measure.reference.value = truth
    painted.click(measure.compare)
    assert measure.scores.text().startswith("=1+1: IoU 0.9")
    assert measure.scores.text().endswith(" um")


def test_a_layer_of_object_ids_is_one_class(user, support):
    from skimage.measure import label

    user.viewer.add_image(support[0], name="a")
    ids = user.viewer.add_labels(np.where(support[1], label(support[1]) + 240, 0))
    user.settle()
    user.panel.paint.labels.value = ids
    user.click(user.panel.run.predict)
    assert user.panel.paint.numbered.isChecked()
    assert (user.supports, list(user.panel.controller.project.classes)) == ([("a", "complete")], [1])
    assert user.viewer.layers["a mask"].data[ids.data == 254].mean() > 0.8
    user.pick("Background")
    assert "uses 254 as an id" in user.status


def test_a_folder_is_run_reviewed_corrected_and_resumed(painted, tmp_path):
    section, layers = painted.panel.folder, painted.viewer.layers
    (folder := tmp_path / "in").mkdir()
    for seed, name in enumerate("ab"):
        image = cells(planes=1, size=96, seed=seed)[0][0]
        tifffile.imwrite(folder / f"{name}.tif", image + np.random.default_rng(0).normal(0, 700 * seed, image.shape))

    def listed():
        rows = map(section.list.topLevelItem, range(section.list.topLevelItemCount()))
        return [(row.text(0), row.text(2)) for row in rows]

    section.images.value = folder
    painted.click(section.run)
    assert listed() == [("b", "predicted"), ("a", "predicted")]
    painted.click(section.open)
    corrected = layers["b result"]
    corrected.paint((5, 5), 2)
    painted.click(section.approve)
    assert listed() == [("a", "predicted"), ("b", "accepted")]
    assert ("a" in layers, "b" in layers) == (True, False)
    painted.click(painted.panel.run.accept)
    assert painted.supports[-1] == ("a", "complete")
    painted.click(section.run)
    np.testing.assert_array_equal(tifffile.imread(folder / "results/b_labels.tif"), corrected.data)
    tifffile.imwrite(folder / "c.tif", cells(planes=2, size=96, seed=4)[0])
    painted.click(painted.panel.check.suggest)
    assert layers["c suggestion"].visible
    layers["c result"].paint((0, 5, 5), 2)
    painted.panel.close()
    assert tifffile.imread(folder / "results/c_labels.tif")[0, 5, 5] == 2
