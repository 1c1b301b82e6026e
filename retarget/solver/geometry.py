"""The rest pose of a mapped rig, measured in body space.

Body space has the skeleton's axes (Z up, facing -Y, left +X), its origin at the hips, and the arm length as its unit.
Measurements use joint positions, because importers synthesize bone axes and tails.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise

import numpy as np

from ...core.errors import CospeechError
from ...core.skeleton import (
    FINGERS,
    HAND_VECTORS,
    MIRROR_SCALE,
    NEUTRAL_POSE,
    build_orthonormal_frame,
    compute_palm_rotation_matrices,
    normalize_vectors,
)
from ...core.types import Array
from ..math.quaternions import (
    IDENTITY,
    compute_delta_rotation,
    compute_shortest_arc_quaternion,
    convert_axes_to_quaternion,
    convert_axis_angle_to_quaternion,
    convert_matrix_to_quaternion,
    multiply_quaternions,
    rotate_vectors,
)
from ..math.vectors import X, Y, Z, compute_norms, cross_vectors, dot_vectors, project_onto_plane
from ..rig import ArmMap, BoneMap, LegMap, Rig

RELAXED_HANDS = NEUTRAL_POSE[HAND_VECTORS] @ compute_palm_rotation_matrices(NEUTRAL_POSE)[:, None]
"""The neutral finger vectors in each hand's palm frame. Shape (side, finger, 3 vectors, 3)."""
_FINGERS_WITHOUT_THUMB = ("index", "middle", "ring", "pinky")


@dataclass(frozen=True, eq=False)
class FingerGeometry:
    """One finger at rest, in body space."""

    index: int
    """The index into `skeleton.FINGERS`."""
    bones: tuple[str, ...]
    joints: Array
    """The head of each bone, then the fingertip."""

    @property
    def directions(self) -> Array:
        """The unit vector along each bone."""
        return normalize_vectors(np.diff(self.joints, axis=0))


@dataclass(frozen=True, eq=False)
class ArmGeometry:
    """One arm at rest, in body space. Frames and rotations are quaternions."""

    side: int
    """0 for left, 1 for right."""
    part: str
    bones: ArmMap
    joints: Array
    """The shoulder, elbow and wrist positions."""
    clavicle_rotation: Array
    """From rest to the neutral posture. The identity unless the rest pose is degenerate, as in some BVH files."""
    upper_arm_frame: Array
    """Y runs along the upper arm, X is the direction in which the elbow bends, and Z is the hinge axis."""
    forearm_frame: Array
    """As `upper_arm_frame`, with Y along the forearm."""
    palm_frame: Array
    """As `skeleton.compute_palm_rotation_matrices`."""
    fingers: tuple[FingerGeometry, ...]
    """From the index finger to the pinky, then the thumb."""

    @property
    def lengths(self) -> Array:
        """The lengths of the upper arm and the forearm."""
        return compute_norms(np.diff(self.joints, axis=0))[:, 0]


def compute_natural_elbow_bend_direction(upper_arm_direction: Array, side: int) -> Array:
    """Return the elbow's bend direction after a swing without roll from an A-pose to `upper_arm_direction`."""
    a_pose_direction = normalize_vectors((X - Z) * MIRROR_SCALE**side)
    return rotate_vectors(compute_shortest_arc_quaternion(a_pose_direction, upper_arm_direction), -Y)


