"""Collision volumes fitted to a rig's mesh in body space: slice stacks for the torso and head, and arm dimensions."""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from ...core.skeleton import MIRROR_SCALE
from ...core.types import Array
from ..math.quaternions import transform_to_local_frame
from ..math.signals import smooth_with_hann_window
from ..math.vectors import compute_norms
from .geometry import ArmGeometry, RestPoseGeometry

_SLICE_COUNT = 20
_AZIMUTHS = np.linspace(-np.pi, np.pi, 33)
_RADIAL_DIRECTIONS = np.stack([np.sin(_AZIMUTHS), -np.cos(_AZIMUTHS)], 1)
_MIN_POINT_COUNT = 30
_MIN_HAND_HEIGHT = -0.7
_MIN_HULL_HEIGHT = -0.25
"""A skirt that is skinned to the hips is cut off here, so that the hull is not a cone from its hem."""


@dataclass(frozen=True, eq=False)
class SliceStack:
    """Convex horizontal slices around a vertical axis. Azimuths are 0 at the front and increase towards the left."""

    heights: Array
    centres: Array
    """The Y coordinate of the axis in each slice."""
    radii: Array
    """Shape (slices, azimuths). The first and last slices are zero, which closes the ends."""

    @classmethod
    def fit_collision_volume_to_points(cls, points: Array, axis_y: float = 0.0, is_convex: bool = False) -> Self:
        """Enclose `points`, shape (count, 3), and their mirror image. `is_convex` also fills vertical concavities.

        The axis stays near `axis_y`, so that a hand in front of the shoulders is pushed forward out of a large belly.
        """
        points = np.concatenate(
            [points, points * MIRROR_SCALE]
        )  # With a Mirror modifier, the mesh holds only one half.
        heights, step = np.linspace(points[:, 2].min(), points[:, 2].max(), _SLICE_COUNT, retstep=True)
        distances = abs(points[:, 2] - heights[:, None])
        outlines = [points[row <= row.min() + 0.7 * step, :2] for row in distances]
        fronts, backs = np.array([(outline[:, 1].min(), outline[:, 1].max()) for outline in outlines]).T
        centres = smooth_with_hann_window(np.clip(axis_y, 0.7 * fronts + 0.3 * backs, 0.3 * fronts + 0.7 * backs), 3)
        extents = np.array(
            [((outline - (0, y)) @ _RADIAL_DIRECTIONS.T).max(0) for outline, y in zip(outlines, centres, strict=True)]
        )
        if is_convex:
            axis_extents = centres[:, None] * _RADIAL_DIRECTIONS[:, 1]
            extents = _compute_upper_concave_envelope(extents + axis_extents) - axis_extents
        radii = (extents.clip(1e-6)[:, None] / (_RADIAL_DIRECTIONS @ _RADIAL_DIRECTIONS.T).clip(1e-9)).min(2)
        heights = np.concatenate([heights[:1] - step, heights, heights[-1:] + step])
        return cls(heights, np.pad(centres, 1, "edge"), np.pad(radii, ((1, 1), (0, 0))))

    def measure_volume_penetration_depth(self, points: Array) -> tuple[Array, Array]:
        """Return the radial depth, negative outside, and the azimuth of `points` of shape (..., 3)."""
        x, y = points[..., 0], points[..., 1] - np.interp(points[..., 2], self.heights, self.centres)
        azimuths = np.arctan2(x, -y)
        return self._interpolate_collision_volume_radius(points[..., 2], azimuths) - np.hypot(x, y), azimuths

    def compute_volume_surface_points(self, heights: Array, azimuths: Array, offsets: Array) -> Array:
        """Return the points that lie radially `offsets` outside the surface."""
        axis = np.stack([0 * heights, np.interp(heights, self.heights, self.centres), heights], -1)
        distances = self._interpolate_collision_volume_radius(heights, azimuths) + offsets
        return axis + convert_azimuths_to_directions(azimuths) * distances[..., None]

    def _interpolate_collision_volume_radius(self, heights: Array, azimuths: Array) -> Array:
        row, row_fraction = _compute_grid_cell_and_fraction(heights, self.heights)
        column, column_fraction = _compute_grid_cell_and_fraction(azimuths, _AZIMUTHS)
        below, above = (
            self.radii[index, column] * (1 - column_fraction) + self.radii[index, column + 1] * column_fraction
            for index in (row, row + 1)
        )
        return below + (above - below) * row_fraction


