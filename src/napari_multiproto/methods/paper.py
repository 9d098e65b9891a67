"""The paper's networks as methods: polarnet-1, polarnet-2 and fcn. They use no embedder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from ..annotations.classes import TissueClass, require_two_classes
from ..embedding.network import load_torch_compiler
from ..embedding.scheduling import Focus
from ..geometry import Block, Box
from ..model import Model
from ..polarnet.paper import EPOCHS, HALO, IGNORED, PaperNetwork, train
from ..progress import Progress, Steps
from ..project import Project
from ..prototypes.classifier import Answers
from ..prototypes.supports import share_evenly, spread_out
from ..settings import CELL_UM, PIXELS_PER_CELL, UNKNOWN_SCANNER, Settings
from ..slide import Slide
from ..threads import one_core
from ..workspace import Workspace
from .pixels import PixelMethod, Segment, patches_as_slides

WINDOWS_PER_CLASS = 48  # each is one cell
INFERENCE_PX = 128  # polarnet-1 has 192 maps at full resolution


class Paper(PixelMethod):
    def fit(self, project: Project, workspace: Workspace) -> Steps[Model]:
        yield Progress("Reading the strokes")
        windows, labels = _training_windows(project, workspace)
        ids = np.setdiff1d(labels, [0])
        classes = tuple(each for each in project.classes if each.id in ids)
        require_two_classes(classes)
        targets = np.where(labels > 0, np.searchsorted(ids, labels), IGNORED)
        load_torch_compiler()
        network = PaperNetwork(project.settings.method, len(ids)).to(workspace.chosen_device().torch_device)
        history = []
        for epoch in train(network, torch.from_numpy(windows), torch.from_numpy(targets)):
            history.append(epoch)
            yield Progress("Training", len(history), EPOCHS)
        arrays = {f"network.{name}": each.cpu().numpy() for name, each in network.state_dict().items()}
        profile = arrays | {"history": np.array(history, np.float32)}
        settings = replace(project.settings, unsure=0)  # there are no supports to be unlike
        return Model(classes, settings, None, {UNKNOWN_SCANNER: profile}, CELL_UM / PIXELS_PER_CELL)

    def fit_patches(
        self,
        patches: Mapping[TissueClass, Sequence[Path]],
        mpp: float | None,
        settings: Settings,
        workspace: Workspace,
    ) -> Steps[Model]:
        return (
            yield from self.fit(Project(tuple(patches), patches_as_slides(patches, mpp), settings), workspace)
        )

    def segmenter(
        self, model: Model, slide: Slide, workspace: Workspace, focus: Focus | None
    ) -> Steps[Segment]:
        yield Progress("Loading the network")
        slide = slide.in_colours(model.settings.icc)
        grid, ids = slide.grid, np.array(sorted(each.id for each in model.classes), np.uint8)
        network = PaperNetwork(model.settings.method, len(ids))
        network.load_state_dict(
            {name: torch.tensor(model.arrays[f"network.{name}"]) for name in network.state_dict()}
        )
        device = workspace.chosen_device()
        network.to(device.torch_device)

        def segment(block: Block, checkpoint: Callable[[], None]) -> Answers:
            box = grid.cells_of(block).scale(PIXELS_PER_CELL)
            frame, labels, best = box.grow(HALO), np.empty(box.shape, np.uint8), torch.empty(box.shape)
            pixels = torch.from_numpy(slide.read(frame, grid.pixel_downsample, mirror=True))
            for piece in box.split(INFERENCE_PX):
                checkpoint()
                with device.turn(), one_core(), torch.inference_mode():
                    scores = network(pixels[piece.grow(HALO).within(frame)][None])[0]
                    best[piece.within(box)], winners = (each.cpu() for each in scores.softmax(0).max(0))
                    labels[piece.within(box)] = ids[winners.numpy()]
            with one_core():
                return Answers(labels, functional.avg_pool2d(best[None], PIXELS_PER_CELL)[0].numpy())

        return segment


def _training_windows(project: Project, workspace: Workspace) -> tuple[np.ndarray, np.ndarray]:
    """Pixels with a halo, and painted class ids, for cells spread over every class's regions."""
    groups: dict[int, list[list[tuple[int, int]]]] = {}
    slides = {
        index: workspace.slide(each).in_colours(project.settings.icc)
        for index, each in enumerate(project.slides)
        if each.painting.regions
    }
    for index, slide in slides.items():
        for region in project.slides[index].painting.regions:
            cells = region.pixels(Box.of_shape(slide.grid.shape), slide.grid.cell_px)
            cells = cells[spread_out(len(cells), WINDOWS_PER_CLASS)]
            groups.setdefault(region.class_id, []).append([(index, cell) for cell in cells.tolist()])
    chosen = {
        group[position]
        for regions in groups.values()
        for group, quota in zip(regions, share_evenly([*map(len, regions)], WINDOWS_PER_CLASS), strict=True)
        for position in spread_out(len(group), quota)
    }
    windows, labels = [], []
    for index, cell in sorted(chosen):
        grid = slides[index].grid
        box = Box.of_tile(*divmod(cell, grid.shape[1]), PIXELS_PER_CELL, PIXELS_PER_CELL)
        windows.append(slides[index].read(box.grow(HALO), grid.pixel_downsample, mirror=True))
        labels.append(project.slides[index].painting.rasterise(box, grid.pixel_downsample))
    return np.array(windows), np.array(labels)
