"""A T-posed humanoid rig with the reference skeleton's proportions and Mixamo's bone names."""

import numpy as np

from ..core.lower_body import LEG_JOINTS, NEUTRAL_LOWER_BODY
from ..core.skeleton import (
    ARM_VECTORS,
    BONE_LENGTHS_M,
    FINGERS,
    HAND_VECTORS,
    JOINT_INDEX,
    MIRROR_SCALE,
    NEUTRAL_POSITIONS,
    normalize_vectors,
)
from ..core.types import Array
from .math.vectors import X
from .rig import ArmMap, BoneMap, LegMap, Rig
from .solver.geometry import RELAXED_HANDS

_SPINE_HEIGHT_M = 1.17
_TRUNK_HEIGHTS_M = {"Hips": 0.96, "Spine": 1.06, "Spine1": _SPINE_HEIGHT_M, "Spine2": 1.29, "Neck": 1.47, "Head": 1.57}
_TOP_OF_HEAD = np.array([0.0, 0.0, 1.75])
_LEG_BONES = ("UpLeg", "Leg", "Foot", "ToeBase")
_TOE_TIP = (0.09, -0.18, 0.02)
_PALM_DOWN_AXES = np.array([[0.0, -1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
"""The left palm's axes, as rows."""
_SIDE_SCALES = {"Left": np.ones(3), "Right": MIRROR_SCALE}


def build_reference_rig() -> tuple[Rig, BoneMap]:
    """Return the rig in metres, standing on the origin. Every bone has the armature's axes, as in a BVH file."""
    bones: list[tuple[str, str | None, Array, Array]] = []  # name, parent, head, tail

    def append_bone_chain(parent: str | None, names: list[str], joints: Array) -> None:
        bones.extend(zip(names, [parent, *names], joints, joints[1:], strict=False))

    trunk_joints = np.array([*((0.0, 0.0, height) for height in _TRUNK_HEIGHTS_M.values()), _TOP_OF_HEAD])
    append_bone_chain(None, list(_TRUNK_HEIGHTS_M), trunk_joints)
    shoulder = NEUTRAL_POSITIONS[JOINT_INDEX["shoulder.L"]] + (0, 0, _SPINE_HEIGHT_M)
    arm_joints = shoulder + np.cumsum([-0.15, 0.15, *BONE_LENGTHS_M[ARM_VECTORS[0]], 0.09])[:, None] * X
    arm_maps = []
    for side, scale in _SIDE_SCALES.items():
        clavicle, upper_arm, forearm, hand = (side + name for name in ("Shoulder", "Arm", "ForeArm", "Hand"))
        append_bone_chain("Spine2", [clavicle, upper_arm, forearm, hand], arm_joints * scale)
        fingers = {finger: tuple(f"{hand}{finger.title()}{number}" for number in (1, 2, 3)) for finger in FINGERS}
        for index, finger in enumerate(FINGERS):
            append_bone_chain(
                hand, list(fingers[finger]), (arm_joints[3] + _compute_straight_finger_joints(index)) * scale
            )
        arm_maps.append(ArmMap(upper_arm, forearm, clavicle, hand, fingers))
    leg_joints = np.array([*NEUTRAL_LOWER_BODY[LEG_JOINTS[0]], _TOE_TIP])
    for side, scale in _SIDE_SCALES.items():
        append_bone_chain("Hips", [side + name for name in _LEG_BONES], leg_joints * scale)

    names, parent_names, heads, tails = zip(*bones, strict=True)
    rest = np.tile(np.eye(4), (len(names), 1, 1))
    rest[:, :3, 3] = heads
    parents = np.array([names.index(parent) if parent else -1 for parent in parent_names])
    rig = Rig(names, parents, rest, np.array(tails), np.ones(len(names), bool))
    legs = tuple(LegMap(*(side + name for name in _LEG_BONES)) for side in _SIDE_SCALES)
    return rig, BoneMap("Hips", ("Spine", "Spine1", "Spine2"), ("Neck",), "Head", arm_maps[0], arm_maps[1], legs=legs)


def _compute_straight_finger_joints(finger_index: int) -> Array:
    """Return the three joints and the tip of a left finger relative to the wrist, palm down. Shape (4, 3)."""
    to_knuckle, proximal, _ = RELAXED_HANDS[0, finger_index]
    direction = proximal if FINGERS[finger_index] == "thumb" else normalize_vectors(proximal * (1, 1, 0))
    lengths = BONE_LENGTHS_M[HAND_VECTORS[0, finger_index, [0, 1, 2, 2]]] * (1, 1, 1, 0.85)
    return np.cumsum(np.array([to_knuckle, direction, direction, direction]) * lengths[:, None], 0) @ _PALM_DOWN_AXES
