"""Time the panel in a real window, and the longest that the window stalls during each job: python panel.py DATA SET"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, Qt, QTimer

import napari_fewshot
from napari_fewshot.gui.launch import open_panel
from napari_fewshot.io import read_image, read_labels


def timed(name, action, controller):
    """Until the panel has been busy, if it ever is, and is idle again."""
    ticks, loop, timer, ends = [time.perf_counter()], QEventLoop(), QTimer(), []

    def tick():
        ticks.append(time.perf_counter())
        if not controller.idle:
            ends[:] = [len(ticks)]
        elif ticks[-1] - ticks[min(len(ticks) - 1, sum(ends))] > 0.4:
            loop.quit()

    timer.setTimerType(Qt.TimerType.PreciseTimer)
    timer.timeout.connect(tick)
    timer.start(10)
    action()
    loop.exec()
    timer.stop()
    gaps = np.diff(ticks)
    stalls = f"longest stall {gaps.max() * 1000:.0f} ms, {(gaps > 0.1).sum()} over 100"
    print(name, f"{ticks[sum(ends) or 1] - ticks[0]:.2f} s", stalls, sep="\t", flush=True)


def main(data, name, folder):
    os.environ["FEWSHOT_AUTOSAVE"] = str(folder)
    case = next(
        own for own in json.loads((data / "cases.json").read_text()) if (own["set"], own["task"]) == (name, "scribbles")
    )
    viewer, strokes = napari.Viewer(), read_labels(data / case["supports"][0][1]).data
    viewer.add_image(
        np.stack([read_image(data / image).data for image, _ in case["supports"] + case["queries"][:3]]), name="a"
    )
    viewer.dims.set_current_step(0, 0)
    start = time.perf_counter()
    panel = open_panel(viewer, [])
    print("open", f"{time.perf_counter() - start:.2f} s", sep="\t")
    controller, paint = panel.controller, viewer.layers["a paint"]
    paint.data[0] = np.choose(strokes, (0, 254, 1))
    timed("(idle)", paint.refresh, controller)
    timed("first prediction", panel.run.live.click, controller)
    for place in np.argwhere(strokes == 1)[::400][:3]:
        timed("a stroke", lambda place=place: paint.paint((0, *place), 254), controller)
    timed("a new plane", lambda: viewer.dims.set_current_step(0, 1), controller)
    panel.run.live.click()
    jobs = {
        "4 planes": panel.run.predict_all.click,
        "suggest": panel.check.suggest.click,
        "objects": panel.measure.measure.click,
        "save": lambda: panel.keeper.save(folder / "p.fewshot"),
        "load": lambda: panel.keeper.open(folder / "p.fewshot"),
    }
    for title, job in jobs.items():
        timed(title, job, controller)
    controller.seconds = 15
    controller.said.connect(lambda text, _: text.startswith("Fine-tuned") and print(text))
    timed("fine-tune", panel.run.fine_tune.click, controller)
    panel.close()
    summary = napari_fewshot.Segmenter.load(folder / "p.fewshot").fine_tune(seconds=15)
    print(f"In a plain call: {summary.steps} steps.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), sys.argv[2], Path(scratch))
