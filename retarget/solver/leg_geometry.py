"""The legs of a mapped rig at rest, in body space, and their two-bone IK."""

from dataclasses import dataclass

import numpy as np

from ...core.lower_body import LEG_JOINTS, LEG_LENGTH_M, NEUTRAL_LOWER_BODY
from ...core.skeleton import normalize_vectors
from ...core.types import Array
from ..math.quaternions import (
    compute_delta_rotation,
    convert_axes_to_quaternion,
    convert_axis_angle_to_quaternion,
    multiply_quaternions,
    rotate_vectors,
)
from ..math.vectors import X, Y, Z, compute_norms, cross_vectors, dot_vectors, project_onto_plane
from ..rig import IkLegControls, LegMap
from .geometry import RestPoseGeometry

_MIN_FLEXION_RAD = np.radians(6)
"""Nearer to full extension, a small movement of the hips would snap the knee."""
_MAX_FLEXION_RAD = np.radians(150)
_MIN_STANDING_COSINE = 0.6
_TOE_LENGTH_RATIO = 1.5
"""From the ankle to the tip of the toes, relative to the horizontal distance from the ankle to the ball."""


@dataclass(frozen=True, eq=False)
class LegGeometry:
    """One leg at rest."""

    bones: LegMap
    joints: Array
    """The hip, knee and ankle positions."""
    pivot: Array
    """The point about which the heel lifts: the ball of the foot if its toe bone is keyed, else the tip of the toes."""
    hinge: Array
    """The knee's axis. A positive angle flexes the knee."""
    ik: IkLegControls | None = None

    @property
    def length(self) -> float:
        """The thigh and the shin together."""
        return float(compute_norms(np.diff(self.joints, axis=0)).sum())

    def solve_two_bone_ik(self, hip_to_ankle: Array, heading: Array) -> tuple[Array, Array]:
        """Return the global rotations of the thigh and the shin. The quaternion `heading` turns the knee's axis."""
        constant, amplitude, rest_flexion = self._compute_leg_cosine_law_terms()
        cosine = (dot_vectors(hip_to_ankle, hip_to_ankle) - constant) / amplitude
        flexion = np.arccos(cosine.clip(np.cos(_MAX_FLEXION_RAD), 1))
        knee = convert_axis_angle_to_quaternion(self.hinge, flexion - rest_flexion)
        upper, lower = np.diff(self.joints, axis=0)
        thigh = compute_delta_rotation(
            convert_axes_to_quaternion(self.hinge, upper + rotate_vectors(knee, lower)),
            convert_axes_to_quaternion(rotate_vectors(heading, self.hinge), hip_to_ankle),
        )
        return thigh, multiply_quaternions(thigh, knee)

    def compute_hip_drop_to_reach_feet(self, hip_to_ankle: Array, min_flexion_rad: float = _MIN_FLEXION_RAD) -> Array:
        """Return how far the hip must sink to reach the ankle, negative if it has slack. Shape (frames,)."""
        constant, amplitude, _ = self._compute_leg_cosine_law_terms()
        squared_height = constant + amplitude * np.cos(min_flexion_rad) - (hip_to_ankle[:, :2] ** 2).sum(1)
        return -hip_to_ankle[:, 2] - np.sqrt(squared_height.clip((0.3 * self.length) ** 2))

    def _compute_leg_cosine_law_terms(self) -> tuple[float, float, float]:
        """Return a, b and the flexion at rest, such that the squared reach is a + b cos(flexion)."""
        segments = np.diff(self.joints, axis=0)
        upper, lower = project_onto_plane(segments, self.hinge)
        constant = (segments**2).sum() + 2 * (segments @ self.hinge).prod()
        rest_flexion = np.arctan2(cross_vectors(upper, lower) @ self.hinge, upper @ lower)
        return float(constant), float(2 * np.linalg.norm(upper) * np.linalg.norm(lower)), float(rest_flexion)


