import subprocess
import sys

DEMO = """
import gc
import sys
import napari
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication
from napari_fewshot.cli import main

def report():
    viewer = napari.current_viewer()
    (panel,) = viewer.window.dock_widgets.values()
    if panel.controller.idle:
        print(viewer.layers["cells mask"].data.any((1, 2)).sum(), "planes", flush=True)
        frozen = gc.get_freeze_count()
        viewer.close()
        print("freed" if frozen and gc.isenabled() and not gc.get_freeze_count() else "held", flush=True)
        QApplication.quit()
    else:
        QTimer.singleShot(100, report)

run = napari.run
napari.run = lambda: (QTimer.singleShot(100, report), run())
sys.argv = ["fewshot", "demo"]
main()
"""


def test_the_demo_runs_in_a_new_process_where_the_window_opens_before_torch():
    done = subprocess.run([sys.executable, "-c", DEMO], capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stdout.splitlines()) == (0, ["6 planes", "freed"]), done.stderr
