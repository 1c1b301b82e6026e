"""Writes the action of a clip, which starts and ends on the idle pose."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from bpy.types import Action, Key, Object
from mathutils import Quaternion

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ...retarget.curves import BoneCurve, Curves, PropertyCurve
from .. import compat
from ..animation import keyframes
from ..animation.draft import find_object_animated_by_curve
from ..animation.stacks import get_editable_object_or_shape_keys
from ..rig.channels import IDENTITY_TRANSFORM_VALUES
from .idle import IdlePose

_MIN_EASE_S = 0.3


def create_clip_action_over_idle_pose(
    armature: Object, curves: Curves, idle: IdlePose, name: str, padding_s: tuple[float, float], fps: float
) -> Action:
    """Create a self-contained action: `curves` on top of the idle pose, and exactly that pose at both ends."""
    end_frames = np.array([curves.frame_start, curves.frame_end])
    ease_frames = np.minimum(np.maximum(padding_s, _MIN_EASE_S) * fps, (end_frames[1] - end_frames[0]) / 2)
    animated_curves = {(curve.bone, curve.attribute): curve for curve in curves.curves}
    clip_curves = [
        _anchor_curve_to_idle_pose(
            curve, idle.channels.get(key, np.array(IDENTITY_TRANSFORM_VALUES[curve.attribute])), ease_frames
        )
        for key, curve in animated_curves.items()
    ]
    clip_curves += [
        BoneCurve(
            *key, "", tuple(range(len(values))), end_frames, np.stack([values, values]), np.zeros((2, len(values)))
        )
        for key, values in idle.channels.items()
        if key not in animated_curves
    ]
    action = keyframes.create_action_from_curves(
        armature, replace(curves, curves=tuple(clip_curves), switches=()), name
    )
    _write_property_curves(armature, curves.property_curves, idle, action)
    face_paths = {curve.data_path for curve in curves.property_curves if not curve.object_name}
    clip_switches = {switch.data_path: switch for switch in curves.switches}
    for idle_switch in (switch for switch in idle.switches if switch.data_path not in face_paths):
        switch = clip_switches.get(idle_switch.data_path, idle_switch)
        frames = (
            end_frames[0],
            end_frames[0] + np.floor(ease_frames[0] / 2 + 1),
            end_frames[1] - np.floor(ease_frames[1] / 2 + 1),
            end_frames[1],
        )
        points = np.stack([frames, (idle_switch.value, switch.value, switch.value, idle_switch.value)], 1)
        interpolations = np.full(
            4, keyframes.CONSTANT if isinstance(armature.path_resolve(idle_switch.data_path), int) else keyframes.LINEAR
        )
        keyframes.write_keyframes(
            compat.create_fcurve(action, idle_switch.data_path, 0, idle_switch.bone),
            {"co": points, "interpolation": interpolations},
        )
    return action


def _write_property_curves(armature: Object, curves: Iterable[PropertyCurve], idle: IdlePose, action: Action) -> None:
    """Add the shape keys and custom properties of the face, at rest on both ends, in a slot for each data-block."""
    curves_by_owner: dict[Object | Key, list[PropertyCurve]] = defaultdict(list)
    for curve in curves:
        values, slopes = curve.values.copy(), curve.slopes.copy()
        values[[0, -1]], slopes[[0, -1]] = idle.face_values[curve.object_name, curve.data_path], 0
        if owner := get_editable_object_or_shape_keys(armature, *find_object_animated_by_curve(armature, curve)):
            curves_by_owner[owner].append(replace(curve, values=values, slopes=slopes))
    for owner, owner_curves in curves_by_owner.items():
        owner_action, slot = (
            (action, None) if owner == armature else compat.add_action_slot_for_data_block(action, owner)
        )
        keyframes.write_property_curves_to_action(owner_curves, owner_action, slot)


def _anchor_curve_to_idle_pose(curve: BoneCurve, idle_values: Array, ease_frames: Array) -> BoneCurve:
    """Make `curve` absolute, and make it start and end at `idle_values` with zero slope.

    The model is pinned to the idle pose but cannot represent all of it, such as bone roll. The residual is blended in
    with a smoothstep over `ease_frames` at each end.
    """
    indices, identity = list(curve.indices), np.array(IDENTITY_TRANSFORM_VALUES[curve.attribute])
    values, slopes, is_quaternion = curve.values, curve.slopes, curve.attribute == "rotation_quaternion"
    if curve.attribute == "rotation_axis_angle":  # The solver scales each axis by its angle.
        idle_values, identity = (
            np.append(idle_values[0], idle_values[0] * normalize_vectors(idle_values[1:])),
            np.zeros(4),
        )
    if curve.is_additive and is_quaternion:
        basis_products = [Quaternion(idle_values.tolist()) @ Quaternion(axis) for axis in np.eye(4).tolist()]
        product_matrix = np.array(basis_products, float)[np.ix_(indices, indices)]
        values, slopes = values @ product_matrix, slopes @ product_matrix
    elif curve.is_additive:
        values = values + (idle_values - identity)[indices]
    end_values = np.stack([idle_values[indices]] * 2)
    if is_quaternion:  # Of q and -q, use the one in the hemisphere of the adjacent keys.
        end_values = end_values * np.where((end_values * values[[0, -1]]).sum(1, keepdims=True) < 0, -1, 1)
    elif curve.attribute == "rotation_euler":
        end_values = end_values + 2 * np.pi * np.round((values[[0, -1]] - end_values) / (2 * np.pi))
    residuals = end_values - values[[0, -1]]
    proximity = (1 - np.abs(curve.frames[:, None] - curve.frames[[0, -1]]) / ease_frames).clip(0, 1)
    slopes = slopes + 6 * proximity * (1 - proximity) * (-1, 1) / ease_frames @ residuals
    slopes[[0, -1]] = 0
    return replace(curve, values=values + proximity**2 * (3 - 2 * proximity) @ residuals, slopes=slopes)
