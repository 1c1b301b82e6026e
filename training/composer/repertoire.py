"""The material extracted from a motion library and `strokes.toml`: semantic strokes, key poses and sway."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from ...core.errors import CospeechError
from ...core.gestures import MEANINGS
from ...core.types import Array
from .channels import (
    ARM_SIZE,
    BEND,
    CURL,
    HAND,
    NEUTRAL_ARM,
    PALM,
    SHOULDER,
    SWIVEL,
    THUMB,
    TRUNK_SIZE,
    TWIST,
    WRIST,
    BodyChannels,
)
from .curves import COMPOSER_FPS, ChannelCurve
from .motion_library import LibraryClip, read_motion_clip_pose_channels
from .trunk_library import TrunkLibrary

_BEAT_CATEGORIES = ("beat", "example", "offer", "contrast", "calm", "frame", "talk")
_IDLE_CATEGORIES = ("idle", "listen")
_PALM_LIMITS_RAD = np.radians([[-95, -55, -22], [85, 65, 25]])
_TRUNK_FADE_S = 0.35


@dataclass(frozen=True, eq=False)
class StrokeForm:
    """One way to perform a meaning."""

    lead_arm: ChannelCurve
    other_arm: ChannelCurve | None
    """None for a one-handed form."""
    trunk: ChannelCurve
    """An additive layer that starts and ends at zero."""


@dataclass(frozen=True, eq=False)
class Repertoire:
    """The strokes and poses from which every style is composed."""

    strokes: dict[str, list[StrokeForm]]
    """The forms of each meaning."""
    beat_poses: Array  # poses x ARM_SIZE
    rest_poses: Array  # poses x side x ARM_SIZE: hands on the hips, on a desk, in the lap and so on
    gesture_poses: Array  # poses x side x ARM_SIZE: every tenth frame of the gesture clips
    hanging_offsets: Array
    """Poses x `ARM_SIZE`: how the idle clips' hanging arms and relaxed hands differ from their mean."""
    trunk: TrunkLibrary
    sway_basis: Array
    """A `TRUNK_SIZE` square matrix that maps unit noise to trunk channels with the idle clips' correlations."""

    @classmethod
    def build_gesture_repertoire_from_clips(cls, clips: list[LibraryClip]) -> Self:
        """Forms whose clip is not in `clips` are skipped. Raises `CospeechError` without beat poses or idle clips."""
        bodies = {clip: read_motion_clip_pose_channels(clip.path) for clip in clips}
        table = tomllib.loads(Path(__file__).with_name("strokes.toml").read_text("utf-8"))
        clips_by_name = {clip.name: (clip, body) for clip, body in bodies.items()}
        strokes = {
            meaning: [
                _build_gesture_form_from_definition(definition, table["hands"], clips_by_name)
                for definition in table[meaning]
                if "clip" not in definition or definition["clip"] in clips_by_name
            ]
            for meaning in MEANINGS
        }
        beat_poses = [
            pose
            for clip, body in bodies.items()
            if clip.has_usable_arms and clip.category in _BEAT_CATEGORIES
            for pose in _extract_gesture_peak_arm_poses(clip, body)
        ]
        idles = [body for clip, body in bodies.items() if clip.category in _IDLE_CATEGORIES]
        if not beat_poses or not idles:
            raise CospeechError(
                "The motion library needs beat or talk clips, and idle or listen clips: "
                f"found {len(beat_poses)} beat poses and {len(idles)} idle clips."
            )
        sway = np.concatenate([body.trunk - body.trunk.mean(0) for body in idles])
        variances, axes = np.linalg.eigh(np.corrcoef(sway.T))
        gestures = [body.arms[::10] for clip, body in bodies.items() if clip.has_usable_arms and clip.kind == "gesture"]
        return cls(
            strokes,
            _blend_recorded_arms_toward_neutral(np.array(beat_poses)),
            _clamp_to_joint_limits(np.array([body.arms[0] for body in idles])),
            _clamp_to_joint_limits(np.concatenate(gestures)),
            _extract_hanging_arm_pose_offsets(bodies),
            TrunkLibrary.build_trunk_library_from_motions(
                [body for clip, body in bodies.items() if clip.is_standing and clip.kind in ("talk", "listen")]
            ),
            axes * np.sqrt(variances) * np.median(np.abs(sway), 0)[:, None],
        )


def _get_clip_leading_hand_side(clip: LibraryClip) -> int:
    return int(clip.hands != "left")


def _extract_gesture_peak_arm_poses(clip: LibraryClip, body: BodyChannels) -> list[Array]:
    """Return the raised leading arm at the `stroke` marker or, without markers, at each prominent speed minimum."""
    arm = body.arms[:, _get_clip_leading_hand_side(clip)]
    if clip.markers:
        frames = [min(round(clip.markers["stroke"] * COMPOSER_FPS), len(arm) - 1)]
    else:
        wrist = gaussian_filter1d(arm[:, WRIST], 1.5, axis=0)
        speed = np.linalg.norm(np.gradient(wrist, axis=0), axis=1) * COMPOSER_FPS
        frames = find_peaks(-speed, prominence=0.3, distance=COMPOSER_FPS)[0].tolist()
    return [arm[frame] for frame in frames if arm[frame, 1] < -0.3 and -0.82 < arm[frame, 2] < 0.1]


