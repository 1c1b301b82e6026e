"""Positions the overlay's labels along the region's X axis, in pixels. Drawing and picking use the same boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import inf
from typing import NamedTuple

from ...core.text.words import join_words
from .labels import OverlayLabel

_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_PADDING_PX, _MAX_WORD_DISPLACEMENT_PX = 2, 14


class LabelBox(NamedTuple):
    """The extent of `label`, and the part of its text that fits, which starts at `text_x`."""

    label: OverlayLabel
    x_start: float
    x_end: float
    text: str
    text_x: float


@dataclass(frozen=True)
class OverlayLayout:
    """The horizontal metrics of one region."""

    convert_frame_to_x: Callable[[float], float]
    measure_text_width: Callable[[str], float]
    ui_scale: float = 1.0

    def position_word_boxes(self, phrases: Sequence[Sequence[OverlayLabel]]) -> list[LabelBox]:
        """Return a box per word. Where words do not fit, a phrase's boxes adjoin and the first has all text."""
        limits_x = [*(self.convert_frame_to_x(phrase[0].frame_start) for phrase in phrases[1:]), inf]
        return [box for pair in zip(phrases, limits_x, strict=False) for box in self._position_phrase_boxes(*pair)]

    def position_gesture_boxes(self, gestures: Sequence[OverlayLabel]) -> list[LabelBox]:
        """Return a box for each frame that has gestures. It ends with its text or at the next gesture."""
        padding = 2 * _PADDING_PX * self.ui_scale
        groups = [list(group) for _, group in groupby(gestures, lambda gesture: gesture.frame_start)]
        starts_x = [self.convert_frame_to_x(group[0].frame_start) for group in groups]
        boxes: list[LabelBox] = []
        for group, x, limit_x in zip(groups, starts_x, [*starts_x[1:], inf], strict=False):
            text = self._truncate_text_to_width(" + ".join(label.text for label in group), limit_x - x - 2 * padding)
            boxes.append(LabelBox(group[-1], x, x + self.measure_text_width(text) + 2 * padding, text, x + padding))
        return boxes

    def position_current_word_box(self, boxes: Sequence[LabelBox], frame: int) -> list[LabelBox]:
        """Return a box with the whole text of the word on `frame`, if there is one, to draw over `boxes`."""
        padding = _PADDING_PX * self.ui_scale
        for box in reversed(boxes):
            if round(box.label.frame_start) <= frame < box.label.frame_end:
                text_x = box.text_x if box.text == box.label.text else box.x_start + padding
                x_end = max(box.x_end, text_x + self.measure_text_width(box.label.text) + 2 * padding)
                return [LabelBox(box.label, text_x - padding, x_end, box.label.text, text_x)]
        return []

    def _position_phrase_boxes(self, phrase: Sequence[OverlayLabel], limit_x: float) -> list[LabelBox]:
        padding = _PADDING_PX * self.ui_scale
        boxes: list[LabelBox] = []
        text_end_x = -inf
        for word in phrase:
            x_start, x_end = map(self.convert_frame_to_x, (word.frame_start, word.frame_end))
            boxes.append(LabelBox(word, x_start, x_end, word.text, max(x_start + padding, text_end_x + 2 * padding)))
            text_end_x = boxes[-1].text_x + self.measure_text_width(word.text)
        displacement = max(box.text_x - box.x_start for box in boxes)
        if text_end_x <= limit_x and displacement <= _MAX_WORD_DISPLACEMENT_PX * self.ui_scale:
            return boxes
        text = self._truncate_text_to_width(join_words(word.text for word in phrase), limit_x - boxes[0].text_x)
        ends_x = [*(box.x_start + self.ui_scale for box in boxes[1:]), boxes[-1].x_end]
        boxes = [box._replace(text="", x_end=x_end) for box, x_end in zip(boxes, ends_x, strict=True)]
        return [boxes[0]._replace(text=text), *boxes[1:]]

    def _truncate_text_to_width(self, text: str, max_width: float) -> str:
        if (width := self.measure_text_width(text)) <= max_width:
            return text
        length = int(len(text) * max_width / width) if max_width > 0 else 0
        while length > 0 and self.measure_text_width(text[:length] + _ELLIPSIS) > max_width:
            length -= 1
        return text[:length] + _ELLIPSIS if length > 1 else ""


def find_label_at_x(boxes: Sequence[LabelBox], x: float) -> OverlayLabel | None:
    """Return the label of the last box that contains `x`."""
    return next((box.label for box in reversed(boxes) if box.x_start <= x <= box.x_end), None)
