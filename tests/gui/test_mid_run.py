import threading

import numpy as np
import pytest

from napari_fewshot import Segmenter


@pytest.fixture
def gate(monkeypatch):
    """Holds the worker just before each plane, until the test opens it."""
    passes, predict = threading.Semaphore(0), Segmenter.predict

    def held(*args, **options):
        assert passes.acquire(timeout=60)
        return predict(*args, **options)

    monkeypatch.setattr(Segmenter, "predict", held)
    return passes


def start_predicting(user, gate):
    user.click(user.panel.run.predict_all, wait=False)
    gate.release()
    user.qtbot.waitUntil(lambda: "cells mask" in user.viewer.layers, timeout=60_000)
    assert user.viewer.layers["cells mask"].data.any((1, 2)).tolist() == [False, True, False]


def test_renaming_repainting_and_deleting_layers(painted, gate, stack, iou):
    start_predicting(painted, gate)
    layers = painted.viewer.layers
    layers["cells"].name = "renamed"
    layers["cells paint"].paint((1, 50, 50), 2)
    layers.remove("cells mask")
    layers.remove("cells paint")
    gate.release(2)
    painted.settle()
    assert iou(layers["renamed mask"].data, stack[1]) > 0.85
    assert painted.supports == []


def test_deleting_the_image_stops_the_run(painted, gate):
    start_predicting(painted, gate)
    painted.viewer.layers.clear()
    gate.release(2)
    painted.settle()
    assert len(painted.viewer.layers) == 0
    assert painted.panel.run.predict.isEnabled()


def test_paint_on_the_predicted_mask_is_never_overwritten(painted, gate, stack, iou):
    start_predicting(painted, gate)
    edited = painted.viewer.layers["cells mask"]
    edited.paint((0, 50, 50), 7)
    before = edited.data.copy()
    gate.release(2)
    painted.settle()
    painted.panel.run.threshold.value = 0.6
    painted.settle()
    np.testing.assert_array_equal(edited.data, before)
    assert edited.name == "cells mask (edited)"
    assert iou(painted.viewer.layers["cells mask"].data, stack[1]) > 0.85


def start_tuning(user):
    user.click(user.panel.run.fine_tune, wait=False)
    user.qtbot.waitUntil(lambda: "s left" in user.status, timeout=60_000)


def test_closing_the_panel_stops_fine_tuning(painted):
    start_tuning(painted)
    painted.viewer.window.remove_dock_widget(painted.panel)
    painted.qtbot.waitUntil(lambda: painted.panel.controller.idle, timeout=20_000)
    assert [layer.name for layer in painted.viewer.layers] == ["cells", "cells paint"]


def test_cancel_and_failure_keep_the_model_and_say_why(painted, monkeypatch):
    def out_of_memory(*args, **options):
        raise RuntimeError("CUDA out of memory.\nDetails")

    run = painted.panel.run
    painted.panel.controller.seconds = 1
    painted.click(run.fine_tune)
    before = painted.viewer.layers["cells mask"].data.copy()
    painted.panel.controller.seconds = None
    start_tuning(painted)
    painted.click(run.cancel)
    assert painted.status == "Fine-tuning was cancelled. The previous model is kept."
    monkeypatch.setattr("napari_fewshot.planes.trainable.train", out_of_memory)
    painted.click(run.fine_tune)
    assert painted.status == "Fine-tuning failed: CUDA out of memory. The previous model is kept."
    painted.click(run.predict)
    np.testing.assert_array_equal(painted.viewer.layers["cells mask"].data, before)