class RestPoseGeometry:
    """A rig's joints, axes and hierarchy in body space.

    Raises `CospeechError` if `bone_map` names a bone that `rig` lacks, or if the mapped joints coincide.
    """

    def __init__(self, rig: Rig, bone_map: BoneMap) -> None:
        self.rig, self.bone_map = rig, bone_map
        self.bone_indices = {name: index for index, name in enumerate(rig.names)}
        self._check_mapped_bones_exist()
        self.neutral_pose = rig.controls.neutral_pose if rig.controls else rig.rest
        heads = self.neutral_pose[:, :3, 3]
        self.origin = heads[self.bone_indices[bone_map.hips]]
        arm_maps = (bone_map.left, bone_map.right)
        shoulders = heads[[self.bone_indices[arm.upper_arm] for arm in arm_maps]]
        elbows = heads[[self.bone_indices[arm.forearm] for arm in arm_maps]]
        wrists = np.array(
            [
                heads[self.bone_indices[arm.hand]]
                if arm.hand
                else self.estimate_bone_tip_position(arm.forearm, arm.upper_arm)
                for arm in arm_maps
            ]
        )
        segment_lengths = compute_norms(np.array([elbows - shoulders, wrists - elbows]))
        self.arm_length = float(segment_lengths.sum()) / 2
        lateral, torso_direction = shoulders[0] - shoulders[1], normalize_vectors(shoulders.mean(0) - self.origin)
        shoulder_width = compute_norms(cross_vectors(lateral, torso_direction)).item()
        if min(segment_lengths.min(), shoulder_width) <= 1e-3 * self.arm_length:
            raise CospeechError(
                "The mapped hips, shoulders, elbows and wrists must be at distinct positions (shoulder width "
                f"{shoulder_width:.3g}, shortest arm segment {segment_lengths.min():.3g}). Correct the bone mapping."
            )
        self.axes = self._estimate_body_axes(normalize_vectors(lateral), torso_direction)
        self.heads = self.transform_to_body_space(heads)
        for bone, control in rig.rotation_sources:  # A control may float beside the joint that it rotates.
            if control in (*bone_map.spine, *bone_map.neck, bone_map.head):
                self.heads[self.bone_indices[control]] = self.get_bone_head(bone)
        self.arms = tuple(
            self._measure_arm_rest_geometry(
                side, arm, self.transform_to_body_space(np.array([shoulders[side], elbows[side], wrists[side]]))
            )
            for side, arm in enumerate(arm_maps)
        )

    def transform_to_body_space(self, points: Array) -> Array:
        """`points` has shape (..., 3), in armature space."""
        return (points - self.origin) @ self.axes / self.arm_length

    def get_bone_head(self, bone: str) -> Array:
        """Return the head's position in body space."""
        return self.heads[self.bone_indices[bone]]

    def get_bone_axes(self, bone: str) -> Array:
        """Return the bone's local axes in body space, as the columns of a 3 x 3 matrix."""
        return self.axes.T @ normalize_vectors(self.neutral_pose[self.bone_indices[bone], :3, :3].T).T

    def get_bone_location_channel_axes(self, bone: str) -> Array:
        """Return the axes of the bone's `location`: its own, or its parent's if Local Location is off."""
        if bone not in self.rig.parent_space_bones:
            return self.get_bone_axes(bone)
        return next(map(self.get_bone_axes, self.list_ancestor_bones(bone)), self.axes.T)

    def compute_rotation_from_rest(self, bones: str | tuple[str, ...], poses: Array) -> Array:
        """Return a body-space quaternion for each of `bones`. `poses` is (..., all bones, 4, 4), in armature space."""
        indices = self.bone_indices[bones] if isinstance(bones, str) else [self.bone_indices[bone] for bone in bones]
        rest, posed = (
            convert_matrix_to_quaternion(self.axes.T @ matrices[..., indices, :3, :3])
            for matrices in (self.neutral_pose, poses)
        )
        return compute_delta_rotation(rest, posed)

    def get_rotation_mode(self, bone: str) -> str:
        """Return `QUATERNION`, `AXIS_ANGLE` or an Euler order such as `XYZ`."""
        return self.rig.rotation_modes[self.bone_indices[bone]] if self.rig.rotation_modes else "QUATERNION"

    def get_unlocked_rotation_axes(self, bone: str) -> tuple[int, ...]:
        """Return the indices, from 0 for X to 2 for Z, of the rotation channels that are not locked."""
        return tuple(axis for axis in range(3) if (bone, axis) not in self._rotation_locks)

    def get_rotation_limits(self, bone: str) -> Array:
        """Return the minimum and the maximum Euler angles about X, Y and Z, shape (2, 3). They may be infinite."""
        limits = np.array([[-np.inf], [np.inf]]).repeat(3, 1)
        for name, axis, minimum, maximum in self.rig.rotation_limits:
            if name == bone:
                limits[:, axis] = limits[:, axis].clip(minimum, maximum)
        return limits

    def is_rotation_restricted(self, bone: str) -> bool:
        """Whether the bone has a locked or a limited axis."""
        return len(self.get_unlocked_rotation_axes(bone)) < 3 or bool(np.isfinite(self.get_rotation_limits(bone)).any())

    def list_ancestor_bones(self, bone: str) -> list[str]:
        """Return bone names from the parent to the root."""
        ancestors, parent = [], self.rig.parents[self.bone_indices[bone]]
        while parent >= 0:
            ancestors.append(self.rig.names[parent])
            parent = self.rig.parents[parent]
        return ancestors

    def compute_bone_subtree_mask(self, *bones: str) -> Array:
        """Return, for each bone of the rig, whether it is one of `bones` or a descendant of one."""
        mask = [name in bones for name in self.rig.names]
        for index, parent in enumerate(self.rig.parents.tolist()):
            mask[index] |= parent >= 0 and mask[parent]
        return np.array(mask)

    def find_deform_bone_for_control(self, bone: str) -> str:
        """Return the deform bone at the position of the control `bone`, which shows that joint in both IK and FK.

        Returns `bone` itself if it deforms or no deform bone is there.
        """
        index = self.bone_indices[bone]
        distances = compute_norms(self.heads - self.heads[index])[:, 0]
        is_candidate = self.rig.deforms & (distances < 0.02)
        if self.rig.deforms[index] or not is_candidate.any():
            return bone
        similarity = self.neutral_pose[:, :3, 1] @ self.neutral_pose[index, :3, 1] - distances
        return self.rig.names[np.argmax(np.where(is_candidate, similarity, -np.inf))]

    def estimate_bone_tip_position(self, bone: str, previous_bone: str) -> Array:
        """Return where `bone` ends in armature space: at a tip marker, at a plausible tail, or by extrapolation."""
        index, previous_index = self.bone_indices[bone], self.bone_indices[previous_bone]
        head = self.neutral_pose[index, :3, 3]
        previous_segment = head - self.neutral_pose[previous_index, :3, 3]
        direction = normalize_vectors(previous_segment)
        tail_offset = self.rig.tails[index] - self.rig.heads[index]
        if compute_norms(previous_segment) < 1e-5 * np.ptp(self.rig.heads, axis=0).max():
            return head + tail_offset
        previous_tail_offset = self.rig.tails[previous_index] - self.rig.heads[previous_index]
        has_reliable_tails = normalize_vectors(previous_tail_offset) @ direction > 0.98
        marker_offsets = self.neutral_pose[self.rig.parents == index, :3, 3] - head
        for offsets in (marker_offsets, tail_offset[None] * has_reliable_tails):
            ratios = compute_norms(offsets)[:, 0] / max(compute_norms(previous_segment).item(), 1e-12)
            is_plausible = (normalize_vectors(offsets) @ direction > 0.3) & (ratios > 0.2) & (ratios < 2)
            if is_plausible.any():
                return head + offsets[is_plausible].mean(0)
        return head + 0.8 * previous_segment

    def snap_hinge_to_unlocked_axis(self, bone: str, direction: Array, hinge: Array) -> Array:
        """Return the only unlocked axis that swings `direction`, signed like `hinge`. Without one, return `hinge`."""
        unlocked = [self.get_bone_axes(bone)[:, axis] for axis in self.get_unlocked_rotation_axes(bone)]
        if len(swing_axes := [axis for axis in unlocked if abs(axis @ direction) < 0.7]) == 1:
            return swing_axes[0] * np.copysign(1, swing_axes[0] @ hinge)
        return hinge

    @cached_property
    def leg_maps(self) -> tuple[LegMap, ...]:
        """The mapped legs, ordered by position with the left first, so that they agree with the sides of the arms."""
        return tuple(sorted(self.bone_map.legs, key=lambda leg: -self.get_bone_head(leg.thigh)[0]))

    @cached_property
    def hips_carrier(self) -> str:
        """The bone whose location moves the hips: the hips or, if theirs is fixed, the nearest free ancestor."""
        chain = [self.bone_map.hips, *self.list_ancestor_bones(self.bone_map.hips)]
        return next((bone for bone in chain if bone not in self.rig.fixed_location_bones), chain[-1])

    @property
    def is_placed_by_carrier(self) -> bool:
        """Whether `hips_carrier` is an ancestor with which the user has placed the character. Keys would undo that."""
        return self.hips_carrier != self.bone_map.hips and self.hips_carrier in self.rig.displaced_bones

    @cached_property
    def spine(self) -> tuple[str, ...]:
        """The spine bones to key. Ancestors of the legs, as in a Biped, are omitted: they would swing the legs."""
        in_arms = self.compute_bone_subtree_mask(*(arm.bones.upper_arm for arm in self.arms))
        in_legs = self.rig.deforms & (self.heads[:, 2] < -0.8) & ~in_arms & ~self.compute_bone_subtree_mask(self.chest)
        spine = self.bone_map.spine
        leg_ancestors = {bone for leg in self.leg_maps for bone in self.list_ancestor_bones(leg.thigh)}
        return tuple(
            bone
            for bone in spine
            if bone not in leg_ancestors
            and (bone == spine[-1] or not (in_legs & self.compute_bone_subtree_mask(bone)).any())
        )

    @cached_property
    def neck(self) -> tuple[str, ...]:
        """The neck bones to key. Ancestors of the arms, as in a Biped, are omitted."""
        arm_ancestors = {bone for arm in self.arms for bone in self.list_ancestor_bones(arm.bones.upper_arm)}
        return tuple(bone for bone in self.bone_map.neck if bone not in arm_ancestors)

    @cached_property
    def anatomical_parents(self) -> dict[str, str]:
        """For each mapped bone except the hips, the preceding bone in the body, regardless of the rig's hierarchy."""
        limbs = [(*self.neck, *filter(None, [self.bone_map.head])), *(arm.bones.chain for arm in self.arms)]
        chains = [(self.bone_map.hips, *self.spine), *((self.chest, *limb) for limb in limbs)]
        chains += [(arm.bones.chain[-1], *finger.bones) for arm in self.arms for finger in arm.fingers]
        chains += [(self.bone_map.hips, *leg.chain) for leg in self.leg_maps]
        return {bone: parent for chain in chains for parent, bone in pairwise(chain)}

    @cached_property
    def detached_bones(self) -> tuple[str, ...]:
        """Mapped bones with no parent or constraint linking them to the body, as in an exported control rig."""
        anchors = {*self.anatomical_parents, *self.bone_map.spine, *self.rig.constrained_bones}
        return tuple(
            bone
            for bone, parent in self.anatomical_parents.items()
            if (anchors | {parent}).isdisjoint(self.list_ancestor_bones(bone))
            and bone not in self.rig.constrained_bones
        )

    @property
    def chest(self) -> str:
        """The last spine bone, or the hips if there is no spine."""
        return (self.bone_map.hips, *self.bone_map.spine)[-1]

    @cached_property
    def scale_distortion(self) -> Array:
        """The 3 x 3 matrix by which non-uniform object scale distorts body space."""
        _, scales, axes = np.linalg.svd(self.rig.world[:3, :3] @ self.axes)
        return axes.T * np.maximum(scales / max(scales[0], 1e-12), 1e-3) @ axes

    @cached_property
    def _rotation_locks(self) -> frozenset[tuple[str, int]]:
        return frozenset(self.rig.rotation_locks)

    def _check_mapped_bones_exist(self) -> None:
        bone_map = self.bone_map
        mapped = [bone_map.hips, *bone_map.spine, *bone_map.neck, bone_map.head]
        for arm in (bone_map.left, bone_map.right):
            mapped += [bone for chain in (arm.chain, arm.twist, *arm.fingers.values()) for bone in chain]
        mapped += [bone for leg in bone_map.legs for bone in (*leg.chain, leg.toe)]
        if missing := [bone for bone in mapped if bone and bone not in self.bone_indices]:
            raise CospeechError(f"The armature has no bone named {', '.join(missing)}. Correct its bone mapping.")

    def _estimate_body_axes(self, lateral: Array, torso_direction: Array) -> Array:
        """Prefer the coordinate axes that the character was modelled on, since spines lean and shoulders are uneven."""
        nearest_axis = int(np.argmax(abs(torso_direction)))
        model_up = np.eye(3)[nearest_axis] * np.sign(torso_direction[nearest_axis])
        world_up = normalize_vectors(np.linalg.pinv(self.rig.world[:3, :3]) @ Z)
        min_cosine = np.cos(np.radians(45 if model_up @ world_up > 0.999 else 15))
        candidates = (
            axis for axis in (model_up, world_up) if axis @ torso_direction > min_cosine and abs(axis @ lateral) < 0.3
        )
        up = next(candidates, normalize_vectors(project_onto_plane(torso_direction, lateral)))
        model_lateral = np.round(lateral)
        is_near_axis = compute_norms(lateral - model_lateral) < 0.15
        if is_near_axis and self._measure_skeleton_mirror_asymmetry(
            model_lateral
        ) < self._measure_skeleton_mirror_asymmetry(lateral):
            lateral = lateral + model_lateral  # The hips and the shoulders face different ways, so take the average.
        return build_orthonormal_frame(lateral, cross_vectors(up, lateral))

    def _measure_skeleton_mirror_asymmetry(self, lateral: Array) -> float:
        """Reflect the off-centre joints nearest the hips along `lateral`, and sum their distances to real joints."""
        heads = self.neutral_pose[:, :3, 3] - self.origin
        off_centre = heads[abs(heads @ lateral) > 0.1 * self.arm_length]
        off_centre = off_centre[np.argsort(compute_norms(off_centre)[:, 0])[:8]]
        reflected = off_centre - 2 * dot_vectors(off_centre, lateral) * lateral
        return float(compute_norms(reflected[:, None] - heads).min(1).sum())

    def _measure_arm_rest_geometry(self, side: int, bones: ArmMap, joints: Array) -> ArmGeometry:
        upper_arm, forearm = normalize_vectors(np.diff(joints, axis=0))
        hinge = self._estimate_elbow_hinge_axis(side, bones.forearm, upper_arm, forearm)
        upper_arm_frame, forearm_frame = (
            convert_axes_to_quaternion(cross_vectors(direction, hinge), direction) for direction in (upper_arm, forearm)
        )
        fingers = tuple(
            finger
            for name in (*_FINGERS_WITHOUT_THUMB, "thumb")
            if (chain := bones.fingers.get(name))
            and (
                finger := self._measure_finger_rest_geometry(FINGERS.index(name), chain, bones.hand or bones.forearm)
            ).bones
        )
        # Without a hand bone, the forearm ends at the knuckles.
        wrist = joints[2] if bones.hand else joints[2] - 0.15 * forearm
        palm_frame = _estimate_palm_orientation(
            side, wrist, forearm_frame, {FINGERS[item.index]: item for item in fingers}
        )
        outward = X * MIRROR_SCALE**side
        clavicle = normalize_vectors(joints[0] - self.get_bone_head(bones.shoulder)) if bones.shoulder else outward
        clavicle_rotation = compute_shortest_arc_quaternion(clavicle, outward) if clavicle[2] > 0.9 else IDENTITY
        part = ("left_arm", "right_arm")[side]
        return ArmGeometry(
            side, part, bones, joints, clavicle_rotation, upper_arm_frame, forearm_frame, palm_frame, fingers
        )

    def _estimate_elbow_hinge_axis(self, side: int, forearm_bone: str, upper_arm: Array, forearm: Array) -> Array:
        """Use the forearm's only unlocked swing axis, else the bend at rest, else the natural bend direction."""
        bend, rest_bend = compute_natural_elbow_bend_direction(upper_arm, side), project_onto_plane(forearm, upper_arm)
        rest_bend_sine = compute_norms(rest_bend)
        # A slight bend at rest defines the hinge only if it is close to the natural direction.
        if rest_bend_sine > 0.26 or (rest_bend_sine > 0.05 and normalize_vectors(rest_bend) @ bend > 0.7):
            bend = normalize_vectors(rest_bend)
        return self.snap_hinge_to_unlocked_axis(forearm_bone, forearm, cross_vectors(bend, upper_arm))

    def _measure_finger_rest_geometry(self, index: int, bones: tuple[str, ...], hand: str) -> FingerGeometry:
        tip = self.transform_to_body_space(self.estimate_bone_tip_position(bones[-1], (hand, *bones)[-2]))
        joints = np.array([*map(self.get_bone_head, bones), tip])
        # A bone of zero length has no direction, so the next bone takes its place.
        has_length = compute_norms(np.diff(joints, axis=0))[:, 0] > 1e-4
        return FingerGeometry(index, tuple(compress(bones, has_length)), joints[np.append(has_length, True)])


