"""The reader for BEAT2's SMPL-X poses. They are applied to the reference rig, as SMPL-X's licence is restrictive."""

from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from ...core.errors import CospeechError
from ...core.skeleton import FINGERS, normalize_vectors
from ...retarget.bvh import Y_UP_AXES
from ...retarget.math.quaternions import convert_axis_angle_to_quaternion
from ...retarget.math.vectors import compute_norms
from ...retarget.reference_rig import build_reference_rig
from .capture import MotionCapture
from .takes import MAX_SOURCE_FPS, MIN_SOURCE_FPS

_JOINT_COUNT = 55
_JOINT_INDICES = {"Hips": 0, "Spine": 3, "Spine1": 6, "Spine2": 9, "Neck": 12, "Head": 15} | {
    f"{side}{bone}": joint
    for side_index, side in enumerate(("Left", "Right"))
    for bone, joint in (
        *zip(("Shoulder", "Arm", "ForeArm", "Hand"), np.array([13, 16, 18, 20]) + side_index, strict=True),
        *zip(("UpLeg", "Leg", "Foot", "ToeBase"), np.array([1, 4, 7, 10]) + side_index, strict=True),
        *(
            (f"Hand{finger.title()}{segment + 1}", 25 + 15 * side_index + 3 * finger_index + segment)
            for finger_index, finger in enumerate(FINGERS)
            for segment in range(3)
        ),
    )
}
"""The SMPL-X joint of each bone of the reference rig."""
_ZERO_POSE_DIRECTIONS = {
    "LeftForeArm": (1, -0.28, -0.17),
    "LeftHand": (1, 0.09, 0),
    "RightForeArm": (-1, -0.13, -0.1),
    "RightHand": (-1, 0, -0.06),
    "LeftHandThumb2": (0.6, 0, 0.8),
    "LeftHandThumb3": (0.8, -0.2, 0.6),
    "RightHandThumb2": (-0.6, 0, 0.8),
    "RightHandThumb3": (-0.8, -0.2, 0.6),
}
"""The approximate direction from the parent to each joint at which SMPL-X's zero pose differs from a T-pose."""


def read_smplx(path: Path) -> MotionCapture:
    """Hand poses are relative to a flat hand. Raises `CospeechError` if the file is malformed."""
    try:
        with np.load(path, allow_pickle=False) as file:
            poses = file["poses"].astype(np.float32)
            translations = file["trans"].astype(np.float32) if "trans" in file else None
            fps = float(np.ravel(file.get("mocap_frame_rate", file.get("mocap_framerate", 30)))[0])
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile, ZlibError) as error:
        raise CospeechError(f"{path.name} is damaged, or is not an SMPL-X file with `poses`: {error}") from error
    if poses.shape[1:] not in ((3 * _JOINT_COUNT,), (_JOINT_COUNT, 3)) or not len(poses):
        raise CospeechError(f"{path.name}: `poses` has shape {poses.shape}; expected frames x {3 * _JOINT_COUNT}.")
    if not np.isfinite(poses).all():
        raise CospeechError(f"{path.name}: `poses` contains values that are not finite.")
    if translations is not None and (translations.shape != (len(poses), 3) or not np.isfinite(translations).all()):
        raise CospeechError(f"{path.name}: `trans` has shape {translations.shape}; expected {len(poses)} x 3, finite.")
    if not MIN_SOURCE_FPS <= fps <= MAX_SOURCE_FPS:
        raise CospeechError(f"{path.name}: the frame rate is {fps:g}; expected {MIN_SOURCE_FPS} to {MAX_SOURCE_FPS}.")
    rig, _ = build_reference_rig()
    offsets, tips = (rig.heads - rig.heads[rig.parents]) @ Y_UP_AXES, (rig.tails - rig.heads) @ Y_UP_AXES
    for name, direction in _ZERO_POSE_DIRECTIONS.items():
        bone = rig.names.index(name)
        offsets[bone] = normalize_vectors(np.array(direction, float)) * np.linalg.norm(offsets[bone])
    rotation_vectors = np.zeros((len(poses), len(rig.names), 3), np.float32)
    bones = [rig.names.index(name) for name in _JOINT_INDICES]
    rotation_vectors[:, bones] = poses.reshape(len(poses), -1, 3)[:, list(_JOINT_INDICES.values())]
    rotations = convert_axis_angle_to_quaternion(normalize_vectors(rotation_vectors), compute_norms(rotation_vectors))
    return MotionCapture(
        rig.names,
        rig.parents.tolist(),
        offsets,
        tips,
        rotations,
        fps,
        {} if translations is None else {0: translations},
    )
