"""A confusion matrix, what follows from it, and its files."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..annotations.classes import TissueClass
from ..files import write_bytes
from .tables import write_csv

FEWEST_TESTED = 3
TOO_FEW = "too few to tell"
PLOTTED_NAME_CHARACTERS = 24


class ClassScore(NamedTuple):
    class_name: str
    tested: int
    precision: float | None  # these are None where there are too few to tell
    recall: float | None
    f1: float | None


@dataclass(frozen=True, eq=False)
class Accuracy:
    classes: tuple[TissueClass, ...]
    confusion: np.ndarray  # counts, by true class down and nearest class across
    basis: str  # what was tested, in a sentence or two

    @classmethod
    def of(
        cls, classes: tuple[TissueClass, ...], truth: ArrayLike, predicted: ArrayLike, basis: str
    ) -> "Accuracy":
        """From class ids. A prediction of 0 is a place that could not be tested."""
        counts, ids = np.zeros((256, 256), int), [each.id for each in classes]
        np.add.at(counts, (np.asarray(truth, int), np.asarray(predicted, int)), 1)
        return cls(classes, counts[np.ix_(ids, ids)], basis)

    @property
    def scores(self) -> list[ClassScore]:
        hits, tested, given = (
            each.tolist()
            for each in (self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0))
        )
        return [
            ClassScore(each.name, rows, right / max(columns, 1), right / rows, 2 * right / (rows + columns))
            if rows >= FEWEST_TESTED
            else ClassScore(each.name, rows, None, None, None)
            for each, right, rows, columns in zip(self.classes, hits, tested, given, strict=True)
        ]

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean recall of the classes that could be told, if there are two."""
        recalls = [each.recall for each in self.scores if each.recall is not None]
        return sum(recalls) / len(recalls) if len(recalls) > 1 else None

    @property
    def headline(self) -> str:
        if (balanced := self.balanced_accuracy) is None:
            return f"Accuracy: {TOO_FEW}."
        told = sum(each.f1 is not None for each in self.scores)
        over = f" over {told} of {len(self.classes)} classes" if told < len(self.classes) else ""
        return f"Balanced accuracy {balanced:.1%}{over}."


def write_accuracy(accuracy: Accuracy, folder: Path) -> None:
    names, counts = [each.name for each in accuracy.classes], accuracy.confusion.tolist()
    rows = [(name, *row) for name, row in zip(names, counts, strict=True)]
    write_csv(folder / "confusion.csv", ("true class", *names), rows)
    rounded = [
        [round(each, 4) if isinstance(each, float) else each for each in row] for row in accuracy.scores
    ]
    write_csv(folder / "scores.csv", ("class", *ClassScore._fields[1:]), rounded)
    record = {
        "format": "napari-multiproto evaluation",
        "basis": accuracy.basis,
        "balanced_accuracy": accuracy.balanced_accuracy,
        "classes": [each._asdict() for each in accuracy.scores],
        "confusion": counts,
    }
    write_bytes(folder / "evaluation.json", json.dumps(record, indent=2).encode())
    write_bytes(folder / "evaluation.png", _plot(accuracy))


def _plot(accuracy: Accuracy) -> bytes:
    from matplotlib.figure import Figure

    count, scores = len(accuracy.classes), accuracy.scores
    figure = Figure((7 + 0.5 * count, 3 + 0.4 * count), layout="constrained")
    matrix, bars = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    shares = accuracy.confusion / accuracy.confusion.sum(1, keepdims=True).clip(1)
    matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(accuracy.confusion):
        color = "white" if shares[row, column] > 0.6 else "black"
        matrix.text(column, row, accuracy.confusion[row, column], ha="center", va="center", color=color)
    names = [each.name[:PLOTTED_NAME_CHARACTERS] for each in accuracy.classes]
    matrix.set_xticks(range(count), names, rotation=40, ha="right", parse_math=False)
    matrix.set_yticks(range(count), names, parse_math=False)
    matrix.set(xlabel="Predicted", ylabel="True")
    drawn = bars.barh(
        range(count), [each.f1 or 0 for each in scores], color=[each.color for each in accuracy.classes]
    )
    bars.bar_label(drawn, [TOO_FEW if each.f1 is None else f"{each.f1:.2f}" for each in scores], padding=3)
    bars.set(xlim=(0, 1.15), xlabel="F1")
    figure.suptitle(f"{accuracy.headline} {accuracy.basis}", fontsize=10, wrap=True, parse_math=False)
    figure.savefig(encoded := io.BytesIO(), format="png", dpi=110)
    return encoded.getvalue()
