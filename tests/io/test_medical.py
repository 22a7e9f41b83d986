import gzip

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from napari_fewshot import FewShotError
from napari_fewshot.io import read_image, read_labels, write
from napari_fewshot.labels import ClassStyle, Mask

DATA = np.random.default_rng(0).integers(0, 3, (30, 20, 10)).astype(np.int16)
AFFINE = np.eye(4)
AFFINE[:3] = np.c_[Rotation.from_euler("xz", (15, 40), degrees=True).as_matrix() * (-0.5, 0.7, 3), (10, -20, 30)]


@pytest.fixture
def scan(tmp_path):
    nibabel.save(nibabel.Nifti1Image(DATA, AFFINE), tmp_path / "scan.nii.gz")
    return read_labels(tmp_path / "scan.nii.gz")


def dicom(folder, heights, series="1.2.3", lean=0):
    """A slice at each height, filled with that height, in files whose names are in the opposite order."""
    folder.mkdir(exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetImageIO("GDCMImageIO")
    for number, height in enumerate(heights):
        image = sitk.GetImageFromArray(np.full((6, 8), height, np.int16))
        tags = {"0020|000e": series, "0020|0032": f"0\\{lean * height}\\{height}", "0020|0037": "1\\0\\0\\0\\1\\0"}
        for tag, text in (tags | {"0008|0060": "MR", "0010|0010": "Doe^Jane"}).items():
            image.SetMetaData(tag, text)
        writer.SetFileName(str(folder / f"IM{series[-1]}{99 - number}"))
        writer.Execute(image)
    return folder


@pytest.mark.parametrize("ending", [".nii.gz", ".NII", ".nrrd", ".seg.nrrd", ".mha", ".mhd"])
def test_every_format_keeps_voxels_and_geometry(tmp_path, scan, ending):
    write(tmp_path / f"é 1{ending}", scan, "ZYX")
    write(tmp_path / "back.nii", read_labels(tmp_path / f"é 1{ending}"), "ZYX")
    back = nibabel.load(tmp_path / "back.nii")
    np.testing.assert_array_equal(back.dataobj, DATA)
    np.testing.assert_allclose(back.affine, AFFINE, atol=1e-4)
    assert not list(tmp_path.glob(".*"))


def test_slicer_segments_keep_names_and_colours(tmp_path, scan):
    classes = {1: ClassStyle("Leber: größer", "#ff8000"), 2: ClassStyle("=1+1", "#0102ff")}
    write(tmp_path / "a.seg.nrrd", Mask(scan.data, scan.geometry, classes), "ZYX")
    assert read_labels(tmp_path / "a.seg.nrrd").classes == classes


def test_slicer_layers_are_merged_unless_they_overlap(tmp_path):
    layers = np.zeros((4, 5, 6, 2), np.uint8)
    layers[0, ..., 0] = layers[2, ..., 1] = 1

    def stored():
        image = sitk.GetImageFromArray(layers, isVector=True)
        for number, name in enumerate(["gland", "lesion"]):
            for key, text in {"ID": name, "Name": name, "Color": "1 0 0", "Layer": number, "LabelValue": 1}.items():
                image.SetMetaData(f"Segment{number}_{key}", str(text))
        sitk.WriteImage(image, tmp_path / "a.seg.nrrd")
        return read_labels(tmp_path / "a.seg.nrrd")

    assert stored().data[:, 0, 0].tolist() == [1, 0, 2, 0]
    layers[0, 0, 0, 1] = 1
    with pytest.raises(FewShotError, match="'lesion' overlaps 'gland'"):
        stored()


def test_a_series_is_ordered_by_position_and_loses_its_identifiers(tmp_path):
    folder = dicom(tmp_path / "series", [0, 3, 6, 9])
    scan = read_labels(folder)
    assert scan.data[:, 0, 0].tolist() == [0, 3, 6, 9]
    np.testing.assert_allclose(scan.geometry.spacing, (3, 1, 1))
    write(tmp_path / "a.nrrd", scan, "ZYX")
    assert b"Doe" not in (tmp_path / "a.nrrd").read_bytes()


def test_one_file_chooses_among_several_series(tmp_path):
    folder = dicom(dicom(tmp_path / "study", [0, 3, 6]), [0, 2], series="1.2.4")
    with pytest.raises(FewShotError, match="holds 2 DICOM series"):
        read_image(folder)
    assert read_image(folder / "IM499").data[:, 0, 0].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("heights", "lean", "cause"),
    [
        ([0, 3, 9, 12], 0, "missing slices: they are 3 to 6 mm"),
        ([0, 3, 0, 3], 0, "4D series"),
        ([0, 3, 6], 0.5, "gantry tilt"),
        ([0], 0, "single slice"),
        ([], 0, "no DICOM series"),
    ],
)
def test_a_bad_series_names_its_cause(tmp_path, heights, lean, cause):
    with pytest.raises(FewShotError, match=cause):
        read_image(dicom(tmp_path / "series", heights, lean=lean))


def test_a_fourth_axis_is_refused_unless_it_has_one_position(tmp_path):
    nibabel.save(nibabel.Nifti1Image(DATA[..., None], AFFINE), tmp_path / "one.nii")
    np.testing.assert_array_equal(read_image(tmp_path / "one.nii").data.T, DATA)
    nibabel.save(nibabel.Nifti1Image(np.stack([DATA] * 3, -1), AFFINE), tmp_path / "many.nii")
    with pytest.raises(FewShotError, match="4D, with 3 volumes"):
        read_image(tmp_path / "many.nii")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_cut_file_is_never_read_as_zeros(tmp_path, scan, name, share):
    write(path := tmp_path / name, scan, "ZYX")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(FewShotError, match=rf"{name} (is cut short|could not be read)"):
        read_image(path)


def test_a_header_that_claims_terabytes_is_refused(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000,) * 3)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with pytest.raises(FewShotError, match="the limit is"):
        read_image(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("name", "shape"),
    [("dicom_prostate", (19, 384, 384)), ("anatomical.nii", (25, 41, 33)), ("HeadMRVolume.mhd", (42, 62, 48))],
)
def test_real_files(real_data, name, shape):
    assert read_image(real_data / "formats/medical" / name).data.shape == shape


def test_a_real_slicer_segmentation(real_data):
    classes = read_labels(real_data / "formats/medical/Segmentation.seg.nrrd").classes
    assert (classes[1], classes[6].name) == (ClassStyle("ribs", "#fde89e"), "left lung")
