"""What is worth keeping from one job to the next: open slides, their tissue and their embeddings."""

import threading
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from .errors import EmbedderError
from .memory import BlockMemory
from .model import Model
from .progress import Progress, Steps
from .project import MarkedSlide
from .settings import BATCH_MEMORY_BYTES, DEFAULT_DEVICE, Settings
from .slide import Slide
from .slide.tissue import Tissue, TissueFinder

if TYPE_CHECKING:
    from .embedding.device import Device
    from .embedding.embedder import Embedder
    from .embedding.features import SlideFeatures

Value = TypeVar("Value")


class Workspace:
    """Safe to share between jobs. Making one loads nothing, not even torch."""

    def __init__(
        self,
        device: str = DEFAULT_DEVICE,
        memory_bytes: int = BATCH_MEMORY_BYTES,
        *,
        fills_cache: bool = True,
    ) -> None:
        self.device, self.fills_cache = device, fills_cache
        self.device_in_use: str | None = None
        self.memory = BlockMemory(memory_bytes)
        self._kept: dict[Hashable, tuple[Hashable, Any]] = {}
        self._lock = threading.RLock()

    def keep(self, slot: Hashable, inputs: Hashable, make: Callable[[], Value]) -> Value:
        """The value in a slot, which is made again when its inputs change."""
        with self._lock:
            if (kept := self.kept(slot, inputs)) is None:
                kept = self.put(slot, inputs, make())
            return kept

    def put(self, slot: Hashable, inputs: Hashable, value: Value) -> Value:
        self._kept[slot] = inputs, value
        return value

    def kept(self, slot: Hashable, inputs: Hashable) -> Any:
        known, value = self._kept.get(slot, (None, None))
        return value if known == inputs else None

    def slide(self, entry: MarkedSlide) -> Slide:
        return self.keep(("slide", entry.fingerprint), (entry.path, entry.mpp), entry.open)

    def adopt(self, entry: MarkedSlide, slide: Slide) -> None:
        """Use a slide that is already open."""
        self.put(("slide", entry.fingerprint), (entry.path, entry.mpp), slide)

    def chosen_device(self) -> "Device":
        from .embedding.device import choose_device

        device = choose_device(self.device)
        self.device_in_use = str(device)
        return device

    def embedder(self, name: str) -> Steps["Embedder"]:
        if not (embedder := self.kept(("embedder", name), name)):
            yield Progress("Loading the embedder (downloaded on first use)")
            from .embedding.embedder import load_embedder

            embedder = self.put(("embedder", name), name, load_embedder(name, self.device))
            self.device_in_use = str(embedder.device)
        return embedder

    def embedder_of(self, source: Model | Settings) -> Steps["Embedder"]:
        """A model is refused with any other weights than it was fitted with."""
        if isinstance(source, Settings):
            return (yield from self.embedder(source.embedder))
        embedder = yield from self.embedder(source.settings.embedder)
        if embedder.source.sha256 != source.weights_sha256:
            raise EmbedderError(
                f"The model was fitted with other weights than {source.settings.embedder} has. Fit it again."
            )
        return embedder

    def adopt_tissue(self, slide: Slide, tissue: Tissue) -> None:
        """Use what another process has found."""
        self.put(("found", slide.fingerprint), slide.grid, tissue)

    def tissue(self, slide: Slide) -> Steps[Tissue]:
        if found := self.kept(("found", slide.fingerprint), slide.grid):
            return found
        finder = self.keep(("tissue", slide.fingerprint), slide.grid, lambda: TissueFinder(slide))
        return (yield from finder.find())

    def features(self, slide: Slide, settings: Settings) -> Steps["SlideFeatures"]:
        tissue = yield from self.tissue(slide)
        embedder = yield from self.embedder(settings.embedder)
        from .embedding.features import SlideFeatures

        return self.keep(
            ("features", slide.fingerprint),
            (slide.grid, embedder, settings.icc),
            lambda: SlideFeatures(
                slide.in_colours(settings.icc), tissue.cells, embedder, self.memory, self.fills_cache
            ),
        )
