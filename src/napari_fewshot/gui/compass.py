"""Letters at the edges of the canvas that say which side of the body is where."""

from napari import Viewer
from napari.components.overlays import TextOverlay

from napari_fewshot.geometry import Geometry

_EDGES = {"top_center": "▲ {}", "bottom_center": "▼ {}", "top_left": "◀ {}", "top_right": "{} ▶"}


def show_sides(viewer: Viewer, geometry: Geometry | None) -> None:
    """Label the view of a scan or, for None, take the letters away."""
    axes = [dimension - (viewer.dims.ndim - 3) for dimension in viewer.dims.displayed]
    letters = ""
    if geometry is not None and len(axes) == 2 and min(axes) >= 0:
        for axis, towards in zip(axes, viewer.scene.camera.orientation2d, strict=True):
            letters += geometry.letters[axis][:: 1 if str(towards) in ("down", "right") else -1]
    overlays = viewer.canvas.overlays
    for index, (position, text) in enumerate(_EDGES.items()):
        name = f"fewshot_{position}"
        if letters and name not in overlays:
            overlays[name] = TextOverlay(position=position, color="yellow", font_size=12)
        if name in overlays:
            overlays[name].text, overlays[name].visible = text.format(letters[index : index + 1]), bool(letters)
