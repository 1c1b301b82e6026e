"""The sub-panels of the Gestures tab. They appear after the scene's first take, or with More Settings."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from contextlib import suppress

import bpy
from bpy.types import Context, Scene, UILayout

from ...core.errors import CospeechError
from ...core.gestures import AIMING_TAGS, GESTURE_CLASSES, TARGETED_TAGS
from .. import compat, properties
from ..engine import packs
from ..properties import CharacterProperties, TakeProperties, get_armature_addon_properties
from ..sequencer import casting, subtitles
from .widgets import (
    SidebarPanel,
    are_subpanels_visible,
    draw_gesture_menu_columns,
    draw_labelled_row,
    draw_wrapped_paragraph,
    enable_layout_property_split,
)

_MAX_LISTED_SPEAKER_COUNT = 16
_MAX_SHORT_TAKE_NAME_LENGTH = 11


class COSPEECH_MT_gestures(bpy.types.Menu):
    """The gesture tags, with one column for each class"""

    bl_label = "Add Gesture"
    bl_description = "Request a gesture on the word at this frame in new takes"

    def draw(self, context: Context) -> None:
        assert self.layout
        columns = [
            (name, [(tag, f"{tag.title()} At..." if tag in TARGETED_TAGS else tag.title()) for tag in tags])
            for name, tags in (("scene", AIMING_TAGS), *GESTURE_CLASSES.items(), ("still", ("rest",)))
        ]
        draw_gesture_menu_columns(self.layout, "cospeech.add_gesture", columns)


class COSPEECH_UL_takes(bpy.types.UIList):
    """The character's takes, each with its name and, if that is short, its frame range"""

    def draw_item(
        self,
        context: Context,
        layout: UILayout,
        character: CharacterProperties,
        take: TakeProperties,
        icon: int,
        active_data: CharacterProperties,
        active_property: str,
    ) -> None:
        has_room_for_frames = len(take.name) <= _MAX_SHORT_TAKE_NAME_LENGTH
        row = layout.split(factor=0.56) if has_room_for_frames else layout
        row.prop(take, "name", text="", emboss=False, icon="PLAY" if take.is_playing else "BLANK1")
        if has_room_for_frames:
            frames_row = row.row()
            frames_row.alignment, frames_row.active = "RIGHT", False
            frames_row.label(text=f"{take.frames[0]}-{take.frames[1]}")


class _CharacterSubpanel(SidebarPanel):
    """A collapsed sub-panel that appears only if there is an active armature and `are_subpanels_visible`."""

    bl_parent_id = "COSPEECH_PT_main"
    bl_options = {"DEFAULT_CLOSED"}  # noqa: RUF012

    @classmethod
    def poll(cls, context: Context) -> bool:
        return properties.get_active_armature(context) is not None and are_subpanels_visible(context)

    def draw(self, context: Context) -> None:
        armature = properties.get_active_armature(context)
        assert armature
        layout = enable_layout_property_split(self.layout)
        self.draw_subpanel_controls(layout, get_armature_addon_properties(armature), compat.get_context_scene(context))

    def draw_subpanel_controls(self, layout: UILayout, character: CharacterProperties, scene: Scene) -> None:
        raise NotImplementedError


class COSPEECH_PT_takes(_CharacterSubpanel):
    """The list of takes, their influence, redoing a range, and baking"""

    bl_label = "Takes"
    bl_options = set()  # noqa: RUF012

    def draw_subpanel_controls(self, layout: UILayout, character: CharacterProperties, scene: Scene) -> None:
        row = layout.row()
        row.template_list("COSPEECH_UL_takes", "", character, "takes", character, "take_index", rows=2)
        button_column = row.column(align=True)
        button_column.operator("cospeech.delete_take", text="", icon="REMOVE")
        button_column.operator("cospeech.import_motion", text="", icon="IMPORT")
        layout.prop(character, "influence", slider=True)
        column = layout.column(align=True)
        row = column.row(align=True)
        row.use_property_split = False
        row.prop(scene, "use_preview_range", text="", icon="PREVIEW_RANGE")
        range_row = row.row(align=True)
        range_row.enabled = scene.use_preview_range
        range_row.prop(scene, "frame_preview_start", text="From")
        range_row.prop(scene, "frame_preview_end", text="To")
        column.operator("cospeech.redo_range", icon="FILE_REFRESH")
        row = layout.row(align=True)
        row.operator("cospeech.bake", text="Bake", icon="ACTION")
        row.operator("cospeech.export", icon="EXPORT")


