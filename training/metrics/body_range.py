"""Whether chest, head, shoulders and hands move as much as those of recorded speakers."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ...core import skeleton
from ...core.skeleton import ARM_VECTORS, FPS, HAND_VECTORS, SIDES, VECTOR_INDEX
from ...core.types import Array

UPPER_BODY_RANGES = {
    "chest_rms_deg": (5.5, 13),
    "chest_speed_deg_s": (10, 25),
    "head_rms_deg": (9, 19),
    "head_speed_deg_s": (20, 38),
    "shoulder_rms_deg": (2, 9),
    "palm_speed_deg_s": (70, 190),
    "finger_speed_deg_s": (25, 60),
    "modal_pose_fraction": (0, 0.25),
}
"""Around the values of three recorded speakers, for takes of 40 s or more."""

_CLAVICLES = [VECTOR_INDEX[f"shoulder.{side}"] for side in SIDES]
_SAME_POSE_ARM_LENGTHS = 0.15


def compute_upper_body_statistics(vectors: Array) -> dict[str, float]:
    """Return a value for each of `UPPER_BODY_RANGES`, for frames x 42 x 3 at `FPS`."""
    vectors = vectors.astype(float)
    chest, head = skeleton.compute_chest_rotation_matrices(vectors), skeleton.compute_head_rotation_matrices(vectors)
    palms = skeleton.compute_palm_rotation_matrices(vectors)
    clavicles = vectors[:, _CLAVICLES] @ chest
    fingers = vectors[:, HAND_VECTORS[:, :, 1:].reshape(len(SIDES), -1)] @ palms
    wrists = (vectors[:, ARM_VECTORS] * skeleton.BONE_LENGTHS_M[ARM_VECTORS, None]).sum(2) / skeleton.ARM_LENGTH_M
    poses = wrists.reshape(len(vectors), -1)
    values = (
        _compute_rotation_rms_rad(chest),
        _compute_mean_angular_speed_rad_s(chest),
        _compute_rotation_rms_rad(head),
        _compute_mean_angular_speed_rad_s(head),
        np.sqrt(np.square(clavicles - clavicles.mean(0)).sum(-1).mean()),
        np.mean([_compute_mean_angular_speed_rad_s(palm) for palm in palms.swapaxes(0, 1)]),
        2 * np.arcsin(np.linalg.norm(np.diff(fingers, axis=0), axis=-1) / 2).mean() * FPS,
    )
    modal_count = np.max(KDTree(poses).query_ball_point(poses, _SAME_POSE_ARM_LENGTHS, return_length=True))
    return dict(zip(UPPER_BODY_RANGES, [*np.degrees(values).tolist(), float(modal_count / len(poses))], strict=True))


def _compute_rotation_rms_rad(matrices: Array) -> float:
    rotations = Rotation.from_matrix(matrices)
    return float(np.sqrt(np.square((rotations * rotations.mean().inv()).magnitude()).mean()))


def _compute_mean_angular_speed_rad_s(matrices: Array) -> float:
    return float(np.mean(Rotation.from_matrix(matrices[1:] @ matrices[:-1].swapaxes(1, 2)).magnitude()) * FPS)
