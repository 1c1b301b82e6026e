"""Regenerates the phrase around one frame of a take, for example with another gesture."""

import math
from collections.abc import Sequence

from bpy.types import Object, Scene

from ...core.errors import CospeechError
from ...core.gestures import TAGS
from ...core.settings import Settings
from ...core.text.normalization import split_trailing_punctuation
from ..animation import annotations, draft, takes
from ..animation.annotations import GestureOverride
from ..animation.draft import TimedWord
from ..animation.stacks import TAKE_ID_KEY
from ..sequencer.strips import get_scene_fps
from ..task_runner import SteppedTask
from . import generate
from .generate import GenerationOutcome

_MIN_PAUSE_S = 0.3
_MAX_PHRASE_RADIUS_S = 2.0
_PREPARATION_S, _RETRACTION_S = 0.7, 0.9
"""The time that a gesture needs before and after its word."""
_WORD_DURATION_S = 0.3


def find_phrase_frame_range(words: Sequence[TimedWord], frames: tuple[float, float], fps: float) -> tuple[int, int]:
    """Extend `frames` to the nearest punctuation or pause on each side, and by enough for a gesture on them."""
    radius = _MAX_PHRASE_RADIUS_S * fps
    phrases: list[list[TimedWord]] = []
    for word in (word for word in words if frames[0] - radius <= word[1] and word[2] <= frames[1] + radius):
        previous = phrases[-1][-1] if phrases else None
        if not previous or split_trailing_punctuation(previous[0])[1] or word[1] - previous[2] >= _MIN_PAUSE_S * fps:
            phrases.append([])
        phrases[-1].append(word)
    start, end = frames[0] - _PREPARATION_S * fps, frames[1] + _RETRACTION_S * fps
    for phrase in phrases:
        if phrase[0][1] < frames[1] and frames[0] < phrase[-1][2]:
            start, end = min(start, phrase[0][1]), max(end, phrase[-1][2])
    return math.floor(start), math.ceil(end)


def regenerate_phrase_in_steps(
    armature: Object, scene: Scene, frame: int, gesture: str = ""
) -> SteppedTask[GenerationOutcome]:
    """Regenerate the phrase at `frame`, in the take that plays there and with that take's settings and seed.

    `gesture`, one of `TAGS`, replaces the gesture of the word at `frame`; `rest` removes it. The take remembers it.
    """
    if gesture and gesture not in TAGS:
        raise CospeechError(f"There is no gesture '{gesture}'. Choose one of: {', '.join(TAGS)}.")
    generate.validate_armature_and_migrate_takes(armature, scene)
    if not (match := takes.find_take_to_regenerate_in_range(armature, (frame - 1, frame + 1))):
        raise CospeechError(f"No take of '{armature.name}' plays on frame {frame}.")
    take, fps = match[0], get_scene_fps(scene)
    assert take.action
    words, overrides = draft.read_timed_words_from_action(take.action), annotations.read_gesture_overrides(take.action)
    # A gesture's frame is its word's start, rounded.
    start, end = next(
        (word[1:] for word in reversed(words) if round(word[1]) <= frame <= word[2]),
        (frame, frame + _WORD_DURATION_S * fps),
    )
    if gesture:
        overrides = [other for other in overrides if not start <= (other.start + other.end) / 2 <= end]
        overrides.append(GestureOverride(gesture, start, end))
    frames = takes.clamp_range_to_uncovered_take_frames(
        armature, take, find_phrase_frame_range(words, (start, end), fps)
    )
    plan, job = yield from generate.prepare_take_generation_job(
        armature, scene, Settings.from_json(take.settings), frames, take.action[TAKE_ID_KEY], overrides
    )
    return (yield from generate.run_jobs_and_store_takes(scene, [plan], [job]))
