"""`cospeech train posture`: builds the posture files from a corpus or from a motion library."""

import json
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ...core.errors import CospeechError
from ...core.lower_body import LOWER_BODY_JOINTS, compute_pelvis_heading_rad, rotate_about_z
from ...core.models.posture.clips import WINDOW_FRAMES, PostureClips
from ...core.models.posture.pack import CLIPS_FILENAME, PostureStyle, add_posture_styles, load_posture_clips_and_styles
from ...core.skeleton import FPS, build_orthonormal_frame
from ...core.types import Array
from ..corpus import Corpus
from ..resampling import resample_track
from .recordings import LegRecording, normalize_leg_scale_and_origin
from .style import measure_posture_style

MIN_STANDING_S = 30
_MAX_CLIP_FRAMES = 20 * 60 * FPS
"""Clips are subsampled to about this total, which bounds the time of a search."""
_MIN_STEP_COUNT = 10
_STANCE_RESOLUTION = np.array([0.03, 0.03, np.radians(8)])
"""Stances count once in each cell of this grid, since a library has many clips of a few performers."""
_STANCE_QUANTILES = (0.1, 0.9)
_EXCLUDED_CATEGORIES = ("cheer", "clap", "laugh")


def build_posture_model_files(source_directory: Path, output_directory: Path) -> PostureClips:
    """Write `posture.safetensors` and `posture.json`, and leave the other files of `output_directory` unchanged.

    A corpus gives one measured style per speaker, and a motion library gives those in `styles.toml`.
    """
    if (source_directory / "index.json").exists():
        recordings = list(_read_standing_library_recordings(source_directory))
        tables = tomllib.loads(Path(__file__).with_name("styles.toml").read_text("utf-8"))
        styles = {name: PostureStyle(**values) for name, values in tables.items()}
    else:
        corpus = Corpus.load_corpus_index(source_directory)
        groups: dict[str, list[LegRecording]] = defaultdict(list)
        for entry in corpus.select_evenly_spaced_corpus_entries("train"):
            if recording := LegRecording.from_recording(corpus.read_corpus_recording(entry)):
                groups[entry.style].append(recording)
        recordings = [recording for group in groups.values() for recording in group]
        styles = {name: style for name, group in groups.items() if (style := measure_posture_style(group))}
    intervals = [(recording, frames) for recording in recordings for frames in recording.find_standing_intervals()]
    channels = [recording.extract_posture_channels(frames) for recording, frames in intervals]
    frame_count = sum(map(len, channels))
    if frame_count < MIN_STANDING_S * FPS or not styles:
        raise CospeechError(
            f"{source_directory} has {len(recordings)} training takes with legs, and {frame_count / FPS:.0f} s in "
            f"which the speaker stands on both feet for {WINDOW_FRAMES / FPS:.1f} s or longer. Posture needs "
            f"{MIN_STANDING_S} s with moving hips. A corpus of format 1 has no legs: run `cospeech prepare` again."
        )
    channels = [clip - clip.mean(0) for clip in channels[:: -(-frame_count // _MAX_CLIP_FRAMES)]]
    frame_counts = np.array([len(clip) for clip in channels])
    clips = PostureClips(
        np.concatenate(channels),
        frame_counts,
        _compute_mean_footstep_profile(recordings),
        _collect_small_step_offsets(recordings),
        _collect_distinct_stance_offsets(intervals),
    )
    add_posture_styles(output_directory, styles)
    clips.save_posture_clips_file(output_directory / CLIPS_FILENAME)
    return clips


def _collect_distinct_stance_offsets(intervals: Sequence[tuple[LegRecording, slice]]) -> Array:
    """Return `PostureClips.stance_offsets`, with each column clamped to `_STANCE_QUANTILES`."""
    stances = np.array([np.median(item.measure_stance_width_and_angles(frames), 0) for item, frames in intervals])
    stances = stances[np.unique((stances / _STANCE_RESOLUTION).round(), axis=0, return_index=True)[1]]
    return stances.clip(*np.quantile(stances, _STANCE_QUANTILES, 0)) - np.median(stances, 0)


def _collect_small_step_offsets(recordings: Sequence[LegRecording]) -> Array:
    """Return the recorded steps and their reversals, or the bundled steps if there are too few."""
    offsets = np.array([offset for recording in recordings for offset in recording.extract_small_step_offsets()])
    if len(offsets) < _MIN_STEP_COUNT:
        return load_posture_clips_and_styles().matcher.clips.step_offsets
    return np.concatenate([offsets, -offsets])


def _compute_mean_footstep_profile(recordings: Sequence[LegRecording]) -> Array:
    """Return the mean of the recorded steps, or the bundled profile if there are too few or they are not lifted."""
    steps = [
        step for recording in recordings for step in recording.extract_footstep_profiles() if step[:, 1].max() > 0.005
    ]
    if len(steps) < _MIN_STEP_COUNT:
        return load_posture_clips_and_styles().matcher.clips.step_profile
    progress, heights = np.mean(steps, 0).T
    # The recorded foot drags at both ends. Without those parts, it travels only while it is clear of the floor.
    progress = gaussian_filter1d(((progress - 0.1) / 0.8).clip(0, 1), 0.7, mode="nearest")
    progress[[0, -1]] = 0, 1
    return np.column_stack([progress, (heights / heights.max()).clip(0)])


def _read_standing_library_recordings(directory: Path) -> Iterator[LegRecording]:
    """Yield the standing clips with legs."""
    try:
        for row in json.loads((directory / "index.json").read_bytes()):
            if row.get("legs") and row["posture"] == "standing" and row["category"] not in _EXCLUDED_CATEGORIES:
                yield _read_motion_library_leg_clip(directory / row["file"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise CospeechError(f"{directory} is not a usable motion library: {error!r}.") from error


def _read_motion_library_leg_clip(path: Path) -> LegRecording:
    with np.load(path, allow_pickle=False) as file:
        positions = (file["positions"].astype(float) + file["root"][:, None]) * file["unit_m"]
        positions = resample_track(positions, float(file["fps"]), round(len(positions) * FPS / float(file["fps"])))
        joints = dict(zip(file["joints"].tolist(), positions.swapaxes(0, 1), strict=True))
    legs = np.stack([joints[name] for name in LOWER_BODY_JOINTS], 1)
    normalized = normalize_leg_scale_and_origin(legs)
    turn_rad = compute_pelvis_heading_rad(normalized) - compute_pelvis_heading_rad(legs)
    left = rotate_about_z(joints["shoulder.L"] - joints["shoulder.R"], turn_rad)
    up = rotate_about_z(joints["neck"] - joints["spine"], turn_rad)
    # The spine's direction gives the tilt, because the line of the shoulders also follows the recorded gestures.
    return LegRecording(normalized, build_orthonormal_frame(np.cross(np.cross(up, left), up), np.cross(up, left)))
