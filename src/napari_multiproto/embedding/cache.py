"""Embeddings on disk: a zarr array for each slide and embedder, with a chunk for each block.

A chunk appears by rename and carries a checksum, so a kill or a damaged file costs only that
block. Nothing here ever fails a job: what can't be stored or read is computed again. Chunks are
read and written as plain files, which spares each one a trip through zarr's event loop.
"""

import hashlib
import json
import logging
import os
import re
import shutil
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import google_crc32c
import imagecodecs
import numpy as np

from ..geometry import Block, Box, CellGrid
from ..settings import BLOCK_CELLS, cache_folder, cache_limit_bytes

log = logging.getLogger(__name__)

FORMAT = 3  # raise it when the same pixels and weights start to give other vectors
ZSTD_LEVEL = -5  # quick, and enough to squeeze out the cells that were not embedded
STORE_NAME = re.compile(r"[0-9a-f]{32}\.zarr")
RESERVE_BYTES = 64 << 20  # room is made this much at a time, since measuring the folder is slow


class _Allowance:
    """What this process may still write before it measures the cache again."""

    def __init__(self) -> None:
        self._left: dict[tuple[Path, int], int] = {}
        self._lock = threading.Lock()

    def spend(self, size: int, store: Path, limit: int) -> bool:
        key = store.parent, limit
        with self._lock:
            if self._left.get(key, 0) < size:
                self._left[key] = _make_room(store, limit, max(min(RESERVE_BYTES, limit // 10), size))
            self._left[key] -= size
            return self._left[key] >= 0


def _make_room(keep: Path, limit: int, wanted: int) -> int:
    """Drop the slides that were used longest ago, and return how many of `wanted` bytes are free."""
    stores = []
    for store in keep.parent.glob("*.zarr"):
        if STORE_NAME.fullmatch(store.name):
            with suppress(OSError), os.scandir(store) as entries:  # another process may be trimming too
                stores.append((store.stat().st_mtime, store, sum(each.stat().st_size for each in entries)))
    free = limit - sum(size for _, _, size in stores)
    for _, store, size in sorted(stores):
        if free < wanted and store != keep:
            shutil.rmtree(store, ignore_errors=True)
            free += size
    return min(free, wanted)


_allowance = _Allowance()


class BlockCache:
    def __init__(self, made_from: str, grid: CellGrid, writable: bool = True) -> None:
        self._made_from, self._grid = f"{FORMAT} {grid} {made_from}", grid
        name = hashlib.sha256(self._made_from.encode()).hexdigest()[:32]
        self.path, self._limit = cache_folder() / "embeddings" / f"{name}.zarr", cache_limit_bytes()
        self.stored: set[Block] = set()
        self._writable = writable
        with suppress(OSError):
            chunks = (re.fullmatch(r"c\.(\d+)\.(\d+)\.0", each) for each in os.listdir(self.path))  # noqa: PTH208
            self.stored = {(int(chunk[1]), int(chunk[2])) for chunk in chunks if chunk}
            if writable:
                os.utime(self.path)

    def read(self, cells: Box) -> np.ndarray | None:
        """`cells` lie in one block, and are those that were written for it."""
        block, inside = _place_of(cells)
        if block in self.stored:
            with suppress(OSError, ValueError):
                content = self._chunk(block).read_bytes()
                if len(content) > 4 and _checksum(content[:-4]) == content[-4:]:
                    whole = np.frombuffer(imagecodecs.zstd_decode(content[:-4]), "<f2")
                    return whole.reshape(BLOCK_CELLS, BLOCK_CELLS, -1)[inside].copy()
            self.stored.discard(block)
        return None

    def write(self, cells: Box, vectors: np.ndarray) -> None:
        if not self._writable:
            return
        block, inside = _place_of(cells)
        whole = np.full((BLOCK_CELLS, BLOCK_CELLS, vectors.shape[2]), np.nan, "<f2")
        whole[inside] = vectors
        content = bytes(imagecodecs.zstd_encode(whole.tobytes(), ZSTD_LEVEL))
        try:
            if not _allowance.spend(len(content) + 1024, self.path, self._limit):
                raise OSError("the slide alone is over the limit, MULTIPROTO_CACHE_GB")
            if not (description := self.path / "zarr.json").exists():
                self.path.mkdir(parents=True, exist_ok=True)
                self._put(description, json.dumps(self._described(vectors.shape[2])).encode())
            self._put(self._chunk(block), content + _checksum(content))
            self.stored.add(block)
        except OSError as error:
            self._writable = False
            log.warning("Going on without saving embeddings to %s: %s", self.path.parent, error)

    def _chunk(self, block: Block) -> Path:
        return self.path / f"c.{block[0]}.{block[1]}.0"

    def _put(self, path: Path, content: bytes) -> None:
        """Without waiting for the disk: the checksum shows what a power cut has spoilt."""
        scratch = self.path / f"{uuid.uuid4().hex}.partial"
        try:
            scratch.write_bytes(content)
            scratch.replace(path)
        except OSError:
            scratch.unlink(missing_ok=True)
            raise

    def _described(self, features: int) -> dict[str, object]:
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [*(BLOCK_CELLS * side for side in self._grid.block_shape), features],
            "data_type": "float16",
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [BLOCK_CELLS, BLOCK_CELLS, features]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": "NaN",
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": False}},
                {"name": "crc32c"},
            ],
            "attributes": {"made_from": self._made_from},
        }


def _place_of(cells: Box) -> tuple[Block, tuple[slice, slice]]:
    block = cells.top // BLOCK_CELLS, cells.left // BLOCK_CELLS
    return block, cells.within(Box.of_tile(*block, BLOCK_CELLS, BLOCK_CELLS))


def _checksum(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")
