import numpy as np
import pytest
import tifffile

from napari_fewshot.geometry import Geometry
from napari_fewshot.io import write
from napari_fewshot.labels import Mask
from napari_fewshot.samples import cells


@pytest.fixture
def planes(tmp_path):
    folder = tmp_path / "cells"
    for part, stack in zip(("images", "masks"), cells(planes=1, size=192), strict=True):
        (folder / part).mkdir(parents=True)
        for number, (y, x) in enumerate(np.ndindex(2, 3)):
            plane = stack[0, y * 96 : y * 96 + 90, x * 56 : x * 56 + 80]
            tifffile.imwrite(
                folder / part / f"{'ab'[y]}_{number}.tif", plane if part == "images" else (plane > 0).astype("u1")
            )
    return folder


@pytest.fixture
def scans(tmp_path):
    """Two scans from each of three institutions, with three balls."""
    folder, random = tmp_path / "scans", np.random.default_rng(0)
    grid = Geometry((16, 32, 32), Geometry.of_spacing((16, 32, 32), (2, 1, 1)).affine)
    for name in ("A_1", "A_2", "B_1", "B_2", "C_1", "C_2"):
        labels, points = np.zeros(grid.shape, np.uint8), np.moveaxis(np.indices(grid.shape), 0, -1) * (2, 1, 1)
        for value, centre in enumerate([(10, 9, 9), (20, 12, 23), (14, 24, 14)], 1):
            labels[np.linalg.norm(points - centre - random.normal(0, 0.7, 3), axis=-1) < 6] = value
        for part, data in (("images", 50 + 40.0 * labels + random.normal(0, 3, grid.shape)), ("labels", labels)):
            (folder / part).mkdir(parents=True, exist_ok=True)
            write(folder / part / f"{name}.nii.gz", Mask(data, grid), "ZYX")
    return folder
