"""The header fields in which 3D Slicer's .seg.nrrd files describe their segments."""

from itertools import count, takewhile
from pathlib import Path

import numpy as np

from napari_fewshot.errors import FewShotError
from napari_fewshot.labels import ClassStyle, Mask, label_values


def read(layers: np.ndarray, header: dict[str, str], path: Path) -> tuple[np.ndarray, dict[int, ClassStyle]]:
    """Merge the `layers` on the last axis into one. A segment keeps its value unless an earlier layer has used it."""
    numbers = list(takewhile(lambda number: f"Segment{number}_ID" in header, count()))
    if not numbers:
        return layers, {}
    stored = [int(header.get(f"Segment{number}_LabelValue", 1)) for number in numbers]
    merged = np.zeros(layers.shape[:3], np.min_scalar_type(max(stored) + len(stored)))
    classes: dict[int, ClassStyle] = {}
    for number, own in zip(numbers, stored, strict=True):
        value = max(*stored, *classes) + 1 if own in classes else own
        colour = "".join(f"{round(255 * float(part)):02x}" for part in header[f"Segment{number}_Color"].split())
        classes[value] = ClassStyle(header[f"Segment{number}_Name"], f"#{colour}")
        inside = layers[..., int(header.get(f"Segment{number}_Layer", number))] == own
        if other := merged[inside].max(initial=0):
            raise FewShotError(
                f"In {path}, '{classes[value].name}' overlaps '{classes[other].name}', but a voxel can have only one "
                "class: subtract one from the other in Slicer."
            )
        merged[inside] = value
    return merged[..., None], classes


def fields(labels: Mask) -> dict[str, str]:
    header = {"Segmentation_MasterRepresentation": "Binary labelmap"}
    extent = " ".join(f"0 {size - 1}" for size in labels.data.shape[::-1])
    for number, value in enumerate(sorted({*label_values(labels.data), *labels.classes} - {0})):
        style = labels.classes.get(value) or ClassStyle.default(value)
        colour = " ".join(f"{part / 255:.6f}" for part in bytes.fromhex(style.colour[1:]))
        own = {"ID": f"Segment_{value}", "Name": style.name, "Color": colour, "LabelValue": value, "Layer": 0}
        header |= {f"Segment{number}_{key}": str(text) for key, text in (own | {"Extent": extent}).items()}
    return header
