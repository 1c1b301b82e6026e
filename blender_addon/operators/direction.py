"""The operators that direct new takes: gesture markers, pins and the rest pose.

Implementations that import numpy are imported on first use.
"""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from typing import TYPE_CHECKING

from bpy import props
from bpy.types import Context, Event, Object, Scene

from ...core.errors import CospeechError
from ...core.gestures import AIMING_TAGS, TAGS, TARGETED_TAGS
from .. import compat, properties
from ..compat import OperatorResult
from ..generation.target_names import require_target_reference
from ..properties import get_armature_addon_properties
from .base import HIDDEN_OPTIONS, SKIP_SAVE_OPTIONS, CharacterEditOperator


class COSPEECH_OT_pin_pose(CharacterEditOperator):
    """Make new takes pass through the current pose on this frame, or hold it. The pose needs no keys"""

    bl_idname = "cospeech.pin_pose"
    bl_label = "Pin Pose"
    __annotations__ = {
        "hold_frames": props.IntProperty(
            name="Hold", description="The number of frames for which the pose is held", min=0, options=SKIP_SAVE_OPTIONS
        )
    }
    if TYPE_CHECKING:
        hold_frames: int

    def apply_operator_edit_to_character(self, armature: Object, scene: Scene) -> None:
        from ..generation.direction import pin_current_pose
        from ..generation.direction_moves import anchor_added_direction

        pin = pin_current_pose(armature, scene.frame_current)
        if self.properties.is_property_set("hold_frames"):
            pin.hold_frames = self.hold_frames
        anchor_added_direction(armature, scene, pin)


class COSPEECH_OT_remove_pin(CharacterEditOperator):
    """Remove this pin. Existing takes do not change"""

    bl_idname = "cospeech.remove_pin"
    bl_label = "Remove Pin"
    __annotations__ = {"index": props.IntProperty(min=0, options=HIDDEN_OPTIONS)}
    if TYPE_CHECKING:
        index: int

    def apply_operator_edit_to_character(self, armature: Object, scene: Scene) -> None:
        get_armature_addon_properties(armature).pins.remove(self.index)


class COSPEECH_OT_set_rest_pose(CharacterEditOperator):
    """Make the hands of new takes return to their current position, such as on a desk or on the hips"""

    bl_idname = "cospeech.set_rest_pose"
    bl_label = "Set Rest Pose"

    def apply_operator_edit_to_character(self, armature: Object, scene: Scene) -> None:
        from ..generation.direction import store_current_pose_as_rest_pose

        store_current_pose_as_rest_pose(armature)


class COSPEECH_OT_clear_rest_pose(CharacterEditOperator):
    """Let the model choose where the hands rest"""

    bl_idname = "cospeech.clear_rest_pose"
    bl_label = "Clear Rest Pose"

    def apply_operator_edit_to_character(self, armature: Object, scene: Scene) -> None:
        get_armature_addon_properties(armature).property_unset("rest_pose")


class COSPEECH_OT_add_gesture(CharacterEditOperator):
    """Request a gesture on the word at this frame in new takes, with a timeline marker that you can move"""

    bl_idname = "cospeech.add_gesture"
    bl_label = "Add Gesture"
    __annotations__ = {
        "gesture": props.EnumProperty(name="Gesture", items=[(tag, tag.title(), "") for tag in (*TAGS, *AIMING_TAGS)]),
        "target": props.StringProperty(
            name="Object",
            description="What to point or look at. A look without an object ends the previous look",
            options=SKIP_SAVE_OPTIONS,
        ),
        "bone": props.StringProperty(
            name="Bone", description="Empty aims at a character's head or chest", options=SKIP_SAVE_OPTIONS
        ),
    }
    if TYPE_CHECKING:
        gesture: str
        target: str
        bone: str

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        if self.gesture not in TARGETED_TAGS or self.properties.is_property_set("target"):
            return self.execute(context)
        armature = properties.get_active_armature(context)
        others = (obj for obj in context.selected_objects or () if armature not in (obj, obj.find_armature()))
        self.target = next((obj.name for obj in others), "")
        compat.get_context_window_manager(context).invoke_props_dialog(self, title=f"{self.gesture.title()} At")
        return {"RUNNING_MODAL"}

    def draw(self, context: Context) -> None:
        assert self.layout
        scene = compat.get_context_scene(context)
        self.layout.prop_search(self, "target", scene, "objects")
        if (obj := scene.objects.get(self.target)) and obj.type == "ARMATURE":
            self.layout.prop_search(self, "bone", compat.get_armature_data(obj), "bones")

    def apply_operator_edit_to_character(self, armature: Object, scene: Scene) -> None:
        from ..generation.direction_moves import anchor_added_direction

        has_other_characters = any(other != armature for other in properties.list_armatures_with_assigned_speech(scene))
        prefix = f"{armature.name}: " if has_other_characters else ""
        name = f"{prefix}[{self._build_tag_text(armature, scene)}]"
        marker = scene.timeline_markers.new(name, frame=scene.frame_current)
        if marker.name != name:
            scene.timeline_markers.remove(marker)
            raise CospeechError(
                f"'{name}' is too long for a marker's name. Shorten the names in it, or use a text tag."
            )
        anchor_added_direction(armature, scene, marker)

    def _build_tag_text(self, armature: Object, scene: Scene) -> str:
        if self.gesture == "point" and not self.target:
            raise CospeechError("Choose the object to point at.")
        if self.gesture not in TARGETED_TAGS or not self.target:
            return self.gesture
        obj = scene.objects.get(self.target)
        has_bone = self.bone and (not obj or obj.type == "ARMATURE")  # The dialog keeps a hidden bone's name.
        name = f"{self.target}/{self.bone}" if has_bone else self.target
        if require_target_reference(scene, name, "The gesture").object_name == armature.name:
            raise CospeechError(f"'{armature.name}' cannot {self.gesture} at itself. Choose another object.")
        return f"{self.gesture} {name}"


register, unregister = compat.create_registration_functions(
    (
        COSPEECH_OT_pin_pose,
        COSPEECH_OT_remove_pin,
        COSPEECH_OT_set_rest_pose,
        COSPEECH_OT_clear_rest_pose,
        COSPEECH_OT_add_gesture,
    )
)
