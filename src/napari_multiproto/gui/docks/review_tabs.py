"""The review dock's tabs. Each works out its content in the background, while it is in sight."""

import html
from collections.abc import Sequence
from functools import partial
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QMenu, QScrollArea, QVBoxLayout, QWidget

from ...annotations.classes import TissueClass, with_unsure
from ...errors import TooFewClassesError
from ...export.accuracy import TOO_FEW, Accuracy
from ...progress import Progress, Steps
from ...settings import UNSURE_ID
from ..brush import Tool
from ..controller import Session
from ..panels.panel import button, class_choice, fill_classes, plain_label, row_of
from .gallery import Card, Gallery
from .side import SideDock

SHOWN_NAME_CHARACTERS = 18


class Tab(QWidget):
    def __init__(self, dock: SideDock) -> None:
        super().__init__()
        self.dock, self.controller, self.runner = dock, dock.controller, dock.controller.side_runner()
        self.column, self._inputs = QVBoxLayout(self, spacing=4), object()
        self.column.setContentsMargins(2, 4, 2, 2)
        self.column.setAlignment(Qt.AlignmentFlag.AlignTop)

    def scrolling(self) -> QScrollArea:
        area = QScrollArea(widgetResizable=True, frameShape=QScrollArea.Shape.NoFrame)
        area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        area.setWidget(self)
        return area

    def follow(self, session: Session) -> None:
        if (inputs := (session, self.inputs(session))) != self._inputs:
            self._inputs = inputs
            self.dock.start(self.runner, partial(self.job, inputs[1]), self.show_result)

    def inputs(self, session: Session) -> Any:
        """The content is worked out again when these change."""
        return session.document.project

    def job(self, inputs: Any, profiles: Any, session: Session) -> Steps[Any]:
        raise NotImplementedError

    def show_result(self, result: Any) -> None:
        raise NotImplementedError

    @property
    def classes(self) -> dict[int, TissueClass]:
        session = self.controller.session
        return {each.id: each for each in with_unsure(session.document.project.classes if session else ())}

    def card(self, patch: Any, *below: QWidget) -> Card:
        color = known.color if (known := self.classes.get(patch.class_id)) else "gray"
        return Card(
            patch.pixels,
            color,
            partial(self.controller.navigation.go_to, patch.slide, patch.x, patch.y),
            *below,
        )

    def name(self, class_id: int) -> str:
        return known.name if (known := self.classes.get(class_id)) else ""


class AreasTab(Tab):
    tool = Tool.REGION

    def __init__(self, dock: SideDock, unsure_area: QLabel) -> None:
        super().__init__(dock)
        self.tool_button = button(
            "Draw a region", partial(self.controller.use, self.tool), "Drag around it (R)"
        )
        self.tool_button.setCheckable(True)
        self.clear_button = button("Clear regions", self._clear)
        self.table, self._unsure_area, self.areas = _rich_label(), unsure_area, list[Any]()
        self.column.addLayout(row_of(self.tool_button, self.clear_button))
        self.column.addWidget(self.table)

    def follow(self, session: Session) -> None:
        if not self.runner.busy:  # or a slide that is being classified would never show any
            super().follow(session)

    def inputs(self, session: Session) -> Any:
        overlay = session.scene.overlay
        return overlay and (overlay, overlay.revision, overlay.is_complete, session.document.project)

    def job(self, inputs: Any, profiles: Any, session: Session) -> Steps[Any]:
        from ...review.overlay import live_areas

        (overlay, _, is_complete, project), slide, areas = inputs, session.document.slide, []
        classes = with_unsure(project.marked_classes(), project.settings.unsure)
        for region in (None, *project.entry(slide).measured):
            yield Progress("Measuring areas")
            areas.append(live_areas(overlay.mask, slide, classes, region))
        return classes, areas, is_complete

    def show_result(self, result: Any) -> None:
        (classes, self.areas, is_complete), rows = result, []
        for number, areas in enumerate(self.areas):
            title = (f"Region {number}" if number else "Whole slide") + ("" if is_complete else ", so far")
            rows.append([f"<b>{title}</b>", "<b>mm²</b>", "<b>share</b>"])
            rows += [
                [_named(each), f"{mm2:.3f}", "" if share is None else f"{share:.1%}"]
                for each, (_, mm2, share) in zip(classes, areas, strict=True)
            ]
        self.table.setText(_table(rows))
        _, mm2, share = self.areas[0][-1]
        is_on = classes[-1].id == UNSURE_ID
        self._unsure_area.setText(
            f"Unsure: {mm2:.3f} mm², {share:.1%} of the tissue" if is_on else "Unsure is off."
        )

    def _clear(self) -> None:
        if session := self.controller.session:
            self.controller.edit(
                lambda project: project.with_slide_changed(session.document.slide, measured=())
            )


