"""The idle pose on which every clip of a character starts and ends, so that a game can play clips in any order."""

from dataclasses import dataclass, field, replace

import bpy
import numpy as np
from bpy.types import Object, PoseBone, Scene

from ...core.direction import Direction, Pin
from ...core.errors import CospeechError
from ...core.face import FACE_CHANNELS, FaceMotion
from ...core.lower_body import ANKLES, TOES, LowerBodyMotion
from ...core.motion import Motion
from ...core.skeleton import ARM_VECTORS, HAND_VECTORS, NEUTRAL_POSE, compute_chest_rotation_matrices
from ...core.types import Array
from ...engine.jobs import RigTarget
from ...retarget.curves import Curves, RigSwitch
from ...retarget.face.builder import add_face_curves
from ...retarget.face.face_rig import FaceTarget, PropertyTarget
from ...retarget.keyframes.builder import make_curves
from ...retarget.solver.geometry import RestPoseGeometry
from .. import compat
from ..animation import blocking
from ..generation.direction import get_stored_rest_pose
from ..rig.armature import read_armature_poses_as_motion, read_posed_bone_direction_vectors, split_pose_bone_data_path
from ..rig.channels import IDENTITY_TRANSFORM_VALUES, get_numeric_property, set_property_by_path
from . import playback
from .inputs import SourcePose

_LIMB_VECTORS = np.concatenate([ARM_VECTORS.ravel(), HAND_VECTORS.ravel()])
_MAX_FOOT_OFFSET_M = 0.01
"""On the reference body: how far the solver may place a foot from where it is in the idle pose."""
_UNREACHABLE_STANCE_NOTE = "The hips and legs hold the idle pose, since its feet are not both flat on the floor."


@dataclass(frozen=True, eq=False)
class IdlePose:
    """The idle pose as model input and as rig channels."""

    vectors: Array
    """42 x 3: the pose's arms on an upright body, because generated torso and head motion is additive."""
    channels: dict[tuple[str, str], Array]
    """The values of all posed or keyed transform properties, by bone name and attribute."""
    switches: tuple[RigSwitch, ...]
    """The values of the rig's properties, such as IK/FK, in the pose."""
    source_pose: SourcePose
    """What the user supplied, without the solver's values."""
    lower_body: Array | None = None
    """As `Pin.lower_body`. None if hips and legs hold the pose."""
    face_values: dict[tuple[str, str], float] = field(default_factory=dict[tuple[str, str], float])
    """The value at rest of each `PropertyCurve`, by object name and data path."""

    def pin_clip_ends_to_idle_pose(self, direction: Direction) -> Direction:
        """Pin two frames at each end, so that the clip leaves and reaches the pose with zero velocity."""
        pins = tuple(Pin(frame, self.vectors, self.lower_body) for frame in (0, 1, -2, -1))
        return replace(direction, rest_pose=self.vectors, pins=pins, lower_body=self.lower_body is not None)


