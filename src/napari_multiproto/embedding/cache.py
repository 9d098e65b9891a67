"""Embeddings on disk: a zarr array for each slide and embedder, with a chunk for each block.

A chunk appears by rename and carries a checksum, so a kill or a damaged file costs only that
block. Nothing here ever fails a job: what can't be stored or read is computed again.
"""

import hashlib
import logging
import os
import re
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from ..geometry import Block, CellGrid
from ..settings import BLOCK_CELLS, cache_folder, cache_limit_bytes

log = logging.getLogger(__name__)

FORMAT = 2  # raise it when the same pixels and weights start to give other vectors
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
        self._array: zarr.Array | None = None
        self._writable, self._lock = writable, threading.Lock()
        if self.path.exists():
            with suppress(Exception):  # zarr has no one exception for damaged metadata
                self._array = zarr.open_array(self.path, mode="r+")
                chunks = (re.fullmatch(r"c\.(\d+)\.(\d+)\.0", each.name) for each in self.path.iterdir())
                self.stored = {(int(chunk[1]), int(chunk[2])) for chunk in chunks if chunk}
                if writable:
                    os.utime(self.path)

    def read(self, block: Block) -> np.ndarray | None:
        if self._array is not None and block in self.stored:
            with suppress(OSError, ValueError):
                vectors = np.asarray(self._array[self._grid.cells_of(block).slices])
                if not np.isnan(vectors.flat[0]):  # a chunk that has gone reads as the fill value
                    return vectors
            self.stored.discard(block)
        return None

    def write(self, block: Block, vectors: np.ndarray) -> None:
        if not self._writable:
            return
        try:
            chunk_bytes = BLOCK_CELLS**2 * vectors[0, 0].nbytes
            if not _allowance.spend(chunk_bytes + 1024, self.path, self._limit):
                raise OSError("the slide alone is over the limit, MULTIPROTO_CACHE_GB")
            cells = self._grid.cells_of(block)
            whole = np.zeros((BLOCK_CELLS, BLOCK_CELLS, vectors.shape[2]), np.float16)
            whole[cells.within(cells)] = vectors
            self._opened(vectors.shape[2]).blocks[block] = whole
            self.stored.add(block)
        except OSError as error:
            self._writable = False
            log.warning("Going on without saving embeddings to %s: %s", self.path.parent, error)

    def _opened(self, feature_count: int) -> zarr.Array:
        with self._lock:
            if self._array is None or not (self.path / "zarr.json").exists():
                self._array = zarr.create_array(
                    self.path,
                    shape=(*(BLOCK_CELLS * side for side in self._grid.block_shape), feature_count),
                    chunks=(BLOCK_CELLS, BLOCK_CELLS, feature_count),
                    dtype="float16",
                    fill_value=np.nan,
                    compressors=Crc32cCodec(),
                    chunk_key_encoding={"name": "default", "separator": "."},
                    attributes={"made_from": self._made_from},
                    config={"write_empty_chunks": True},
                    overwrite=True,
                )
            return self._array
