import numpy as np
from qtpy.QtCore import QTimer
from skimage.measure import label, regionprops

from napari_fewshot import Segmenter


def test_paint_with_the_mouse_predict_and_fine_tune(user, stack, iou):
    image, truth = stack
    viewer, run = user.viewer, user.panel.run
    viewer.add_image(image, name="cells")
    user.settle()
    viewer.dims.set_current_step(0, 1)
    viewer.layers["cells paint"].brush_size = 3
    user.click(user.panel.paint.add)
    for value in (1, 2):
        user.pick(f"Class {value}")
        for region in regionprops(label(truth[1] == value)):
            reach = np.array([np.cos(region.orientation), np.sin(region.orientation)]) * region.axis_major_length * 0.35
            user.drag(region.centroid - reach, region.centroid, region.centroid + reach)
    user.pick("Background")
    for row in range(8, 192, 30):
        for run_ in regionprops(label(~truth[1, row - 4 : row + 5].any(0)[None])):
            if run_.area > 16:
                user.drag((row, run_.bbox[1] + 4), (row, run_.bbox[3] - 5))
    user.settle()
    paint = viewer.layers["cells paint"].data.copy()
    assert set(np.unique(paint[1])) == {0, 1, 2, 254}
    assert user.supports == [("z 1 · cells", "scribbles")]

    user.click(run.predict)
    mask, mean, variance = (viewer.layers[f"cells {name}"] for name in ("mask", "GP mean", "GP variance"))
    assert iou(mask.data[1], truth[1]) > 0.75
    assert not mask.data[[0, 2]].any()
    assert mean.data[1][truth[1] > 0].mean() > 0.7 > 0.15 > mean.data[1][truth[1] == 0].mean()
    assert 0 < variance.data[1][paint[1] > 0].mean() < variance.data[1][paint[1] == 0].mean()
    assert viewer.layers.selection.active.name == "cells paint"

    instant, seen, timer = mask.data.copy(), set(), QTimer()
    timer.timeout.connect(lambda: seen.add(user.status))
    timer.start(50)
    user.panel.settings.seconds.value = 10
    user.click(run.fine_tune)
    timer.stop()
    assert sum("s left" in text for text in seen) >= 3, "the window keeps answering while it trains"
    assert user.status.startswith("Fine-tuned for")
    assert run.curve.isVisible()
    assert all(run.curve.curves.values())
    assert not np.array_equal(mask.data, instant)
    user.click(run.predict_all)
    assert viewer.layers["cells mask"] is mask
    assert len(viewer.layers) == 6
    assert min(iou(*planes) for planes in zip(mask.data, truth, strict=True)) > 0.7
    np.testing.assert_array_equal(viewer.layers["cells paint"].data, paint)
    user.click(run.undo)
    np.testing.assert_array_equal(mask.data[1], instant[1])


def test_the_painted_sample_works_at_once_and_equals_python(user):
    image, paint = user.viewer.open_sample("napari-fewshot", "cells")
    user.settle()
    assert [user.panel.paint.brushes.item(i).text() for i in range(3)] == ["Background", "Nuclei", "Rods"]
    assert user.supports == [("z 2 · cells", "complete")]
    user.click(user.panel.run.predict_all)
    model = Segmenter()
    model.add_support(image.data, paint.data)
    np.testing.assert_array_equal(user.viewer.layers["cells mask"].data, model.predict(image.data).labels)


def test_live_follows_strokes_undo_and_the_slider(painted, stack, iou):
    painted.click(painted.panel.run.live)
    layers = painted.viewer.layers
    first = layers["cells GP mean"].data[1].copy()
    painted.pick("Class 1")
    painted.drag((10, 10), (10, 180))
    painted.settle()
    assert layers["cells GP mean"].data[1, 10].mean() > first[10].mean() + 0.2
    layers["cells paint"].undo()
    painted.settle()
    np.testing.assert_array_equal(layers["cells GP mean"].data[1], first)
    painted.viewer.dims.set_current_step(0, 2)
    painted.settle()
    assert iou(layers["cells mask"].data[2], stack[1][2]) > 0.85


def test_stepping_through_a_stack_gets_the_next_plane_ready_without_showing_it(painted, stack, iou, monkeypatch):
    painted.viewer.dims.set_current_step(0, 0)
    painted.click(painted.panel.run.live)
    painted.viewer.dims.set_current_step(0, 1)
    painted.settle()
    mask = painted.viewer.layers["cells mask"].data
    assert not mask[2].any()
    monkeypatch.delattr("napari_fewshot.features.encoders.FrozenEncoders.levels")
    painted.viewer.dims.set_current_step(0, 2)
    painted.settle()
    assert iou(mask[2], stack[1][2]) > 0.85


def test_the_window_has_a_turn_between_new_layers_and_all_are_there_when_the_job_ends(painted):
    turns, seen, at_the_end = [], [], []
    painted.viewer.layers.events.inserted.connect(
        lambda: (seen.append(len(turns)), QTimer.singleShot(0, lambda: turns.append(1)))
    )
    painted.panel.controller.predicted.connect(lambda: at_the_end.append(len(seen)))
    painted.click(painted.panel.run.predict)
    assert (seen, at_the_end) == ([0, 1, 2, 3], [4])


def test_the_threshold_needs_no_model(painted, monkeypatch):
    painted.click(painted.panel.run.predict_all)
    monkeypatch.delattr(Segmenter, "predict")
    mask = painted.viewer.layers["cells mask"].data
    before = mask.copy()
    painted.panel.run.threshold.value = 0.9
    assert 0 < np.count_nonzero(mask[1]) < np.count_nonzero(before[1])
    painted.settle()
    assert (np.count_nonzero(mask, (1, 2)) < np.count_nonzero(before, (1, 2))).all()
    painted.panel.run.threshold.value = 0.5
    painted.settle()
    np.testing.assert_array_equal(mask, before)


def test_the_panel_fits_a_small_screen(painted):
    painted.panel.controller.seconds = 1
    painted.click(painted.panel.run.fine_tune)
    size = painted.panel.content.minimumSizeHint()
    assert size.width() <= 340
    assert size.height() <= 660