def read_idle_pose(
    armature: Object, scene: Scene, target: RigTarget, action: str, frame: int | None
) -> tuple[IdlePose, RigTarget, tuple[str, ...]]:
    """Read the pose of `action`, or of the scene at `frame`. With neither, the saved stance with the arms at rest.

    Also returns `target` without the legs and face channels that the pose blocks, and notes on them.
    This changes the armature's pose and disables its animation, so the caller must reload the file.
    """
    bones = compat.get_pose_bones(armature)
    is_explicit = bool(action) or frame is not None
    discarded_paths = playback.reset_character_leftover_pose(armature)
    if action or frame is None:  # Discard the pose of whichever clip was active when the file was saved.
        for curve in _retarget_static_pose_to_curves(NEUTRAL_POSE, target).curves:
            discarded_paths.add(bones[curve.bone].path_from_id(curve.attribute))
            channel = getattr(bones[curve.bone], curve.attribute)
            for index in curve.indices:
                channel[index] = IDENTITY_TRANSFORM_VALUES[curve.attribute][index]
    keyed_paths = _apply_static_pose(armature, scene, action, frame)
    pose = (
        read_posed_bone_direction_vectors(armature, target.bone_map)[0]
        if is_explicit
        else get_stored_rest_pose(armature)
    )
    vectors = NEUTRAL_POSE.copy()
    if pose is not None:
        vectors[_LIMB_VECTORS] = (pose @ compute_chest_rotation_matrices(pose))[_LIMB_VECTORS]
    # The dtype is explicit because newer versions of Blender convert to float32 and older ones to float64.
    channels = {
        (bone.name, attribute): np.array(getattr(bone, attribute), float)
        for bone in bones
        for attribute in ("location", _get_rotation_attribute(bone), "scale")
        if bone.path_from_id(attribute) in keyed_paths
        or not np.allclose(getattr(bone, attribute), IDENTITY_TRANSFORM_VALUES[attribute])
    }
    source_pose: SourcePose = dict.fromkeys(discarded_paths - keyed_paths if action or frame is None else ())
    for (bone_name, attribute), values in channels.items():
        source_pose.setdefault(bones[bone_name].path_from_id(attribute), values.tolist())
    source_pose |= {
        path: [value] for path in keyed_paths if (value := get_numeric_property(armature, path)) is not None
    }
    target, face_notes = _exclude_user_animated_face_controls(armature, target)
    target, notes = blocking.exclude_user_animated_lower_body(armature, target)
    stance = read_armature_poses_as_motion(armature, target.bone_map).lower_body
    leg_curves = _solve_static_leg_stance_curves(vectors, stance, target)
    static_curves = _retarget_static_pose_to_curves(vectors, target)
    # The hips keep the user's pose even if the controls of the legs take the solver's values.
    hips_bones = (target.bone_map.hips, RestPoseGeometry(target.rig, target.bone_map).hips_carrier)
    all_switches = (*static_curves.switches, *leg_curves.switches)
    property_values = {
        path: value
        for path in {*keyed_paths, *(switch.data_path for switch in all_switches)}
        if (value := get_numeric_property(armature, path)) is not None
    }
    if (
        stance
        and leg_curves.curves
        and _measure_foot_offset_m(armature, target, stance, leg_curves) > _MAX_FOOT_OFFSET_M
    ):
        notes, leg_curves = (_UNREACHABLE_STANCE_NOTE,), replace(leg_curves, curves=(), switches=())
    if not leg_curves.curves:
        parts = tuple(part for part in target.keying.parts if part != "lower_body")
        target = replace(target, keying=replace(target.keying, parts=parts))
    switches = {switch.data_path: switch for switch in (*static_curves.switches, *leg_curves.switches)}
    # The FK controls of an arm that is posed in IK are undetermined, so they take the solver's values. So do those of a
    # leg, and the IK controls of a limb that is posed in FK.
    solved_parts = {switch.part for path, switch in switches.items() if property_values.get(path) != switch.value}
    if is_explicit:
        paths = sorted(property_values.keys() & {*keyed_paths, *switches})
        switches = {
            path: RigSwitch(split_pose_bone_data_path(path)[0], path, "", property_values[path]) for path in paths
        }
    else:
        solved_parts |= set(target.keying.parts) - {"lower_body"}
    for curve in (*static_curves.curves, *leg_curves.curves):
        if curve.part in solved_parts and not curve.is_additive and curve.bone not in hips_bones:
            values = channels.get((curve.bone, curve.attribute), np.array(IDENTITY_TRANSFORM_VALUES[curve.attribute]))
            values[list(curve.indices)] = curve.values[0]
            channels[curve.bone, curve.attribute] = values
    face_targets = [control.target for control in target.face.controls] if target.face else []
    idle_pose = IdlePose(
        vectors,
        channels,
        tuple(switches.values()),
        source_pose,
        stance.positions[0] if stance and leg_curves.curves else None,
        {(item.object_name, item.data_path): item.rest for item in face_targets if isinstance(item, PropertyTarget)},
    )
    return idle_pose, target, (*notes, *face_notes)


def apply_idle_pose(armature: Object, idle_pose: IdlePose) -> None:
    """Set every bone's transform, so that channels without keys in a clip do not keep the values of another."""
    for bone in compat.get_pose_bones(armature):
        for attribute in ("location", _get_rotation_attribute(bone), "scale"):
            values = idle_pose.channels.get((bone.name, attribute), IDENTITY_TRANSFORM_VALUES[attribute])
            setattr(bone, attribute, tuple(values))


