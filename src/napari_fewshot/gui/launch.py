"""Starting napari with the panel open."""

from collections.abc import Sequence

import napari

from napari_fewshot.gui.panel import Panel
from napari_fewshot.image import Image

PLUGIN, WIDGET = "napari-fewshot", "Few-shot segmentation"


def open_panel(viewer: napari.Viewer, images: Sequence[tuple[str, Image]]) -> Panel:
    """Add `images` by name, with their axes, and dock the panel."""
    for name, image in images:
        rgb = image.axes.endswith("C") and image.data.shape[-1] == 3
        labels = tuple(image.axes.lower()[: len(image.axes) - rgb])
        viewer.add_image(image.data, name=name, rgb=rgb, axis_labels=labels)
    return viewer.window.add_plugin_dock_widget(PLUGIN, WIDGET)[1]


def run(images: Sequence[tuple[str, Image]]) -> None:
    open_panel(napari.Viewer(), images)
    napari.run()


def run_demo() -> None:
    """Open the painted sample, predict all of it, and show a plane that is not painted."""
    viewer = napari.Viewer()
    viewer.open_sample(PLUGIN, "cells")
    panel = open_panel(viewer, [])
    viewer.dims.set_current_step(0, 0)
    panel.controller.predict(everything=True)
    napari.run()
