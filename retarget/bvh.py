"""Writes a motion as a BVH file on the reference rig: Y up, facing +Z, in centimetres, with a T-pose at rest."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.files import write_atomically
from ..core.motion import Motion
from ..core.types import Array
from .curves import KeyingOptions
from .keyframes.builder import make_curves
from .math.euler import convert_quaternions_to_euler
from .math.quaternions import IDENTITY, change_rotation_basis
from .reference_rig import build_reference_rig
from .rig import Rig

BVH_FPS = 30
"""Other programs interpolate BVH frames linearly, which is visible at 15 frames per second."""
Y_UP_AXES = np.array([[1.0, 0.0, 0.0], [0.0, 0.0, -1.0], [0.0, 1.0, 0.0]])
"""The axes of a Y-up file, as columns."""
_CENTIMETRES_PER_METRE = 100
_EULER_ORDER = "XZY"
"""An arm rolls about X and swings about Y, so Z as the middle axis keeps it furthest from gimbal lock."""


def write_bvh(motion: Motion, path: str | Path) -> None:
    """Resample `motion` to `BVH_FPS` and write it to `path` atomically, without collision avoidance."""
    rig, bone_map = build_reference_rig()
    frame_count = round((len(motion.vectors) - 1) * BVH_FPS / motion.fps) + 1
    options = KeyingOptions(BVH_FPS, 0, (0, frame_count - 1), tolerance=0, collisions=False)
    rotations = np.tile(IDENTITY.astype(np.float32), (len(rig.names), frame_count, 1))
    hips_positions = np.tile(rig.heads[0], (frame_count, 1))
    for curve in make_curves(replace(motion, face=None), rig, bone_map, options).curves:
        if curve.attribute == "location":
            hips_positions += curve.values
        else:
            rotations[rig.names.index(curve.bone)] = change_rotation_basis(curve.values, Y_UP_AXES)
    columns = ["XYZ".index(axis) for axis in _EULER_ORDER[::-1]]
    angles = [
        np.degrees(convert_quaternions_to_euler(rotation, _EULER_ORDER)[:, columns]).astype(np.float32)
        for rotation in rotations
    ]
    header = [
        "HIERARCHY",
        *_format_bvh_joint_hierarchy(rig, 0),
        "MOTION",
        f"Frames: {frame_count}",
        f"Frame Time: {1 / BVH_FPS:.10f}",
    ]
    with write_atomically(path) as temporary_path:
        rows = np.concatenate([_convert_position_to_bvh_space(hips_positions).astype(np.float32), *angles], 1)
        np.savetxt(temporary_path, rows, "%.3f", header="\n".join(header), comments="")


def _format_bvh_joint_hierarchy(rig: Rig, bone: int) -> Iterator[str]:
    """Yield the HIERARCHY lines of `bone` and its descendants."""
    parent, children = rig.parents[bone], np.flatnonzero(rig.parents == bone)
    rotation_channels = " ".join(f"{axis}rotation" for axis in _EULER_ORDER[::-1])
    if parent < 0:
        lines = [
            _format_bvh_offset_line(rig.heads[bone]),
            f"CHANNELS 6 Xposition Yposition Zposition {rotation_channels}",
        ]
    else:
        lines = [_format_bvh_offset_line(rig.heads[bone] - rig.heads[parent]), f"CHANNELS 3 {rotation_channels}"]
    lines += [line for child in children for line in _format_bvh_joint_hierarchy(rig, int(child))]
    if not len(children):
        lines += ["End Site", "{", f"\t{_format_bvh_offset_line(rig.tails[bone] - rig.heads[bone])}", "}"]
    yield from (f"{'ROOT' if parent < 0 else 'JOINT'} {rig.names[bone]}", "{", *(f"\t{line}" for line in lines), "}")


def _format_bvh_offset_line(offset_m: Array) -> str:
    return "OFFSET " + " ".join(f"{value:.4f}" for value in _convert_position_to_bvh_space(offset_m))


def _convert_position_to_bvh_space(position_m: Array) -> Array:
    return position_m @ Y_UP_AXES * _CENTIMETRES_PER_METRE
