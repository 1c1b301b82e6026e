"""The operators that edit a character immediately, without the engine.

Implementations that import numpy are imported on first use.
"""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from pathlib import Path
from typing import TYPE_CHECKING

import bpy
from bpy import props
from bpy.types import Context, Object, Operator, Scene

from .. import compat, properties, status
from ..compat import OperatorResult
from ..engine import packs
from ..properties import get_armature_addon_properties
from ..sequencer import sound
from .base import HIDDEN_OPTIONS, SKIP_SAVE_OPTIONS, CharacterEditOperator, FileBrowserMixin


class COSPEECH_OT_delete_take(CharacterEditOperator):
    """Delete the active take. What it replaced plays again, and your own keys stay"""

    bl_idname = "cospeech.delete_take"
    bl_label = "Delete Take"

    @classmethod
    def get_operator_disabled_reason(cls, context: Context) -> str:
        armature = properties.get_active_armature(context)
        return "" if armature and properties.get_active_take_index(armature) >= 0 else "Click a take in the list first."

    def apply_operator_edit_to_character(self, armature: Object, scene: Scene) -> None:
        from ..animation import takes

        if take := takes.get_active_take(armature):
            status.set_status_notes(*takes.delete_take(armature, scene, take))


class COSPEECH_OT_add_sound(FileBrowserMixin, CharacterEditOperator):
    """Put a recording of this character's voice on the timeline: the first at the start, others at the playhead"""

    bl_idname = "cospeech.add_sound"
    bl_label = "Add Voice Recording"
    path_property_name = "filepath"
    __annotations__ = {
        "filepath": props.StringProperty(subtype="FILE_PATH", options=SKIP_SAVE_OPTIONS),
        "filter_folder": props.BoolProperty(default=True, options=HIDDEN_OPTIONS),
        "filter_sound": props.BoolProperty(default=True, options=HIDDEN_OPTIONS),
        "filter_movie": props.BoolProperty(default=True, options=HIDDEN_OPTIONS),
    }
    if TYPE_CHECKING:
        filepath: str

    def apply_operator_edit_to_character(self, armature: Object, scene: Scene) -> None:
        frame = scene.frame_current if sound.list_sound_channel_and_strip_names(scene) else scene.frame_start
        strip = sound.add_sound_strip(scene, Path(bpy.path.abspath(self.filepath)), frame)
        get_armature_addon_properties(armature).sound, scene.sync_mode = f"Channel {strip.channel}", "AUDIO_SYNC"


class COSPEECH_OT_add_pack(FileBrowserMixin, CharacterEditOperator):
    """Add a model pack, such as one with a studio's own styles, to the list of models"""

    bl_idname = "cospeech.add_pack"
    bl_label = "Add Pack Folder"
    path_property_name = "directory"
    __annotations__ = {"directory": props.StringProperty(subtype="DIR_PATH", options=SKIP_SAVE_OPTIONS)}
    if TYPE_CHECKING:
        directory: str

    def apply_operator_edit_to_character(self, armature: Object, scene: Scene) -> None:
        model = packs.install_user_model_pack(Path(bpy.path.abspath(self.directory)))
        properties.store_character_settings(armature, properties.read_character_settings(armature, model=model))


class COSPEECH_OT_choose_character(Operator):
    """Make this armature the active object"""

    bl_idname = "cospeech.choose_character"
    bl_label = "Choose Character"
    bl_options = {"UNDO", "INTERNAL"}  # noqa: RUF012
    __annotations__ = {"armature": props.StringProperty(options=HIDDEN_OPTIONS)}
    if TYPE_CHECKING:
        armature: str

    def execute(self, context: Context) -> OperatorResult:
        objects = compat.get_context_view_layer(context).objects
        armature = objects[self.armature]
        for obj in context.selected_objects or ():
            obj.select_set(False)
        objects.active = armature
        armature.select_set(True)
        status.set_status_notes()
        return {"FINISHED"}


register, unregister = compat.create_registration_functions(
    (
        COSPEECH_OT_delete_take,
        COSPEECH_OT_add_sound,
        COSPEECH_OT_add_pack,
        COSPEECH_OT_choose_character,
    )
)
