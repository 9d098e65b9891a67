import csv
import json
import struct

import imagecodecs
import numpy as np
import tifffile
import zarr
from PIL import Image
from scipy import ndimage

from napari_multiproto import Mark
from napari_multiproto.annotations.classes import find_class
from napari_multiproto.annotations.importing import read_annotations
from napari_multiproto.embedding.embedder import load_embedder
from napari_multiproto.geometry import Box
from napari_multiproto.methods.tiles import Tiles
from napari_multiproto.prototypes.classifier import Classifier
from napari_multiproto.prototypes.fitting import ClassSummary

TRUTH_NAMES = ["none", "Tumour", "Stroma", "Lymphocytes", "Fat"]


def summaries(k, *classes):
    return {index + 1: ClassSummary.of(each, k) for index, each in enumerate(classes)}


def classifier_of(classes):
    return Classifier.from_arrays(Tiles().train(classes, load_embedder("fast", "auto")))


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


def imported(path, slide):
    found = read_annotations(path, slide).onto(slide)
    return found.annotations, found.notes


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def spoil_tile(path, row, column, page=0):
    """Zeroes in the middle, which leave a JPEG's header whole."""
    with tifffile.TiffFile(path) as tiff:
        stored = tiff.pages[page]
        index = row * -(-stored.imagewidth // stored.tilewidth) + column
        offset, size = stored.dataoffsets[index], stored.databytecounts[index]
    with path.open("r+b") as file:
        file.seek(offset + size // 2)
        file.write(bytes(size // 2))
    return path


def write_zarr(path, pixels, version=2, axes="tczyx", mpp=0.5):
    group, levels = zarr.create_group(path, zarr_format=version), []
    for level in range(2):
        planes = pixels[:: 2**level, :: 2**level]
        planes = planes if axes == "yxc" else np.moveaxis(planes, 2, 0)
        planes = planes[None, :, None] if axes == "tczyx" else planes
        group.create_array(str(level), data=planes, chunks=[128 if each in "yx" else 1 for each in axes])
        scale = [1000 * mpp * 2**level if each in "yx" else 1 for each in axes]
        levels.append({"path": str(level), "coordinateTransformations": [{"type": "scale", "scale": scale}]})
    named = [{"name": each} | ({"unit": "nanometer"} if each in "yx" else {}) for each in axes]
    facts = {"multiscales": [{"axes": named, "datasets": levels}]}
    group.attrs.update(facts if version == 2 else {"ome": facts})
    return path


def write_mirax(path, pixels, mpp, skipped=(1, 2), side=256):
    """A slide of one level. `skipped` rows and columns of tiles before the pixels were not scanned."""
    (folder := path.with_suffix("")).mkdir()
    Image.fromarray(pixels[::8, ::8]).save(path, "JPEG")
    rows, columns = np.add(np.floor_divide(pixels.shape[:2], side), skipped)
    data, entries = b"", b""
    for row, column in np.ndindex(rows - skipped[0], columns - skipped[1]):
        tile = imagecodecs.png_encode(
            np.ascontiguousarray(pixels[Box.of_tile(row, column, side, side).slices])
        )
        entries += struct.pack(
            "<4i", (row + skipped[0]) * columns + column + skipped[1], len(data), len(tile), 0
        )
        data += tile
    (folder / "Data0000.dat").write_bytes(data)
    table = len(head := b"01.02abc") + 8
    pointers = struct.pack("<7i", table, table, table + 4, 0, table + 12, len(entries) // 16, 0)
    (folder / "Index.dat").write_bytes(head + pointers + entries)
    sections = {
        "GENERAL": f"SLIDE_ID=abc IMAGENUMBER_X={columns} IMAGENUMBER_Y={rows} OBJECTIVE_MAGNIFICATION=20",
        "HIERARCHICAL": "HIER_COUNT=1 NONHIER_COUNT=0 INDEXFILE=Index.dat HIER_0_NAME=Slide~zoom~level "
        "HIER_0_COUNT=1 HIER_0_VAL_0_SECTION=LEVEL",
        "DATAFILE": "FILE_COUNT=1 FILE_0=Data0000.dat",
        "LEVEL": f"OVERLAP_X=0 OVERLAP_Y=0 MICROMETER_PER_PIXEL_X={mpp} MICROMETER_PER_PIXEL_Y={mpp} "
        f"IMAGE_FORMAT=PNG IMAGE_FILL_COLOR_BGR=16777215 DIGITIZER_WIDTH={side} DIGITIZER_HEIGHT={side} "
        "IMAGE_CONCAT_FACTOR=0",
    }
    lines = (line for name, keys in sections.items() for line in (f"[{name}]", *keys.split()))
    (folder / "Slidedat.ini").write_text("\n".join(lines).replace("~", " "))
    return path
