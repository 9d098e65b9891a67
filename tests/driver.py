"""Works the dock as a user does, with mouse and key events. The benchmarks use it too."""

import time

import numpy as np
from qtpy.QtCore import QEvent, QEventLoop, QPointF, Qt, QTimer
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_multiproto.gui.launch import open_dock

LEFT, NO_BUTTON, NO_KEYS = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier


def wait_until(condition, timeout_s=120):
    """Runs a real event loop, which lets other threads have the interpreter."""
    loop, timer, deadline = QEventLoop(), QTimer(interval=2), time.monotonic() + timeout_s
    timer.timeout.connect(loop.quit)
    timer.start()
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        loop.exec()


def pause(seconds):
    end = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > end, seconds + 60)


class User:
    def __init__(self, viewer):
        self.viewer, self.canvas = viewer, viewer.window._qt_viewer.canvas.native
        self.open_dock()

    def open_dock(self):
        self.dock = open_dock(self.viewer)
        self.controller = self.dock.controller

    @property
    def project(self):
        return self.controller.session.document.project

    @property
    def marks(self):
        return self.project.slides[0].marks

    @property
    def scene(self):
        return self.controller.session.scene

    @property
    def problem(self):
        return self.dock.status.problem.text()

    def wait(self):
        wait_until(
            lambda: not any(each.busy for each in (*self.controller.runners, *self.controller.side_runners)),
            600,
        )

    def open(self, path):
        self.controller.open(path)
        wait_until(lambda: not self.controller.opening.busy)
        pause(0.1)  # for the layout to settle

    def click(self, widget):
        QTest.mouseClick(widget, LEFT)

    def type_into(self, field, text):
        field.selectAll()
        QTest.keyClicks(field, text)
        QTest.keyClick(field, Qt.Key.Key_Return)

    def press(self, key, modifiers=NO_KEYS):
        QTest.keyClick(self.canvas, key, modifiers)

    def add_class(self, name):
        self.click(self.dock.classes.add_button)
        self.type_into(self.dock.classes.rows[self.project.classes[-1].id].name, name)

    def look_at(self, x, y, screen_px_per_pixel):
        camera, scale = self.viewer.scene.camera, self.scene.image.scale
        camera.center, camera.zoom = (
            ((y - 0.5) * scale[0], (x - 0.5) * scale[1]),
            screen_px_per_pixel / scale[1],
        )
        pause(0.1)

    def on_screen(self, x, y):
        """Where the canvas shows a level-0 point, worked out from the camera alone."""
        camera = self.viewer.scene.camera
        world = (np.array([y, x]) - 0.5) * self.scene.image.scale
        down, across = (world - camera.center[-2:]) * camera.zoom
        return QPointF(self.canvas.width() / 2 + across, self.canvas.height() / 2 + down)

    def mouse(self, kind, point, button=NO_BUTTON, held=NO_BUTTON):
        place = self.on_screen(*point)
        QApplication.sendEvent(self.canvas, QMouseEvent(kind, place, place, button, held, NO_KEYS))

    def hover(self, point):
        pause(0.03)  # napari drops moves that come faster
        self.mouse(QEvent.Type.MouseMove, point)
        pause(0.03)

    def drag(self, *points, release=True, button=LEFT):
        self.mouse(QEvent.Type.MouseButtonPress, points[0], button, button)
        for point in points[1:]:
            pause(0.03)
            self.mouse(QEvent.Type.MouseMove, point, held=button)
        if release:
            self.release(points[-1], button)

    def release(self, point, button=LEFT):
        self.mouse(QEvent.Type.MouseButtonRelease, point, button)