def _extract_hanging_arm_pose_offsets(bodies: dict[LibraryClip, BodyChannels]) -> Array:
    """Return a row of zeros and the offsets of hanging, open hands, sampled once a second."""
    samples = [body.arms[::COMPOSER_FPS] for clip, body in bodies.items() if clip.has_usable_arms]
    arms = _clamp_to_joint_limits(np.concatenate(samples).reshape(-1, ARM_SIZE))
    is_relaxed = (arms[:, 2] < -0.86) & (np.abs(arms[:, 0] - 0.1) < 0.2) & (arms[:, CURL].max(1) < 0.9)
    # One pose for each cell of a coarse grid, or the poses in which most clips start would fill the list.
    poses = arms[is_relaxed]
    poses = poses[
        np.unique((poses[:, [1, TWIST, CURL.start, BEND.start]] / 0.08).round(), axis=0, return_index=True)[1]
    ]
    offsets = poses - poses.sum(0) / max(len(poses), 1)
    for part in (SWIVEL, TWIST, THUMB):  # these differ between the sources' skeletons more than between poses
        offsets[:, part] *= 0.4
    return np.concatenate([np.zeros((1, ARM_SIZE)), offsets])


def _clamp_to_joint_limits(arms: Array) -> Array:
    """Some sources bend the wrists and fingers further than looks natural on most characters."""
    arms = arms.copy()
    arms[..., PALM] = arms[..., PALM].clip(*_PALM_LIMITS_RAD)
    arms[..., CURL], arms[..., BEND] = arms[..., CURL].clip(-0.05, 1.4), arms[..., BEND].clip(0.05, 1.6)
    arms[..., SHOULDER] = 0
    return arms


def _blend_recorded_arms_toward_neutral(arms: Array) -> Array:
    """Clamp `arms`, and move the hand shape and the swivel part of the way to neutral."""
    arms = _clamp_to_joint_limits(arms)
    arms[..., HAND] += 0.25 * (NEUTRAL_ARM[HAND] - arms[..., HAND])
    arms[..., SWIVEL] = 0.7 * arms[..., SWIVEL] + 0.05
    return arms


def _build_gesture_form_from_definition(
    definition: dict[str, Any], hand_shapes: dict[str, Any], clips_by_name: dict[str, tuple[LibraryClip, BodyChannels]]
) -> StrokeForm:
    """`definition` is one table of `strokes.toml`, whose header gives the syntax."""
    if "clip" in definition:
        clip, body = clips_by_name[definition["clip"]]
        first_frame, peak_frame, last_frame = definition["frames"]
        frames = np.arange(first_frame, last_frame + 1, 2)
        arms = _blend_recorded_arms_toward_neutral(
            gaussian_filter1d(body.arms, 1.0, axis=0)[frames, _get_clip_leading_hand_side(clip)]
        )
        lead_arm = ChannelCurve.interpolate_keyframes_with_pchip((frames - peak_frame) / COMPOSER_FPS, arms)
        other_arm = lead_arm if clip.hands == "both" else None
    else:
        lead_arm = _build_arm_curve_from_authored_keys(definition["keys"], hand_shapes, definition.get("shoulder", 0.0))
        if "other" in definition:
            other_arm = _build_arm_curve_from_authored_keys(definition["other"], hand_shapes, 0.0)
        else:
            other_arm = lead_arm if definition.get("both") else None
    times_s = np.arange(-COMPOSER_FPS, 1.5 * COMPOSER_FPS) / COMPOSER_FPS
    trunk = np.concatenate(
        [_evaluate_rotation_keyframes(definition.get(part), times_s) for part in ("chest", "head")], 1
    )
    return StrokeForm(lead_arm, other_arm, ChannelCurve(times_s, trunk))


def _build_arm_curve_from_authored_keys(
    keys: list[list[Any]], hand_shapes: dict[str, Any], shoulder_lift: float
) -> ChannelCurve:
    rows = np.zeros((len(keys), ARM_SIZE))
    for row, (time_s, *arm, shape_name) in zip(rows, keys, strict=True):
        hand = hand_shapes[shape_name]
        angles = np.radians([*arm[3:], *hand["curl"], *hand["bend"], *hand["splay"]])
        row[:] = [*arm[:3], *angles, *hand["thumb"], 0.0, shoulder_lift * (time_s >= 0)]
    return ChannelCurve.interpolate_keyframes_with_pchip(np.array([key[0] for key in keys], float), rows)


def _evaluate_rotation_keyframes(keys: list[list[float]] | None, times_s: Array) -> Array:
    """Return `len(times_s)` x 3 radians for `keys` in degrees, fading from and to zero."""
    if not keys:
        return np.zeros((len(times_s), TRUNK_SIZE // 2))
    rows = np.array([[keys[0][0] - _TRUNK_FADE_S, 0, 0, 0], *keys, [keys[-1][0] + 1.5 * _TRUNK_FADE_S, 0, 0, 0]])
    return ChannelCurve.interpolate_keyframes_with_pchip(rows[:, 0], np.radians(rows[:, 1:])).evaluate_curve_at_times(
        times_s
    )
