"""Operators that edit the face mapping. They import `rig.face_*`, which need numpy, only when they run."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import bpy
from bpy.props import EnumProperty, StringProperty
from bpy.types import Context, Event, Object

from .. import compat, properties
from ..compat import OperatorResult
from .base import FileBrowserMixin
from .mapping import MappingOperator

NO_SHAPE_LABEL = "(None)"

_shape_enum_items: list[tuple[str, str, str]] = []
"""Keeps the items referenced, since Blender does not own the strings of a dynamic enum."""


class _ChannelPropertyMixin:
    if TYPE_CHECKING:
        channel: str
    else:
        channel: StringProperty(name="Channel", description="Such as viseme_PP or eyeBlink", options={"HIDDEN"})


def _list_shape_key_enum_items(_operator: object, context: Context | None) -> list[tuple[str, str, str]]:
    from ..rig.face_shapes import list_shape_keys_and_driver_props

    armature = properties.get_active_armature(context or bpy.context)
    names = [shape.name for shape in list_shape_keys_and_driver_props(armature)] if armature else []
    _shape_enum_items[:] = [(name, name, "") for name in dict.fromkeys([NO_SHAPE_LABEL, *names])]
    return _shape_enum_items


class COSPEECH_OT_choose_face_shape(_ChannelPropertyMixin, MappingOperator):
    """Choose the shape key for this sound or movement"""

    bl_idname = "cospeech.choose_face_shape"
    bl_label = "Choose Shape Key"
    bl_property = "shape"

    if TYPE_CHECKING:
        shape: str
    else:
        shape: EnumProperty(name="Shape Key", items=_list_shape_key_enum_items)

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        compat.get_context_window_manager(context).invoke_search_popup(self)
        return {"CANCELLED"}

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig.face_assignments import assign_shape_keys_to_face_channel

        assign_shape_keys_to_face_channel(armature, self.channel, [] if self.shape == NO_SHAPE_LABEL else [self.shape])


class COSPEECH_OT_assign_face_pose(_ChannelPropertyMixin, MappingOperator):
    """Use the current pose of the bones that are selected in Pose Mode for this sound or movement"""

    bl_idname = "cospeech.assign_face_pose"
    bl_label = "Use Current Pose"

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig.face_assignments import assign_bone_pose_to_face_channel

        assign_bone_pose_to_face_channel(
            armature, self.channel, [bone for bone in context.selected_pose_bones or () if bone.id_data == armature]
        )
        self.report({"INFO"}, "Stored the pose. Clear it from the bones before you generate.")


class COSPEECH_OT_reset_face_channel(_ChannelPropertyMixin, MappingOperator):
    """Discard your assignment and map this sound or movement automatically"""

    bl_idname = "cospeech.reset_face_channel"
    bl_label = "Automatic"

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig.face_assignments import clear_face_channel_assignment

        clear_face_channel_assignment(armature, self.channel)


class COSPEECH_OT_restore_shape_key_names(FileBrowserMixin, MappingOperator):
    """Rename the shape keys target_0, target_1 and so on, with the names in the .vrm or .glb that they came from"""

    bl_idname = "cospeech.restore_shape_key_names"
    bl_label = "Read Names from File"
    path_property_name = "filepath"

    if TYPE_CHECKING:
        filepath: str
    else:
        filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE"})
        filter_glob: StringProperty(default="*.vrm;*.glb", options={"HIDDEN"})

    def apply_operator_edit_to_rig_mapping(self, armature: Object, context: Context) -> None:
        from ..rig.face_shapes import restore_shape_key_names

        renamed_count = restore_shape_key_names(armature, Path(bpy.path.abspath(self.filepath)))
        self.report({"INFO"}, f"Renamed {renamed_count} shape keys")


_register_classes, _unregister_classes = compat.create_registration_functions((
    COSPEECH_OT_choose_face_shape, COSPEECH_OT_assign_face_pose, COSPEECH_OT_reset_face_channel,
    COSPEECH_OT_restore_shape_key_names,
))  # fmt: skip


def register() -> None:
    """Add the operators and `Object.cospeech_face`."""
    _register_classes()
    cast("Any", Object).cospeech_face = StringProperty(
        description="JSON: assignments of the face mapping", override={"LIBRARY_OVERRIDABLE"}, options={"HIDDEN"}
    )


def unregister() -> None:
    """Remove the operators and the property. Its data stays in the file."""
    del cast("Any", Object).cospeech_face
    _unregister_classes()