class COSPEECH_PT_direction(_CharacterSubpanel):
    """Sliders, the blended style, gesture markers, pins and the rest pose"""

    bl_label = "Direction"

    def draw_subpanel_controls(self, layout: UILayout, character: CharacterProperties, scene: Scene) -> None:
        slider_column = layout.column(align=True)
        slider_column.use_property_decorate = True
        for name in ("energy", "width", "handedness"):
            slider_column.prop(character, name, slider=True)
        column = layout.column(align=True)
        column.prop(character, "blend_menu")
        if character.blend_style:
            column.prop(character, "blend", slider=True)
        layout.menu("COSPEECH_MT_gestures", icon="MARKER_HLT")
        column = layout.column(align=True)
        column.operator("cospeech.pin_pose", icon="PINNED")
        for index, pin in enumerate(character.pins):
            row = column.row(align=True)
            row.use_property_split = False
            row.prop(pin, "frame")
            row.prop(pin, "hold_frames")
            row.operator("cospeech.remove_pin", text="", icon="X").index = index
        has_rest_pose = any(character.rest_pose[0][0])
        row = layout.row(align=True)
        row.operator("cospeech.set_rest_pose", icon="CHECKMARK" if has_rest_pose else "POSE_HLT")
        if has_rest_pose:
            row.operator("cospeech.clear_rest_pose", text="", icon="X")


class COSPEECH_PT_text(_CharacterSubpanel):
    """The source of the words, subtitle import and transcription"""

    bl_label = "Text"

    def draw_subpanel_controls(self, layout: UILayout, character: CharacterProperties, scene: Scene) -> None:
        layout.prop(character, "text", icon="TEXT", placeholder="Automatic")
        column = layout.column(align=True)
        column.operator("cospeech.import_subtitles", icon="IMPORT")
        column.operator("cospeech.transcribe", icon="SPEAKER").sound = character.sound


class COSPEECH_PT_dialogue(_CharacterSubpanel):
    """The character of each speaker, and the active character's speaker and addressee"""

    bl_label = "Dialogue"

    def draw_subpanel_controls(self, layout: UILayout, character: CharacterProperties, scene: Scene) -> None:
        layout.operator("cospeech.detect_speakers", icon="SPEAKER")
        cast_column, speakers = layout.column(), subtitles.list_speaker_names(scene)
        for speaker in speakers[:_MAX_LISTED_SPEAKER_COUNT]:
            names = ", ".join(armature.name for armature in casting.find_characters_of_speaker(scene, speaker))
            row = draw_labelled_row(cast_column, speaker)
            row.operator_menu_enum(
                "cospeech.cast_speaker", "armature", text=names or "Choose", icon="ARMATURE_DATA", translate=False
            ).speaker = speaker
        if len(speakers) < 2 and len(properties.list_armatures_with_assigned_speech(scene)) < 2:
            hint = "Give each character its own Speech, or detect the speakers of one recording."
            draw_wrapped_paragraph(layout, hint, "INFO")
        column = layout.column()
        column.prop(character, "speaker", icon="USER", placeholder="Automatic")
        column.prop(character, "addressee")
        layout.operator("cospeech.generate_dialogue", icon="COMMUNITY")


class COSPEECH_PT_keys(_CharacterSubpanel):
    """Key reduction, easing and the body parts to key"""

    bl_label = "Keys"

    def draw_subpanel_controls(self, layout: UILayout, character: CharacterProperties, scene: Scene) -> None:
        column = layout.column()
        column.prop(character, "tolerance", slider=True, text="Simplify")
        column.prop(character, "ease_s")
        for heading, names in (
            ("Key", ("left_arm", "right_arm", "fingers", "torso", "head", "lower_body", "face")),
            ("Options", ("ik", "collisions", "markers")),
        ):
            column = layout.column(align=True, heading=heading)
            for name in names:
                column.prop(character, name)


class COSPEECH_PT_advanced(_CharacterSubpanel):
    """The seed, the sampling temperature, the device, style learning and added packs"""

    bl_label = "Advanced"

    def draw_subpanel_controls(self, layout: UILayout, character: CharacterProperties, scene: Scene) -> None:
        column = layout.column()
        column.prop(character, "seed")
        row = column.row()
        with suppress(CospeechError):  # Generating reports a missing pack.
            row.active = packs.open_model_pack_manifest(character.model).model == "gestran"
        row.prop(character, "temperature", text="Variety")
        column.prop(character, "device", text="Run On")
        column = layout.column(align=True)
        column.operator("cospeech.learn_style", text="Learn This Style", icon="SHADERFX")
        column.operator("cospeech.add_pack", text="Add Model Folder", icon="NEWFOLDER")


register, unregister = compat.create_registration_functions((
    COSPEECH_MT_gestures, COSPEECH_UL_takes, COSPEECH_PT_takes,
    COSPEECH_PT_direction, COSPEECH_PT_text, COSPEECH_PT_dialogue, COSPEECH_PT_keys, COSPEECH_PT_advanced,
))  # fmt: skip
