"""Generating the face of one take, from its speech and its body."""

import numpy as np

from ...audio.effort import estimate_vocal_effort
from ...audio.features import ACCENT, FEATURE_RATE_HZ, LOUDNESS, PITCH, extract_speech_features
from ...conditioning.conditions import expand_track_to_frames
from ...direction import Direction, Track
from ...face import FACE_CHANNELS, FaceMotion
from ...motion import Motion
from ...skeleton import FPS, compute_head_rotation_matrices
from ...speech import Speech, Word
from ...types import Array
from .brows import generate_eyebrow_motion
from .eyes import compute_gaze_weights, generate_blinks, plan_gaze_offsets
from .mouth import MOUTH_LEAD_S, generate_lip_sync_weights
from .network import classify_speech_sounds
from .styles import blend_face_styles
from .tracks import (
    FACE_FPS,
    convert_seconds_to_face_frames,
    fill_short_gaps_in_mask,
    find_true_run_ranges,
    resample_track_to_face_fps,
    smooth_track_with_hann_window,
)

_FACE_STREAM = 200
_MIN_PHRASE_PAUSE_S = 0.2


def generate_facial_animation(
    speech: Speech,
    motion: Motion,
    direction: Direction,
    gaze_directions: Array | None = None,
    fixation: Track = 0.0,
) -> FaceMotion:
    """Return the face for the body `motion`, which was generated from `speech` and `direction`.

    `gaze_directions` is the motion's frames x 3, in the world, towards the target. None selects the addressee.
    `fixation` is 1 on the frames in which the eyes must not leave the target, as during a directed look.
    """
    frame_count = convert_seconds_to_face_frames(motion.duration_s)

    def resample_setting_to_face_fps(track: Track) -> Array:
        return resample_track_to_face_fps(expand_track_to_frames(track, len(motion.vectors)), FPS, frame_count)

    energy = resample_setting_to_face_fps(direction.energy).clip(-1, 1)
    speaking = (2 * resample_setting_to_face_fps(direction.speaking) - 1).clip(0, 1)
    features = extract_speech_features(speech).numpy()
    effort = resample_track_to_face_fps(estimate_vocal_effort(features), FPS, frame_count)
    loudness = resample_track_to_face_fps(features[:, LOUDNESS].ravel(), FEATURE_RATE_HZ, frame_count, MOUTH_LEAD_S)
    opening = (0.65 + 0.35 * smooth_track_with_hann_window(loudness.clip(max=1), 4)) * (
        1 + 0.4 * effort + 0.15 * energy
    )
    probabilities = classify_speech_sounds(speech.samples)
    visemes, arkit = generate_lip_sync_weights(probabilities, opening, speaking, speech.words, speech.language)

    style = blend_face_styles(direction)
    gaze_rng, blink_rng, brow_rng = np.random.default_rng([direction.seed % 2**64, _FACE_STREAM]).spawn(3)
    head_frames = resample_track_to_face_fps(_compute_world_head_rotations(motion), motion.fps, frame_count)
    if gaze_directions is None:
        bearing_rad = expand_track_to_frames(direction.turn_rad, len(motion.vectors))
        gaze_directions = np.column_stack([np.sin(bearing_rad), -np.cos(bearing_rad), np.zeros_like(bearing_rad)])
    is_speech = visemes[:, 0] < 0.95
    phrases = _find_spoken_phrase_frame_ranges(is_speech, motion.words)
    offsets_rad = plan_gaze_offsets(phrases, frame_count, style, gaze_rng)
    offsets_rad *= 1 - resample_setting_to_face_fps(fixation)[:, None]
    gaze = compute_gaze_weights(
        head_frames, resample_track_to_face_fps(gaze_directions, motion.fps, frame_count), offsets_rad
    )
    blinks = generate_blinks(head_frames, phrases, offsets_rad, style.blinks_per_minute + 2 * energy, blink_rng)
    stresses = _compute_speech_accent_strengths(features, frame_count) * is_speech
    brows = generate_eyebrow_motion(stresses, head_frames, motion.words, (energy + effort).clip(-1, 1), style, brow_rng)
    values = np.concatenate([visemes, arkit, blinks[:, None], blinks[:, None], gaze, brows], 1, dtype=np.float32)
    return FaceMotion(FACE_FPS, FACE_CHANNELS, values)


def _compute_world_head_rotations(motion: Motion) -> Array:
    head_frames = compute_head_rotation_matrices(motion.vectors)
    return motion.lower_body.root_transforms[:, :3, :3] @ head_frames if motion.lower_body else head_frames


def _find_spoken_phrase_frame_ranges(is_speech: Array, words: tuple[Word, ...]) -> Array:
    """Return phrases x (start, stop) frames. A phrase ends at a pause, or at a word with final punctuation."""
    is_phrase = fill_short_gaps_in_mask(is_speech, _MIN_PHRASE_PAUSE_S)
    ends = [
        convert_seconds_to_face_frames(word.end_s)
        for word in words
        if word.text.endswith(tuple(".!?\u3002\uff01\uff1f"))
    ]
    is_phrase[[frame for frame in ends if 0 <= frame < len(is_phrase)]] = False
    phrases = find_true_run_ranges(is_phrase)
    return phrases[phrases[:, 1] - phrases[:, 0] >= _MIN_PHRASE_PAUSE_S * FACE_FPS]


def _compute_speech_accent_strengths(features: Array, frame_count: int) -> Array:
    """Return each accent's loudness on its frame, weighted by its pitch above the speaker's median."""
    prominence = (features[:, ACCENT] * (1 + 2 * features[:, PITCH, None].clip(0))).ravel()
    steps = np.flatnonzero(prominence)
    stresses = np.zeros(frame_count, np.float32)
    stresses[np.minimum(steps * FACE_FPS // FEATURE_RATE_HZ, frame_count - 1)] = prominence[steps]
    return stresses
