"""The entries under File > Open Sample. None needs a network."""

import numpy as np
from skimage import data

from napari_fewshot import phantom, samples
from napari_fewshot.gui.scans import LayerData, as_layer
from napari_fewshot.gui.workspace import METADATA
from napari_fewshot.labels import COLOURS, ClassStyle, Mask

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


def phantom_pair() -> list[LayerData]:
    """A generated patient with contours, and another from a different scanner."""
    (first, contours), (second, _) = phantom.patient(0), phantom.patient(1)
    names = {value: ClassStyle(name, COLOURS[value - 1]) for value, name in phantom.CLASS_NAMES.items()}
    return [
        as_layer("patient 1", Mask(first.data, first.geometry), is_labels=False),
        as_layer("patient 1 contours", Mask(contours, first.geometry, names), is_labels=True),
        as_layer("patient 2", Mask(second.data, second.geometry), is_labels=False),
    ]


def stained_tissue() -> list[LayerData]:
    """scikit-image's immunohistochemistry picture, to paint on."""
    return [(data.immunohistochemistry(), {"name": "tissue", "rgb": True}, "image")]
