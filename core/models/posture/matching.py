"""Motion matching: each segment of a take plays the recorded window that best continues the pose and follows the plan.

Every channel is split into the part that a linear regression predicts from the sideways sway, such as the bend of the
unloaded knee, and a residual. A window supplies its residual and its *change* of sway, so it fits on either leg.
How far the unloaded knee bends differs widely between clips, so each weight shift takes that slope from the clips.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ...skeleton import FPS
from ...types import Array
from ..easing import apply_smoothstep
from .clips import CHANNEL_COUNT, KNEE_DIFFERENCE, MIRROR_SIGNS, PELVIS_YAW, SWAY_X, SWAY_Y, WINDOW_FRAMES, PostureClips

_SMOOTHING_FRAMES = 2.5
"""The standard deviation of the filter that removes the splices, and what two keys a second cannot represent."""
_CANDIDATE_STRIDE_FRAMES = 3
_TRAJECTORY_FRAMES = np.array([7, 14, 24, WINDOW_FRAMES - 1])
_SHIFT_FRAMES = 22
# The difference in each feature that costs 1.
_POSE_SCALES = np.array([np.inf, 0.035, *np.radians([5, 6, 8, 6, 6, 8])])
_TRAJECTORY_SCALE_M, _LOG_SPEED_SCALE = 0.03, 0.35
_SWAY_PER_TURN_M = 0.38
"""A window's pelvis should travel this far for each radian that it turns."""
_AMPLITUDE_PENALTY = 0.5
"""The weight of a window's mean square residual, which keeps extreme poses rare."""
_REUSE_PENALTY, _REUSE_DECAY = 8.0, 0.95
_CHOICE_COUNT = 5
_KNEE_RESIDUAL_GAIN = 0.4
"""A window can play on the other leg than in the recording, where its full residual would bend the supporting knee."""
_GAIN_LIMITS = (0.3, 1.5)
_KNEE_SLOPE_QUANTILES = (0.125, 0.375, 0.625, 0.875)
_MIN_SHIFTING_SWAY_STD_M = 0.02


@dataclass(frozen=True)
class Segment:
    """The plan for `frame_count` frames, fewer than `WINDOW_FRAMES`."""

    frame_count: int
    sway_m: float
    """`SWAY_X` at its end."""
    turn_speed_rad_s: float


