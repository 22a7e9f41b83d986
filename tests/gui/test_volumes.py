import nibabel
import numpy as np
from scipy.spatial.transform import Rotation

from napari_fewshot.phantom import patient

PLUGIN = "napari-fewshot"


def visible(user):
    return {layer.name for layer in user.viewer.layers if layer.visible}


def test_the_phantom_pair(user, dice):
    layers, run, mode = user.viewer.layers, user.panel.run, user.panel.image.mode
    user.viewer.open_sample(PLUGIN, "phantoms")
    user.settle()
    assert mode.mode.currentText() == "Volume"
    assert user.supports == [("patient 1", "complete")]
    assert visible(user) == {"patient 2", "patient 2 paint"}
    user.click(run.predict)
    assert dice(layers["patient 2 mask"].data, patient(1)[1]) > 0.85
    assert user.status.startswith("Alignment quality 0.")
    assert run.sizes.toPlainText().startswith("Liver: ")
    assert run.sizes.toPlainText().count(" mL") == 3
    user.click(mode.overlay)
    assert visible(user) == {f"patient 2{kind}" for kind in ("", " paint", " mask", " aligned support")}

    aligned = layers["patient 2 aligned support"].data.copy()
    user.click(mode.align)
    user.panel.controller.seconds = 2
    user.click(run.fine_tune)
    assert user.status.startswith("Fine-tuned for")
    assert abs(layers["patient 2 aligned support"].data - aligned).mean() > 0.03
    size = user.panel.content.minimumSizeHint()
    assert (size.width() <= 340, size.height() <= 740) == (True, True)
    user.click(user.panel.supports.go_to)
    assert visible(user) == {"patient 1", "patient 1 contours"}


def test_an_oblique_scan_is_painted_completed_corrected_and_saved(user, patients, tmp_path, dice):
    tilt = np.eye(4)
    tilt[:3, :3] = Rotation.from_euler("x", 20, degrees=True).as_matrix()
    stored = [nibabel.load(path).as_reoriented([[2, -1], [1, -1], [0, 1]]) for path in patients[0]]
    nibabel.save(nibabel.Nifti1Image(np.asarray(stored[0].dataobj), tilt @ stored[0].affine), tmp_path / "scan.nii")
    (image,), (scan, truth) = user.viewer.open(tmp_path / "scan.nii", plugin=PLUGIN), patient(0)
    user.settle()
    np.testing.assert_array_equal(image.data, scan.data)
    letters = [user.viewer.canvas.overlays[f"fewshot_{edge}"].text for edge in ("top_center", "top_left")]
    assert letters == ["▲ A", "◀ R"]
    paint = user.viewer.layers["scan paint"]
    paint.data[::3] = truth[::3]
    paint.refresh()
    user.settle()
    assert user.supports == [("scan", "some slices")]
    user.click(user.panel.run.predict)
    mask = user.viewer.layers["scan mask"]
    assert dice(mask.data, truth) > 0.85

    user.viewer.layers.selection.active, mask.mode, mask.selected_label = mask, "paint", 2
    before = mask.data.copy()
    user.drag((8, 30), (8, 50))
    assert np.flatnonzero((mask.data != before).any((1, 2))).tolist() == [len(truth) // 2]
    user.click(user.panel.run.accept)
    assert user.supports == [("scan", "complete")]
    assert user.panel.paint.labels.value is mask
    np.testing.assert_array_equal(paint.data[::3], truth[::3])
    mask.save(str(tmp_path / "mask.nii.gz"))
    saved = nibabel.load(tmp_path / "mask.nii.gz")
    np.testing.assert_allclose(saved.affine, tilt @ stored[0].affine, atol=1e-3)
    assert dice(np.asarray(saved.dataobj), np.asarray(stored[1].dataobj)) > 0.8


def test_contours_on_another_grid_are_placed_or_refused(user, patients, tmp_path):
    cropped = nibabel.load(patients[0][1]).slicer[10:-8, 12:-5, 1:]
    nibabel.save(cropped, tmp_path / "cropped.nii")
    nibabel.save(nibabel.Nifti1Image(cropped.dataobj, cropped.affine + np.eye(4, k=3) * 900), tmp_path / "far.nii")
    _, near, far = user.viewer.open([patients[0][0], tmp_path / "cropped.nii", tmp_path / "far.nii"], plugin=PLUGIN)
    user.settle()
    user.panel.paint.labels.value = far
    user.settle()
    assert "do not overlap" in user.status
    user.panel.paint.labels.value = near
    user.settle()
    np.testing.assert_array_equal(user.viewer.layers["cropped on p0"].data, patient(0)[1])
    assert user.supports == [("p0", "complete")]


def test_a_stack_switches_mode_and_a_plane_cannot(painted, stack):
    box = painted.panel.image.mode.mode
    box.setCurrentText("Volume")
    box.activated.emit(1)
    assert painted.supports == [("cells", "some slices")]
    painted.click(painted.panel.run.predict)
    assert painted.viewer.layers["cells mask"].data.any((1, 2)).all()
    assert "voxels" in painted.panel.run.sizes.toPlainText()
    plane = painted.viewer.add_image(stack[0][0])
    painted.settle()
    painted.panel.image.image.value = plane
    box.setCurrentText("Volume")
    box.activated.emit(1)
    assert (box.currentText(), "needs one stack" in painted.status) == ("Planes", True)
