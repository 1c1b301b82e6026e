"""Forward kinematics for a range of frames: Blender's bone evaluation, vectorized and in body space.

A bone's *local rotation* is the rotation that its own keys add. Its *global rotation* is its total rotation from rest:
the inherited rotation times the local one. Both are quaternions in body-space axes, with shape (frames, 4).
"""

import numpy as np

from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..math.euler import convert_quaternions_to_euler
from ..math.quaternions import (
    IDENTITY,
    change_rotation_basis,
    compute_local_rotation,
    convert_euler_to_quaternion,
    convert_matrix_to_quaternion,
    multiply_quaternions,
    remove_quaternion_sign_flips,
    rotate_vectors,
    scale_quaternion_angle,
    transform_to_local_frame,
)
from .geometry import RestPoseGeometry

_Influences = tuple[tuple[str, float], ...]
"""(bone, weight) pairs from the hips outwards. Weight 0 denotes the bone's `ControlSpaceAnimation`."""


class PoseSequence:
    """A rig's pose on each of the scene `frames`, which may be fractional.

    Bones must be posed from the hips outwards, because inherited rotations are cached.
    """

    def __init__(self, geometry: RestPoseGeometry, frames: Array, ignores_locks: bool = False) -> None:
        self.geometry, self.frames, self._ignores_locks = geometry, frames, ignores_locks
        self.rotations: dict[str, Array] = {}
        """Local rotations."""
        self.translations: dict[str, Array] = {}
        """Only the hips, IK controls and detached bones are translated."""
        self.parts: dict[str, str] = {}
        """For each posed bone, its entry of `curves.PARTS`."""
        self._rotation_cache: dict[_Influences, Array] = {(): np.tile(IDENTITY, (len(frames), 1))}
        self._influence_cache: dict[str, _Influences] = {}
        controls = geometry.rig.controls
        self._follow_weights = (
            {(bone, source): weight for bone, source, weight in controls.follow_weights} if controls else {}
        )
        self._ik_controls = [bone for ik in controls.ik_arms if ik for bone in (ik.hand, ik.pole)] if controls else []
        self._ik_controls += (
            [bone for ik in controls.ik_legs if ik for bone in (ik.foot, ik.pole) if bone] if controls else []
        )
        self._space_animations = {space.bone: space for space in controls.space_animations} if controls else {}

    def copy_pose_sequence(self, ignores_locks: bool = False) -> "PoseSequence":
        """Return a sequence with the same pose and empty caches, in which any bone may be posed again."""
        poses = PoseSequence(self.geometry, self.frames, ignores_locks)
        poses.rotations, poses.translations, poses.parts = (
            dict(self.rotations),
            dict(self.translations),
            dict(self.parts),
        )
        return poses

    def replace_local_bone_rotations(self, rotations: dict[str, Array]) -> None:
        """Change the local rotations of bones that are already posed. Detached bones are moved to follow them."""
        self.rotations |= rotations
        self._rotation_cache = {(): self._rotation_cache[()]}
        for bone in rotations:
            self._move_detached_bone_with_body(bone)

    def set_global_rotation(self, bone: str, part: str, rotation: Array) -> None:
        """Approximate `rotation` as the bone's locks allow. A detached bone is also moved to follow the body."""
        self.set_local_rotation(bone, part, compute_local_rotation(self.get_inherited_rotation(bone), rotation))
        self._move_detached_bone_with_body(bone)

    def set_local_rotation(self, bone: str, part: str, rotation: Array) -> None:
        """Store `rotation`, broadcast to all frames, without its components about locked axes."""
        self.rotations[bone] = np.broadcast_to(self._apply_rotation_locks(bone, rotation), (len(self.frames), 4))
        self.parts[bone] = part

    def set_bone_head_position(self, bone: str, position: Array) -> None:
        """Translate `bone` so that its head is at `position`, in body space."""
        inherited = self.get_inherited_rotation(bone)
        self.translations[bone] = transform_to_local_frame(
            inherited, position - self._compute_bone_head_before_offset(bone)
        )

    def get_inherited_rotation(self, bone: str) -> Array:
        """Return the global rotation that `bone` has without its own keys."""
        return self._compose_weighted_bone_rotations(self._get_inherited_rotation_weights(bone))

    def get_global_rotation(self, bone: str) -> Array:
        """Return the total rotation from rest, which for an unposed bone is the inherited one."""
        return self._compose_weighted_bone_rotations(
            self._get_inherited_rotation_weights(bone) + (((bone, 1.0),) if bone in self.rotations else ())
        )

    def transform_rest_point_by_bone_pose(self, bone: str, point: Array) -> Array:
        """Return the posed positions, shape (frames, 3), of a rest-pose `point` that is rigidly attached to `bone`."""
        offset = rotate_vectors(self.get_global_rotation(bone), point - self.geometry.get_bone_head(bone))
        return self._compute_bone_head_before_offset(bone) + self._compute_bone_global_translation(bone) + offset

    def _move_detached_bone_with_body(self, bone: str) -> None:
        geometry = self.geometry
        if bone in geometry.detached_bones:
            parent = geometry.anatomical_parents[bone]
            if parent != geometry.bone_map.hips or parent in self.rotations:
                self.set_bone_head_position(
                    bone, self.transform_rest_point_by_bone_pose(parent, geometry.get_bone_head(bone))
                )

    def _compute_bone_global_translation(self, bone: str) -> Array:
        if bone not in self.translations:
            return np.zeros(3)
        return rotate_vectors(self.get_inherited_rotation(bone), self.translations[bone])

    def _compute_bone_head_before_offset(self, bone: str) -> Array:
        position, head = np.zeros(3), self.geometry.get_bone_head(bone)
        while parent := self._find_effective_parent_bone(bone):
            parent_head = self.geometry.get_bone_head(parent)
            offset = rotate_vectors(self.get_global_rotation(parent), head - parent_head)
            position, bone, head = (
                position + offset + self._compute_bone_global_translation(parent),
                parent,
                parent_head,
            )
        rotation, origin = self._sample_control_parent_transform(bone)
        return position + origin + rotate_vectors(rotation, head)

    def _sample_control_parent_transform(self, bone: str) -> tuple[Array, Array]:
        """Return the rotation and translation of the bone's `ControlSpaceAnimation`, or the identity without one."""
        if bone not in self._space_animations:
            return IDENTITY, np.zeros(3)
        geometry, space = self.geometry, self._space_animations[bone]
        bases = space.matrices[:, :3, :3]
        rotations = remove_quaternion_sign_flips(convert_matrix_to_quaternion(geometry.axes.T @ bases @ geometry.axes))
        origins = geometry.transform_to_body_space(bases @ geometry.origin + space.matrices[:, :3, 3])
        samples = np.stack([np.interp(self.frames, space.frames, column) for column in (*rotations.T, *origins.T)], 1)
        return normalize_vectors(samples[:, :4]), samples[:, 4:]

    def _get_inherited_rotation_weights(self, bone: str) -> _Influences:
        """Return the posed bones that rotate `bone`, each with the fraction of its rotation that is inherited."""
        if bone not in self._influence_cache:
            chain = [bone, *self.geometry.list_ancestor_bones(bone)]
            hinged_bones = self.geometry.rig.hinged_bones
            hinge_index = next((index for index, name in enumerate(chain) if name in hinged_bones), len(chain))
            weights = {
                source: self._follow_weights.get((bone, source), float(source in chain[1 : hinge_index + 1]))
                for source in self.rotations
            }
            # The animated space of this bone, or of a bone that it follows, is the outermost rotation.
            spaces = [(name, 0.0) for name in self._space_animations if name == bone or weights.get(name)]
            sources = [(source, weight) for source, weight in weights.items() if weight]
            self._influence_cache[bone] = (*spaces[:1], *sources)
        return self._influence_cache[bone]

    def _compose_weighted_bone_rotations(self, influences: _Influences) -> Array:
        cached_count = next(
            count for count in range(len(influences), -1, -1) if influences[:count] in self._rotation_cache
        )
        for index, (bone, weight) in enumerate(influences[cached_count:], cached_count):
            rotation = self.rotations[bone] if weight else self._sample_control_parent_transform(bone)[0]
            if weight not in (0, 1):
                rotation = scale_quaternion_angle(rotation, weight)
            inherited = self._rotation_cache[influences[:index]]
            self._rotation_cache[influences[: index + 1]] = multiply_quaternions(inherited, rotation)
        return self._rotation_cache[influences]

    def _find_effective_parent_bone(self, bone: str) -> str | None:
        """Return the posed bone that moves the head of `bone`, by parenting or by constraints."""
        geometry = self.geometry
        if bone in self._ik_controls:
            return next(
                (name for name, weight in self._get_inherited_rotation_weights(bone)[::-1] if weight == 1), None
            )
        candidates = geometry.list_ancestor_bones(bone)
        is_control = not geometry.rig.deforms[geometry.bone_indices[bone]] or bone in geometry.rig.constrained_bones
        if is_control and bone in geometry.anatomical_parents and bone not in geometry.detached_bones:
            candidates.insert(0, geometry.anatomical_parents[bone])  # On a control, constraints replace parenting.
        return next(
            (name for name in candidates if name in self.rotations and self._is_bone_posed_before_other(name, bone)),
            None,
        )

    def _is_bone_posed_before_other(self, first: str, second: str) -> bool:
        """A parent that is posed later cannot move a bone. This also rules out cycles in a mapping with errors."""
        order = list(self.rotations)
        return second not in self.rotations or order.index(first) < order.index(second)

    def _apply_rotation_locks(self, bone: str, rotation: Array) -> Array:
        unlocked_axes, mode = self.geometry.get_unlocked_rotation_axes(bone), self.geometry.get_rotation_mode(bone)
        if len(unlocked_axes) == 3 or self._ignores_locks:
            return rotation
        axes, mask = self.geometry.get_bone_axes(bone), np.isin(range(3), unlocked_axes)
        in_bone_axes = change_rotation_basis(np.atleast_2d(rotation), axes)
        if len(unlocked_axes) == 2 and len(mode) == 3:
            masked = convert_euler_to_quaternion(convert_quaternions_to_euler(in_bone_axes, mode) * mask, mode)
        else:
            masked = normalize_vectors(in_bone_axes * np.r_[1, mask] + 1e-9 * IDENTITY)
        return change_rotation_basis(masked, axes.T)
