"""Generating the lower body of one take."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ...direction import Direction, Pin
from ...errors import CospeechError
from ...lower_body import HIP_WIDTH_M, HIPS, LEG_LENGTH_M, NEUTRAL_LOWER_BODY, LowerBodyMotion
from ...skeleton import normalize_vectors
from ...types import Array
from ..pins import compute_pinned_pose_blend_weights, crossfade_track_to_pinned_values
from . import legs
from .clips import CHEST_ANGLES, KNEE_BEND, KNEE_DIFFERENCE, PELVIS_YAW, SWAY_X, SWAY_Y
from .pack import PosturePack, PostureStyle
from .planning import divide_take_into_segments, plan_weight_shifts
from .steps import (
    NEUTRAL_FEET,
    TRANSFER_FRAMES,
    StepPlanner,
    convert_positions_to_foot_poses,
    is_foot_airborne,
    sample_performer_stance,
)
from .upper_body import compute_posture_reaction_to_gestures, express_upper_body_in_hips_frame

_POSTURE_STREAM, _STANCE_STREAM = 100, 101
_PIN_FADE_FRAMES, _STEP_PIN_FADE_FRAMES = 22, 5
_MIN_FLEXION_RAD, _FLEXION_SOFTNESS_RAD, _MAX_KNEE_DIFFERENCE_RAD = np.radians([4, 4, 20])
_MAX_SWAY_Y_M = 0.05
_SUPPORT_INSET_M, _LIFTED_LEG_COUNTERWEIGHT = 0.04, 0.12
"""During a step, the pelvis is this far from the supporting ankle towards the other foot, less this fraction of the
distance between the feet, which balances the lifted leg."""
_CHEST_GAIN = 0.7
"""The gesture models move the chest too, so the recorded rotation is reduced."""
_RELAXED_LEG_POSE = np.array(
    [0, -NEUTRAL_FEET[0, 1], 0, *legs.convert_knee_angle_to_leg_reach(np.radians([8, 8])), 0, 0]
)
RELAXED_LOWER_BODY = legs.solve_leg_joint_positions(_RELAXED_LEG_POSE[None], NEUTRAL_FEET[None])[0]
"""`NEUTRAL_LOWER_BODY` with unlocked knees: the first and last pose of every take that is not pinned there."""


@dataclass(frozen=True, eq=False)
class PostureConditions:
    """What the posture model uses of the speech and of the gesture model's conditions."""

    style: PostureStyle
    phrase_boundaries: Array
    """Ascending frames."""
    energy: Array
    """For each frame, from -1 to 1."""
    speaking: Array
    """For each frame, 1 while the character's own voice is audible, else 0."""


def generate_standing_posture_motion(
    pack: PosturePack, vectors: Array, conditions: PostureConditions, direction: Direction
) -> tuple[Array, LowerBodyMotion]:
    """Return the gestures `vectors` in the frame of the moving hips, and the lower body. It needs two frames or more.

    `direction` supplies the seeds, the pins and the rest pose. Raise `CospeechError` for an invalid `Pin.lower_body`.
    """
    frame_count, style, boundaries = len(vectors), conditions.style, conditions.phrase_boundaries
    pins = {pin.frame % frame_count: pin for pin in direction.pins if -frame_count <= pin.frame < frame_count}
    pin_frames, pin_positions = _collect_pinned_leg_positions(pins, frame_count)
    pin_poses = legs.convert_positions_to_leg_poses(pin_positions)

    rng, step_rng = np.random.default_rng([direction.seed % 2**64, _POSTURE_STREAM]).spawn(2)
    performer_seed = direction.seed if direction.performer_seed is None else direction.performer_seed
    clips = pack.matcher.clips
    stance = sample_performer_stance(style, clips, np.random.default_rng([performer_seed % 2**64, _STANCE_STREAM]))
    pinned_sway = dict(zip(pin_frames.tolist(), pin_poses[:, 0].tolist(), strict=True))
    shifts = plan_weight_shifts(style, boundaries, conditions.energy, pinned_sway, rng)
    liveliness = (1 + 0.5 * conditions.energy) * gaussian_filter1d(conditions.speaking, 8.0, output=float).round()
    planner = StepPlanner(style, clips, stance, shifts, liveliness, step_rng)
    feet, is_stepping = planner.generate_foot_poses_and_steps(
        pin_frames, convert_positions_to_foot_poses(pin_positions)
    )

    segments = divide_take_into_segments(style, shifts, conditions.energy, conditions.speaking, rng)
    channels = pack.matcher.motion_match_posture_segments(segments, rng) + compute_posture_reaction_to_gestures(vectors)

    poses = crossfade_track_to_pinned_values(
        _convert_posture_to_leg_poses(channels, style, feet), pin_frames, pin_poses, _PIN_FADE_FRAMES
    )
    poses = crossfade_track_to_pinned_values(
        _shift_pelvis_over_supporting_foot(poses, feet, is_stepping), pin_frames, pin_poses, _STEP_PIN_FADE_FRAMES
    )
    positions = legs.solve_leg_joint_positions(poses, feet)

    hip_heights = positions[:, HIPS, 2]
    roll_rad = np.arcsin((hip_heights[:, 1] - hip_heights[:, 0]) / HIP_WIDTH_M)
    pelvis_angles = np.column_stack([np.zeros(frame_count), roll_rad, poses[:, legs.YAW]])
    chest_angles = _CHEST_GAIN * channels[:, CHEST_ANGLES] + (style.lean_m / LEG_LENGTH_M, 0, 0)
    # A pin's vectors are in the hips' frame already, and the gesture model has been conditioned on them.
    _, fades = compute_pinned_pose_blend_weights(np.union1d(pin_frames, list(pins)), frame_count, _PIN_FADE_FRAMES)
    vectors = express_upper_body_in_hips_frame(
        vectors, pelvis_angles, chest_angles, 1 - fades[0] - fades[1], direction.rest_pose
    )
    foot_contacts = ~is_stepping & ~is_foot_airborne(feet)
    return vectors, LowerBodyMotion(legs.compute_root_transforms(positions), positions, foot_contacts)