class MotionMatcher:
    """A search index over the windows of `clips` and of their mirror images."""

    def __init__(self, clips: PostureClips) -> None:
        self.clips = clips
        channels = np.concatenate([clips.channels, clips.channels * MIRROR_SIGNS])
        self._sway = channels[:, SWAY_X]
        self.sway_coefficients = self._sway @ channels / max(self._sway @ self._sway, 1e-9)
        """The mean change of each channel per metre of `SWAY_X`."""
        self.sway_coefficients[SWAY_X] = 1
        self._residuals = channels - np.outer(self._sway, self.sway_coefficients)
        self._residuals[:, KNEE_DIFFERENCE] *= _KNEE_RESIDUAL_GAIN
        self._knee_slopes = _measure_knee_slope_quantiles(clips, self.sway_coefficients[KNEE_DIFFERENCE])
        ends = np.tile(clips.frame_counts, 2).cumsum()
        self._starts = np.concatenate(
            [
                np.arange(start, end - WINDOW_FRAMES + 1, _CANDIDATE_STRIDE_FRAMES)
                for start, end in zip([0, *ends], ends, strict=False)
            ]
        )
        velocities = np.diff(_smooth_posture_channels(channels), axis=0) * FPS
        self._turn_speeds = self._average_over_sliding_windows(np.abs(velocities[:, PELVIS_YAW])).clip(1e-3)
        sway_speeds = self._average_over_sliding_windows(np.linalg.norm(velocities[:, [SWAY_X, SWAY_Y]], axis=1)).clip(
            1e-4
        )
        speeds = np.column_stack([self._turn_speeds, sway_speeds])
        trajectories = self._sway[self._starts[:, None] + _TRAJECTORY_FRAMES] - self._sway[self._starts, None]
        self._features = np.asfortranarray(
            _stack_motion_matching_features(self._residuals[self._starts], trajectories, speeds)
        )
        amplitudes = self._average_over_sliding_windows(np.square(self._residuals / _POSE_SCALES).sum(1))
        self._constant_costs = np.square(self._features).sum(1) + _AMPLITUDE_PENALTY * amplitudes.astype(np.float32)

    def _average_over_sliding_windows(self, values: Array) -> Array:
        totals = np.concatenate([[0], values.cumsum()])
        return (totals[self._starts + WINDOW_FRAMES - 1] - totals[self._starts]) / (WINDOW_FRAMES - 1)

    def motion_match_posture_segments(self, segments: Sequence[Segment], rng: np.random.Generator) -> Array:
        """Return frames x `CHANNEL_COUNT` for consecutive `segments`."""
        sway_m, residual = 0.0, np.zeros(CHANNEL_COUNT)
        reuse_costs = np.zeros_like(self._constant_costs)
        choice_count, reuse_radius = min(_CHOICE_COUNT, len(self._starts)), WINDOW_FRAMES // _CANDIDATE_STRIDE_FRAMES
        shift_profile = apply_smoothstep(_TRAJECTORY_FRAMES / _SHIFT_FRAMES)
        parts: list[Array] = []
        coefficients, unused_knee_slopes = self.sway_coefficients.copy(), list[float]()
        for segment in segments:
            first_coefficients = coefficients.copy()
            if segment.sway_m != sway_m:  # Sampling without replacement keeps a take's mean close to the clips'.
                unused_knee_slopes = unused_knee_slopes or rng.permutation(self._knee_slopes).tolist()
                coefficients[KNEE_DIFFERENCE] = unused_knee_slopes.pop()
            trajectory = (segment.sway_m - sway_m) * shift_profile
            sway_speed = max(_SWAY_PER_TURN_M * segment.turn_speed_rad_s, abs(trajectory[-1]) * FPS / WINDOW_FRAMES)
            query = _stack_motion_matching_features(
                residual, trajectory, np.array([segment.turn_speed_rad_s, sway_speed])
            )
            costs = self._constant_costs + reuse_costs - self._features @ (2 * query)
            choice = np.sort(np.argpartition(costs, choice_count - 1)[:choice_count])[rng.integers(choice_count)]
            reuse_costs *= _REUSE_DECAY
            reuse_costs[max(choice - reuse_radius, 0) : choice + reuse_radius] += _REUSE_PENALTY

            # One frame more than the segment has: the last is the first of the next segment.
            frames = slice(start := self._starts[choice], start + segment.frame_count + 1)
            fade_in = _compute_fade_in_weights(segment.frame_count)
            gain = min(max(segment.turn_speed_rad_s / self._turn_speeds[choice], _GAIN_LIMITS[0]), _GAIN_LIMITS[1])
            residuals = gain * self._residuals[frames]
            residuals += np.outer(1 - fade_in, residual - residuals[0])  # inertialization
            sways = sway_m + min(gain, 1) * (self._sway[frames] - self._sway[start])
            sways += fade_in * (segment.sway_m - sways[-1])  # motion warping
            faded_coefficients = first_coefficients + np.outer(fade_in, coefficients - first_coefficients)
            parts.append((residuals + sways[:, None] * faded_coefficients)[:-1])
            sway_m, residual = segment.sway_m, residuals[-1]
        return _smooth_posture_channels(np.concatenate(parts))


def _measure_knee_slope_quantiles(clips: PostureClips, default_slope: float) -> Array:
    """Return quantiles of the change of `KNEE_DIFFERENCE` per metre of sway, over the clips with weight shifts.

    A clip's weight is its sway's standard deviation. No slope is positive, which would bend the supporting knee.
    """
    tracks = [
        clip[:, [SWAY_X, KNEE_DIFFERENCE]].T for clip in np.split(clips.channels, clips.frame_counts.cumsum()[:-1])
    ]
    rows = [
        (np.polyfit(sway, knee, 1)[0], sway.std()) for sway, knee in tracks if sway.std() > _MIN_SHIFTING_SWAY_STD_M
    ]
    slopes, weights = np.array(sorted(rows) or [(default_slope, 1)]).T
    return np.interp(_KNEE_SLOPE_QUANTILES, (weights.cumsum() - weights / 2) / weights.sum(), slopes).clip(None, 0)


def _smooth_posture_channels(channels: Array) -> Array:
    return gaussian_filter1d(channels, _SMOOTHING_FRAMES, axis=0, mode="nearest")


def _stack_motion_matching_features(residuals: Array, trajectories: Array, speeds: Array) -> Array:
    features = [residuals / _POSE_SCALES, trajectories / _TRAJECTORY_SCALE_M, np.log(speeds) / _LOG_SPEED_SCALE]
    return np.concatenate(features, -1).astype(np.float32)


@cache
def _compute_fade_in_weights(frame_count: int) -> Array:
    return apply_smoothstep(np.arange(frame_count + 1) / frame_count)
