import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtTest import QTest

from napari_fewshot.gui.launch import open_panel
from napari_fewshot.samples import cells


class User:
    """Drives a real window with the mouse."""

    def __init__(self, viewer, qtbot):
        self.viewer, self.qtbot = viewer, qtbot
        self.panel = open_panel(viewer, [])

    @property
    def status(self):
        return self.panel.run.status.text()

    @property
    def supports(self):
        tree = self.panel.supports.list
        return [(tree.topLevelItem(i).text(0), tree.topLevelItem(i).text(1)) for i in range(tree.topLevelItemCount())]

    def settle(self):
        """Wait until the panel has caught up and no job runs."""
        for _ in range(2):
            self.qtbot.wait(100)
            self.qtbot.waitUntil(lambda: self.panel.controller.idle, timeout=60_000)

    def click(self, button, wait=True):
        for page in map(self.panel.more.tabs.widget, range(self.panel.more.tabs.count())):
            if page.isAncestorOf(button):
                self.panel.more.open(page)
        assert button.isEnabled()
        assert button.isVisible()
        QTest.mouseClick(button, Qt.MouseButton.LeftButton, pos=QPoint(8, button.height() // 2))
        if wait:
            self.settle()

    def pick(self, name):
        brushes = self.panel.paint.brushes
        (item,) = brushes.findItems(name, Qt.MatchFlag.MatchExactly)
        QTest.mouseClick(brushes.viewport(), Qt.MouseButton.LeftButton, pos=brushes.visualItemRect(item).center())

    def drag(self, *points):
        """Draw through points (row, column) of the selected layer."""
        canvas, layer = self.viewer.window._qt_viewer.canvas, self.viewer.layers.selection.active
        camera, places = self.viewer.scene.camera, []
        for point in points:
            world = np.array(layer.data_to_world((0,) * (layer.ndim - 2) + tuple(point))[-2:])
            y, x = (world - camera.center[-2:]) * camera.zoom
            places.append(canvas.native.rect().center() + QPoint(round(x) + 1, round(y) + 1))
        QTest.mousePress(canvas.native, Qt.MouseButton.LeftButton, pos=places[0])
        for place in places[1:]:
            QTest.mouseMove(canvas.native, place)
            self.qtbot.wait(15)
        QTest.mouseRelease(canvas.native, Qt.MouseButton.LeftButton, pos=places[-1])


@pytest.fixture(autouse=True)
def own_autosave_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSHOT_AUTOSAVE", str(tmp_path / "autosave"))


@pytest.fixture
def user(make_napari_viewer, qtbot):
    from npe2 import PluginManager

    viewer = make_napari_viewer(show=True)
    if "napari-fewshot" not in PluginManager.instance():
        PluginManager.instance().register("napari-fewshot")
    viewer.window.resize(1280, 760)
    person = User(viewer, qtbot)
    yield person
    person.panel.close()
    person.settle()


@pytest.fixture(scope="session")
def stack():
    return cells(planes=3, size=192)


@pytest.fixture
def painted(user, stack):
    """A user with a stack in view at its middle plane, which has a complete mask."""
    user.viewer.add_image(stack[0], name="cells")
    user.settle()
    user.viewer.dims.set_current_step(0, 1)
    paint = user.viewer.layers["cells paint"]
    paint.data[1] = stack[1][1]
    paint.refresh()
    user.settle()
    return user


@pytest.fixture
def answer_dialog(monkeypatch):
    def answer(path):
        monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.exec", lambda self: True)
        monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.selectedFiles", lambda self: [str(path)])

    return answer
