import numpy as np
import pytest

from napari_fewshot import Segmenter
from napari_fewshot.io import read_image, read_labels
from napari_fewshot.masks import without_strays


@pytest.mark.parametrize(("name", "least"), [("B39", 0.88), ("ssTEM", 0.7)])
def test_one_mask_segments_another_image(real_data, iou, name, least):
    images, masks = (sorted((real_data / "microscopy" / name / kind).iterdir()) for kind in ("images", "masks"))
    model = Segmenter()
    model.add_support(images[0], read_labels(masks[0]).data > 0)
    assert iou(model.predict(images[5]).labels, read_labels(masks[5]).data > 0) > least


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("imagej/xyzc_16bit__spots.tif", "ZCYX"),
        ("imagej/xyc_16bit__nup_nuclei.tif", "CYX"),
        ("imagej/xyt_8bit_polyp.tif", "TYX"),
        ("imagej/xy_rgb__cells.tif", "YXC"),
        ("imagej/img3d.tif", "ZYX"),
        ("ome/multi-channel-z-series.ome.tif", "CZYX"),
    ],
)
def test_axes_come_from_the_file(real_data, name, axes):
    assert read_image(real_data / "formats" / name).axes == axes


@pytest.mark.parametrize("name", ["mask_1bit", "mask_palette", "mask_rgba"])
def test_masks_are_planes_of_ids(real_data, name):
    labels = read_labels(real_data / "formats/png" / f"{name}.png").data
    assert labels.ndim == 2
    assert 0 < np.count_nonzero(labels) < labels.size


def test_faint_pixels_make_no_classes(real_data):
    labels = read_labels(real_data / "formats/png/mask_with_faint_pixels.png").data
    assert np.unique(without_strays(labels)).tolist() == [0, 255]
