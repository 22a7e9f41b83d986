"""The entries under File > Open Sample. None needs a network."""

from typing import Any

import numpy as np
from skimage import data

from napari_fewshot import samples
from napari_fewshot.gui.classes import COLOURS
from napari_fewshot.gui.workspace import METADATA

LayerData = tuple[np.ndarray, dict[str, Any], str]
_GEOMETRY = {"scale": (2.0, 0.5, 0.5), "units": ("um",) * 3, "axis_labels": ("z", "y", "x")}


def painted_cells() -> list[LayerData]:
    """A generated stack whose middle plane, where napari opens it, has a complete mask of two classes."""
    image, labels = samples.cells()
    paint, middle = np.zeros_like(labels), (len(labels) - 1) // 2
    paint[middle] = labels[middle]
    classes = {value: (name, COLOURS[value - 1]) for value, name in samples.CLASS_NAMES.items()}
    note = {METADATA: {"image": "cells", "axes": "ZYX", "classes": classes}}
    return [
        (image, {"name": "cells", **_GEOMETRY}, "image"),
        (paint, {"name": "cells paint", "metadata": note, **_GEOMETRY}, "labels"),
    ]


def stained_tissue() -> list[LayerData]:
    """scikit-image's immunohistochemistry picture, to paint on."""
    return [(data.immunohistochemistry(), {"name": "tissue", "rgb": True}, "image")]