def _exclude_user_animated_face_controls(armature: Object, target: RigTarget) -> tuple[RigTarget, tuple[str, ...]]:
    """Remove the controls whose curves a take would not key either."""
    if not (face := target.face):
        return target, ()
    rest_motion = FaceMotion(fps=30, channels=FACE_CHANNELS, values=np.zeros((2, len(FACE_CHANNELS))))
    all_curves = add_face_curves(Curves(0, 1, ()), rest_motion, face, target.rig, target.keying)
    curves, notes = blocking.exclude_user_animated_face_curves(armature, all_curves, target.keying.fps)
    free_bones = {(curve.bone, curve.attribute.partition("_")[0]) for curve in curves.curves}
    free_properties = {(curve.object_name, curve.data_path) for curve in curves.property_curves}

    def is_channel_untouched_by_user(item: FaceTarget) -> bool:
        if isinstance(item, PropertyTarget):
            return (item.object_name, item.data_path) in free_properties
        return (item.name, item.kind) in free_bones

    controls = tuple(control for control in face.controls if is_channel_untouched_by_user(control.target))
    return replace(target, face=replace(face, controls=controls)), notes


def _solve_static_leg_stance_curves(vectors: Array, stance: LowerBodyMotion | None, target: RigTarget) -> Curves:
    """Return the curves and switches that hold the hips and legs in `stance`; none if the part is not keyed."""
    if not stance or "lower_body" not in target.keying.parts:
        return Curves(0, 0, ())
    curves = _retarget_static_pose_to_curves(vectors, target, stance)
    return replace(
        curves,
        curves=tuple(curve for curve in curves.curves if curve.part == "lower_body"),
        switches=tuple(switch for switch in curves.switches if switch.part == "lower_body"),
    )


def _measure_foot_offset_m(armature: Object, target: RigTarget, stance: LowerBodyMotion, leg_curves: Curves) -> float:
    """Pose the armature with `leg_curves`, and return the largest distance of a foot's joints from `stance`."""
    for switch in leg_curves.switches:
        set_property_by_path(armature, switch.data_path, switch.value)
    for curve in leg_curves.curves:
        channel = getattr(compat.get_pose_bones(armature)[curve.bone], curve.attribute)
        for index, value in zip(curve.indices, curve.values[0].tolist(), strict=True):
            channel[index] = value
    armature.update_tag()
    solved = read_armature_poses_as_motion(armature, target.bone_map).lower_body
    assert solved
    return float(np.linalg.norm((solved.positions - stance.positions)[:, [ANKLES, TOES]], axis=-1).max())


def _retarget_static_pose_to_curves(vectors: Array, target: RigTarget, stance: LowerBodyMotion | None = None) -> Curves:
    rows = [0] * 4
    lower_body = stance and LowerBodyMotion(
        stance.root_transforms[rows], stance.positions[rows], stance.foot_contacts[rows]
    )
    return make_curves(Motion(vectors[None][rows], lower_body=lower_body), target.rig, target.bone_map, target.keying)


def _apply_static_pose(armature: Object, scene: Scene, action_name: str, frame: int | None) -> set[str]:
    """Pose the armature and disable its animation. Returns the bone data paths that the action keys."""
    animation, keyed_paths = compat.ensure_animation_data(armature), set[str]()
    compat.get_armature_data(armature).pose_position = "POSE"
    animation.use_tweak_mode = False
    if action_name:
        if not (action := bpy.data.actions.get(action_name)):
            names = ", ".join(action.name for action in bpy.data.actions[:20]) or "none"
            raise CospeechError(f"There is no action '{action_name}' for the idle pose. The file has: {names}.")
        playback.play_action_exclusively(armature, action)
        keyed_paths = {curve.data_path for curve in compat.get_fcurves(action, compat.get_action_slot(animation))}
        if not any(split_pose_bone_data_path(path)[0] in compat.get_pose_bones(armature) for path in keyed_paths):
            raise CospeechError(f"The action '{action_name}' poses no bone of '{armature.name}'.")
        frame = round(action.frame_range[0]) if frame is None else frame
    if frame is not None:
        scene.frame_set(frame)
    playback.stop_character_animation(armature)
    return {path for path in keyed_paths if path.startswith("pose.bones")}


def _get_rotation_attribute(bone: PoseBone) -> str:
    return {"QUATERNION": "rotation_quaternion", "AXIS_ANGLE": "rotation_axis_angle"}.get(
        bone.rotation_mode, "rotation_euler"
    )
