import json

import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage

from napari_multiproto import Mark
from napari_multiproto.annotations.classes import find_class
from napari_multiproto.geometry import Box
from napari_multiproto.methods.tiles import Tiles
from napari_multiproto.prototypes.classifier import Classifier
from napari_multiproto.prototypes.fitting import ClassSummary

TRUTH_NAMES = ["none", "Tumour", "Stroma", "Lymphocytes", "Fat"]


def summaries(k, *classes):
    return {index + 1: ClassSummary.of(each, k) for index, each in enumerate(classes)}


def classifier_of(classes):
    return Classifier.from_arrays(Tiles().train(classes, None))


def texture(shape, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (shape[0] // 8 + 1, shape[1] // 8 + 1, 3), np.uint8)
    return np.asarray(Image.fromarray(noise).resize(shape[::-1], Image.Resampling.BICUBIC))


def write_pyramid(path, pixels, mpp=0.5, downsamples=(1, 4), **options):
    with tifffile.TiffWriter(path) as tiff:
        for each in downsamples:
            level = np.asarray(Image.fromarray(pixels).reduce(each))
            tiff.write(
                level[: pixels.shape[0] // each, : pixels.shape[1] // each],
                tile=(128, 128),
                subfiletype=int(each > 1),
                metadata=None,
                **({"resolution": (1e4 / mpp / each,) * 2, "resolutionunit": "centimeter"} if mpp else {}),
                **options,
            )
    return path


def exported_labels(record_path, shape):
    """An exported mask at the slide's resolution, as indices into TRUTH_NAMES."""
    record = json.loads(record_path.read_text())
    mask = tifffile.imread(record_path.with_suffix(".mask.tif"), key=0)
    lookup = np.zeros(256, np.uint8)
    for value, name in record["classes"].items():
        lookup[int(value)] = [*TRUTH_NAMES, "Unsure"].index(name)
    rows, columns = (((np.arange(side) + 0.5) / record["downsample"]).astype(int) for side in shape)
    return lookup[mask[np.ix_(rows, columns)]]


def recalls(labels, truth):
    return [(labels[truth == value] == value).mean() for value in np.unique(truth)]


def deep_point(truth, name):
    """The (x, y) that lies furthest inside a class."""
    depth = ndimage.distance_transform_edt(np.pad(truth[::8, ::8] == TRUTH_NAMES.index(name), 1))[1:-1, 1:-1]
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    return 8.0 * column, 8.0 * row


def clicked(project, sample, *names):
    """With one patch clicked deep inside each of some classes."""
    for name in names:
        project = project if find_class(project.classes, name) else project.with_class(name)
        patch = Mark.patch(
            find_class(project.classes, name).id, *deep_point(sample.truth, name), sample.slide.grid
        )
        project = project.with_marks(sample.slide, patch)
    return project


def write_patches(folder, slide, truth, prefix="patch"):
    """Squares of one class each, in a folder for each class. Gives their number."""
    boxes = [
        box
        for box in Box.of_shape(truth.shape).split(128)
        if truth[box.slices].min() == truth[box.slices].max() > 0
    ]
    for box in boxes:
        (place := folder / TRUTH_NAMES[truth[box.top, box.left]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(slide.read(box)).save(place / f"{prefix}_{box.top}_{box.left}.png")
    return len(boxes)


def feature(geometry, name=None, **properties):
    classification = {"classification": {"name": name}} if name else {}
    return {
        "type": "Feature",
        "geometry": geometry.__geo_interface__,
        "properties": classification | properties,
    }


def write_json(path, document, **options):
    path.write_text(json.dumps(document, ensure_ascii=False), **{"encoding": "utf-8"} | options)
    return path
