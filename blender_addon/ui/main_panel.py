"""The top of the Gestures tab in the 3D view's sidebar, which has all that a first take needs."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

import bpy
from bpy.types import Context, Object, UILayout

from ...core.downloads import ALIGNER_MODEL
from .. import compat, properties, status, task_runner
from ..engine.interpreter import SETUP_BUTTON_LABELS
from ..generation import warmup
from ..operators.base import explain_why_generation_is_disabled
from ..operators.engine import maintenance_state
from ..properties import CharacterProperties, get_armature_addon_properties
from ..sequencer.sound import explain_missing_sound, list_sound_channel_and_strip_names
from ..sequencer.speech_records import is_take_out_of_date
from .engine_panel import draw_engine_install_controls
from .widgets import (
    SHOW_ALL_PROPERTY,
    SidebarPanel,
    does_scene_have_takes,
    draw_labelled_row,
    draw_wrapped_paragraph,
    enable_layout_property_split,
)


class COSPEECH_PT_main(SidebarPanel):
    """The character, its main settings, the Generate button and status messages"""

    bl_label = "Gestures"

    def draw(self, context: Context) -> None:
        layout, armature = enable_layout_property_split(self.layout), properties.get_active_armature(context)
        draw_engine_install_controls(layout)
        if maintenance_state.task:  # the engine may be replaced
            warmup.force_next_engine_warmup()
        else:
            warmup.schedule_engine_warmup(armature)
        draw_labelled_row(layout, "Character").menu(
            "COSPEECH_MT_characters", text=armature.name if armature else "Choose", icon="ARMATURE_DATA"
        )
        if armature:
            has_sound = bool(list_sound_channel_and_strip_names(compat.get_context_scene(context)))
            _draw_main_settings(layout, get_armature_addon_properties(armature), has_sound)
        else:
            layout.operator("cospeech.add_demo_character", icon="OUTLINER_OB_ARMATURE")
        _draw_generate_button(layout, context, armature)
        _draw_status_messages(layout)
        if armature and not task_runner.get_active_task_step():
            _draw_download_buttons(layout, get_armature_addon_properties(armature).model)
        if armature and not does_scene_have_takes(context):
            is_expanded = getattr(context.window_manager, SHOW_ALL_PROPERTY)
            row = layout.row()
            row.use_property_split, row.alignment = False, "LEFT"
            icon = "DOWNARROW_HLT" if is_expanded else "RIGHTARROW"
            row.prop(context.window_manager, SHOW_ALL_PROPERTY, icon=icon, emboss=False)


def _draw_main_settings(layout: UILayout, character: CharacterProperties, has_sound: bool) -> None:
    column = layout.column()
    row = draw_labelled_row(column, "Speech")
    if has_sound or character.sound:
        row.prop(character, "sound", text="", icon="SOUND", placeholder="Automatic")
    row.operator("cospeech.add_sound", text="" if has_sound or character.sound else "Add Recording", icon="ADD")
    draw_labelled_row(column, "Style").prop(character, "style_menu", text="")
    draw_labelled_row(column, "Model").prop(character, "model_menu", text="")


def _draw_generate_button(layout: UILayout, context: Context, armature: Object | None) -> None:
    column = layout.column(align=True)
    row = column.row(align=True)
    row.scale_y = 1.6
    if step := task_runner.get_active_task_step():
        row.progress(factor=step.progress_fraction, text=step.stage)
        row.operator("cospeech.cancel", text="", icon="X")
    else:
        row.operator("cospeech.generate", icon="PLAY")
    if not armature:
        return
    character, scene = get_armature_addon_properties(armature), compat.get_context_scene(context)
    if character.takes:
        column.operator("cospeech.another_take", icon="FILE_REFRESH")
    if is_take_out_of_date(armature, scene):
        box = layout.box()
        draw_wrapped_paragraph(box, "The take is out of date: its sound or text has changed.", "ERROR")
        box.operator("cospeech.update_take", icon="UV_SYNC_SELECT")
    blocker_message = explain_why_generation_is_disabled(context) or explain_missing_sound(scene, character.sound)
    is_setup_message = any(f"'{label}'" in blocker_message for label in SETUP_BUTTON_LABELS.values())
    if blocker_message and blocker_message not in status.errors and not is_setup_message:  # that button is above
        draw_wrapped_paragraph(layout, blocker_message, "INFO")


def _draw_status_messages(layout: UILayout) -> None:
    for message in status.errors:
        box = layout.box()
        box.alert = True
        draw_wrapped_paragraph(box, message, "ERROR")
    for message in status.notes:
        draw_wrapped_paragraph(layout, message, "INFO")


def _draw_download_buttons(layout: UILayout, model: str) -> None:
    for download in warmup.list_missing_model_downloads(model):
        box = layout.box()
        purpose = "times the words exactly" if download == ALIGNER_MODEL else "is needed for this model"
        draw_wrapped_paragraph(box, f"{download.title} {purpose}.")
        button = box.operator("cospeech.download", text=f"Download ({download.size_mb} MB)", icon="IMPORT")
        button.model = download.name


class COSPEECH_MT_characters(bpy.types.Menu):
    """The armatures of the view layer"""

    bl_label = "Character"
    bl_description = "The armature to animate. Clicking it in the viewport chooses it too"

    def draw(self, context: Context) -> None:
        layout = self.layout
        assert layout
        for obj in compat.get_context_view_layer(context).objects:
            if obj.type == "ARMATURE":
                layout.operator("cospeech.choose_character", text=obj.name, icon="ARMATURE_DATA").armature = obj.name
        layout.separator()
        layout.operator("cospeech.add_demo_character", icon="ADD")


_register_classes, _unregister_classes = compat.create_registration_functions(
    (COSPEECH_MT_characters, COSPEECH_PT_main)
)


def register() -> None:
    """Add the panel, and the toggle that shows its sub-panels before the first take."""
    toggle = bpy.props.BoolProperty(name="More Settings", description="Show direction, dialogue, keys and bone mapping")
    setattr(bpy.types.WindowManager, SHOW_ALL_PROPERTY, toggle)
    _register_classes()


def unregister() -> None:
    """Remove what `register` added."""
    _unregister_classes()
    delattr(bpy.types.WindowManager, SHOW_ALL_PROPERTY)