def convert_azimuths_to_directions(azimuths: Array) -> Array:
    """Return horizontal unit vectors that point away from a `SliceStack`'s axis, shape (..., 3)."""
    return np.stack([np.sin(azimuths), -np.cos(azimuths), 0 * azimuths], -1)


def _compute_upper_concave_envelope(values: Array) -> Array:
    """Return, for each column of the evenly spaced rows `values`, the smallest concave function that bounds it."""
    envelope = values.copy()
    for first, last in combinations(range(len(values)), 2):
        chord = np.linspace(values[first], values[last], last + 1 - first)
        envelope[first : last + 1] = np.maximum(envelope[first : last + 1], chord)
    return envelope


def _compute_grid_cell_and_fraction(values: Array, grid: Array) -> tuple[Array, Array]:
    """Return each value's cell index in the uniform `grid`, and its fractional position in that cell."""
    position = ((values - grid[0]) / (grid[1] - grid[0])).clip(0, len(grid) - 1.001)
    return position.astype(int), position % 1


@dataclass(frozen=True, eq=False)
class ArmDimensions:
    """The size of one arm's mesh, in arm lengths."""

    forearm_radius: float
    hand_radius: float
    """Half of the hand's thickness."""
    hand_size: Array
    """Half of the hand's width, and its length."""


@dataclass(frozen=True, eq=False)
class CollisionVolumes:
    """The volumes of a character in its rest pose. `arms` is left, then right."""

    torso: SliceStack
    head: SliceStack | None
    arms: tuple[ArmDimensions, ...]
    torso_hull: SliceStack | None
    """The convex hull of the skin of the hips and the spine. None if they have too few points."""


def fit_collision_volumes(geometry: RestPoseGeometry) -> CollisionVolumes | None:
    """Fit volumes to the rig's skin points. Returns None if too few of them lie on the torso."""
    points, bones = geometry.transform_to_body_space(geometry.rig.skin_points), geometry.rig.skin_bones
    if len(points) < _MIN_POINT_COUNT:
        return None
    arm_masks = [_compute_arm_bone_mask(geometry, arm)[bones] for arm in geometry.arms]
    on_trunk = ~arm_masks[0] & ~arm_masks[1]
    on_head = np.zeros(len(points), bool)
    shoulder = (geometry.arms[0].joints[0] + geometry.arms[1].joints[0] * MIRROR_SCALE) / 2
    if head := geometry.bone_map.head:
        is_above_neck = geometry.heads[:, 2] > geometry.get_bone_head(head)[2] - 0.01
        on_head = on_trunk & (geometry.compute_bone_subtree_mask(head) | is_above_neck)[bones]
    on_torso = on_trunk & ~on_head & (points[:, 2] > _MIN_HAND_HEIGHT) & (points[:, 2] < shoulder[2] + 0.2)
    if on_torso.sum() < _MIN_POINT_COUNT:
        return None
    on_head &= points[:, 2] > shoulder[2] - 0.1  # Long hair does not rotate with the head.
    torso_bones = (geometry.bone_map.hips, *geometry.bone_map.spine)
    torso_volume = _fit_sliced_collision_volume_to_skin(
        geometry, points[on_torso], bones[on_torso], torso_bones, shoulder
    )
    head_volume = None
    if head and on_head.sum() >= _MIN_POINT_COUNT:
        head_volume = _fit_sliced_collision_volume_to_skin(
            geometry, points[on_head], bones[on_head], (head,), geometry.get_bone_head(head)
        )
    arms = tuple(
        _measure_arm_mesh_dimensions(arm, points[mask]) for arm, mask in zip(geometry.arms, arm_masks, strict=True)
    )
    return CollisionVolumes(torso_volume, head_volume, arms, _fit_convex_torso_hull(geometry, points, shoulder))


