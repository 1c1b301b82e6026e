"""The two-way coupling of gestures and posture. A gesture model's output is taken as a pose in the world."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ...skeleton import (
    ARM_LENGTH_M,
    ARM_VECTORS,
    BONE_LENGTHS_M,
    FACE_VECTORS,
    FPS,
    HAND_VECTORS,
    JOINT_INDEX,
    NEUTRAL_POSITIONS,
    VECTOR_INDEX,
)
from ...types import Array
from .clips import CHANNEL_COUNT, KNEE_BEND, PELVIS_YAW, SWAY_X, SWAY_Y

_HEAD_VECTORS = [VECTOR_INDEX["nose"], *FACE_VECTORS]
_CHEST_VECTORS = [VECTOR_INDEX[name] for name in ("neck", "shoulder.L", "shoulder.R")]
_SHOULDER_POSITIONS = NEUTRAL_POSITIONS[[JOINT_INDEX["shoulder.L"], JOINT_INDEX["shoulder.R"]]]
_COUNTERWEIGHT = 0.03
"""The pelvis moves against each wrist by this fraction of its displacement, as the arm's mass requires."""
_YAW_PER_REACH_RAD_M = 0.1
_LARGE_STROKE_SPEED_M_S, _MAX_KNEE_DIP_RAD = 0.7, np.radians(7)
_REST_DISTANCE_SCALE_M = 0.12
_ABDUCTION_SOFTNESS_M = 0.004


def _compute_wrist_offsets(vectors: Array) -> Array:
    """Return ... x side x 3, from each shoulder to its wrist."""
    return sum((vectors[..., bones, :] * BONE_LENGTHS_M[bones, None] for bones in ARM_VECTORS.T), np.zeros(3))


def compute_posture_reaction_to_gestures(vectors: Array) -> Array:
    """Return frames x `CHANNEL_COUNT` to add to the posture: the pelvis balances a reach, and the knees give."""
    wrists = _compute_wrist_offsets(vectors)
    reaches = wrists - gaussian_filter1d(wrists, FPS, axis=0, mode="nearest")
    speeds = np.linalg.norm(np.diff(wrists, axis=0, prepend=wrists[:1]), axis=-1).max(1) * FPS
    reaction = np.zeros((len(vectors), CHANNEL_COUNT))
    reaction[:, [SWAY_X, SWAY_Y]] = -_COUNTERWEIGHT * reaches[..., :2].sum(1)
    reaction[:, PELVIS_YAW] = _YAW_PER_REACH_RAD_M * (reaches[:, 0, 1] - reaches[:, 1, 1])
    reaction[:, KNEE_BEND] = _MAX_KNEE_DIP_RAD * np.tanh((speeds - _LARGE_STROKE_SPEED_M_S).clip(0))
    return gaussian_filter1d(reaction, 0.2 * FPS, axis=0, mode="nearest")


def express_upper_body_in_hips_frame(
    vectors: Array, pelvis_angles: Array, chest_angles: Array, weights: Array, rest_pose: Array | None
) -> Array:
    """Rotate `vectors` so that, on the rotated pelvis, the head is unchanged and the chest rotates by `chest_angles`.

    Angles are frames x XYZ Euler angles in the world. A frame with the weight 0 keeps its vectors. A raised arm follows
    the chest, a hanging arm follows only its yaw, and a raised arm in `rest_pose`, which can be on the hip, the hips.
    """

    def build_row_vector_rotation_matrices(world_angles: Array, fractions: Array) -> Array:
        """Return matrices that multiply row vectors from the right."""
        to_world, hips = (
            _convert_euler_to_matrices((fractions[:, None] * angles).astype(vectors.dtype))
            for angles in (world_angles, pelvis_angles)
        )
        return np.ascontiguousarray(to_world.swapaxes(1, 2)) @ hips

    result = np.empty_like(vectors)
    chest_rotations = build_row_vector_rotation_matrices(chest_angles, weights)
    result[:, _CHEST_VECTORS] = vectors[:, _CHEST_VECTORS] @ chest_rotations
    result[:, _HEAD_VECTORS] = vectors[:, _HEAD_VECTORS] @ build_row_vector_rotation_matrices(
        np.zeros_like(chest_angles), weights
    )
    wrists = _compute_wrist_offsets(vectors)
    hanging = gaussian_filter1d(((-wrists[..., 2] / ARM_LENGTH_M - 0.75) / 0.2).clip(0, 1), 2, axis=0, mode="nearest")
    arm_weights = np.repeat(weights[:, None], 2, 1)
    if rest_pose is not None:
        squared_distances = np.square(wrists - _compute_wrist_offsets(rest_pose)).sum(-1)
        arm_weights *= 1 - (1 - hanging) * np.exp(-squared_distances / _REST_DISTANCE_SCALE_M**2)
    for side, outward in enumerate((1, -1)):
        # A raised hip or a tilted chest brings a hanging hand closer to the thigh. Abduction restores the distance.
        shoulder_shifts_m = (_SHOULDER_POSITIONS[side] @ chest_rotations - _SHOULDER_POSITIONS[side])[:, 0]
        inward_m = -outward * (shoulder_shifts_m + pelvis_angles[:, 1] * ARM_LENGTH_M)
        abduction_rad = (inward_m + np.hypot(inward_m, _ABDUCTION_SOFTNESS_M)) / 2 / ARM_LENGTH_M
        angles = chest_angles.copy()
        angles[:, :2] *= 1 - hanging[:, side, None]
        angles[:, 1] -= outward * hanging[:, side] * abduction_rad
        indices = [*ARM_VECTORS[side], *HAND_VECTORS[side].ravel()]
        result[:, indices] = vectors[:, indices] @ build_row_vector_rotation_matrices(angles, arm_weights[:, side])
    return result


def _convert_euler_to_matrices(angles: Array) -> Array:
    """Equal to scipy's `Rotation.from_euler("xyz", angles).as_matrix()`, which is several times slower."""
    (cx, cy, cz), (sx, sy, sz) = np.cos(angles.T), np.sin(angles.T)
    rows = [
        [cy * cz, sx * sy * cz - cx * sz, cx * sy * cz + sx * sz],
        [cy * sz, sx * sy * sz + cx * cz, cx * sy * sz - sx * cz],
        [-sy, sx * cy, cx * cy],
    ]
    return np.ascontiguousarray(np.moveaxis(np.array(rows), -1, 0))
