"""`fewshot gui`."""

import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from napari_fewshot.cli import options as opt
from napari_fewshot.errors import FewShotError


def gui(
    files: Annotated[
        list[Path] | None, typer.Argument(help="Images, scans, contours, DICOM folders, or a project.")
    ] = None,
    axes: opt.Axes = None,
) -> None:
    """Open napari with the panel."""
    launcher().run(files or [], axes)


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def launcher() -> ModuleType:
    """Import what starts napari."""
    if not has_display():
        raise FewShotError("There is no display to open napari on: 'fewshot segment' works without one.")
    if sys.platform == "win32":
        import torch  # noqa: F401  (its DLLs can fail to load after Qt's)

    try:
        from napari_fewshot.gui import launch
    except ImportError as error:
        raise FewShotError(f"napari cannot start ({error}): if Qt is missing, run 'pip install PyQt6'.") from error
    return launch
