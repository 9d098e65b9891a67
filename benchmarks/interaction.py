"""Time the viewer on a large slide, with mouse events in a real window.

python benchmarks/interaction.py STEM [OTHER_STEM]     (from mosaic.py; the other with --scanner)

Every time ends when a frame that shows the result has been drawn.
"""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import napari
import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from napari_multiproto import Mark, Project, Settings, open_slide
from tests.driver import User, pause, wait_until

STROKES = 20


class Stopwatch:
    """Notes when the overlay's data changes, and when the next frame is finished."""

    def __init__(self, user: User) -> None:
        self.user, self.frames, self.changes = user, list[float](), list[float]()
        self.computed = list[float]()  # for each stroke, until napari had the new classes to draw
        user.canvas.frameSwapped.connect(lambda: self.frames.append(time.perf_counter()))

    def watch(self, layer: napari.layers.Layer) -> None:
        layer.events.set_data.connect(lambda: self.changes.append(time.perf_counter()))

    def frame_after(self, moment: float) -> float:
        self.user.canvas.update()
        wait_until(lambda: bool(self.frames) and self.frames[-1] > moment)
        return next(each for each in self.frames if each > moment)

    def stroke(self, x: float, y: float, length: float) -> tuple[float, float]:
        """When the button was released, and how long after that the overlay showed new classes."""
        points = [(x + length * step, y) for step in np.linspace(-0.5, 0.5, 5)]
        self.user.drag(*points, release=False)
        pause(0.15)
        self.changes.clear()
        start = time.perf_counter()
        self.user.release(points[-1])
        wait_until(lambda: bool(self.changes))
        self.computed.append(self.changes[0] - start)
        return start, self.frame_after(self.changes[0]) - start


def peak_memory() -> Callable[[], float]:
    process, peak = psutil.Process(), [0]

    def sample() -> None:
        while True:
            peak[0] = max(peak[0], process.memory_info().rss)
            time.sleep(0.05)

    threading.Thread(target=sample, daemon=True).start()
    return lambda: peak[0] / 1e9


def load_weights() -> None:
    from napari_multiproto.embedding.embedder import load_embedder
    from napari_multiproto.prototypes.fitting import ClassSummary

    with load_embedder(Settings().embedder, "auto").running():
        ClassSummary.of(np.eye(16), 2)


def report(name: str, seconds: list[float]) -> None:
    tail = f", 95th percentile {1000 * np.percentile(seconds, 95):.0f} ms" if len(seconds) > 1 else ""
    print(f"{name}: {1000 * np.median(seconds):.0f} ms{tail}", flush=True)


def polarnet(user: User, watch: Stopwatch, places: list[tuple[int, float, float]]) -> None:
    """Strokes in a view that holds 1024 x 1024 pixels of the segmentation, while the rest goes on."""
    class_id, x, y = places[-1]
    side = 1024 * user.controller.session.document.slide.grid.pixel_downsample
    user.look_at(x, y, (user.canvas.width() * user.canvas.height()) ** 0.5 / side)
    user.controller.select_class(class_id)
    finished: list[float] = []
    user.controller.classifying.progressed.connect(
        lambda now: now.urgent and finished.append(time.perf_counter())
    )

    def view_updated(start: float) -> float:
        wait_until(lambda: bool(finished) and finished[-1] > start)
        return watch.frame_after(finished[-1]) - start

    start = time.perf_counter()
    user.click(user.dock.classify.methods["polarnet"])
    watch.watch(user.scene.overlay.layer)
    report("PolarNet, cold: switch to first finished view", [view_updated(start)])
    wait_until(lambda: (now := user.controller.classifying.progress) and now.total > 1000)
    report(
        f"PolarNet, cold: switch to fitted on all {len(user.marks)} strokes", [time.perf_counter() - start]
    )
    seconds = []
    for index in range(STROKES):
        pause(1)
        seconds.append(view_updated(watch.stroke(x, y - 100 + 10 * index, 300)[0]))
    report("PolarNet: stroke to finished view", seconds)
    user.look_at(x, y, 0.0065)
    print(f"PolarNet, zoomed out: the GUI thread's longest pause: {1000 * longest_pause(60):.0f} ms")


def adapting(user: User, watch: Stopwatch, places: list[tuple[int, float, float]], stem: str) -> None:
    """Clicks on a slide from another scanner, with a model of the first."""
    with tempfile.TemporaryDirectory() as folder:
        user.controller.files.save_model(model := Path(folder, "first.mproto"))
        user.wait()
        user.open(Path(f"{stem}.svs"))
        user.controller.files.use_model(model)
        user.wait()
    user.click(user.dock.classify.adapt)
    pause(0.5)
    user.wait()
    print(user.controller.session.live.verdict)
    watch.watch(user.scene.overlay.layer)
    seconds = []
    for class_id, x, y in places:
        user.controller.select_class(class_id)
        user.look_at(x, y, 0.2)
        seconds.append(watch.stroke(x, y, 0)[1])
        user.wait()
    assert sum(mark.clicked for mark in user.marks) == len(places)
    report("warm, 1.6 mm view: click to overlay", seconds)


def marked_places(stem: str) -> tuple[Project, list[tuple[int, float, float]]]:
    truth = Project().with_annotations(open_slide(f"{stem}.svs"), f"{stem}.geojson")
    return truth, [(mark.class_id, *mark.geometry.centroid.coords[0]) for mark in truth.slides[0].marks]


def longest_pause(seconds: float) -> float:
    ticks = [time.perf_counter()]
    wait_until(lambda: ticks.append(time.perf_counter()) or ticks[-1] > ticks[0] + seconds, seconds + 60)
    return float(np.diff(ticks).max())