@dataclass(frozen=True, eq=False)
class StanceGeometry:
    """Both legs at rest, left first, and their relation to the reference body's neutral stance."""

    legs: tuple[LegGeometry, ...]

    @property
    def pelvis(self) -> Array:
        """The point midway between the hip joints."""
        return np.mean([leg.joints[0] for leg in self.legs], 0)

    @property
    def leg_length(self) -> float:
        """The mean of the two legs."""
        return sum(leg.length for leg in self.legs) / len(self.legs)

    @property
    def scale(self) -> float:
        """Body-space units per metre of the reference body."""
        return self.leg_length / LEG_LENGTH_M

    def map_reference_points_to_rig(self, points: Array, neutral: Array, rest: Array, heading: Array) -> Array:
        """Map the `points` of a reference joint to body space, such that `neutral` maps to `rest`.

        The difference between the two stances turns with the quaternion `heading`.
        """
        origin = self.pelvis - self.scale * NEUTRAL_LOWER_BODY[0]
        return origin + self.scale * points + rotate_vectors(heading, rest - origin - self.scale * neutral)

    def map_rig_points_to_reference(self, points: Array, neutral: Array, rest: Array, heading: Array) -> Array:
        """The inverse of `map_reference_points_to_rig`."""
        return (points - self.map_reference_points_to_rig(np.zeros(3), neutral, rest, heading)) / self.scale


REFERENCE_STANCE = StanceGeometry(
    tuple(LegGeometry(LegMap("", ""), joints[:3], joints[3], X) for joints in NEUTRAL_LOWER_BODY[LEG_JOINTS])
)
"""The reference body's legs, in metres."""


def measure_leg_rest_stance_geometry(geometry: RestPoseGeometry) -> StanceGeometry | None:
    """Return None unless the rig has two mapped legs and stands on them at rest."""
    controls = geometry.rig.controls
    ik_legs = controls.ik_legs if controls else (None, None)
    legs: list[LegGeometry] = []
    for bones, ik in zip(geometry.leg_maps, ik_legs, strict=False):
        ankle = (
            geometry.get_bone_head(bones.foot)
            if bones.foot
            else geometry.transform_to_body_space(geometry.estimate_bone_tip_position(bones.shin, bones.thigh))
        )
        joints = np.array([geometry.get_bone_head(bones.thigh), geometry.get_bone_head(bones.shin), ankle])
        lengths = compute_norms(np.diff(joints, axis=0))
        if lengths.min() < 1e-2 or joints[0, 2] - ankle[2] < _MIN_STANDING_COSINE * lengths.sum():
            return None
        to_ball = np.diff(NEUTRAL_LOWER_BODY[LEG_JOINTS[0, 2:]], axis=0)[0] * lengths.sum() / LEG_LENGTH_M
        if bones.toe:
            to_ball = geometry.get_bone_head(bones.toe) - ankle
        if ik or not bones.toe:
            to_ball = to_ball * (_TOE_LENGTH_RATIO, _TOE_LENGTH_RATIO, 1)
        hinge = _estimate_knee_hinge_axis(geometry, bones.shin, joints, to_ball)
        legs.append(LegGeometry(bones, joints, ankle + to_ball * bool(bones.foot), hinge, ik))
    return StanceGeometry(tuple(legs)) if legs else None


def _estimate_knee_hinge_axis(geometry: RestPoseGeometry, shin_bone: str, joints: Array, to_ball: Array) -> Array:
    """Use the shin's only unlocked swing axis, else a clear bend at rest, else bend the knee over the toes."""
    thigh, shin = normalize_vectors(np.diff(joints, axis=0))
    forward = normalize_vectors(project_onto_plane(to_ball, Z) - 0.02 * Y)
    hinge = normalize_vectors(cross_vectors(forward if forward @ Y < -0.5 else -Y, joints[2] - joints[0]))
    if compute_norms(rest_bend := cross_vectors(thigh, shin)) > np.sin(np.radians(20)):
        hinge = normalize_vectors(rest_bend)
    return geometry.snap_hinge_to_unlocked_axis(shin_bone, shin, hinge)
