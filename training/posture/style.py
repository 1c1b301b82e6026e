"""Measuring a speaker's `PostureStyle`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from ...core.lower_body import ANKLES, NEUTRAL_LOWER_BODY
from ...core.models.posture.clips import KNEE_BEND, PELVIS_YAW, SWAY_X, SWAY_Y
from ...core.models.posture.pack import STYLE_RANGES, PostureStyle, add_posture_styles
from ...core.skeleton import FPS
from ...core.types import Array
from ..corpus import Recording
from .recordings import LegRecording

_SHIFT_SIZE_PER_STD = 1.35
"""`shift_size_m` divided by the standard deviation of the sway that it generates."""
_MIN_SHIFT_M = 0.02


def learn_posture_style(recordings: Sequence[Recording], style_name: str, pack_directory: Path) -> None:
    """Add the posture of `recordings` to a pack. Without standing, animated legs the style keeps the default."""
    leg_recordings = [legs for recording in recordings if (legs := LegRecording.from_recording(recording))]
    if style := measure_posture_style(leg_recordings):
        add_posture_styles(pack_directory, {style_name: style})


def measure_posture_style(recordings: Sequence[LegRecording]) -> PostureStyle | None:
    """Return None if the speaker never stands or the legs are not animated. Values are clamped to `STYLE_RANGES`."""
    intervals = [(recording, frames) for recording in recordings for frames in recording.find_standing_intervals()]
    if not intervals:
        return None
    clips = [recording.extract_posture_channels(frames) for recording, frames in intervals]
    stances = np.concatenate([recording.measure_stance_width_and_angles(frames) for recording, frames in intervals])
    stances[:, :2] = np.abs(stances[:, :2])
    width_m, stagger_m, toe_out_rad = np.median(stances, 0)
    channels = np.concatenate(clips)
    sway_std_m = channels[:, SWAY_X].std()
    shift_count = sum(_count_weight_shifts(clip[:, SWAY_X], max(sway_std_m, _MIN_SHIFT_M)) for clip in clips)
    turns_rad = np.concatenate([np.diff(gaussian_filter1d(clip[:, PELVIS_YAW], 1)) for clip in clips])
    minutes = sum(len(recording.positions) for recording in recordings) / FPS / 60
    values = {
        "stance_width_m": width_m,
        "stagger_m": stagger_m,
        "toe_out_deg": np.degrees(toe_out_rad),
        "knee_bend_deg": np.degrees(np.median(channels[:, KNEE_BEND])),
        "lean_m": -np.median(channels[:, SWAY_Y]) - NEUTRAL_LOWER_BODY[ANKLES[0], 1],
        "shift_size_m": _SHIFT_SIZE_PER_STD * sway_std_m,
        "shift_interval_s": len(channels) / FPS / max(shift_count, 0.1),
        "turn_speed_deg_s": np.degrees(np.abs(turns_rad).mean()) * FPS,
        "steps_per_minute": sum(len(recording.extract_footstep_profiles()) for recording in recordings) / minutes,
    }
    return PostureStyle(**{name: round(float(np.clip(values[name], *STYLE_RANGES[name])), 3) for name in values})


def _count_weight_shifts(sway_m: Array, min_size_m: float) -> int:
    """Count the movements between reversals of at least `min_size_m`."""
    smoothed = gaussian_filter1d(sway_m, 0.4 * FPS, mode="nearest")
    reversal_count = sum(len(find_peaks(sign * smoothed, prominence=min_size_m)[0]) for sign in (1, -1))
    return reversal_count + int(np.ptp(smoothed) >= min_size_m)
