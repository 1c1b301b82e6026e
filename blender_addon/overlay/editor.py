"""Registers the overlay with the timeline and the dope sheet: its draw handler, its toggle and its operators.

The modules that read takes import numpy, so they are imported on first use.
"""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import bpy
from bpy import props
from bpy.types import Context, Event, Header, KeyMap, KeyMapItem, SpaceDopeSheetEditor, WindowManager

from ...core.gestures import GESTURE_CLASSES, TAGS
from .. import compat, properties, status
from ..compat import OperatorResult
from ..operators.base import SKIP_SAVE_OPTIONS, PollMessageMixin, require_active_armature
from ..task_runner import SteppedTask, TaskOperator
from ..ui.widgets import draw_gesture_menu_columns

if TYPE_CHECKING:
    from .labels import OverlayContent, OverlayLabel

_TOGGLE_PROPERTY = "cospeech_show_words"
_EDITOR_MODES = ("TIMELINE", "DOPESHEET", "ACTION", "SHAPEKEY")


@dataclass
class _OverlayState:
    content_cache: dict[tuple[str, str], OverlayContent] = field(default_factory=lambda: {})
    """By the names of the armature and the scene. Playback redraws often, but does not invalidate it."""
    draw_handle: object = None
    keymap_items: list[tuple[KeyMap, KeyMapItem]] = field(default_factory=list[tuple[KeyMap, KeyMapItem]])


_state = _OverlayState()


def _get_active_character_overlay_content(context: Context) -> OverlayContent | None:
    """Return None if the editor shows no overlay, or if the active character has neither words nor gestures."""
    armature, scene = properties.get_active_armature(context), compat.get_context_scene(context)
    if not armature or getattr(context.space_data, "mode", "") not in _EDITOR_MODES:
        return None
    if (key := (armature.name_full, scene.name_full)) not in _state.content_cache:
        from .labels import read_overlay_content

        _state.content_cache[key] = read_overlay_content(armature, scene)
    content = _state.content_cache[key]
    return content if content.phrases or content.gestures else None


def _get_visible_overlay_content(context: Context) -> OverlayContent | None:
    is_enabled = getattr(context.window_manager, _TOGGLE_PROPERTY)
    return _get_active_character_overlay_content(context) if is_enabled else None


@bpy.app.handlers.persistent
def _clear_overlay_content_cache(*_: object) -> None:
    _state.content_cache.clear()


def _draw_overlay_in_region() -> None:
    if content := _get_visible_overlay_content(bpy.context):
        from .drawing import draw_overlay_content

        draw_overlay_content(bpy.context, content)


def _draw_overlay_toggle_in_header(header: Header, context: Context) -> None:
    if header.layout and _get_active_character_overlay_content(context):
        header.layout.prop(context.window_manager, _TOGGLE_PROPERTY, toggle=True)


class COSPEECH_OT_change_gesture(PollMessageMixin, TaskOperator):
    """Perform this gesture on the word, and generate only its phrase again"""

    bl_idname = "cospeech.change_gesture"
    bl_label = "Change Gesture"
    __annotations__ = {
        "gesture": props.EnumProperty(name="Gesture", items=[(tag, tag.title(), "") for tag in TAGS]),
        "frame": props.IntProperty(
            name="Frame", description="A frame of the word. By default the current frame", options=SKIP_SAVE_OPTIONS
        ),
    }
    if TYPE_CHECKING:
        gesture: str
        frame: int

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        from ..generation.phrases import regenerate_phrase_in_steps

        armature, scene = require_active_armature(context), compat.get_context_scene(context)
        frame = self.frame if self.arguments.is_property_set("frame") else scene.frame_current
        outcome = yield from regenerate_phrase_in_steps(armature, scene, frame, self.gesture)
        status.set_status_notes(*outcome.notes)