def _estimate_palm_orientation(
    side: int, wrist: Array, forearm_frame: Array, fingers: dict[str, FingerGeometry]
) -> Array:
    """Use the outermost knuckles. For a mitten, assume a T-pose's forward thumb unless its thumb contradicts that."""
    names = [name for name in _FINGERS_WITHOUT_THUMB if name in fingers]
    knuckles = [normalize_vectors(fingers[name].joints[0] - wrist) for name in names]
    if len(names) > 1 and compute_norms(knuckles[0] - knuckles[-1]) > 0.05:
        bisector = RELAXED_HANDS[side, [FINGERS.index(names[0]), FINGERS.index(names[-1])], 0].sum(0)
        centring = convert_axis_angle_to_quaternion(Z, np.arctan2(bisector[:1], bisector[1]))
        knuckle_frame = convert_axes_to_quaternion(knuckles[0] - knuckles[-1], knuckles[0] + knuckles[-1])
        return multiply_quaternions(knuckle_frame, centring)
    direction = normalize_vectors(fingers[names[0]].joints[-1] - wrist) if names else rotate_vectors(forearm_frame, Y)
    thumb_side = rotate_vectors(forearm_frame, X)
    if "thumb" in fingers:
        thumb = normalize_vectors(project_onto_plane(fingers["thumb"].joints[-1] - wrist, direction))
        thumb_side = thumb_side if thumb @ thumb_side > 0.7 else thumb
    return convert_axes_to_quaternion(thumb_side, direction)
