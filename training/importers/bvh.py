"""The BVH reader."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...core.errors import CospeechError
from ...core.types import Array
from ...retarget.math.quaternions import IDENTITY, convert_axis_angle_to_quaternion, multiply_quaternions
from .capture import MotionCapture
from .takes import MAX_SOURCE_FPS, MIN_SOURCE_FPS

_MIN_DECIMATED_FPS = 30
_MOTION_HEADER = re.compile(
    r"^\s*MOTION\s+Frames\s*:\s*(?P<frame_count>\d+)\s+Frame\s+Time\s*:\s*(?P<frame_time>\S+)",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass
class _BvhJoint:
    name: str
    parent: int
    offset: Array = field(default_factory=lambda: np.zeros(3))
    tip: Array = field(default_factory=lambda: np.zeros(3))
    columns: dict[str, int] = field(default_factory=dict[str, int])
    """The column of each channel, such as `xrotation`, in a frame's row."""


def read_bvh(path: Path) -> MotionCapture:
    """High frame rates are decimated to about 30 fps or more. Raises `CospeechError` if the file is malformed."""
    text = path.read_text("utf-8-sig", errors="replace")
    header = _MOTION_HEADER.search(text)
    if not header:
        raise CospeechError(f"{path.name} is not a BVH file in UTF-8: MOTION, Frames or Frame Time is missing.")
    try:
        joints = _parse_bvh_joint_hierarchy(text[: header.start()])
        frame_time_s = float(header["frame_time"])
    except (ValueError, IndexError) as error:
        raise CospeechError(f"{path.name}: the header is damaged: {error}.") from error
    if not 1 / MAX_SOURCE_FPS <= frame_time_s <= 1 / MIN_SOURCE_FPS:
        raise CospeechError(
            f"{path.name}: Frame Time={header['frame_time']} is outside {MIN_SOURCE_FPS} to {MAX_SOURCE_FPS} fps."
        )
    fps = 1 / frame_time_s
    # Files round the frame time. With 0.0083 for 120 fps, motion would drift from the audio by 0.24 s per minute.
    decimal_count = len(header["frame_time"].partition(".")[2])
    fps = round(fps) if round(1 / round(fps), decimal_count) == frame_time_s else fps
    rows = [row for row in text[header.end() :].splitlines() if row.strip(" \t\x1a")]
    if not rows or len(rows) < int(header["frame_count"]) - 1:
        raise CospeechError(f"{path.name}: header declares Frames={header['frame_count']}, found {len(rows)} rows.")
    stride = max(int(fps / _MIN_DECIMATED_FPS + 0.01), 1)
    try:
        values = np.loadtxt(rows[::stride], np.float32, ndmin=2)
    except ValueError as error:
        reason = str(error).partition(";")[0].rstrip(".")
        raise CospeechError(f"{path.name}: the frames are damaged: {reason}.") from error
    channel_count = sum(len(joint.columns) for joint in joints)
    if values.shape[1] != channel_count or not np.isfinite(values).all():
        raise CospeechError(f"{path.name}: expected {channel_count} finite numbers in each frame, one per channel.")
    names = [joint.name for joint in joints]
    return MotionCapture(
        tuple(f"{name}.{index:03}" if name in names[:index] else name for index, name in enumerate(names)),
        [joint.parent for joint in joints],
        np.array([_compute_bvh_joint_rest_offset(joint, values) for joint in joints]),
        np.array([joint.tip for joint in joints]),
        np.stack([_compute_joint_rotations(joint, values) for joint in joints], 1),
        fps / stride,
        {
            index: translations
            for index, joint in enumerate(joints)
            if np.ptp(translations := _read_joint_translations(joint, values), axis=0).any()
        },
    )


def _parse_bvh_joint_hierarchy(text: str) -> list[_BvhJoint]:
    joints: list[_BvhJoint] = []
    joint_stack = [-1]
    is_end_site, column_count = False, 0
    for line in re.split(r"[\n{]|(?=})|(?<=})", text):
        keyword, *tokens = line.split() or [""]
        keyword = keyword.upper()
        if keyword in ("ROOT", "JOINT"):
            joints.append(_BvhJoint(" ".join(tokens), joint_stack[-1]))
            joint_stack.append(len(joints) - 1)
        elif keyword == "END":
            is_end_site = True
            joint_stack.append(joint_stack[-1])
        elif keyword == "}":
            is_end_site = False
            joint_stack.pop()
        elif keyword == "OFFSET":
            offset = np.array(tokens, float).reshape(3)
            if not np.isfinite(offset).all():
                raise ValueError(f"the offset of {joints[-1].name} is not three finite numbers")
            setattr(joints[joint_stack[-1]], "tip" if is_end_site else "offset", offset)
        elif keyword == "CHANNELS":
            joints[-1].columns = {channel.lower(): column_count + index for index, channel in enumerate(tokens[1:])}
            column_count += len(tokens[1:])
        elif keyword not in ("", "HIERARCHY"):
            raise ValueError(f"{keyword[:20]!r} is not a BVH keyword")
    if not joints or joint_stack != [-1]:
        raise ValueError("it has no joints, or its braces do not match")
    return joints


def _compute_bvh_joint_rest_offset(joint: _BvhJoint, values: Array) -> Array:
    """The median of the position channels overrides OFFSET. Bone lengths are assumed to be constant."""
    columns = [joint.columns.get(f"{axis}position", -1) for axis in "xyz"]
    if joint.parent < 0 or -1 in columns or not values[:, columns].any():
        return joint.offset
    return np.median(values[:, columns], 0)


def _read_joint_translations(joint: _BvhJoint, values: Array) -> Array:
    """Return frames x 3 relative to the parent. An axis without a position channel has its OFFSET."""
    translations = np.tile(joint.offset.astype(np.float32), (len(values), 1))
    for index, axis in enumerate("xyz"):
        if (column := joint.columns.get(f"{axis}position")) is not None:
            translations[:, index] = values[:, column]
    return translations


def _compute_joint_rotations(joint: _BvhJoint, values: Array) -> Array:
    """Return frames x 4 quaternions, composed in the order of the joint's channels."""
    rotations = np.tile(IDENTITY, (len(values), 1))
    for channel, column in joint.columns.items():
        if channel in ("xrotation", "yrotation", "zrotation"):
            axis, angles = np.eye(3)["xyz".index(channel[0])], np.radians(values[:, [column]])
            rotations = multiply_quaternions(rotations, convert_axis_angle_to_quaternion(axis, angles))
    return rotations.astype(np.float32)