class COSPEECH_OT_pick_overlay_label(bpy.types.Operator):
    """Choose a gesture for the word under the pointer"""

    bl_idname = "cospeech.pick_overlay_label"
    bl_label = "Choose Gesture"
    bl_options = {"INTERNAL"}  # noqa: RUF012

    if TYPE_CHECKING:
        _label: OverlayLabel

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        if not (content := _get_visible_overlay_content(context)):
            return {"PASS_THROUGH"}
        from .drawing import find_label_at_region_position

        if not (label := find_label_at_region_position(context, content, event.mouse_region_x, event.mouse_region_y)):
            return {"PASS_THROUGH"}
        self._label = label
        compat.get_context_window_manager(context).modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: Event) -> OperatorResult:
        """Open the menu on release. If it opened on the press, the release would choose the entry under the pointer."""
        if event.type in ("ESC", "RIGHTMOUSE", "WINDOW_DEACTIVATE"):
            return {"CANCELLED"}
        if event.type != "LEFTMOUSE" or event.value != "RELEASE":
            return {"RUNNING_MODAL"}
        if content := _get_visible_overlay_content(context):
            self._open_gesture_menu_for_label(context, content, self._label)
        return {"FINISHED"}

    def _open_gesture_menu_for_label(self, context: Context, content: OverlayContent, label: OverlayLabel) -> None:
        frame = round(label.frame_start)
        if label.text == "look" and label in content.gestures:
            self.report({"INFO"}, "A look lasts beyond its phrase. Edit its marker or tag, then use Redo Range.")
            return
        if not label.is_performed:  # Add Gesture puts its marker on the current frame.
            compat.get_context_scene(context).frame_set(frame)
        word = content.find_word_at_frame(frame)
        gestures = [gesture.text for gesture in content.gestures if gesture.frame_start == frame]

        def draw_gesture_choices(menu: bpy.types.UIPopupMenu, _context: Context) -> None:
            assert menu.layout
            if not label.is_performed:
                menu.layout.menu_contents("COSPEECH_MT_gestures")
                return
            removal = ("No Gesture", (("rest", "Remove" if gestures else "Rest"),))
            columns = [(name, [(tag, tag.title()) for tag in tags]) for name, tags in GESTURE_CLASSES.items()]
            for button in draw_gesture_menu_columns(menu.layout, "cospeech.change_gesture", [removal, *columns]):
                button.frame = frame

        title = ": ".join(filter(None, (word and f'"{word.text}"', ", ".join(gestures).title())))
        compat.get_context_window_manager(context).popup_menu(draw_gesture_choices, title=title)


_CACHE_HANDLER_LISTS: tuple[list[Any], ...] = (
    bpy.app.handlers.depsgraph_update_post,
    bpy.app.handlers.undo_post,
    bpy.app.handlers.redo_post,
    bpy.app.handlers.load_post,
)
_register_operators, _unregister_operators = compat.create_registration_functions(
    (COSPEECH_OT_change_gesture, COSPEECH_OT_pick_overlay_label)
)


def register() -> None:
    """Add the operators and the toggle, and in a window the draw handler and the click binding."""
    _register_operators()
    description = "Show the active character's words and gestures. Click one to choose its gesture"
    setattr(WindowManager, _TOGGLE_PROPERTY, props.BoolProperty(name="Words", description=description, default=True))
    if bpy.app.background:
        return
    for handlers in _CACHE_HANDLER_LISTS:
        handlers.append(_clear_overlay_content_cache)
    cast("Any", bpy.types).DOPESHEET_HT_header.append(_draw_overlay_toggle_in_header)
    _state.draw_handle = SpaceDopeSheetEditor.draw_handler_add(_draw_overlay_in_region, (), "WINDOW", "POST_PIXEL")
    if keyconfig := compat.get_context_window_manager().keyconfigs.addon:
        keymap = keyconfig.keymaps.new("Dopesheet", space_type="DOPESHEET_EDITOR")
        item = keymap.keymap_items.new(COSPEECH_OT_pick_overlay_label.bl_idname, "LEFTMOUSE", "PRESS")
        _state.keymap_items.append((keymap, item))


def unregister() -> None:
    """Remove what `register` added."""
    if not bpy.app.background:
        while _state.keymap_items:
            keymap, item = _state.keymap_items.pop()
            keymap.keymap_items.remove(item)
        SpaceDopeSheetEditor.draw_handler_remove(_state.draw_handle, "WINDOW")
        cast("Any", bpy.types).DOPESHEET_HT_header.remove(_draw_overlay_toggle_in_header)
        for handlers in _CACHE_HANDLER_LISTS:
            handlers.remove(_clear_overlay_content_cache)
    _state.content_cache.clear()
    delattr(WindowManager, _TOGGLE_PROPERTY)
    _unregister_operators()
