"""Labelled patches for training elsewhere: a folder for each class, as `fit --patches` reads them."""

import math
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image
from scipy import ndimage

from ..annotations.classes import TissueClass
from ..files import writing_to
from ..geometry import Box
from ..mask import Mask, read_whole
from ..progress import Progress, Steps
from ..settings import CELL_UM, UNSURE_ID
from ..slide import Slide
from ..threads import WORKER_COUNT, workers
from .output import Frame
from .tables import write_csv

NOT_IN_FOLDER_NAMES = r'[<>:"/\\|?*%\x00-\x1f]|^[._]|[. ]$|(?i:^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).)'
FOLDER_NAME_BYTES = 240


def folder_name(tissue_class: TissueClass) -> str:
    """Whatever a name holds stays text: it can't lead out of the folder, or hide it."""
    name = re.sub(NOT_IN_FOLDER_NAMES, lambda found: f"%{ord(found[0]):02X}", tissue_class.name)
    if len(name.encode()) <= FOLDER_NAME_BYTES:
        return name
    return f"{name.encode()[:FOLDER_NAME_BYTES].decode(errors='ignore')} {tissue_class.id}"


def write_patches(
    folder: Path,
    mask: Mask,
    frame: Frame,
    slide: Slide,
    classes: Sequence[TissueClass],
    tile_um: float,
    *,
    is_predicted: bool,
) -> Steps[None]:
    """Tiles that don't overlap, at the frame's resolution. A prediction must fill one; a stroke needn't."""
    side, by_id = (
        round(tile_um / CELL_UM * slide.grid.cell_px / frame.downsample),
        {each.id: each for each in classes},
    )
    places = _places(mask, frame, slide, math.ceil(tile_um / CELL_UM), is_predicted)
    dpi = tuple(25400 / (each * frame.downsample) for each in slide.require_mpp()[::-1])

    def write(place: tuple[int, int, int]) -> tuple[object, ...] | None:
        class_id, row, column = place
        top, left = (
            round((each + 0.5) * slide.grid.cell_px / frame.downsample - side / 2) for each in (row, column)
        )
        pixels = slide.read(box := Box(top, left, top + side, left + side), frame.downsample, mirror=True)
        if slide.damage.touches(box, frame.downsample):
            return None
        whole = box.scale(frame.downsample)
        path = Path(
            folder_name(by_id[class_id]),
            f"{quote(slide.name.lstrip('.'), ' ()')[:180]}_x{whole.left}_y{whole.top}.png",
        )
        with writing_to(folder / path):
            Image.fromarray(pixels).save(folder / path, dpi=dpi, compress_type=zlib.Z_HUFFMAN_ONLY)
        return path.as_posix(), by_id[class_id].name, whole.left, whole.top, whole.shape[1], source

    rows, source = list[tuple[object, ...]](), "predicted" if is_predicted else "marked"
    for first in range(0, len(places), 16 * WORKER_COUNT):
        yield Progress("Writing patches", first, len(places))
        rows += filter(None, workers().map(write, places[first : first + 16 * WORKER_COUNT]))
    write_csv(folder / "index.csv", ("path", "class", "x", "y", "side", "source"), rows)


def _places(
    mask: Mask, frame: Frame, slide: Slide, side: int, is_predicted: bool
) -> list[tuple[int, int, int]]:
    """The class, row and column of each patch's middle cell."""
    cells = frame.box.scale(1 / slide.grid.cell_px)
    snapped = Frame(cells.scale(slide.grid.cell_px), slide.grid.cell_px, frame.outline)
    labels, reach = read_whole(snapped.of(mask)), side | 1
    others = labels if is_predicted else np.where(labels, labels, 255)
    is_pure = ndimage.maximum_filter(labels, reach) == ndimage.minimum_filter(others, reach)
    is_free, places = np.ones(labels.shape, bool), []
    for row, column in np.argwhere(is_pure & (labels > 0) & (labels != UNSURE_ID)).tolist():
        if is_free[row, column]:
            is_free[row : row + side, max(column - side + 1, 0) : column + side] = False
            places.append((int(labels[row, column]), cells.top + row, cells.left + column))
    return places
