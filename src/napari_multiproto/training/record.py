"""What a training run leaves in its folder: its record, its plot, and while it lasts a checkpoint."""

import io
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..documents import Document, parse_document
from ..embedding.bundle import DESCRIPTION_NAME, WEIGHTS_NAME
from ..errors import StorageError
from ..files import read_bytes, write_bytes
from .recipes import Recipe

RECORD_NAME, PLOT_NAME, CHECKPOINT_NAME = "training.json", "training.png", "checkpoint.safetensors"
SMOOTHED_EPISODES = 10


class Record(Document):
    format: str = "napari-multiproto training"
    version: int = 1
    recipe: dict[str, Any]
    backbone_sha256: str
    patches_sha256: str
    processes: int
    patches: dict[str, int]  # by class
    training_slides: list[str]
    held_out_slides: list[str]
    phase: Literal["searching", "finishing", "done"] = "searching"
    episodes: list[tuple[float, float]] = []  # noqa: RUF012  (pydantic copies it) loss and accuracy
    checks: list[tuple[int, float, float]] = []  # noqa: RUF012  episode, loss and accuracy when held out
    best_episode: int = 0
    last_episode: int = 0  # of the finishing phase, in which the held-out slides are trained on too

    def is_same_run(self, other: "Record") -> bool:
        fields = {"recipe", "backbone_sha256", "patches_sha256", "processes"}
        return self.model_dump_json(include=fields) == other.model_dump_json(include=fields)

    @property
    def summary(self) -> str:
        if not self.checks:
            return f"Trained for {len(self.episodes)} episodes, with no slide held out."
        start, best = self.checks[0][2], max(accuracy for *_, accuracy in self.checks)
        return f"Held-out accuracy went from {start:.1%} to {best:.1%}, at episode {self.best_episode}."


def recipe_fields(recipe: Recipe) -> dict[str, Any]:
    return asdict(recipe) | {
        "backbone": Path(recipe.backbone).name if Path(recipe.backbone).is_dir() else recipe.backbone
    }


def parse_record(text: str | bytes, path: Path) -> Record:
    return parse_document(Record, text, path, "record of training")


def finished_record(folder: Path) -> Record | None:
    """Of the run that made the embedder in a folder. Other people's weights are never written over."""
    if (folder / DESCRIPTION_NAME).exists() and (path := folder / RECORD_NAME).exists():
        return parse_record(read_bytes(path, "a record of training"), path)
    if (
        any((folder / each).exists() for each in (DESCRIPTION_NAME, WEIGHTS_NAME))
        and not (folder / CHECKPOINT_NAME).exists()
    ):
        raise StorageError(f"{folder} already holds a network. Choose another folder.")
    return None


def write_record(record: Record, folder: Path) -> None:
    write_bytes(folder / RECORD_NAME, record.model_dump_json().encode())
    write_bytes(folder / PLOT_NAME, _plot(record))


def _plot(record: Record) -> bytes:
    from matplotlib.figure import Figure

    figure, window = Figure((4.5, 4.5), layout="constrained"), min(SMOOTHED_EPISODES, len(record.episodes))
    episodes, checks = np.array(record.episodes), np.reshape(record.checks, (-1, 3))
    for column, (axes, name) in enumerate(
        zip(figure.subplots(2, sharex=True), ("Loss", "Accuracy"), strict=True)
    ):
        smoothed = np.convolve(episodes[:, column], np.ones(window) / window, "valid")
        axes.plot(np.arange(len(smoothed)) + window, smoothed, label="training")
        if len(checks):
            axes.plot(checks[:, 0], checks[:, column + 1], "o-", label="held-out slides")
            axes.axvline(record.best_episode, color="gray", linestyle="--", label="best")
        axes.set_ylabel(name)
    axes.set_xlabel("Episode")
    axes.legend()
    figure.savefig(encoded := io.BytesIO(), format="png", dpi=100)
    return encoded.getvalue()
