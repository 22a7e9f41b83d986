from pathlib import Path

import numpy as np
import pytest

from napari_fewshot import Segmenter
from napari_fewshot.samples import cells


@pytest.fixture(scope="session")
def iou():
    def score(labels, truth):
        """Pixels of the right class, over pixels that either side calls an object."""
        return ((labels == truth) & (truth > 0)).sum() / ((labels > 0) | (truth > 0)).sum()

    return score


@pytest.fixture(scope="session")
def support():
    image, labels = cells(planes=1, size=256)
    return image[0], labels[0]


@pytest.fixture(scope="session")
def query():
    image, labels = cells(planes=1, size=208, seed=1)
    return image[0], labels[0]


@pytest.fixture
def model(support):
    segmenter = Segmenter(device="cpu")
    segmenter.add_support(*support, name="first")
    return segmenter


@pytest.fixture(scope="session")
def strokes():
    def draw(labels):
        """Every sixteenth row, away from the objects' edges."""
        from scipy.ndimage import maximum_filter, minimum_filter

        known = np.zeros(labels.shape, bool)
        known[::16] = True
        return known & (maximum_filter(labels, 5) == minimum_filter(labels, 5))

    return draw


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return folder
