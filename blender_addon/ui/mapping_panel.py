"""The Bone Mapping panel. It imports `rig.mapping`, which needs numpy, only when it draws."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from __future__ import annotations

from typing import TYPE_CHECKING

from bpy.types import Context, UILayout

from ...core.errors import CospeechError
from .. import compat, properties
from ..operators.mapping import NO_BONE_LABEL
from .widgets import SidebarPanel, are_subpanels_visible, draw_wrapped_paragraph

if TYPE_CHECKING:
    from ..rig.mapping import ArmatureMapping

_ARM_PARTS = ("shoulder", "upper_arm", "forearm", "hand", "twist")
_FINGER_PARTS = ("thumb", "index", "middle", "ring", "pinky")
_LEG_PARTS = ("thigh", "shin", "foot", "toe")
_ROLES_BY_SECTION = {"Body": ("hips", "spine", "neck", "head")} | {
    f"{side.title()} {section}": tuple(f"{side}.{part}" for part in parts)
    for section, parts in (("Arm", _ARM_PARTS), ("Fingers", _FINGER_PARTS), ("Leg", _LEG_PARTS))
    for side in ("left", "right")
}


class COSPEECH_PT_mapping(SidebarPanel):
    """The bones of each role, with uncertain roles highlighted"""

    bl_label = "Bone Mapping"
    bl_parent_id = "COSPEECH_PT_main"
    bl_options = {"DEFAULT_CLOSED"}  # noqa: RUF012

    @classmethod
    def poll(cls, context: Context) -> bool:
        armature = properties.get_active_armature(context)
        if armature is None or armature.mode == "EDIT":
            return False
        return are_subpanels_visible(context) or _does_bone_mapping_need_review(context)

    def draw_header_preset(self, context: Context) -> None:
        assert self.layout
        if _does_bone_mapping_need_review(context):
            self.layout.label(text="Check ", icon="ERROR")

    def draw(self, context: Context) -> None:
        layout = self.layout
        assert layout
        try:
            mapping = _get_active_armature_bone_mapping(context)
        except CospeechError as error:
            draw_wrapped_paragraph(layout, str(error))
            return
        draw_wrapped_paragraph(layout, "" if mapping.corrected_roles else mapping.error_message)
        grid = layout.grid_flow(row_major=True, columns=2, even_columns=True, align=True)
        for name in ("reset_mapping", "swap_sides", "load_mapping", "save_mapping"):
            grid.operator(f"cospeech.{name}")
        for section, roles in _ROLES_BY_SECTION.items():
            is_certain = mapping.uncertain_roles.isdisjoint(roles)
            header, body = layout.panel(f"cospeech {section}", default_closed=is_certain)
            header.label(text=section, icon="NONE" if is_certain else "ERROR")
            if body:
                for role in roles:
                    _draw_bone_role_mapping_row(body, mapping, role, is_pose_mode=context.mode == "POSE")


def _get_active_armature_bone_mapping(context: Context) -> ArmatureMapping:
    from ..rig.mapping import get_armature_bone_role_mapping

    armature = properties.get_active_armature(context)
    assert armature
    return get_armature_bone_role_mapping(armature)


def _does_bone_mapping_need_review(context: Context) -> bool:
    try:
        return bool(_get_active_armature_bone_mapping(context).uncertain_roles)
    except CospeechError:
        return True


def _draw_bone_role_mapping_row(layout: UILayout, mapping: ArmatureMapping, role: str, is_pose_mode: bool) -> None:
    from ...retarget.mapping.roles import get_max_bone_count_for_role

    bone_names = mapping.roles[role]
    split = layout.split(factor=0.3)
    split.alert = role in mapping.uncertain_roles
    split.label(text=role.rpartition(".")[2].replace("_", " ").title())
    column = split.column(align=True)
    for index, bone_name in enumerate(bone_names or ("",)):
        row = column.row(align=True)
        choose_button = row.operator("cospeech.choose_bone", text=bone_name or NO_BONE_LABEL, translate=False)
        choose_button.role, choose_button.place = role, index
        if index + 1 == len(bone_names) < get_max_bone_count_for_role(role):
            append_button = row.operator("cospeech.choose_bone", text="", icon="ADD")
            append_button.role, append_button.place = role, index + 1
        if index == 0 and is_pose_mode:
            row.operator("cospeech.map_selected_bones", text="", icon="EYEDROPPER").role = role
        if index == 0 and role in mapping.uncertain_roles:
            row.operator("cospeech.confirm_bones", text="", icon="ERROR").role = role


register, unregister = compat.create_registration_functions((COSPEECH_PT_mapping,))
