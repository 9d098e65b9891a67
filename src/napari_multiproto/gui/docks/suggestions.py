"""The gallery of patches that are worth a click."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QMenu, QPushButton

from ...annotations.classes import TissueClass
from ..controller import Controller
from ..panels.panel import button, literal
from .gallery import CARD_PX, Card, Gallery

if TYPE_CHECKING:
    from ...review.patches import Patch

MENU_BUTTON_PX = 18
ARROWS = {Qt.Key.Key_Left: -1, Qt.Key.Key_Right: 1, Qt.Key.Key_Up: -3, Qt.Key.Key_Down: 3}


class Suggestions(Gallery):
    """A batch stays in place while it is answered, so that nothing moves under the mouse."""

    exhausted = Signal()

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller, self.current = controller, 0
        self.patches: Sequence[Patch] = ()
        self.confirm_buttons: list[QPushButton] = []
        self._shown: list[object] = []
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)

    def offer(self, patches: "Sequence[Patch]") -> None:
        self.clear()
        self.patches, self.current, self._shown = patches, 0, [None] * len(patches)
        self.confirm_buttons, cards = [], []
        for index, patch in enumerate(patches):
            confirm = button(
                "", partial(self._toggle, index), "Confirm this class (Enter); again to take it back"
            )
            confirm.setCheckable(True)
            other = button("…", partial(self._choose_class, index), "It is another class (its number key)")
            other.setFixedWidth(MENU_BUTTON_PX)
            self.confirm_buttons.append(confirm)
            cards.append(Card(patch.pixels, "gray", partial(self._select, index), confirm, other))
        self.add(cards)
        self.refresh()

    def refresh(self) -> None:
        classes = {each.id: each for each in self._classes}
        for index, patch in enumerate(self.patches):
            mark, confirm = self._answer(index), self.confirm_buttons[index]
            shown = classes.get(mark.class_id if mark else patch.class_id)
            confirm.setChecked(bool(mark))
            if shown and self._shown[index] != (state := (shown, index == self.current)):
                self._shown[index] = state
                room = CARD_PX - MENU_BUTTON_PX - 8
                confirm.setText(
                    literal(confirm.fontMetrics().elidedText(shown.name, Qt.TextElideMode.ElideRight, room))
                )
                self.cards[index].frame(shown.color, "dashed" if index == self.current else "solid")
            self.cards[index].setEnabled(bool(shown))

    def answer(self, index: int, class_id: int) -> None:
        self.setFocus()
        self._controller.marking.set_patch(class_id, self.patches[index].x, self.patches[index].y)
        order = [*range(index, len(self.patches)), *range(index)]
        if (following := next((each for each in order if not self._answer(each)), None)) is None:
            self.exhausted.emit()
        else:
            self.current = following
        self.refresh()

    def keyPressEvent(self, event: Any) -> None:
        key, digits = event.key(), "1234567890"[: len(self._classes)]
        if not self.patches:
            super().keyPressEvent(event)
        elif key in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.answer(self.current, self.patches[self.current].class_id)
        elif event.text() and event.text() in digits:
            self.answer(self.current, self._classes[digits.index(event.text())].id)
        elif key in ARROWS:
            self._select((self.current + ARROWS[key]) % len(self.patches))
        elif key == Qt.Key.Key_Z and event.modifiers() == Qt.KeyboardModifier.ControlModifier:
            self._controller.undo()
        else:
            super().keyPressEvent(event)

    @property
    def _classes(self) -> Sequence[TissueClass]:
        return self._controller.session.document.project.classes if self._controller.session else ()

    def _answer(self, index: int) -> Any:
        return self._controller.marking.patch_near(self.patches[index].x, self.patches[index].y, 0)

    def _toggle(self, index: int) -> None:
        if (mark := self._answer(index)) and (session := self._controller.session):
            self._controller.edit(lambda project: project.without_mark(session.document.slide, mark))
        else:
            self.answer(index, self.patches[index].class_id)

    def _select(self, index: int) -> None:
        self.current, patch = index, self.patches[index]
        self.setFocus()
        self._controller.navigation.go_to(patch.slide, patch.x, patch.y)
        self.refresh()

    def _choose_class(self, index: int) -> None:
        menu = QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        for each in self._classes:
            menu.addAction(literal(each.name), partial(self.answer, index, each.id))
        menu.popup(self.cards[index].mapToGlobal(self.cards[index].rect().bottomLeft()))
