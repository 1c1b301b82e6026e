"""Converts the animator's scene into a `Direction` for the model and a `RigTarget` for the solver."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from bpy.types import Object, Scene

from ...core.direction import Direction, Pin, Track
from ...core.errors import CospeechError
from ...core.lower_body import NEUTRAL_LOWER_BODY
from ...core.motion import Motion
from ...core.settings import ANIMATABLE_SETTINGS, Settings, build_gesture_controls_from_settings
from ...core.skeleton import (
    FACE_VECTORS,
    FPS,
    VECTOR_INDEX,
    compute_chest_rotation_matrices,
    compute_head_rotation_matrices,
)
from ...core.types import Array
from ...engine.jobs import RigTarget
from ...retarget.curves import PARTS, KeyingOptions
from ...retarget.rig import BoneMap
from .. import compat
from ..animation import nla
from ..properties import POSE_SHAPE, PinProperties, TakeProperties, get_armature_addon_properties
from ..rig.armature import read_armature_poses_as_motion, read_posed_bone_direction_vectors
from ..rig.control_spaces import sample_rig_control_parent_spaces
from ..rig.face import read_face_rig
from ..rig.mapping import get_bone_map
from ..rig.probes import detect_rig_ik_fk_controls
from ..sequencer.markers import read_gesture_tags_from_markers
from ..sequencer.speech_input import SpeechInput
from ..task_runner import SteppedTask
from .staging import add_scene_staging_to_direction

_BOUNDARY_FRAME_COUNT = 3
"""Motion frames pinned on each side of a regenerated range: enough to keep the velocity continuous."""
_HEAD_VECTORS = np.array([VECTOR_INDEX["nose"], *FACE_VECTORS])


def build_keyframing_options(
    settings: Settings, fps: float, start_frame: float, frames: tuple[int, int] | None = None
) -> KeyingOptions:
    """`frames` limits the keys to that range. Raises CospeechError if no part other than the fingers is enabled."""
    parts = tuple(part for part in PARTS if getattr(settings, part))
    if not set(parts) - {"fingers"}:
        raise CospeechError("There is nothing to key. Turn on a part other than the fingers under Keys.")
    return KeyingOptions(fps, start_frame, frames, settings.tolerance, settings.ik, settings.collisions, parts)


def map_and_probe_rig_for_retargeting(
    armature: Object, keying: KeyingOptions, last_frame: float
) -> SteppedTask[RigTarget]:
    """Map and probe `armature`, and sample its control spaces for a take that ends by `last_frame`."""
    bone_map, isolate = get_bone_map(armature), partial(nla.temporarily_solo_take, armature, None)
    rig = yield from detect_rig_ik_fk_controls(armature, bone_map, keying.ik, isolate)
    frame_range = keying.frame_range or (keying.start_frame, last_frame)
    rig = yield from sample_rig_control_parent_spaces(armature, rig, bone_map, frame_range, keying.fps, isolate)
    with isolate():
        face = read_face_rig(armature, rig, bone_map) if "face" in keying.parts else None
    return RigTarget(rig, bone_map, keying, face)


def read_gesture_controls_from_scene(
    armature: Object, scene: Scene, settings: Settings, speech: SpeechInput, bone_map: BoneMap
) -> SteppedTask[Direction]:
    """Combine `settings` with the keyed sliders, the markers, the pins, the rest pose and the staging."""
    end_s = speech.frame_to_seconds(speech.frame_end)
    frames = speech.frame_start + np.arange(math.ceil(end_s * FPS) + 1) * speech.fps / FPS
    # With one arm disabled, the handedness is fixed to the other arm.
    sliders = ANIMATABLE_SETTINGS if settings.left_arm == settings.right_arm else ("energy", "width")
    slider_tracks: dict[str, Any] = {
        slider: track for slider in sliders if (track := _sample_slider_fcurves(armature, slider, frames)) is not None
    }
    direction = replace(
        build_gesture_controls_from_settings(settings),
        **slider_tracks,
        tags=tuple(read_gesture_tags_from_markers(armature, scene, settings.speaker, speech.frame_to_seconds, end_s)),
        pins=_convert_pose_pins_to_motion_frames(armature, speech, bone_map),
        rest_pose=get_stored_rest_pose(armature),
        lower_body=settings.lower_body and bool(bone_map.legs),
    )
    return (yield from add_scene_staging_to_direction(direction, armature, scene, settings, speech, bone_map))


def pin_poses_at_frame_range_ends(
    direction: Direction, armature: Object, take: TakeProperties, speech: SpeechInput, target: RigTarget
) -> Direction:
    """Prepare to regenerate a range of `take`: keep its performer seed, and pin its current poses on both sides."""
    assert target.keying.frame_range
    start, end = (speech.frame_to_seconds(frame) * FPS for frame in target.keying.frame_range)
    offsets = np.arange(_BOUNDARY_FRAME_COUNT)
    motion_frames = [int(frame) for frame in (*(round(start) - offsets), *(round(end) + offsets)) if frame >= 0]
    scene_frames = [speech.seconds_to_frame(frame / FPS) for frame in motion_frames]
    with nla.temporarily_solo_take(armature, take):
        poses = read_armature_poses_as_motion(armature, target.bone_map, scene_frames)
    lower_bodies = poses.lower_body.positions if poses.lower_body else [None] * len(motion_frames)
    inner_pins = [
        _clamp_pin_to_frame_range(pin, math.floor(start) + 1, math.ceil(end) - 1)
        for pin in direction.pins
        if start < pin.frame + pin.hold_frames and pin.frame < end
    ]
    boundary_pins = map(Pin, motion_frames, poses.vectors, lower_bodies)
    return replace(direction, performer_seed=take.performer_seed, pins=(*inner_pins, *boundary_pins))


def _clamp_pin_to_frame_range(pin: Pin, first: int, last: int) -> Pin:
    """Return `pin` itself if it lies within the range."""
    frame, end_frame = max(pin.frame, first), min(pin.frame + pin.hold_frames, last)
    return pin if end_frame - frame == pin.hold_frames else replace(pin, frame=frame, hold_frames=end_frame - frame)


def pin_current_pose(armature: Object, frame: int) -> PinProperties:
    """Store the current pose, keyed or not, as the pin on scene frame `frame`. Pins are kept in frame order."""
    pose, pins = _read_current_pose(armature), get_armature_addon_properties(armature).pins
    pin = next((pin for pin in pins if pin.frame == frame), None) or pins.add()
    pin.frame, pin.pose = frame, pose.vectors.reshape(POSE_SHAPE).tolist()
    pin.lower_body = (pose.lower_body.positions[0] if pose.lower_body else np.zeros_like(NEUTRAL_LOWER_BODY)).tolist()
    index = sum(other.frame < frame for other in pins)
    pins.move(list(pins).index(pin), index)
    return pins[index]


def store_current_pose_as_rest_pose(armature: Object) -> None:
    """Store the current pose relative to the chest. In new takes the hands return to it between gestures."""
    pose = _read_current_pose(armature).vectors[0]
    get_armature_addon_properties(armature).rest_pose = (
        (pose @ compute_chest_rotation_matrices(pose)).reshape(POSE_SHAPE).tolist()
    )


def get_stored_rest_pose(armature: Object) -> Array | None:
    """Return 42 x 3 vectors relative to the chest, or None if no rest pose is set."""
    pose = np.reshape(get_armature_addon_properties(armature).rest_pose, (-1, 3))
    return pose if pose.any() else None


def _read_current_pose(armature: Object) -> Motion:
    return read_armature_poses_as_motion(armature, get_bone_map(armature))


def _sample_slider_fcurves(armature: Object, slider: str, frames: Array) -> Track | None:
    """Sum the slider's F-curves in the user's strips and in the active action. Return None if it has none."""
    animation = armature.animation_data
    if not animation:
        return None
    sources = [
        (fcurve, strip.action_frame_start - strip.frame_start) for fcurve, strip in nla.list_user_nla_fcurves(armature)
    ]
    if animation.action and not animation.use_tweak_mode:
        sources += [(fcurve, 0) for fcurve in compat.get_fcurves(animation.action, compat.get_action_slot(animation))]
    tracks = [
        [fcurve.evaluate(frame) for frame in (frames + frame_offset).tolist()]
        for fcurve, frame_offset in sources
        if fcurve.data_path == f"cospeech.{slider}" and not fcurve.mute
    ]
    return np.sum(tracks, axis=0) if tracks else None


def _convert_pose_pins_to_motion_frames(armature: Object, speech: SpeechInput, bone_map: BoneMap) -> tuple[Pin, ...]:
    pins = [
        pin
        for pin in get_armature_addon_properties(armature).pins
        if speech.frame_start <= pin.frame + pin.hold_frames and pin.frame <= speech.frame_end
    ]
    if not pins:
        return ()
    with nla.temporarily_solo_take(armature, None):
        base_poses = read_posed_bone_direction_vectors(armature, bone_map, [pin.frame for pin in pins])
    motion_pins: list[Pin] = []
    for pin, base_pose in zip(pins, base_poses, strict=True):
        # A scene frame usually falls between two motion frames. With both pinned, it has the exact pose.
        first = max(math.floor(speech.frame_to_seconds(pin.frame) * FPS), 0)
        last = math.ceil(speech.frame_to_seconds(pin.frame + pin.hold_frames) * FPS)
        vectors = _subtract_base_pose(np.reshape(pin.pose, (-1, 3)), base_pose)
        lower_body = np.array(pin.lower_body, float) if np.any(pin.lower_body) else None
        if pin.hold_frames:
            motion_pins.append(Pin(first, vectors, lower_body, last - first))
        else:
            motion_pins += [Pin(frame, vectors, lower_body) for frame in (first, last)]
    return tuple(motion_pins)


def _subtract_base_pose(pose: Array, base_pose: Array) -> Array:
    """Return the pose that equals `pose` once its torso and head rotations are added to those of `base_pose`."""
    chest, base_chest = compute_chest_rotation_matrices(pose), compute_chest_rotation_matrices(base_pose)
    base_head_rotation = base_chest.T @ compute_head_rotation_matrices(base_pose)
    residual = pose @ base_chest
    residual[_HEAD_VECTORS] = pose[_HEAD_VECTORS] @ chest @ base_head_rotation @ chest.T @ base_chest
    return residual
