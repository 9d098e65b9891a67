"""One page, with everything in it, on all the results in a folder."""

import base64
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from PIL import Image

from ..annotations.classes import TissueClass, find_class, quoted_names
from ..errors import MultiprotoError
from ..export.folder import OVERLAY, Record, locked, make_way, records_in
from ..export.output import Frame
from ..export.overview import picture_frame
from ..export.results import flags_of
from ..export.tables import earlier_rows, write_csv
from ..files import write_bytes
from ..geometry import Box
from ..progress import Progress, Steps
from ..settings import APP_NAME, UNSURE_ID, __version__
from ..threads import WORKER_COUNT, workers
from .slide_job import Outcome

REPORT_NAME, FAILURES_NAME, FAILURES_HEADER = "report.html", "failures.csv", ("slide", "cause")
SIGNATURE = f'<meta name="generator" content="{APP_NAME}">'
PICTURE_SIDES_PX, PICTURE_BUDGET_PX = (640, 320, 160), 80_000_000


def ratio_of(classes: Sequence[TissueClass], names: Sequence[str] | None) -> list[str]:
    """By default tumour to stroma, or failing those the first two classes of tissue."""
    if names:
        if (
            len(found := [each.name for name in names if (each := find_class(classes, name))]) != 2
            or len(names) != 2
        ):
            raise MultiprotoError(f"For the ratio, choose two of {quoted_names(classes)}.")
        return found
    left = [each.name for each in sorted(classes, key=lambda each: each.background)]
    chosen: list[str] = []
    for stem in ("tumo", "stroma"):
        others = [each for each in left if each not in chosen]
        chosen.append(min((each for each in others if stem in each.lower()), key=len, default=others[0]))
    return chosen


def update_failures(folder: Path, outcomes: Sequence[Outcome]) -> None:
    """Earlier runs' failures stay until their slides are tried again."""
    with locked(folder):
        path, tried = folder / FAILURES_NAME, {str(each.slide) for each in outcomes}
        rows = [row for row in earlier_rows(path, FAILURES_HEADER) if row[0] not in tried]
        rows += [[str(each.slide), each.failure] for each in outcomes if each.failure]
        write_csv(path, FAILURES_HEADER, rows) if rows else path.unlink(missing_ok=True)


def write_report(folder: Path, ratio: Sequence[str]) -> Steps[None]:
    import jinja2

    records, slides = list(records_in(folder)), list[dict[str, Any]]()
    side = next(
        (each for each in PICTURE_SIDES_PX if each**2 * len(records) <= PICTURE_BUDGET_PX),
        PICTURE_SIDES_PX[-1],
    )
    with locked(folder):  # decoding every overlay again would make each added slide slower than the last
        pictures = dict(
            re.findall(
                r'data-key="([\w-]+)" src="data:image/jpeg;base64,([^"]*)"',
                _earlier_page(folder / REPORT_NAME),
            )
        )
    for first in range(0, len(records), 8 * WORKER_COUNT):
        yield Progress("Writing the report", first, len(records))
        slides += workers().map(
            lambda each: _row(folder, each[0], each[1], side, pictures),
            records[first : first + 8 * WORKER_COUNT],
        )
    colors = {
        name: record["colors"][key]
        for _, record in records
        for key, name in record["classes"].items()
        if int(key) != UNSURE_ID
    }
    page = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
        Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    )
    with locked(folder):
        text = page.render(
            title=folder.name,
            slides=slides,
            colors=colors,
            ratio=ratio,
            failures=earlier_rows(folder / FAILURES_NAME, FAILURES_HEADER),
            makers=list(dict.fromkeys(each["maker"] for each in slides)),
            version=__version__,
            date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        )
        write_bytes(folder / REPORT_NAME, text.encode(errors="replace"))


def _earlier_page(path: Path) -> str:
    """Any other file of that name is moved out of the way."""
    with suppress(FileNotFoundError):
        if SIGNATURE in (text := path.read_text("utf-8", "replace"))[:256]:
            return text
        make_way(path)
    return ""


def _row(folder: Path, name: str, record: Record, side: int, pictures: dict[str, str]) -> dict[str, Any]:
    areas = {each["class_name"]: each for each in record["areas"]}
    unsure = areas.pop(record["classes"].get(str(UNSURE_ID)), None)
    settings = ", ".join(f"{key} {value}" for key, value in record["settings"].items())
    model = record["model"].get("file") or f"model {record['model']['sha256'][:12]}"
    model += " with strokes" * record["strokes_override"]
    files = record.get("files", {})
    is_incomplete = not all((folder / (name + each)).exists() for each in files)
    key = f"{files[OVERLAY]}-{side}" if files else ""
    return {
        "name": name,
        "key": key,
        "picture": pictures.get(key) or _picture(folder / (name + OVERLAY), record, side),
        "areas": areas,
        "tissue": sum(each["area_mm2"] for each in record["areas"] if each["share_of_tissue"] is not None),
        "unsure": unsure and unsure["share_of_tissue"],
        "flags": flags_of(record) + ["some of its files are missing"] * is_incomplete,
        "record": record,
        "maker": f"{model}; {settings}; {record['device']}; version {record['version']}",
    }


def _picture(path: Path, record: Record, side: int) -> str:
    """The overlay without its key, as JPEG in base64."""
    shape = (record.get("region") or (0, 0, record["slide"]["width"], record["slide"]["height"]))[:1:-1]
    with suppress(OSError), Image.open(path) as image:
        picture = image.crop((0, 0, *picture_frame(Frame(Box.of_shape(shape), 1)).shape[::-1]))
        picture.thumbnail((side, side), Image.Resampling.BILINEAR)
        picture.save(encoded := io.BytesIO(), "JPEG", quality=75)
        return base64.b64encode(encoded.getvalue()).decode()
    return ""