def _fit_convex_torso_hull(geometry: RestPoseGeometry, points: Array, shoulder: Array) -> SliceStack | None:
    """`points` are the rig's skin points. A collar counts, but not a head that is skinned to the chest."""
    spine = [geometry.find_deform_bone_for_control(bone) for bone in (geometry.bone_map.hips, *geometry.spine)]
    spine += geometry.list_ancestor_bones(spine[-1])
    max_height = np.inf if geometry.bone_map.head else shoulder[2] + 0.2
    points = points[np.isin(geometry.rig.skin_bones, [geometry.bone_indices[bone] for bone in spine])]
    points = points[(points[:, 2] > _MIN_HULL_HEIGHT) & (points[:, 2] < max_height)]
    if len(points) < _MIN_POINT_COUNT:
        return None
    return SliceStack.fit_collision_volume_to_points(points, shoulder[1], is_convex=True)


def _compute_arm_bone_mask(geometry: RestPoseGeometry, arm: ArmGeometry) -> Array:
    """Select by position as well as hierarchy, since a control rig's deform bones do not descend from its controls."""
    samples = np.concatenate(
        [*np.linspace(arm.joints[:2], arm.joints[1:], 9), *(finger.joints for finger in arm.fingers)]
    )
    is_on_arm = geometry.rig.deforms & (compute_norms(geometry.heads[:, None] - samples).min((1, 2)) < 0.04)
    deform_bones = (geometry.rig.names[index] for index in np.flatnonzero(is_on_arm))
    return geometry.compute_bone_subtree_mask(arm.bones.upper_arm, *deform_bones)


def _fit_sliced_collision_volume_to_skin(
    geometry: RestPoseGeometry, points: Array, bones: Array, core_bones: tuple[str, ...], joint: Array
) -> SliceStack:
    """Exclude the bones whose skin extends far beyond that of `core_bones`: wings, a tail, a sword, pigtails."""
    distances = np.hypot(points[:, 0], points[:, 1] - joint[1])
    is_core = np.isin(
        bones, [geometry.bone_indices[geometry.find_deform_bone_for_control(bone)] for bone in core_bones]
    )
    max_distance = 2 * max(joint[0], np.median(distances[is_core] if is_core.sum() >= _MIN_POINT_COUNT else distances))
    near_bones = [bone for bone in np.unique(bones) if np.quantile(distances[bones == bone], 0.8) <= max_distance]
    is_included = is_core | np.isin(bones, near_bones)
    return SliceStack.fit_collision_volume_to_points(points[is_included] if is_included.any() else points, joint[1])


def _measure_arm_mesh_dimensions(arm: ArmGeometry, points: Array) -> ArmDimensions:
    """Fall back to human proportions where the mesh has too few points."""
    forearm, hand = (
        transform_to_local_frame(frame, points - arm.joints[2]) for frame in (arm.forearm_frame, arm.palm_frame)
    )
    forearm = forearm[
        (forearm[:, 1] < 0) & (forearm[:, 1] > -0.7 * arm.lengths[1]) & (compute_norms(forearm)[:, 0] < 0.6)
    ]
    hand = hand[(hand[:, 1] > 0) & (compute_norms(hand)[:, 0] < 1)]
    forearm_radius = float(np.median(np.hypot(forearm[:, 0], forearm[:, 2]))) if len(forearm) > 5 else 0.06
    if len(hand) < 6:
        return ArmDimensions(forearm_radius, 0.03, np.array([0.08, 0.33]))
    hand_length = np.quantile(hand[:, 1], 0.98)
    palm = hand[hand[:, 1] <= max(0.6 * hand_length, np.median(hand[:, 1]))]
    low, high = np.quantile(palm, [0.15, 0.85], axis=0)
    hand_radius = min(float(high[2] - low[2]) / 2, forearm_radius)
    return ArmDimensions(forearm_radius, hand_radius, np.array([(high[0] - low[0]) / 2, hand_length]))