class WhyTab(Tab):
    tool = Tool.INSPECT

    def __init__(self, dock: SideDock) -> None:
        super().__init__(dock)
        self.tool_button = button(
            "Click a place", partial(self.controller.use, self.tool), "To see why it got its class (I)"
        )
        self.tool_button.setCheckable(True)
        self.place, self.table, self.nearest = Gallery(), _rich_label(), Gallery()
        for widget in (self.tool_button, self.place, self.table, self.nearest):
            self.column.addWidget(widget)

    def inputs(self, session: Session) -> Any:
        return session.scene.pointer, session.document.project

    def job(self, inputs: Any, profiles: Any, session: Session) -> Steps[Any]:
        from ...review.patches import explain

        return (yield from explain(profiles, session.document.slide, *inputs[0])) if inputs[0] else None

    def show_result(self, result: Any) -> None:
        self.place.clear()
        self.nearest.clear()
        self.table.setText("")
        if not result:
            return
        classes, found = self.classes, result.patch.class_id
        verdict = (
            "Unsure: this is unlike every class." if found == UNSURE_ID else f"Predicted: {self.name(found)}"
        )
        self.place.add([self.card(result.patch)], plain_label(text=verdict))
        rows = [
            [_named(classes[each.class_id]), f"{each.distance:.2f}", f"{each.probability:.0%}"]
            for each in result.classes
            if each.class_id in classes
        ]
        self.table.setText(_table([["<b>class</b>", "<b>distance</b>", "<b>confidence</b>"], *rows]))
        cards = [
            self.card(each, plain_label(text=f"{self.name(each.class_id)} {each.distance:.2f}"))
            for each in result.nearest
        ]
        heading = "The nearest supports:" if cards else "A model holds no pictures of its supports."
        self.nearest.add(cards, plain_label(text=heading))


class SupportsTab(Tab):
    def __init__(self, dock: SideDock) -> None:
        super().__init__(dock)
        self.class_id, self.gallery, self.groups = 0, Gallery(), list[Any]()
        self.class_choice = class_choice(self._choose)
        self.column.addWidget(self.class_choice)
        self.column.addWidget(self.gallery)

    def inputs(self, session: Session) -> Any:
        project = session.document.project
        if self.class_id not in [each.id for each in project.classes]:
            self.class_id = project.classes[0].id
        return self.class_id, project

    def job(self, inputs: Any, profiles: Any, session: Session) -> Steps[Any]:
        from ...review.patches import support_groups

        return (yield from support_groups(profiles, inputs[0])) if inputs[1].marked_scanners else ({}, [])

    def show_result(self, result: Any) -> None:
        flagged, self.groups = result
        notes = {class_id: f"{count} to check" for class_id, count in flagged.items()}
        fill_classes(self.class_choice, [*self.classes.values()][:-1], self.class_id, notes)
        self.gallery.clear()
        if not self.groups:
            self.gallery.add(
                [], plain_label(text="Nothing is marked as this class. A model holds no pictures.")
            )
        for prototype, size, patches in self.groups:
            title = "May be mislabelled" if prototype is None else f"Prototype {prototype + 1}"
            style = "font-weight: bold;" + ("background: #8a2d00; color: white;" if prototype is None else "")
            cards = []
            for each in patches:
                remove = button("×", partial(self._ask_to_remove, each), "Remove this support")
                remove.setFixedWidth(18)
                cards.append(
                    self.card(
                        each,
                        plain_label(text=f"{self.name(each.looks_like)}?" if each.looks_like else ""),
                        remove,
                    )
                )
            self.gallery.add(cards, plain_label(style, f"{title}: {size}"))

    def remove(self, patch: Any, whole_stroke: bool) -> None:
        self.controller.edit(
            lambda project: project.without_support(
                patch.slide, patch.class_id, patch.x, patch.y, None if whole_stroke else patch.side
            )
        )

    def _choose(self, class_id: int) -> None:
        self.class_id = class_id

    def _ask_to_remove(self, patch: Any) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        menu.addAction("Remove this patch", partial(self.remove, patch, False))
        menu.addAction("Remove its whole stroke", partial(self.remove, patch, True))
        menu.popup(self.cursor().pos())


class AccuracyTab(Tab):
    def __init__(self, dock: SideDock) -> None:
        super().__init__(dock)
        self.headline, self.basis = plain_label("font-weight: bold;", "Testing…"), plain_label()
        self.scores, self.matrix = _rich_label(), _rich_label()
        for widget in (self.headline, self.basis, self.scores, self.matrix):
            self.column.addWidget(widget)

    def job(self, inputs: Any, profiles: Any, session: Session) -> Steps[Any]:
        from ...review.holding_out import cross_validate

        try:
            return (yield from cross_validate(profiles))
        except TooFewClassesError as error:
            return Accuracy.of((), [], [], str(error))

    def show_result(self, result: Accuracy) -> None:
        self.headline.setText(result.headline)
        self.basis.setText(result.basis)
        numbers = [f"<b>{number}</b>" for number in range(1, len(result.classes) + 1)]
        scores = [
            [
                f"{number} {_named(each)}",
                str(score.tested),
                TOO_FEW if score.f1 is None else f"{score.f1:.2f}",
            ]
            for number, each, score in zip(numbers, result.classes, result.scores, strict=True)
        ]
        self.scores.setText(
            _table([["<b>class</b>", "<b>tested</b>", "<b>F1</b>"], *scores]) if scores else ""
        )
        counts = [
            [number, *(str(each or "·") for each in row)]
            for number, row in zip(numbers, result.confusion, strict=True)
        ]
        self.matrix.setText(
            "Marked (down) against predicted:" + _table([["", *numbers], *counts]) if counts else ""
        )


def _rich_label() -> QLabel:
    return QLabel(
        textFormat=Qt.TextFormat.RichText, textInteractionFlags=Qt.TextInteractionFlag.TextSelectableByMouse
    )


def _named(tissue_class: TissueClass) -> str:
    name = html.escape(tissue_class.name[:SHOWN_NAME_CHARACTERS])
    return f'<span style="color: {tissue_class.color}">■</span> {name}'


def _table(rows: Sequence[Sequence[str]]) -> str:
    """From cells that are HTML already."""
    lines = (
        f"<tr><td>{first}</td>{''.join(f'<td align=right>{each}</td>' for each in rest)}</tr>"
        for first, *rest in rows
    )
    return f'<table width="100%" cellpadding="1">{"".join(lines)}</table>'
