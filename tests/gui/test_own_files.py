import dask.array as da
import numpy as np
import tifffile
from skimage.measure import label

from napari_fewshot import Segmenter, meta_train
from napari_fewshot.io.project import Weights
from napari_fewshot.samples import cells


def test_live_on_the_part_in_view_of_a_slide(user, iou, tmp_path):
    pixels, truth = (part[0] for part in cells(planes=1, size=250))
    read = []

    def block(block_info=None):
        read.append(block_info[None]["chunk-location"])
        return np.tile(pixels, (4, 4))

    slide = da.map_blocks(block, chunks=((1000,) * 50,) * 2, dtype=pixels.dtype, meta=pixels[:0, :0])
    viewer, camera = user.viewer, user.viewer.scene.camera
    viewer.add_image(
        [slide, *(np.broadcast_to(pixels[0, 0], (50_000 >> level,) * 2) for level in range(1, 7))],
        name="slide",
        contrast_limits=(0, 3000),
        scale=(2, 2),
    )

    def look_at(row, column):
        camera.center, camera.zoom = (2 * row, 2 * column), 1
        user.settle()
        source = user.panel.controller.project.active.source
        at = (np.arange(span.start, span.stop) % 250 for span in source.box)
        return source.layer.name, truth[np.ix_(*at)]

    first, expected = look_at(30_000, 41_000)
    assert first == "slide (y 29696, x 40704)"
    user.pick("Class 1")
    user.drag((200, 200), (200, 230))
    paint = viewer.layers[f"{first} paint"]
    assert paint.data[200, 215] == 1
    assert tuple(paint.data_to_world((0, 0))) == (2 * 29696, 2 * 40704)
    paint.data[:] = expected
    paint.refresh()
    user.click(user.panel.run.live)
    second, expected = look_at(7_000, 9_000)
    assert iou(viewer.layers[f"{second} mask"].data, expected) > 0.85
    assert viewer.layers.selection.active.mode == "paint"
    user.click(user.panel.run.live)
    assert look_at(30_100, 41_000)[0] == first
    assert not any(second in layer.name for layer in viewer.layers)
    assert len(set(read)) < 150
    assert all(layer.data.size <= 1536**2 for layer in viewer.layers[1:])
    user.panel.keeper.save(tmp_path / "p.fewshot")
    user.settle()
    assert iou(Segmenter.load(tmp_path / "p.fewshot").predict(pixels).labels, truth) > 0.85


def test_predict_all_writes_a_slides_labels_to_a_file(user, stack, iou, tmp_path, monkeypatch, answer_dialog):
    monkeypatch.setattr("napari_fewshot.image.LARGE_PLANE", 200**2)
    monkeypatch.setattr("napari_fewshot.image._PATCH", 48)
    monkeypatch.setattr("napari_fewshot.gui.slides._LEAST", 192)
    monkeypatch.setattr("napari_fewshot.gui.slides._MOST", 192)
    pixels, truth = map(np.hstack, stack)
    user.viewer.add_image(da.from_array(pixels, 128), name="slide", contrast_limits=(0, 3000))
    user.settle()
    active = user.panel.controller.project.active
    assert active.paint.layer.data.shape == (192, 192)
    active.paint.layer.data[:] = truth[active.source.box]
    answer_dialog(tmp_path / "l.tif")
    user.click(user.panel.run.predict_all)
    assert iou(tifffile.imread(tmp_path / "l.tif"), truth) > 0.85


def test_a_file_that_napari_opens_has_its_axes_and_gives_pythons_mask(user, stack, tmp_path):
    data = np.stack([stack[0][0], stack[0][0].T])
    tifffile.imwrite(
        path := tmp_path / "é.tif", data, imagej=True, resolution=(4, 4), metadata={"axes": "CYX", "unit": "um"}
    )
    user.viewer.open(path, plugin="napari")
    layer = user.viewer.add_labels(ids := label(stack[1][0]))
    user.settle()
    user.panel.paint.labels.value = layer
    user.click(user.panel.run.predict)
    source = user.panel.controller.project.active.source
    assert (source.axes, source.pixel_size.sides["X"]) == ("CYX", 0.25)
    assert user.panel.paint.numbered.isChecked()
    model = Segmenter()
    model.add_support(path, ids, one_class=True)
    np.testing.assert_array_equal(user.viewer.layers["é mask"].data[0], model.predict(path).labels)


def test_ilastiks_scribbles(painted, stack, strokes, iou):
    painted.viewer.layers["cells paint"].data[1] = (stack[1][1] + 1) * strokes(stack[1][1])
    painted.viewer.layers["cells paint"].refresh()
    painted.settle()
    painted.click(painted.panel.file.scribbles)
    assert [kind for _, kind in painted.supports] == ["scribbles"]
    painted.click(painted.panel.run.predict)
    assert iou(painted.viewer.layers["cells mask"].data[1], (stack[1][1] + 1) * (stack[1][1] > 0)) > 0.6


def test_a_base_serves_the_paint_that_is_there_and_is_saved_with_it(painted, stack, tmp_path):
    for part, data in zip(("images", "masks"), stack, strict=True):
        (tmp_path / part).mkdir()
        tifffile.imwrite(tmp_path / part / "a.tif", data, photometric="minisblack")
    meta_train([tmp_path], tmp_path / "b.fewshot", "gp-unet", steps=1, width=0.125, patch=64)
    networks = painted.panel.controller.networks
    networks["planes"].append(tuned := Weights((1, 2), 1, 1, {}))
    painted.panel.keeper.open(tmp_path / "b.fewshot")
    assert not networks["planes"]
    painted.click(painted.panel.run.predict)
    painted.panel.keeper.save(tmp_path / "p.fewshot")
    painted.settle()
    model, variance = Segmenter.load(tmp_path / "p.fewshot"), painted.viewer.layers["cells GP variance"].data[1]
    assert model.base.design.recipe == "gp-unet"
    np.testing.assert_array_equal(variance, expected := model.predict(stack[0][1]).gp_variance)
    painted.click(painted.panel.file.drop_base)
    assert networks["planes"].pop() is tuned
    painted.click(painted.panel.run.predict)
    assert not np.array_equal(variance, expected)
