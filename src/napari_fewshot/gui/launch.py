"""Starting napari with the panel open."""

from collections.abc import Sequence
from pathlib import Path

import napari
from napari.layers import Layer

from napari_fewshot.gui.opening import image_layers
from napari_fewshot.gui.panel import Panel
from napari_fewshot.gui.scans import read_layers
from napari_fewshot.io import read_image
from napari_fewshot.io.names import is_medical, split_name
from napari_fewshot.io.project import ENDING

PLUGIN, WIDGET = "napari-fewshot", "Few-shot segmentation"


def open_panel(viewer: napari.Viewer, files: Sequence[Path], axes: str | None = None) -> Panel:
    """Add `files` with their axes, and dock the panel."""
    projects = [file for file in files if file.suffix.lower() == ENDING]
    for file in (file for file in files if file not in projects):
        if is_medical(file):
            viewer.layers.extend(Layer.create(*layer) for layer in read_layers(str(file)))
            continue
        (layer,) = image_layers(split_name(file)[0], read_image(file, axes))
        layer.metadata["path"] = file
        viewer.layers.append(layer)
    panel = viewer.window.add_plugin_dock_widget(PLUGIN, WIDGET)[1]
    for file in projects:
        panel.keeper.open(file)
    return panel


def run(files: Sequence[Path], axes: str | None) -> None:
    open_panel(napari.Viewer(), files, axes)
    napari.run()


def run_demo() -> None:
    """Open the painted sample, predict all of it, and show a plane that is not painted."""
    viewer = napari.Viewer()
    viewer.open_sample(PLUGIN, "cells")
    panel = open_panel(viewer, [])
    viewer.dims.set_current_step(0, 0)
    panel.controller.predict(everything=True)
    napari.run()
