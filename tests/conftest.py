from functools import partial
from pathlib import Path

import numpy as np
import pytest

from napari_fewshot import Segmenter
from napari_fewshot.features.cache import FeatureCache
from napari_fewshot.features.encoders import FrozenEncoders
from napari_fewshot.io import write
from napari_fewshot.labels import Mask
from napari_fewshot.phantom import patient
from napari_fewshot.planes.plane import digest
from napari_fewshot.samples import cells


@pytest.fixture(scope="session")
def remembering_encoders():
    """Makes the real encoders once for each device, and computes each picture's features once."""
    made = {}

    class Remembering(FrozenEncoders):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.seen = FeatureCache(2**31)

        def stages(self, pixels, count):
            return self.seen.get((digest(pixels.cpu().numpy()), count), partial(super().stages, pixels, count))

        def blocks(self, pixels, blocks, monitor):
            compute = partial(super().blocks, pixels, blocks, monitor)
            return self.seen.get((digest(pixels.cpu().numpy()), blocks), compute)

    def make(hardware, *arguments):
        if hardware not in made:
            made[hardware] = Remembering(hardware, *arguments)
        return made[hardware]

    return make


@pytest.fixture(autouse=True)
def shared_encoders(request, remembering_encoders, monkeypatch):
    """Most of the tests' time would go into the same few images. A test that is about the encoders gets its own."""
    if not request.node.get_closest_marker("own_encoders"):
        monkeypatch.setattr("napari_fewshot.planes.features.FrozenEncoders", remembering_encoders)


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


@pytest.fixture(scope="session")
def dice():
    def score(labels, truth):
        """The lowest Dice of any class."""
        pairs = [(labels == value, truth == value) for value in np.unique(truth) if value]
        return min(2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs)

    return score


@pytest.fixture(scope="session")
def patients(tmp_path_factory):
    """The paths of two generated scans and of their labels."""
    folder, paths = tmp_path_factory.mktemp("patients"), []
    for seed in range(2):
        image, labels = patient(seed)
        paths.append((folder / f"p{seed}.nii.gz", folder / f"p{seed}_truth.nii.gz"))
        for path, data in zip(paths[-1], (image.data, labels), strict=True):
            write(path, Mask(data, image.geometry), "ZYX")
    return paths
