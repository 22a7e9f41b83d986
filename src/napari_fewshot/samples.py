"""A generated stack with known labels, for trying the product offline."""

import numpy as np
from scipy.ndimage import gaussian_filter

CLASS_NAMES = {1: "Nuclei", 2: "Rods"}


def cells(planes: int = 6, size: int = 384, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A 16-bit stack (Z, Y, X) and its labels: speckled nuclei (1) and smooth rods (2) among bright debris."""
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:size, :size]
    labels = np.zeros((planes, size, size), np.uint8)
    debris = np.zeros(labels.shape)
    placed: list[np.ndarray] = []
    for centre in random.uniform(8, size - 8, (size**2 // 400, 2)):
        if any(np.hypot(*(centre - other)) < 46 for other in placed):
            continue
        placed.append(centre)
        kind = (1, 2, 1, 0)[(len(placed) - 1) % 4]
        radii = np.array([(4, 3), (18, 14), (21, 6)][kind]) * random.uniform(0.8, 1.1, 2)
        angle, drift, depth = random.uniform(0, np.pi), random.uniform(-0.8, 0.8, 2), random.uniform(0, planes)
        for z in range(planes):
            y, x = rows - centre[0] - drift[0] * z, columns - centre[1] - drift[1] * z
            along, across = y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)
            inside = (along / radii[0]) ** 2 + (across / radii[1]) ** 2 < 1 - 0.6 * ((z - depth) / planes) ** 2
            (labels if kind else debris)[z][inside] = kind or 1

    def texture(sigma: float) -> np.ndarray:
        field = gaussian_filter(random.normal(size=labels.shape), (0, sigma, sigma))
        return field / field.std()

    light = 0.25 + 0.05 * texture(25) + 0.03 * texture(3) + 0.7 * debris
    light += (labels == 1) * (0.42 + 0.14 * texture(1.3)) + (labels == 2) * (0.42 + 0.03 * texture(4))
    photons = random.poisson(gaussian_filter(light, (0, 0.8, 0.8)).clip(0) * 150)
    return (photons * 12 + 100).astype(np.uint16), labels
