import shutil
import subprocess
import sys

import numpy as np
import SimpleITK as sitk

from napari_fewshot import Segmenter
from napari_fewshot.gui.launch import open_panel
from napari_fewshot.io import project, read_image
from napari_fewshot.labels import Mask
from napari_fewshot.phantom import patient


def new_panel(user, files=()):
    user.viewer.window.remove_dock_widget(user.panel)
    user.viewer.layers.clear()
    user.panel = open_panel(user.viewer, files)
    user.settle()


def test_a_project_opens_with_or_without_its_image(painted, stack, tmp_path, answer_dialog):
    viewer, path = painted.viewer, tmp_path / "a.fewshot"
    paint = viewer.layers["cells paint"].data
    paint[0, ::20] = np.where(stack[1][0], stack[1][0], 254)[::20]
    paint[2, :9, :9] = 1
    painted.panel.controller.project.refresh()
    painted.panel.controller.project.active.paint.planes[2,].enabled = False
    painted.panel.paint.brushes.item(1).setText("Nuclei")
    painted.panel.controller.seconds, painted.panel.run.threshold.value = 0.3, 0.6
    painted.click(painted.panel.run.fine_tune)
    assert "before → after" in painted.panel.check.score.text()
    expected = viewer.layers["cells mask"].data[1].copy()
    answer_dialog(path)
    painted.click(painted.panel.file.save)
    assert "may be of patients" in painted.status
    np.testing.assert_array_equal(Segmenter.load(path).predict(stack[0][1]).labels, expected)

    new_panel(painted, [path])
    np.testing.assert_array_equal(viewer.layers["cells"].data, stack[0])
    assert [kind for _, kind in painted.supports] == ["scribbles", "complete", "complete"]
    assert (painted.panel.supports.title(), painted.panel.paint.brushes.item(1).text()) == (
        "Supports (K = 2)",
        "Nuclei",
    )
    viewer.dims.set_current_step(0, 1)
    painted.click(painted.panel.run.predict)
    np.testing.assert_array_equal(viewer.layers["cells mask"].data[1], expected)

    old = viewer.layers["cells paint"]
    old.data[0, 1] = 2
    painted.panel.keeper.open(path)
    assert (old.data[0, 1] == 2).all()
    assert (old in viewer.layers, len(painted.panel.controller.project.images())) == (True, 1)
    np.testing.assert_array_equal(painted.panel.paint.labels.value.data, paint)


def test_volumes_come_back_with_their_geometry_and_no_dicom_identifier(user, tmp_path):
    (series := tmp_path / "DOE_JANE").mkdir()
    (scan, labels), writer = patient(0), sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for number, plane in enumerate(scan.data):
        picture = sitk.GetImageFromArray(plane)
        fields = {
            "0010|0010": "DOE^JANE",
            "0020|000e": "1.2.3.777",
            "0008|0060": "MR",
            "0020|0032": f"0\\0\\{8 * number}",
        }
        for key, text in (fields | {"0020|0037": "1\\0\\0\\0\\1\\0"}).items():
            picture.SetMetaData(key, text)
        writer.SetFileName(str(series / f"{number}.dcm"))
        writer.Execute(picture)
    new_panel(user, [series])
    paint = user.viewer.layers["DOE_JANE paint"].data
    paint[::3] = labels[::3]
    user.panel.keeper.save(tmp_path / "a.fewshot")
    user.settle()
    assert not any(word in (tmp_path / "a.fewshot").read_bytes() for word in (b"JANE", b"1.2.3.777"))
    new_panel(user, [tmp_path / "a.fewshot"])
    assert user.supports == [("scan 1", "some slices")]
    np.testing.assert_array_equal(user.viewer.layers["scan 1 paint"].data, paint)
    assert user.panel.controller.project.active.source.placement.shown.matches(read_image(series).geometry)

    # Python can know any voxels, in any axis order.
    grid, model = scan.geometry.upright(0), Segmenter("volume")
    known = scan.geometry.turn(labels == 1, grid) | (np.indices(grid.shape).sum(0) == 5)
    image = type(scan)(scan.geometry.turn(scan.data, grid), "ZYX", geometry=grid)
    model.add_support(image, Mask(scan.geometry.turn(labels, grid)), known)
    model.save(tmp_path / "b.fewshot")
    new_panel(user, [tmp_path / "b.fewshot"])
    (back,), (given,) = user.panel.controller.request().supports[0].examples(), model.document.examples
    np.testing.assert_array_equal(back.geometry.turn(back.labels, grid), given.labels)


def test_paint_is_offered_back_only_after_a_crash(painted, stack, tmp_path):
    root = tmp_path / "autosave"
    painted.qtbot.waitUntil(lambda: any(root.glob("*/paint.fewshot")), timeout=20_000)
    (file,) = root.glob("*/paint.fewshot")
    assert file.parent.stat().st_mode & 0o077 == 0 or sys.platform == "win32"
    assert type(painted.panel.keeper._autosave).left_behind() is None, "it belongs to a panel that is open"
    shutil.copytree(file.parent, root / "crashed")
    crash = "import os, sys; from qtpy.QtCore import QLockFile; (a := QLockFile(sys.argv[1])).lock(); os._exit(9)"
    assert subprocess.run([sys.executable, "-c", crash, root / "crashed.lock"], check=False).returncode == 9
    new_panel(painted)
    assert not file.exists()
    assert painted.panel.recovery.isVisible()
    painted.viewer.add_image(stack[0], name="again")
    painted.settle()
    painted.click(painted.panel.recovery.restore)
    assert painted.supports == [("z 1 · again", "complete")]
    np.testing.assert_array_equal(painted.panel.paint.labels.value.data[1], stack[1][1])
    (file,) = root.glob("*/paint.fewshot")
    assert (file.parent.name != "crashed", len(project.read(file).examples)) == (True, 1)
    assert not painted.panel.recovery.isVisible()


def test_a_stack_in_micrometres_is_written_in_millimetres(user, tmp_path):
    layer = user.viewer.add_labels(np.ones((2, 3, 4), np.uint8), scale=(2, 0.5, 0.5), units=("um",) * 3)
    layer.save(str(tmp_path / "a.nrrd"), plugin="napari-fewshot")
    np.testing.assert_allclose(sitk.ReadImage(tmp_path / "a.nrrd").GetSpacing(), (0.0005, 0.0005, 0.002))
