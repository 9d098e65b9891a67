"""Naming a slide by its content, wherever it is kept."""

import hashlib
from pathlib import Path

from .source import Source

SAMPLE_COUNT, SAMPLE_BYTES = 64, 1 << 16


def fingerprint_of(path: Path, source: Source) -> str:
    """Large files are sampled, to open at once. A folder is named by `source.identity` alone."""
    size = 0 if path.is_dir() else path.stat().st_size
    digest = hashlib.sha256(f"{size} {source.levels[0].shape} {source.identity}".encode())
    if size:
        with path.open("rb") as file:
            for offset in range(0, size, max(size // SAMPLE_COUNT, SAMPLE_BYTES)):
                file.seek(offset)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()[:32]
