"""Converts a bone's body-space rotations and translations to and from the values of its Blender properties."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..curves import BoneCurve
from ..math.euler import convert_quaternions_to_euler
from ..math.quaternions import (
    change_rotation_basis,
    convert_axis_angle_to_quaternion,
    convert_euler_to_quaternion,
    remove_quaternion_sign_flips,
)
from ..math.vectors import compute_norms
from ..solver.geometry import RestPoseGeometry
from ..solver.pose_sequence import PoseSequence
from .reduction import HermiteKeys

LOCATION = "LOCATION"
_ATTRIBUTES = {LOCATION: "location", "QUATERNION": "rotation_quaternion", "AXIS_ANGLE": "rotation_axis_angle"}


@dataclass(frozen=True, eq=False)
class BoneChannels:
    """The keyed channels of one pose bone property. Its *track* is the same animation in body space."""

    geometry: RestPoseGeometry
    bone: str
    mode: str
    """A rotation mode, or `LOCATION`."""

    @property
    def attribute(self) -> str:
        """The name of the `PoseBone` property."""
        return _ATTRIBUTES.get(self.mode, "rotation_euler")

    @property
    def is_euler(self) -> bool:
        """Whether `mode` is an Euler order such as `XYZ`."""
        return self.mode not in _ATTRIBUTES

    @property
    def is_location(self) -> bool:
        """Whether the track holds translations rather than quaternions."""
        return self.mode == LOCATION

    @property
    def indices(self) -> tuple[int, ...]:
        """The property's array indices, without locked Euler axes."""
        if self.is_euler:
            return self.geometry.get_unlocked_rotation_axes(self.bone)
        return (0, 1, 2) if self.is_location else (0, 1, 2, 3)

    @property
    def scale(self) -> float:
        """Radians, or arm lengths, per unit of a channel."""
        return {LOCATION: 1 / self.geometry.arm_length, "QUATERNION": 2.0}.get(self.mode, 1.0)

    def convert_transforms_to_channel_values(self, track: Array, initial_values: Array | None) -> Array:
        """Return shape (frames, len(indices)). Of equivalent rotations, the one nearest `initial_values` is used."""
        if self.is_location:
            return track @ self.geometry.get_bone_location_channel_axes(self.bone) * self.geometry.arm_length
        bone_axes = self.geometry.get_bone_axes(self.bone)
        quaternions = remove_quaternion_sign_flips(change_rotation_basis(normalize_vectors(track), bone_axes))
        if self.is_euler:
            initial_angles = None if initial_values is None else self._zero_fill_locked_euler_axes(initial_values)
            return convert_quaternions_to_euler(quaternions, self.mode, initial_angles)[:, list(self.indices)]
        if initial_values is not None:
            quaternions = quaternions * np.copysign(
                1, quaternions[0] @ self._convert_channels_to_quaternions(initial_values)
            )
        if self.mode == "QUATERNION":
            return quaternions
        # Blender normalizes the axis. Scaled by the angle, it stays smooth as the rotation passes through zero.
        angles = 2 * np.arctan2(compute_norms(quaternions[:, 1:]), quaternions[:, :1])
        return np.concatenate([angles, normalize_vectors(quaternions[:, 1:]) * angles], 1)

    def convert_channel_values_to_transforms(self, values: Array) -> Array:
        """Return the body-space translations or quaternions for the channel `values`."""
        if self.is_location:
            return values @ self.geometry.get_bone_location_channel_axes(self.bone).T / self.geometry.arm_length
        return change_rotation_basis(
            self._convert_channels_to_quaternions(values), self.geometry.get_bone_axes(self.bone).T
        )

    def _zero_fill_locked_euler_axes(self, values: Array) -> Array:
        """Expand Euler `values` to X, Y, Z, with zeros for the locked axes."""
        return values @ np.eye(3)[list(self.indices)]

    def _convert_channels_to_quaternions(self, values: Array) -> Array:
        if self.is_euler:
            return convert_euler_to_quaternion(self._zero_fill_locked_euler_axes(values), self.mode)
        if self.mode == "QUATERNION":
            return normalize_vectors(values)
        return convert_axis_angle_to_quaternion(normalize_vectors(values[..., 1:]), values[..., :1])


class ChannelLayout:
    """Properties that are keyed on the same frames, with their channels side by side in the columns of one array."""

    def __init__(self, properties: list[BoneChannels]) -> None:
        self.properties = properties
        boundaries = np.cumsum([0, *(len(channels.indices) for channels in properties)])
        self._columns = [slice(start, end) for start, end in pairwise(boundaries)]

    @classmethod
    def from_poses(
        cls, poses: PoseSequence, rotated_bones: Sequence[str], translated_bones: Sequence[str]
    ) -> "ChannelLayout":
        """Select the rotations, then the locations, that `poses` holds for the given bones and that are not locked."""
        geometry = poses.geometry
        rotations = [
            BoneChannels(geometry, bone, geometry.get_rotation_mode(bone))
            for bone in rotated_bones
            if bone in poses.rotations and geometry.get_unlocked_rotation_axes(bone)
        ]
        return cls(
            rotations
            + [BoneChannels(geometry, bone, LOCATION) for bone in translated_bones if bone in poses.translations]
        )

    def select_bone_transform_tracks(self, poses: PoseSequence) -> list[Array]:
        """Return the track of each property."""
        return [_select_translations_or_rotations(poses, channels)[channels.bone] for channels in self.properties]

    def convert_tracks_to_channel_samples(self, tracks: list[Array], initial_values: Array | None) -> Array:
        """Return shape (frames, channels), continuous with the row `initial_values`."""
        samples = [
            channels.convert_transforms_to_channel_values(
                track, None if initial_values is None else initial_values[columns]
            )
            for channels, track, columns in zip(self.properties, tracks, self._columns, strict=True)
        ]
        return np.concatenate(samples, 1)

    def convert_channel_samples_to_tracks(self, samples: Array) -> list[Array]:
        """The inverse of `convert_tracks_to_channel_samples`."""
        return [
            channels.convert_channel_values_to_transforms(samples[:, columns])
            for channels, columns in zip(self.properties, self._columns, strict=True)
        ]

    def store_transform_tracks_in_poses(self, poses: PoseSequence, tracks: list[Array]) -> None:
        """Store `tracks` in `poses`, from which their bones must not have been evaluated yet."""
        for channels, track in zip(self.properties, tracks, strict=True):
            _select_translations_or_rotations(poses, channels)[channels.bone] = track

    def build_bone_keyframe_curves(self, part: str, blocks: list[HermiteKeys]) -> list[BoneCurve]:
        """Return a curve for each property. The `rows` of `blocks` are scene frames."""
        frames, values, slopes = (np.concatenate(field) for field in zip(*blocks, strict=True))
        values, slopes = values.astype(np.float32), slopes.astype(np.float32)
        return [
            BoneCurve(item.bone, item.attribute, part, item.indices, frames, values[:, columns], slopes[:, columns])
            for item, columns in zip(self.properties, self._columns, strict=True)
        ]


def _select_translations_or_rotations(poses: PoseSequence, channels: BoneChannels) -> dict[str, Array]:
    return poses.translations if channels.is_location else poses.rotations
