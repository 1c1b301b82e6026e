"""Synthetic motions and rigs for the retargeting tests, with and without Blender."""

from dataclasses import replace

import numpy as np
from cospeech.core.lower_body import LEG_JOINTS, NEUTRAL_LOWER_BODY, SPINE_OFFSET, LowerBodyMotion
from cospeech.core.motion import Motion
from cospeech.core.skeleton import (
    ARM_VECTORS,
    FACE_VECTORS,
    FPS,
    HAND_VECTORS,
    MIRROR_SCALE,
    NEUTRAL_POSE,
    VECTOR_INDEX,
    compute_palm_rotation_matrices,
    mirror_pose,
    normalize_vectors,
)
from cospeech.retarget.reference_rig import build_reference_rig
from scipy.spatial.transform import Rotation

_ROTATION_MODES = ["QUATERNION", "AXIS_ANGLE", "XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"]
_HANGING_PALM_AXES = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]).T


def make_rotation_matrices(axes, degrees):
    """Return Euler rotations about `axes`, such as "xz". `degrees` has a scalar or an array for each axis."""
    return Rotation.from_euler(axes, np.stack(np.broadcast_arrays(*degrees), -1), degrees=True).as_matrix()


def make_left_arm_vectors(lift=0.0, out=5.0, roll=0.0, bend=20.0, pronation=0.0, flex=0.0, curl=0.0, count=1):
    """Return (count, 42, 3) with the left arm posed by joint angles in degrees, from hanging with the thumb forward."""
    zeros = np.zeros(count)
    upper_arm = make_rotation_matrices("zyx", (zeros - roll, zeros - out, zeros - lift))
    forearm = upper_arm @ make_rotation_matrices("x", (zeros - bend,))
    palm = forearm @ make_rotation_matrices("zy", (zeros - pronation, zeros + flex)) @ _HANGING_PALM_AXES
    vectors = np.tile(NEUTRAL_POSE, (count, 1, 1))
    vectors[:, ARM_VECTORS[0, 0]], vectors[:, ARM_VECTORS[0, 1]] = -upper_arm[:, :, 2], -forearm[:, :, 2]
    hand = np.tile(NEUTRAL_POSE[HAND_VECTORS[0]] @ compute_palm_rotation_matrices(NEUTRAL_POSE)[0], (count, 1, 1, 1))
    for joint in (1, 2):
        hand[:, :, joint] = hand[:, :, joint] @ make_rotation_matrices("x", (zeros + joint * curl,))
    vectors[:, HAND_VECTORS[0]] = hand @ palm.swapaxes(1, 2)[:, None]
    return vectors


def combine_arm_vectors(left, right=None):
    """Return `left` with its right arm set to the mirrored left arm of `right`, which defaults to `left`."""
    right_indices = [*ARM_VECTORS[1], *HAND_VECTORS[1].ravel()]
    vectors = left.copy()
    vectors[:, right_indices] = mirror_pose(left if right is None else right)[:, right_indices]
    return vectors


def make_gesture_motion(seed=0, seconds=3.0):
    """Return about one stroke per second, with every joint covering much of the human range."""
    rng, frame_count = np.random.default_rng(seed), round(seconds * FPS) + 1

    def sample_oscillation(low, high):
        phases = 2 * np.pi * (rng.uniform(0.15, 0.8, 3) * np.arange(frame_count)[:, None] / FPS + rng.random(3))
        return low + (high - low) * (np.sin(phases).mean(1) + 1) / 2

    def sample_rotations(axes, amplitudes):
        return make_rotation_matrices(axes, [sample_oscillation(-amplitude, amplitude) for amplitude in amplitudes])

    joint_ranges = ((-10, 60), (10, 50), (-30, 50), (15, 125), (-85, 85), (-35, 35), (-10, 40))
    left, right = (
        make_left_arm_vectors(*(sample_oscillation(*limits) for limits in joint_ranges), count=frame_count)
        for _ in range(2)
    )
    vectors = combine_arm_vectors(left, right)
    face, shoulders = [VECTOR_INDEX["nose"], *FACE_VECTORS], [VECTOR_INDEX["shoulder.L"], VECTOR_INDEX["shoulder.R"]]
    vectors[:, face] = vectors[:, face] @ sample_rotations("xz", (12, 20))
    vectors[:, shoulders, 2] += sample_oscillation(0, 0.15)[:, None]
    return Motion((normalize_vectors(vectors) @ sample_rotations("xyz", (6, 4, 12))).astype(np.float32))


def make_arm_lowering_motion(count=45):
    """Return `count` frames in which both arms move from raised in front to hanging at the sides."""
    fraction = np.clip(np.linspace(-0.5, 2, count), 0, 1)
    eased = fraction * fraction * (3 - 2 * fraction)
    left = make_left_arm_vectors(lift=40 - 40 * eased, out=35 - 33 * eased, bend=70 - 55 * eased, count=count)
    return Motion(combine_arm_vectors(left))


def compute_descendant_mask(rig, bone):
    """Return, for each bone of `rig`, whether it is `bone` or one of its descendants."""
    mask = np.array([name == bone for name in rig.names])
    for index, parent in enumerate(rig.parents):
        mask[index] |= parent >= 0 and mask[parent]
    return mask


def transform_bone_subtree(rig, bone, rotation=None, shift=(0, 0, 0)):
    """Return `rig` with the rest pose of `bone` and its descendants rotated about its head, then translated."""
    mask = compute_descendant_mask(rig, bone)
    head, matrix = rig.heads[rig.names.index(bone)], np.eye(4)
    matrix[:3, :3] = np.eye(3) if rotation is None else rotation
    matrix[:3, 3] = head - matrix[:3, :3] @ head + shift
    rest, tails = rig.rest.copy(), rig.tails.copy()
    rest[mask], tails[mask] = matrix @ rest[mask], tails[mask] @ matrix[:3, :3].T + matrix[:3, 3]
    return replace(rig, rest=rest, tails=tails)


