"""Building blocks that the panels share."""

import textwrap
from collections.abc import Sequence
from typing import Literal

import bpy
from bpy.types import Context, OperatorProperties, UILayout

from .. import compat
from ..properties import get_armature_addon_properties
from ..sequencer.casting import list_scene_armatures

MessageIcon = Literal["NONE", "INFO", "ERROR", "CHECKMARK"]

SHOW_ALL_PROPERTY = "cospeech_show_all"
"""The window manager's property behind More Settings."""

_LABEL_WIDTH_FRACTION = 0.3
_CHARACTER_WIDTH_PX = 6.2
_MARGIN_CHARACTERS = 8
_ICON_CHARACTERS = 4
_MIN_LINE_LENGTH = 16


class SidebarPanel(bpy.types.Panel):
    """The base class of the panels in the 3D view's Gestures tab."""

    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "Gestures"


def does_scene_have_takes(context: Context) -> bool:
    """Return whether any character of the context's scene has a take."""
    armatures = list_scene_armatures(compat.get_context_scene(context))
    return any(get_armature_addon_properties(armature).takes for armature in armatures)


def are_subpanels_visible(context: Context) -> bool:
    """Before the scene's first take, the tab shows only what that take needs, unless More Settings is on."""
    return getattr(context.window_manager, SHOW_ALL_PROPERTY) or does_scene_have_takes(context)


def enable_layout_property_split(layout: UILayout | None) -> UILayout:
    """Return `layout`, set to draw each property's label in a column on the left."""
    assert layout
    layout.use_property_split, layout.use_property_decorate = True, False
    return layout


def draw_labelled_row(layout: UILayout, label: str) -> UILayout:
    """Draw `label` and return the row to its right, which is wider than that of a split property."""
    split = layout.split(factor=_LABEL_WIDTH_FRACTION)
    split.use_property_split = False
    label_row = split.row()
    label_row.alignment = "RIGHT"
    label_row.label(text=label)
    return split.row(align=True)


def draw_gesture_menu_columns(
    layout: UILayout, operator_name: str, columns: Sequence[tuple[str, Sequence[tuple[str, str]]]]
) -> list[OperatorProperties]:
    """Draw each (class name, [(gesture, label)]) as a column of buttons. Returns the buttons' operator properties."""
    row, buttons = layout.row(), list[OperatorProperties]()
    row.operator_context = "INVOKE_DEFAULT"
    for class_name, entries in columns:
        column = row.column()
        column.label(text="Pointing" if class_name == "deictic" else class_name.title())
        column.separator()
        for gesture, label in entries:
            buttons.append(column.operator(operator_name, text=label))
            buttons[-1].gesture = gesture
    return buttons


def draw_wrapped_paragraph(layout: UILayout, text: str, icon: MessageIcon = "NONE") -> None:
    """Draw `text` wrapped to the region's width, with `icon` on its first line. Blender's labels do not wrap."""
    has_icon = icon != "NONE"
    line_length = max(_MIN_LINE_LENGTH, _estimate_panel_characters_per_line() - (_ICON_CHARACTERS if has_icon else 0))
    column = layout.column(align=True)
    column.scale_y = 0.85
    for index, line in enumerate(textwrap.wrap(text, line_length)):
        column.label(text=line, icon="BLANK1" if index and has_icon else icon)


def _estimate_panel_characters_per_line() -> int:
    region, preferences = bpy.context.region, bpy.context.preferences
    assert region and preferences
    return int(region.width / (_CHARACTER_WIDTH_PX * preferences.system.ui_scale)) - _MARGIN_CHARACTERS
