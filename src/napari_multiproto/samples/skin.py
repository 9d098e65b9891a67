"""CMU-1-Small-Region, a real H&E section of skin from OpenSlide's test data (CC0)."""

from pathlib import Path

import pooch

from ..errors import SlideError

URL = "https://openslide.cs.cmu.edu/download/openslide-testdata/Aperio/CMU-1-Small-Region.svs"
SHA256 = "ed92d5a9f2e86df67640d6f92ce3e231419ce127131697fbbce42ad5e002c8a7"
STROKES = Path(__file__).with_name("skin.geojson")  # model-labelled, not a pathologist's


def skin_slide(folder: Path) -> tuple[Path, Path]:
    """The slide, downloaded once, and its example strokes."""
    name = URL.rpartition("/")[2]
    try:
        return Path(pooch.retrieve(URL, SHA256, name, folder)), STROKES
    except (OSError, ValueError) as error:  # no connection, or the wrong checksum
        cause = "what arrived is not that slide" if isinstance(error, ValueError) else type(error).__name__
        raise SlideError(
            f"Can't download {URL} ({cause}). Check the connection and try again, or save the file "
            f"as {folder / name} yourself."
        ) from error