def _collect_pinned_leg_positions(pins: dict[int, Pin], frame_count: int) -> tuple[Array, Array]:
    """Return ascending frames and their 9 x 3 positions, including the first and the last frame.

    An end of the take has the relaxed pose, or that of a pin that is too close to it to leave time for the change.
    """
    poses = {frame: np.asarray(pin.lower_body, float) for frame, pin in pins.items() if pin.lower_body is not None}
    for frame, pose in poses.items():
        if pose.shape != NEUTRAL_LOWER_BODY.shape or not np.isfinite(pose).all():
            raise CospeechError(
                f"The pin at frame {frame} needs a lower_body of 9 x 3 finite positions; its shape is {pose.shape}."
            )
    ends: dict[int, Array] = {}
    for end, nearest in ((0, min(poses, default=None)), (frame_count - 1, max(poses, default=None))):
        is_near = nearest is not None and abs(nearest - end) < _PIN_FADE_FRAMES
        ends[end] = poses[nearest] if nearest is not None and is_near else RELAXED_LOWER_BODY
    poses = ends | poses
    return np.array(sorted(poses)), np.array([poses[frame] for frame in sorted(poses)])


def _convert_posture_to_leg_poses(channels: Array, style: PostureStyle, feet: Array) -> Array:
    """Apply the style, and limit the channels smoothly so that the pelvis is over the feet and no knee locks."""
    stance_width_m = np.linalg.norm(feet[:, 0, :2] - feet[:, 1, :2], axis=-1).clip(0.01)
    max_sway_m = stance_width_m / 2 + 0.01
    difference_rad = _soft_clamp_values(channels[:, KNEE_DIFFERENCE], _MAX_KNEE_DIFFERENCE_RAD)
    difference_rad *= np.minimum(HIP_WIDTH_M / stance_width_m, 1)  # In a wide stance, sway alone rolls the pelvis.
    bend_rad = np.radians(style.knee_bend_deg) + channels[:, KNEE_BEND]
    bend_rad = _MIN_FLEXION_RAD + _soft_clamp_angles_to_positive(bend_rad - _MIN_FLEXION_RAD)
    # The unloaded leg shortens as it would from nearly straight, so that bent knees do not increase the pelvis's roll.
    unloaded_rad = _MIN_FLEXION_RAD + _soft_clamp_angles_to_positive(np.outer(difference_rad, (1, -1)))
    shortening_m = legs.convert_knee_angle_to_leg_reach(_MIN_FLEXION_RAD) - legs.convert_knee_angle_to_leg_reach(
        unloaded_rad
    )
    poses = np.tile(_RELAXED_LEG_POSE, (len(channels), 1))
    sway_x_m = _soft_clamp_values(channels[:, SWAY_X], max_sway_m)
    offsets = poses[:, legs.OFFSET] + np.column_stack(
        [sway_x_m, _soft_clamp_values(channels[:, SWAY_Y], _MAX_SWAY_Y_M) - style.lean_m]
    )
    # In a staggered stance, a shift runs along the line between the feet.
    offsets[:, 1] += sway_x_m * (feet[:, 0, 1] - feet[:, 1, 1]) / (2 * max_sway_m)
    poses[:, legs.OFFSET] = offsets
    poses[:, legs.YAW] = channels[:, PELVIS_YAW]
    poses[:, legs.EXTENSIONS] = legs.convert_knee_angle_to_leg_reach(bend_rad[:, None]) - shortening_m
    return poses


def _shift_pelvis_over_supporting_foot(poses: Array, feet: Array, is_stepping: Array) -> Array:
    """Move the pelvis over the supporting foot, and keep it level, while the other foot is lifted."""
    frames, sides = np.nonzero(is_stepping & ~is_stepping[:, ::-1])
    supports, swings = feet[frames, 1 - sides, :2], feet[frames, sides, :2]
    targets = poses[frames]
    pelvis = supports + _SUPPORT_INSET_M * normalize_vectors(swings - supports)
    pelvis -= _LIFTED_LEG_COUNTERWEIGHT * (swings - supports)
    targets[:, legs.OFFSET] = pelvis - (supports + swings) / 2 + _RELAXED_LEG_POSE[legs.OFFSET]
    targets[:, legs.EXTENSIONS] = legs.compute_leg_reach_for_level_pelvis(targets, feet[frames])
    return crossfade_track_to_pinned_values(poses, frames, targets, TRANSFER_FRAMES)


def _soft_clamp_values(values: Array, limit: Array | float) -> Array:
    """Nearly the identity up to 0.7 `limit`, and never beyond `limit`."""
    return values / (1 + (values / limit) ** 4) ** 0.25


def _soft_clamp_angles_to_positive(angles_rad: Array) -> Array:
    return (angles_rad + np.hypot(angles_rad, _FLEXION_SOFTNESS_RAD)) / 2