def make_random_rig(seed):
    """Return a rig and its bone map, with random arm rest poses, bone axes, size, facing and rotation modes."""
    rng, (rig, bone_map) = np.random.default_rng(seed), build_reference_rig()
    pronation, flexion, bend, drop, swing = rng.uniform((-80, -30, 0, -20, -40), (80, 30, 70, 85, 15))
    for arm, sign in ((bone_map.left, 1), (bone_map.right, -1)):
        rig = transform_bone_subtree(rig, arm.hand, make_rotation_matrices("xy", (pronation, sign * flexion)))
        rig = transform_bone_subtree(rig, arm.forearm, make_rotation_matrices("z", (-sign * bend,)))
        rig = transform_bone_subtree(rig, arm.upper_arm, make_rotation_matrices("yz", (sign * drop, sign * swing)))
    rig = transform_bone_subtree(rig, "Hips", make_rotation_matrices("z", (rng.uniform(0, 360),)), rng.normal(size=3))
    rest, scale = rig.rest.copy(), 10 ** rng.uniform(-1, 2)
    rest[:, :3, :3] = Rotation.random(len(rest), rng).as_matrix()
    rest[:, :3, 3] *= scale
    modes = rng.choice(_ROTATION_MODES, len(rest)).tolist()
    tails = rest[:, :3, 3] + 0.05 * scale * rest[:, :3, 1]
    return replace(rig, rest=rest, tails=tails, rotation_modes=tuple(modes)), bone_map


def insert_bone(rig, name, parent, head, children=()):
    """Return `rig` with a new bone directly after `parent`, and with `children` reparented to it."""
    index = rig.names.index(parent) + 1
    names, rest = (*rig.names[:index], name, *rig.names[index:]), np.insert(rig.rest, index, np.eye(4), 0)
    rest[index, :3, 3] = head
    parents = np.insert(rig.parents + (rig.parents >= index), index, index - 1)
    parents[[names.index(child) for child in children]] = index
    tails = np.insert(rig.tails, index, np.add(head, (0, 0.05, 0)), 0)
    return replace(rig, names=names, parents=parents, rest=rest, tails=tails, deforms=np.ones(len(names), bool))


def make_skinned_rig(half_width=0.15, half_depth=0.11, head_radius=0.09, shoulders_in=0.0):
    """Return the reference rig and its bone map, skinned with an elliptic cylinder as torso and a sphere as head."""
    rig, bone_map = build_reference_rig()
    for arm, scale in ((bone_map.left, 1), (bone_map.right, MIRROR_SCALE)):
        rig = transform_bone_subtree(rig, arm.upper_arm, shift=np.array([-shoulders_in, 0, 0]) * scale)
    grids = np.meshgrid(np.linspace(0, 2 * np.pi, 40), np.linspace(0.6, 1.42, 30))
    azimuths, heights = (grid.ravel() for grid in grids)
    torso = np.stack([half_width * np.sin(azimuths), half_depth * np.cos(azimuths), heights], 1)
    head = (0, 0, 1.52 + head_radius) + head_radius * normalize_vectors(np.random.default_rng(0).normal(size=(600, 3)))
    bones = np.repeat([rig.names.index("Spine1"), rig.names.index("Head")], [len(torso), len(head)])
    return replace(rig, skin_points=np.concatenate([torso, head]), skin_bones=bones), bone_map


def add_lower_body(motion, seed=0, step_times_s=(1.5,)):
    """Return `motion` with weight shifts, and with steps of 12 cm that alternate between the left and right foot."""
    rng, times = np.random.default_rng(seed), np.arange(len(motion.vectors)) / FPS

    def sample_sway(amplitude):
        return amplitude * np.sin(2 * np.pi * (rng.uniform(0.1, 0.4, 2) * times[:, None] + rng.random(2))).mean(1)

    positions, contacts = np.tile(NEUTRAL_LOWER_BODY, (len(times), 1, 1)), np.ones((len(times), 2), bool)
    for index, start_s in enumerate(step_times_s):
        side, phase = index % 2, ((times - start_s) / 0.6).clip(0, 1)
        contacts[:, side] &= (phase == 0) | (phase == 1)
        travel = (-1) ** (index // 2) * phase**2 * (3 - 2 * phase)
        shift = np.stack([0.04 * (-1) ** side * travel, -0.11 * travel, 0.04 * np.sin(np.pi * phase) ** 2], 1)
        positions[:, LEG_JOINTS[side, 2:]] += shift[:, None]
    rotations = make_rotation_matrices("xyz", (sample_sway(3), sample_sway(5), sample_sway(12)))
    pelvis = NEUTRAL_LOWER_BODY[0] + np.stack([sample_sway(0.08), sample_sway(0.04), sample_sway(0.01) - 0.02], 1)
    # The solver derives the hip joints and the knees from the pelvis and the feet, so they keep their neutral offsets.
    body_joints = [0, *LEG_JOINTS[:, :2].ravel()]
    positions[:, body_joints] += (pelvis - NEUTRAL_LOWER_BODY[0])[:, None]
    transforms = np.tile(np.eye(4), (len(times), 1, 1))
    transforms[:, :3, :3], transforms[:, :3, 3] = rotations, pelvis + rotations @ SPINE_OFFSET
    return replace(motion, lower_body=LowerBodyMotion(transforms, positions, contacts))
