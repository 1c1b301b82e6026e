"""Draws the overlay in a region of the timeline or the dope sheet, and finds the label under the pointer."""

from collections.abc import Sequence
from typing import NamedTuple

import blf
import bpy
from bpy.types import Context

from ...core.gestures import AIMING_TAGS
from .. import compat
from .labels import OverlayContent, OverlayLabel
from .layout import LabelBox, OverlayLayout, find_label_at_x

_FONT_ID, _FONT_SIZE_PT = 0, 11
_ROW_HEIGHT_PX, _BASELINE_PX = 17, 4
_SCROLLBAR_HEIGHT_PX, _MARKER_AREA_HEIGHT_PX = 14, 42
_TOP_MARGIN_PX = 19
"""Slightly less than the frame ruler, so that text clears the scrollbar in a timeline of the default height."""

_Color = tuple[float, float, float, float]
_BACKGROUND_COLOR: _Color = (0.09, 0.09, 0.09, 0.85)
_WORD_COLOR: _Color = (0.25, 0.27, 0.31, 1.0)
_CURRENT_WORD_COLOR: _Color = (0.28, 0.45, 0.70, 1.0)
_GESTURE_COLOR: _Color = (0.62, 0.38, 0.10, 1.0)
_AIMING_COLOR: _Color = (0.16, 0.47, 0.36, 1.0)
_TEXT_COLOR: _Color = (0.95, 0.95, 0.95, 1.0)


class _OverlayRow(NamedTuple):
    y_start: float
    y_end: float
    boxes: list[LabelBox]


def _get_ui_scale() -> float:
    assert bpy.context.preferences
    return bpy.context.preferences.system.ui_scale


def _position_overlay_rows(context: Context, content: OverlayContent) -> tuple[_OverlayRow, ...]:
    """Return the rows of the words, the current word and the gestures. In a low region they share one line."""
    region, scale = context.region, _get_ui_scale()
    assert region
    first_frame, last_frame = (region.view2d.region_to_view(x, 0)[0] for x in (0, region.width))
    pixels_per_frame = region.width / max(last_frame - first_frame, 1e-6)
    content = content.crop_content_to_frame_range(first_frame, last_frame)
    blf.size(_FONT_ID, _FONT_SIZE_PT * scale)
    layout = OverlayLayout(
        lambda frame: (frame - first_frame) * pixels_per_frame, lambda text: blf.dimensions(_FONT_ID, text)[0], scale
    )
    has_markers = compat.get_context_scene(context).timeline_markers and getattr(context.space_data, "show_markers")  # noqa: B009
    height = _ROW_HEIGHT_PX * scale
    y = (_MARKER_AREA_HEIGHT_PX if has_markers else _SCROLLBAR_HEIGHT_PX) * scale
    max_y = region.height - _TOP_MARGIN_PX * scale - height
    word_y = max(min(y, max_y), 0)
    gesture_y = word_y + height if word_y + height <= max_y else word_y
    word_boxes, frame = layout.position_word_boxes(content.phrases), compat.get_context_scene(context).frame_current
    return (
        _OverlayRow(word_y, word_y + height, word_boxes),
        _OverlayRow(word_y, word_y + height, layout.position_current_word_box(word_boxes, frame)),
        _OverlayRow(gesture_y, gesture_y + height, layout.position_gesture_boxes(content.gestures)),
    )


def find_label_at_region_position(context: Context, content: OverlayContent, x: int, y: int) -> OverlayLabel | None:
    """Return the word or the gesture that is drawn at the pixel (`x`, `y`) of the context's region."""
    rows = _position_overlay_rows(context, content)
    return find_label_at_x([box for row in rows if row.y_start <= y < row.y_end for box in row.boxes], x)


def draw_overlay_content(context: Context, content: OverlayContent) -> None:
    """Draw into the context's region. Call this from a POST_PIXEL draw handler."""
    assert context.region
    word_row, current_word_row, gesture_row = _position_overlay_rows(context, content)
    _draw_colored_rectangles([(0, context.region.width, word_row.y_start, word_row.y_end, _BACKGROUND_COLOR)])
    _draw_overlay_row(word_row, [_WORD_COLOR] * len(word_row.boxes))
    _draw_overlay_row(current_word_row, [_CURRENT_WORD_COLOR] * len(current_word_row.boxes))
    _draw_overlay_row(
        gesture_row, [_AIMING_COLOR if box.label.text in AIMING_TAGS else _GESTURE_COLOR for box in gesture_row.boxes]
    )


def _draw_overlay_row(row: _OverlayRow, colors: Sequence[_Color]) -> None:
    scale = _get_ui_scale()
    if row.boxes:
        _draw_colored_rectangles(
            [
                (box.x_start, box.x_end - scale, row.y_start + scale, row.y_end - scale, color)
                for box, color in zip(row.boxes, colors, strict=True)
            ]
        )
    blf.color(_FONT_ID, *_TEXT_COLOR)
    for box in row.boxes:
        blf.position(_FONT_ID, round(box.text_x), round(row.y_start + _BASELINE_PX * scale), 0)
        blf.draw(_FONT_ID, box.text)


def _draw_colored_rectangles(rectangles: Sequence[tuple[float, float, float, float, _Color]]) -> None:
    """Draw each (left, right, bottom, top, color), in one batch."""
    import gpu
    from gpu_extras.batch import batch_for_shader

    positions = [
        (x, y, 0.0)
        for left, right, bottom, top, _ in rectangles
        for x, y in ((left, bottom), (right, bottom), (right, top), (left, bottom), (right, top), (left, top))
    ]
    colors = [rectangle[4] for rectangle in rectangles for _ in range(6)]
    shader = gpu.shader.from_builtin("FLAT_COLOR")
    gpu.state.blend_set("ALPHA")
    batch_for_shader(shader, "TRIS", {"pos": positions, "color": colors}).draw(shader)
    gpu.state.blend_set("NONE")
