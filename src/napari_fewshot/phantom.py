"""Generated MR scans of an abdomen with known contours, for trying volume mode offline."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter, zoom

from napari_fewshot.geometry import Geometry
from napari_fewshot.image import Image

CLASS_NAMES = {1: "Liver", 2: "Right kidney", 3: "Left kidney"}
# Class, brightness, and the centre and radii in millimetres along the slices, rows and columns.
_PARTS = (
    (0, 0.9, (0, 0, 0), (900, 88, 116)),  # fat
    (0, 0.3, (0, 0, 0), (900, 78, 106)),  # muscle
    (0, 0.05, (95, 0, 45), (50, 55, 45)),  # lung
    (1, 0.48, (32, -14, -48), (44, 44, 46)),
    (0, 0.8, (30, -30, 45), (26, 20, 26)),  # stomach
    (0, 0.8, (-45, -38, 10), (16, 15, 42)),  # bowel
    (2, 0.8, (-32, 34, -52), (34, 20, 20)),
    (3, 0.8, (-18, 34, 52), (34, 20, 20)),
    (0, 0.12, (0, 48, 0), (900, 18, 18)),  # spine
    (0, 1.0, (0, 58, 0), (900, 5, 6)),  # spinal fluid
)


def patient(seed: int) -> tuple[Image, np.ndarray]:
    """A scan and its labels. Each `seed` has its own anatomy, position, grid, coil and gain."""
    random = np.random.default_rng(seed)
    shape = (int(random.integers(20, 26)), *[int(random.integers(80, 100))] * 2)
    spacing = np.array([180, 280, 280]) * random.uniform(0.95, 1.1) / shape

    def smooth(reach: float) -> np.ndarray:
        return zoom(random.uniform(-reach, reach, (4, 4, 4)), np.array(shape) / 4)

    centred = (np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2) * spacing
    place = (
        centred * random.uniform(0.9, 1.1, 3) + random.uniform(-18, 18, 3) + np.stack([smooth(7) for _ in shape], -1)
    )
    light, labels = np.zeros(shape), np.zeros(shape, np.uint8)
    for value, brightness, centre, radii in _PARTS:
        inside = np.linalg.norm((place - centre - random.uniform(-3, 3, 3)) / radii, axis=-1) < 1
        light[inside], labels[inside] = brightness, value
    light *= np.exp(smooth(0.2) + centred @ random.uniform(-0.003, 0.003, 3))
    signal = gaussian_filter(light * random.normal(1, 0.1, shape), (0, 0.7, 0.7)) + random.normal(0, 0.015, shape)
    data = (abs(signal) * random.uniform(300, 3000)).astype(np.int16)
    return Image(data, "ZYX", geometry=replace(Geometry.of_spacing(shape, spacing.tolist()), is_scan=True)), labels
