"""Operators that edit the bone mapping. They import `rig.mapping`, which needs numpy, only when they run."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from pathlib import Path
from typing import TYPE_CHECKING

import bpy
from bpy.props import BoolProperty, EnumProperty, IntProperty, StringProperty
from bpy.types import Context, Event, Object

from ...core.errors import CospeechError
from .. import compat, properties, status
from ..compat import OperatorResult

NO_BONE_LABEL = "(None)"

_bone_enum_items: list[tuple[str, str, str]] = []
"""Keeps the items referenced, since Blender does not own the strings of a dynamic enum."""


class MappingOperator(bpy.types.Operator):
    """Runs `apply_operator_edit_to_rig_mapping` on the active armature and reports its errors."""

    bl_options = {"UNDO", "INTERNAL"}  # noqa: RUF012

    @classmethod
    def poll(cls, context: Context) -> bool:
        return properties.get_active_armature(context) is not None

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        raise NotImplementedError

    def execute(self, context: Context) -> OperatorResult:
        armature = properties.get_active_armature(context)
        assert armature
        try:
            self.apply_operator_edit_to_rig_mapping(armature, context)
        except CospeechError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        status.redraw_sidebars()
        return {"FINISHED"}


class _RolePropertyMixin:
    if TYPE_CHECKING:
        role: str
    else:
        role: StringProperty(name="Role", description="Such as spine or left.forearm", options={"HIDDEN"})


class _PresetPathMixin:
    if TYPE_CHECKING:
        filepath: str
    else:
        filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE"})
        filter_glob: StringProperty(default="*.json", options={"HIDDEN"})


def _list_bone_enum_items(_operator: object, context: Context | None) -> list[tuple[str, str, str]]:
    armature = properties.get_active_armature(context or bpy.context)
    bone_names = [bone.name for bone in compat.get_rest_bones(armature)] if armature else []
    _bone_enum_items[:] = [(name, name, "") for name in (NO_BONE_LABEL, *bone_names)]
    return _bone_enum_items


class COSPEECH_OT_choose_bone(_RolePropertyMixin, MappingOperator):
    """Choose the bone for this body part"""

    bl_idname = "cospeech.choose_bone"
    bl_label = "Choose Bone"
    bl_property = "bone"

    if TYPE_CHECKING:
        place: int
        bone: str
    else:
        place: IntProperty(description="The bone's index in the chain, from 0", min=0, options={"HIDDEN", "SKIP_SAVE"})
        bone: EnumProperty(name="Bone", items=_list_bone_enum_items)

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        compat.get_context_window_manager(context).invoke_search_popup(self)
        return {"CANCELLED"}

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig import mapping

        bone_names = list(mapping.get_armature_bone_role_mapping(armature).roles.get(self.role, ()))
        bone_names[self.place : self.place + 1] = [] if self.bone == NO_BONE_LABEL else [self.bone]
        mapping.assign_bones_to_roles(armature, {self.role: tuple(dict.fromkeys(bone_names))})


class COSPEECH_OT_map_selected_bones(_RolePropertyMixin, MappingOperator):
    """Assign the bones that are selected in Pose Mode to this body part"""

    bl_idname = "cospeech.map_selected_bones"
    bl_label = "Use Selected Bones"

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig import mapping

        selected_bones = [bone for bone in context.selected_pose_bones or () if bone.id_data == armature]
        if not selected_bones:
            raise CospeechError("Select the bones in Pose Mode first.")
        selected_bones.sort(key=lambda bone: len(bone.parent_recursive))
        mapping.assign_bones_to_roles(armature, {self.role: tuple(bone.name for bone in selected_bones)})


class COSPEECH_OT_confirm_bones(_RolePropertyMixin, MappingOperator):
    """This is a guess. Choose another bone, or click here if it is right"""

    bl_idname = "cospeech.confirm_bones"
    bl_label = "Confirm"

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig import mapping

        bone_names = mapping.get_armature_bone_role_mapping(armature).roles.get(self.role, ())
        mapping.assign_bones_to_roles(armature, {self.role: bone_names})


class COSPEECH_OT_swap_sides(MappingOperator):
    """Exchange the left and the right limbs, for a character that gestures behind its back"""

    bl_idname = "cospeech.swap_sides"
    bl_label = "Swap Sides"

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig import mapping

        mapping.swap_left_right_bone_mapping(armature)


class COSPEECH_OT_reset_mapping(MappingOperator):
    """Discard your corrections and map the bones automatically"""

    bl_idname = "cospeech.reset_mapping"
    bl_label = "Automatic"

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig import mapping

        mapping.reset_mapping(armature)


class _PresetOperator(MappingOperator):
    """Opens the file browser when invoked."""

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        compat.get_context_window_manager(context).fileselect_add(self)
        return {"RUNNING_MODAL"}


class COSPEECH_OT_save_mapping(_PresetPathMixin, _PresetOperator):
    """Save the mapping as a preset, for other characters with the same bone names"""

    bl_idname = "cospeech.save_mapping"
    bl_label = "Save Preset"

    if not TYPE_CHECKING:
        check_existing: BoolProperty(default=True, options={"HIDDEN"})

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        self.filepath = "bone_mapping.json"
        return super().invoke(context, event)

    def check(self, context: Context) -> bool:
        """Append the extension while the name is typed, so that the file browser can warn before overwriting."""
        typed_path, self.filepath = self.filepath, bpy.path.ensure_ext(self.filepath, ".json")
        return typed_path != self.filepath

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig import mapping

        self.check(context)
        mapping.save_armature_bone_mapping_preset(armature, Path(bpy.path.abspath(self.filepath)))
        self.report({"INFO"}, f"Saved {self.filepath}")


class COSPEECH_OT_load_mapping(_PresetPathMixin, _PresetOperator):
    """Load the mapping from a preset"""

    bl_idname = "cospeech.load_mapping"
    bl_label = "Load Preset"

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig import mapping

        if skipped_roles := mapping.load_armature_bone_mapping_preset(armature, Path(bpy.path.abspath(self.filepath))):
            self.report(
                {"WARNING"}, f"These stay automatic, as the armature lacks their bones: {', '.join(skipped_roles)}."
            )


register, unregister = compat.create_registration_functions((
    COSPEECH_OT_choose_bone, COSPEECH_OT_map_selected_bones, COSPEECH_OT_confirm_bones, COSPEECH_OT_swap_sides,
    COSPEECH_OT_reset_mapping, COSPEECH_OT_save_mapping, COSPEECH_OT_load_mapping,
))  # fmt: skip
