"""Importing the model in the worker, without stalling the window."""

import gc
from functools import cache
from typing import TYPE_CHECKING

from napari_fewshot.libraries import threads_running

if TYPE_CHECKING:
    from napari_fewshot.segmenter import Segmenter


@cache
def segmenter_class() -> type["Segmenter"]:
    """Whatever exists afterwards is hidden from the garbage collector, until `thaw`.

    A full collection stops every thread, for a third of a second once torch is imported.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with threads_running():
            from napari_fewshot.segmenter import Segmenter
        gc.freeze()
    finally:
        if was_enabled:
            gc.enable()
    return Segmenter


def thaw() -> None:
    """When a layer goes, as only the collector can free its pixels."""
    gc.unfreeze()
