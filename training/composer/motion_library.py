"""The motion library: a directory of recorded clips, read into the composer's channels."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ...core import skeleton
from ...core.errors import CospeechError
from ...core.skeleton import JOINTS, build_orthonormal_frame
from ...core.types import Array
from .channels import SHOULDER, BodyChannels, convert_vectors_to_arm_channels


@dataclass(frozen=True, eq=False)
class LibraryClip:
    """One row of the motion library's `index.json`."""

    path: Path
    source: str
    kind: str
    category: str
    hands: str
    is_standing: bool
    has_usable_arms: bool
    """False if the clip has no fingers, is seated, or has a known defect."""
    markers: dict[str, float] = field(default_factory=dict[str, float])
    """Times of the gesture's phases, such as `stroke`, in seconds."""

    @property
    def name(self) -> str:
        """The file's stem, by which `strokes.toml` refers to the clip."""
        return self.path.stem


def read_motion_library_index(directory: Path, excluded_sources: tuple[str, ...] = ()) -> list[LibraryClip]:
    """Read the index only. Raises `CospeechError` if it is unreadable or lacks one of `excluded_sources`."""
    try:
        rows = json.loads((directory / "index.json").read_bytes())
    except (OSError, ValueError) as error:
        raise CospeechError(f"{directory} is not a motion library: cannot read its index.json ({error}).") from error
    if unknown_sources := set(excluded_sources) - {row["source"] for row in rows}:
        raise CospeechError(f"The motion library {directory} has no source named {', '.join(sorted(unknown_sources))}.")
    return [
        LibraryClip(
            directory / row["file"],
            *(row[key] for key in ("source", "kind", "category", "hands")),
            is_standing=row["posture"] == "standing",
            has_usable_arms=row["fingers"] and row["posture"] == "standing" and not row.get("note"),
            markers=row.get("markers") or {},
        )
        for row in rows
        if row["source"] not in excluded_sources
    ]


def read_motion_clip_pose_channels(path: str | Path) -> BodyChannels:
    """Chest, shoulders and head are relative to the clip's first frame, because the sources' proportions differ."""
    with np.load(path, allow_pickle=False) as file:
        joints = dict(zip(file["joints"].tolist(), (file["positions"] * file["unit_m"]).swapaxes(0, 1), strict=True))
    left = joints["shoulder.L"] - joints["shoulder.R"]
    chest = _remove_initial_rotation(build_orthonormal_frame(left, np.cross(joints["neck"] - joints["spine"], left)))
    back = joints["head"] - joints["head_forward"]
    head = _remove_initial_rotation(build_orthonormal_frame(np.cross(back, joints["head_up"] - joints["head"]), back))
    joints |= {name.replace("_", ""): position for name, position in joints.items()}
    positions = np.stack([joints.get(name, joints["head"]) for name in JOINTS], 1)
    arms = convert_vectors_to_arm_channels(skeleton.convert_joints_to_bone_vectors(positions) @ chest)
    arms[..., SHOULDER] -= arms[0, :, SHOULDER]
    rotations = [Rotation.from_matrix(matrices).as_rotvec() for matrices in (chest, chest.swapaxes(1, 2) @ head)]
    return BodyChannels(arms, np.concatenate(rotations, 1))


def _remove_initial_rotation(matrices: Array) -> Array:
    return matrices @ matrices[0].T
