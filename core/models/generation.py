"""Generating Motion from Speech and Direction with any model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..audio.effort import estimate_vocal_effort
from ..audio.features import ACTIVE, extract_speech_features
from ..conditioning.conditions import SLIDERS, Conditions, convert_time_to_frame, expand_track_to_frames
from ..direction import Direction
from ..gestures import MEANINGS
from ..lower_body import LowerBodyMotion, rotate_about_z
from ..motion import Motion
from ..skeleton import FACE_VECTORS, FPS, VECTOR_INDEX
from ..speech import ENGLISH, Speech, Tag
from ..types import Array, Progress, ignore_progress
from .base import GestureModel, ModelOutput
from .holds import apply_moving_holds, correct_vectors_to_pinned_poses, expand_holds_to_single_frame_pins
from .pack import Pack
from .posture.generation import PostureConditions, generate_standing_posture_motion
from .posture.pack import load_posture_clips_and_styles
from .posture.planning import find_phrase_boundaries

_HEAD_VECTORS = [VECTOR_INDEX["nose"], *FACE_VECTORS]
_CHEST_TURN_FRACTION, _CHEST_LIMIT_RAD, _NECK_LIMIT_RAD = 0.6, np.radians(45), np.radians(50)


def generate_motions(
    model: GestureModel,
    speeches: Sequence[Speech],
    directions: Sequence[Direction],
    progress: Progress = ignore_progress,
) -> list[Motion]:
    """Run `model` once per distinct temperature, then turn to the addressee, add posture and make pins exact."""
    user_pins = [direction.pins for direction in directions]
    directions = [
        replace(direction, pins=expand_holds_to_single_frame_pins(direction.pins, speech.frame_count))
        for speech, direction in zip(speeches, directions, strict=True)
    ]
    lines = [_build_model_input_conditions(model, *pair) for pair in zip(speeches, directions, strict=True)]
    # The models know only English words, and would give a foreign word the meaning of its English homograph.
    model_inputs = [
        line if speech.language == ENGLISH else replace(line, words=())
        for line, speech in zip(lines, speeches, strict=True)
    ]
    motions: dict[int, Motion] = {}
    for temperature in dict.fromkeys(direction.temperature for direction in directions):
        batch = [index for index, direction in enumerate(directions) if direction.temperature == temperature]
        seeds = [directions[index].seed for index in batch]
        outputs = model.generate_outputs([model_inputs[index] for index in batch], seeds, temperature, progress)
        for index, output in zip(batch, outputs, strict=True):
            line, direction = lines[index], directions[index]
            vectors = _turn_upper_body_to_addressee(
                output.vectors, expand_track_to_frames(direction.turn_rad, line.frame_count)
            )
            lower_body = None
            if direction.lower_body:
                vectors, lower_body = _add_lower_body_posture_motion(
                    vectors, model.pack, speeches[index], direction, line
                )
            vectors = correct_vectors_to_pinned_poses(vectors, line.pin_frames, line.pin_vectors)
            vectors = apply_moving_holds(vectors, user_pins[index], line.drift)
            motions[index] = Motion(vectors, FPS, line.words, _extract_gesture_tags(output, line), lower_body)
    return [motions[index] for index in range(len(lines))]


def _build_model_input_conditions(model: GestureModel, speech: Speech, direction: Direction) -> Conditions:
    """The voice's effort adds to the energy slider, so that a shout is performed larger and faster than a murmur."""
    features = extract_speech_features(speech, model.device).cpu().numpy()
    energy = expand_track_to_frames(direction.energy, len(features))
    if model.pack.effort_gain:
        energy = energy + model.pack.effort_gain * estimate_vocal_effort(features)
    return Conditions.from_direction(speech, features, replace(direction, energy=energy), model.pack)


def compute_chest_turn_rad(bearing_rad: Array) -> Array:
    """Return the yaw that the chest and the arms take of the addressee's bearing."""
    return (_CHEST_TURN_FRACTION * bearing_rad).clip(-_CHEST_LIMIT_RAD, _CHEST_LIMIT_RAD)


def _turn_upper_body_to_addressee(vectors: Array, bearing_rad: Array) -> Array:
    """Rotate the chest and arms about Z by most of `bearing_rad`, and the head by the remainder."""
    if not bearing_rad.any():
        return vectors
    chest_rad = compute_chest_turn_rad(bearing_rad)
    angles_rad = np.repeat(chest_rad[:, None], vectors.shape[1], 1)
    angles_rad[:, _HEAD_VECTORS] += (bearing_rad - chest_rad).clip(-_NECK_LIMIT_RAD, _NECK_LIMIT_RAD)[:, None]
    return rotate_about_z(vectors, angles_rad).astype(np.float32)


def _add_lower_body_posture_motion(
    vectors: Array, pack: Pack, speech: Speech, direction: Direction, line: Conditions
) -> tuple[Array, LowerBodyMotion]:
    """Return `vectors` in the frame of the moving hips, and the lower body. A listener follows all words."""
    posture_pack = load_posture_clips_and_styles(pack.directory)
    voice_activity = line.features[:, ACTIVE]
    conditions = PostureConditions(
        style=posture_pack.blend_posture_styles(dict(zip(pack.styles, line.style.tolist(), strict=True))),
        phrase_boundaries=find_phrase_boundaries(voice_activity, speech.words),
        energy=line.sliders[:, SLIDERS.index("energy")],
        speaking=line.sliders[:, SLIDERS.index("speaking")].clip(0) * voice_activity,
    )
    return generate_standing_posture_motion(posture_pack, vectors, conditions, direction)


def _extract_gesture_tags(output: ModelOutput, line: Conditions) -> tuple[Tag, ...]:
    gestures: list[Tag] = []
    for word in line.words:
        start = convert_time_to_frame(word.start_s, line.frame_count)
        probabilities = output.meanings[start : max(round(word.end_s * FPS), start + 1)].mean(0)
        if label := int(probabilities.argmax()):
            gestures.append(Tag(MEANINGS[label - 1], word.start_s, word.end_s))
    return tuple(gestures)