def panning(user: User, watch: Stopwatch, places: list[tuple[int, float, float]]) -> None:
    """Each move is one turn of the wheel or a quick drag; a jump leads to pixels that are not in memory."""
    camera, seconds = user.viewer.scene.camera, {"pan": [], "zoom": [], "jump": []}

    def timed(kind: str, **changes: object) -> None:
        pause(0.05)
        start = time.perf_counter()
        camera.update(changes)
        seconds[kind].append(watch.frame_after(start) - start)

    for _, x, y in places[::3]:
        user.look_at(x, y, 0.02)
        for _ in range(16):
            timed("zoom", zoom=camera.zoom * 1.25)
        for _ in range(10):
            timed("pan", center=np.add(camera.center[-2:], 60 / camera.zoom))
        timed("jump", center=np.add(camera.center[-2:], 3000))
    for kind, each in seconds.items():
        report(f"while embedding: {kind} to frame", each)


def crowded(user: User, watch: Stopwatch, places: list[tuple[int, float, float]]) -> None:
    """1,000 strokes in 12 classes, of which the four new ones split others."""
    slide, project, rng = user.controller.session.document.slide, user.project, np.random.default_rng(0)
    before, labels = project, user.scene.overlay.cells.labels
    while len(project.classes) < 12:
        project = project.with_class()
    marks = []
    for cell in rng.choice(np.flatnonzero((labels > 0) & (labels < 254)), 1000 - len(user.marks)):
        class_id, centre = int(labels.flat[cell]), slide.grid.centres(np.array([cell]))
        class_id += 8 * (class_id <= 4 and cell % 2)
        marks.append(Mark.stroke(int(class_id), centre + rng.normal(0, 25, (20, 2)).cumsum(0), 30))
    user.controller.edit(lambda _: project.with_marks(slide, *marks))
    user.wait()
    seconds = []
    for class_id, x, y in islice(cycle(places), STROKES):
        user.controller.select_class(class_id)
        user.look_at(x, y - 200, 0.2)
        seconds.append(watch.stroke(x, y - 200 - len(seconds), 300)[1])
        user.wait()
    report("warm, 1,000 strokes in 12 classes: stroke to overlay", seconds)
    report("  of which before drawing", watch.computed[-STROKES:])
    user.controller.session.document.flush()
    shown, complete = [], []
    for _ in range(5):
        path, start = user.controller.session.document.file.path, time.perf_counter()
        user.controller.close_slide()
        user.controller.open(path)
        wait_until(lambda: user.controller.session is not None)
        shown.append(watch.frame_after(time.perf_counter()) - start)
        user.wait()
        complete.append(time.perf_counter() - start)
    report("that project: open to strokes shown", shown)
    report("that project: open to whole overlay, from the disk cache", complete)
    watch.watch(user.scene.overlay.layer)
    user.controller.edit(lambda _: before)
    user.wait()


def main(stem: str, other_stem: str = "") -> None:
    peak, path = peak_memory(), Path(f"{stem}.svs")
    truth, places = marked_places(stem)
    user = User(napari.Viewer())
    user.viewer.window.resize(1366, 768)
    watch = Stopwatch(user)
    pause(1)

    start = time.perf_counter()
    user.controller.open(path)
    wait_until(lambda: user.controller.session is not None)
    report("slide shown", [watch.frame_after(time.perf_counter()) - start])
    user.controller.cancel()  # no head start: the cache stays cold while the weights load
    load_weights()
    opened = time.perf_counter()
    watch.watch(user.scene.overlay.layer)
    for each in truth.classes:
        user.controller.edit(lambda project, each=each: project.with_class(each.name))

    def brush(class_id: int, x: float, y: float, zoom: float = 0.2) -> tuple[float, float]:
        user.controller.select_class(class_id)
        user.look_at(x, y, zoom)
        return watch.stroke(x, y, 300)

    first, second = places[0], next(each for each in places if each[0] != places[0][0])
    user.look_at(*first[1:], 0.2)
    user.controller.select_class(first[0])
    user.drag(first[1:], (first[1] + 200, first[2]))
    user.controller.cancel()
    report("first overlay, cold cache", [brush(*second)[1]])
    report("stroke to overlay while embedding", [brush(*each)[1] for each in places])
    panning(user, watch, places)
    print(f"while embedding: the GUI thread's longest pause: {1000 * longest_pause(5):.0f} ms")
    user.wait()
    print(f"whole slide embedded after {time.perf_counter() - opened:.0f} s")

    for name, zoom in (("1.6 mm view", 0.2), ("whole slide in view", 0.0065)):
        visible, whole = [], []
        for class_id, x, y in islice(cycle(places), STROKES):
            start, shown = brush(class_id, x, y + 60 + len(visible), zoom)
            user.wait()
            visible.append(shown)
            whole.append(watch.frame_after(watch.changes[-1]) - start)
        report(f"warm, {name}: stroke to overlay", visible)
        report("  of which before drawing", watch.computed[-STROKES:])
        report(f"warm, {name}: whole slide", whole)
    print(f"peak memory: {peak():.2f} GB")
    crowded(user, watch, places)
    if not other_stem:
        user.viewer.close()
        return
    polarnet(user, watch, places)
    print(f"peak memory with PolarNet: {peak():.2f} GB")
    user.click(user.dock.classify.methods["prototypes"])
    adapting(user, watch, marked_places(other_stem)[1], other_stem)
    user.viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("MULTIPROTO_CACHE", f"{scratch}/cache")
        os.environ["MULTIPROTO_PROJECTS"] = f"{scratch}/projects"
        main(*sys.argv[1:])
