import dask.array
import numpy as np
import pytest
from qtpy.QtCore import Qt

from napari_fewshot.gui.launch import open_panel
from napari_fewshot.io import write
from napari_fewshot.labels import Mask

RESULTS = ("cells mask", "cells GP mean", "cells GP variance")


def choose_axis(user, position, axis):
    box = user.panel.image.axes[position]
    box.setCurrentIndex(box.findData(axis))
    box.activated.emit(box.currentIndex())
    user.settle()


def test_derived_layers_follow_the_image(painted):
    image = painted.viewer.layers["cells"]
    painted.click(painted.panel.run.predict)
    image.scale, image.translate, image.rotate, image.units = (3, 0.5, 0.25), (6, -5, 9), 30, ("um",) * 3
    image.affine = np.diag([1.0, 2, 2, 1])
    painted.settle()
    painted.viewer.layers.remove("cells GP mean")
    painted.click(painted.panel.supports.go_to)
    painted.click(painted.panel.run.predict)
    for name in (*RESULTS, "cells paint"):
        layer = painted.viewer.layers[name]
        np.testing.assert_allclose(layer.data_to_world((1, 20, 30)), image.data_to_world((1, 20, 30)), atol=1e-9)
        assert layer.units == image.units
        assert layer.data.any((1, 2)).tolist() == [False, True, False]
    painted.panel.run.shown.value = "GP variance"
    assert [painted.viewer.layers[name].visible for name in RESULTS] == [False, False, True]


@pytest.mark.parametrize("layout", ["rgba", "channel axis", "split channels", "lazy pyramid", "time"])
def test_layouts(user, stack, iou, layout):
    (image, truth), viewer = stack, user.viewer
    noise = np.random.default_rng(0).integers(0, 1000, image.shape, dtype=np.uint16)
    if layout == "rgba":
        viewer.add_image(np.stack([image, noise, image, noise * 0 + 255], -1), name="cells", rgb=True)
    elif layout == "channel axis":
        viewer.add_image(np.stack([noise, image], 1), name="cells")
        user.settle()
        choose_axis(user, 1, "C")
    elif layout == "split channels":
        viewer.add_image(noise, name="cells")
        user.settle()
        viewer.add_image(image, name="R&D")
        user.settle()
        user.panel.image.channel_menu.aboutToShow.emit()
        user.panel.image.channel_menu.actions()[0].trigger()
    elif layout == "lazy pyramid":
        viewer.add_image([dask.array.from_array(image[:, ::s, ::s]) for s in (1, 2)], name="cells", multiscale=True)
    else:
        viewer.add_image(image[:, None], name="cells")
    user.settle()
    paint = viewer.layers["cells paint"]
    (paint.data[1, 0] if paint.ndim == 4 else paint.data[1])[:] = truth[1]
    user.click(user.panel.run.predict_all)
    assert len(user.supports) == 1
    mask = viewer.layers["cells mask"].data
    assert mask.shape == paint.data.shape
    assert iou(mask[:, -1] if mask.ndim == 4 else mask, truth) > 0.8


def test_files_open_with_their_axes(user, tmp_path):
    write(tmp_path / "a.tif", Mask(np.zeros((2, 3, 40, 50))), "CTYX")
    user.viewer.window.remove_dock_widget(user.panel)
    user.panel = open_panel(user.viewer, [tmp_path / "a.tif"])
    assert [box.currentText() for box in user.panel.image.axes] == ["C 2", "T 3", "Y 40", "X 50"]
    choose_axis(user, 3, "Z")
    assert "one Y, one X" in user.status
    choose_axis(user, 1, "X")
    assert user.viewer.dims.displayed == (1, 2)
    assert user.status == ""


def test_existing_labels_and_several_images_are_supports(user, support, query, iou):
    viewer = user.viewer
    viewer.add_image(support[0], name="a")
    labels = viewer.add_labels((support[1] > 0).astype(np.uint16) * 300, name="mine")
    other = viewer.add_image(query[0], name="b")
    user.settle()
    user.panel.image.image.value = viewer.layers["a"]
    user.panel.paint.labels.value = labels
    user.panel.image.image.value = other
    user.click(user.panel.run.predict)
    assert iou(viewer.layers["b mask"].data, (query[1] > 0) * 300) > 0.85
    assert user.supports == [("a", "complete")]
    assert "a paint" not in viewer.layers
    user.click(user.panel.supports.go_to)
    assert {layer.name for layer in viewer.layers if layer.visible} == {"a", "mine"}


def test_the_list_of_supports(painted, stack):
    supports, run, paint = painted.panel.supports, painted.panel.run, painted.viewer.layers["cells paint"]
    paint.data[1][stack[1][1] == 2] = 0
    painted.click(supports.kind)
    assert painted.supports == [("z 1 · cells", "scribbles")]
    painted.click(run.predict)
    assert painted.status == "The supports hold only one class: paint some background or a second class too."
    supports.list.topLevelItem(0).setCheckState(0, Qt.CheckState.Unchecked)
    painted.click(run.predict)
    assert "switched off" in painted.status
    assert supports.title() == "Supports (K = 0)"
    before = paint.data.copy()
    painted.click(supports.remove)
    assert painted.supports == []
    assert not paint.data.any()
    paint.undo()
    painted.settle()
    np.testing.assert_array_equal(paint.data, before)
    assert len(painted.supports) == 1


def test_classes_keep_their_names_and_colours_in_a_new_panel(painted, monkeypatch):
    from qtpy.QtGui import QColor

    monkeypatch.setattr("qtpy.QtWidgets.QColorDialog.getColor", lambda *args: QColor("red"))
    painted.panel.paint.brushes.item(1).setText("<b>nuclei</b>")
    painted.settle()
    painted.pick("<b>nuclei</b>")
    painted.click(painted.panel.paint.colour)
    painted.click(painted.panel.paint.remove)
    assert painted.status.startswith("'<b>nuclei</b>' is painted")
    assert painted.panel.run.status.textFormat() == Qt.TextFormat.PlainText
    painted.click(painted.panel.run.predict)
    assert painted.viewer.layers["cells mask"].get_color(1).tolist() == [1, 0, 0, 1]
    painted.viewer.window.remove_dock_widget(painted.panel)
    painted.panel = open_panel(painted.viewer, [])
    assert painted.panel.paint.brushes.item(1).text() == "<b>nuclei</b>"
    assert painted.supports == [("z 1 · cells", "complete")]


def test_what_is_missing_gets_one_sentence(user, stack):
    user.viewer.open_sample("napari-fewshot", "tissue")
    user.click(user.panel.run.fine_tune)
    assert user.status == "There are no supports yet: pick a brush and paint a few objects."
    wrong = user.viewer.add_labels(stack[1][0], name="wrong")
    user.settle()
    user.panel.paint.labels.value = wrong
    user.click(user.panel.run.predict)
    assert (
        user.status == "'wrong' has shape (192, 192), but 'tissue' has (512, 512): choose labels that match the image."
    )
    user.viewer.layers.clear()
    user.click(user.panel.run.predict)
    assert user.status.startswith("Open an image first")
