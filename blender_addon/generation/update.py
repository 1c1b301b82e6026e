"""Makes a take follow edits to its speech: moves its keys and direction, and generates only what is new."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from bpy.types import Action, Object, Scene

from ...core.direction import Direction, Pin
from ...core.errors import CospeechError
from ...core.lower_body import ANKLES, NEUTRAL_LOWER_BODY, TOES
from ...core.settings import Settings
from ...core.skeleton import FPS
from ...engine.jobs import Job
from ...engine.requests import SpokenWordsRequest
from .. import properties
from ..animation import annotations, draft, easing, editing, keyframes, splicing, takes
from ..animation.annotations import GestureOverride
from ..animation.draft import DraftLayer, TimedWord
from ..animation.stacks import TAKE_ID_KEY, Layer, get_armature_nla_stack, list_character_nla_stacks
from ..engine.client import submit_and_await_engine_reply
from ..properties import TakeProperties
from ..sequencer import speech_records
from ..sequencer.speech_input import SpeechInput
from ..sequencer.speech_records import SpeechRecord
from ..task_runner import SteppedTask
from . import generate, recuts
from .direction import pin_poses_at_frame_range_ends
from .direction_moves import SpeechEdit, move_directions_with_speech, run_steps_with_moved_directions
from .generate import GenerationOutcome, TakePlan
from .phrases import find_phrase_frame_range
from .recuts import FrameRange, Recut

_JOIN_MARGIN_S = 0.35
"""The time on each side of a cut in which the motion passes from the one part to the other."""
_STEP_MARGIN_S = 1.3
"""The further time that the legs get on each side if the feet must step to another stance."""
_MIN_STEPPING_S = 2 * (_JOIN_MARGIN_S + _STEP_MARGIN_S)
_MAX_FOOT_OFFSET_M = 0.004


@dataclass(frozen=True, eq=False)
class _TakeUpdate:
    """The changes to one take. All frames are new scene frames."""

    take_id: str
    settings: Settings
    old_record: SpeechRecord
    record: SpeechRecord
    recut: Recut
    words: Sequence[TimedWord]
    windows: Sequence[FrameRange]
    """The ranges to regenerate."""
    leg_windows: Sequence[FrameRange] = ()
    """The same for the hips and the legs. They contain `windows`."""

    @property
    def speech_edit(self) -> SpeechEdit:
        """What the markers and the pins follow."""
        return SpeechEdit(self.old_record, self.record, self.recut, self.settings.speaker)


def update_take_in_steps(armature: Object, scene: Scene, **overrides: Any) -> SteppedTask[GenerationOutcome]:
    """Update the topmost take. `overrides` are fields of `Settings`; see `read_settings_for_update` for the others."""
    generate.validate_armature_and_migrate_takes(armature, scene)
    take = _require_updatable_take(armature)
    assert take.action
    take_id, old_record = take.action[TAKE_ID_KEY], speech_records.read_speech_record(take.action)
    assert old_record
    settings = replace(speech_records.read_settings_for_update(armature, take), **overrides)
    if "sound" not in overrides:
        if (sound := speech_records.find_sound_setting_for_pieces(scene, settings.sound, old_record)) is None:
            raise CospeechError(f"The pieces of the strip '{settings.sound}' need a channel of their own. Move them.")
        settings = replace(settings, sound=sound)
    speech, record = yield from generate.read_character_speech(armature, scene, settings)
    if not math.isclose(record.fps, old_record.fps, rel_tol=1e-4):
        raise CospeechError(
            f"The take was generated at {old_record.fps:g} fps, and the scene has {record.fps:g}. Generate a new take."
        )
    update = yield from _plan_take_update(armature, take_id, settings, speech, old_record, record)
    if not update.windows:
        generate.require_animatable_armature(armature, scene)
        action, notes = _apply_take_update(armature, scene, update, ())
        return GenerationOutcome((action,), tuple(notes))
    task = _prepare_update_job(armature, scene, update, speech)
    plan, job = yield from run_steps_with_moved_directions(task, armature, scene, update.speech_edit)
    return (yield from generate.run_jobs_and_store_takes(scene, [plan], [job]))


def _require_updatable_take(armature: Object) -> TakeProperties:
    take = properties.get_topmost_take(armature)
    if not (take and take.action):
        raise CospeechError(f"'{armature.name}' plays no take, so there is nothing to update. Generate one.")
    if not speech_records.read_speech_record(take.action):
        raise CospeechError(
            f"'{take.name}' has no record of its speech: it was imported, or made by an earlier version. "
            "Generate a new take."
        )
    if strip := get_armature_nla_stack(armature).find_user_nla_strip_for_layer(Layer(take, take)):
        raise CospeechError(
            f"'{take.name}' plays in your NLA strip '{strip.name}', which an update would have to retime. "
            "Delete that strip and click the take first."
        )
    editing.update_take_frame_ranges(armature)  # moves the record with keys that the user has just slid
    return take


def _plan_take_update(
    armature: Object, take_id: str, settings: Settings, speech: SpeechInput, old: SpeechRecord, new: SpeechRecord
) -> SteppedTask[_TakeUpdate]:
    take, fps = generate.get_take_by_id(armature, take_id), new.fps
    assert take.action
    old_words, gestures = (
        draft.read_timed_words_from_action(take.action),
        annotations.read_performed_gestures(take.action),
    )
    recut = recuts.match_frames_by_sound(old, new, editing.measure_take_frame_range(armature, take))
    if recut.frames[1] - recut.frames[0] < generate.MIN_FRAME_SPAN:
        raise CospeechError(f"Too little is left of the speech of '{take.name}'. Generate a new take.")
    changes: list[TimedWord] = []
    words = annotations.move_labelled_intervals(old_words, recut.list_frame_offsets)
    has_new_text = new.text_digest != old.text_digest
    if has_new_text or recut.has_new_frames:
        spoken, tags = yield from submit_and_await_engine_reply(SpokenWordsRequest(speech.voice, settings.device))
        words = draft.convert_word_times_to_frames(spoken, speech.seconds_to_frame)
        words = [word for word in words if recut.frames[0] < word[2] and word[1] < recut.frames[1]]
        has_new_recording = not {each.recording for each in new.pieces} <= {each.recording for each in old.pieces}
        if has_new_recording:
            recut = recuts.match_new_frames_by_words(recut, old_words, words, fps)
        if has_new_text:
            moved_words = annotations.move_labelled_intervals(old_words, recut.list_frame_offsets)
            gestures = [
                gesture._replace(frame=gesture.frame + offset)
                for gesture in gestures
                for offset in recut.list_frame_offsets(gesture.frame)
            ]
            to_frame = speech.seconds_to_frame
            timed_tags = [(tag.name, to_frame(tag.start_s), to_frame(tag.end_s)) for tag in tags]
            changes += recuts.list_changed_words(recut, moved_words, words, fps)
            changes += recuts.list_changed_tags(old, new, gestures, timed_tags)
    margin = math.ceil(_JOIN_MARGIN_S * fps)
    ranges = [(start - margin, end + margin) for start, end in recut.list_discontinuities()]
    ranges += [find_phrase_frame_range(words, (start, end), fps) for _, start, end in changes]
    windows = recuts.merge_regenerated_ranges(ranges, recut.frames, fps)
    return _TakeUpdate(take_id, settings, old, new, recut, words, windows)


def _prepare_update_job(
    armature: Object, scene: Scene, update: _TakeUpdate, speech: SpeechInput
) -> SteppedTask[tuple[TakePlan, Job]]:
    """Return one job for all windows, pinned to the kept poses next to each."""
    recut, windows, fps = update.recut, update.windows, speech.fps
    margin = math.ceil(_STEP_MARGIN_S * fps)
    widest = recuts.merge_regenerated_ranges([(windows[0][0] - margin, windows[-1][1] + margin)], recut.frames, fps)[0]
    action = generate.get_take_by_id(armature, update.take_id).action
    assert action
    overrides = annotations.move_labelled_intervals(
        annotations.read_gesture_overrides(action), recut.list_frame_offsets
    )
    plan, job = yield from generate.prepare_take_generation_job(
        armature, scene, update.settings, widest, "", [GestureOverride(*row) for row in overrides]
    )
    take = generate.get_take_by_id(armature, update.take_id)

    def read_pins_outside_window(window: FrameRange) -> list[list[Pin]]:
        """Return the kept poses before and after `window`, nearest first. An end of the take has none."""
        sides: list[list[Pin]] = [[], []]
        for side, frame in enumerate(window):
            if frame != recut.frames[side] and (offset := recut.find_source_offset(frame)) is not None:
                old_speech = replace(speech, frame_start=speech.frame_start - offset)
                keying = replace(plan.target.keying, frame_range=(frame - offset, frame - offset))
                pins = pin_poses_at_frame_range_ends(
                    Direction(), armature, take, old_speech, replace(plan.target, keying=keying)
                ).pins
                boundary = round(old_speech.frame_to_seconds(frame - offset) * FPS)
                by_distance = {
                    abs(pin.frame - boundary): pin for pin in pins if (pin.frame - boundary) * (2 * side - 1) >= 0
                }
                sides[side] = [pin for _, pin in sorted(by_distance.items())]
        return sides

    pins_by_window = {window: read_pins_outside_window(window) for window in windows}
    leg_ranges = [
        (start - margin, end + margin)
        if job.direction.lower_body and end - start < _MIN_STEPPING_S * fps and _do_stances_differ(sides)
        else (start, end)
        for (start, end), sides in pins_by_window.items()
    ]
    leg_windows = recuts.merge_regenerated_ranges(leg_ranges, recut.frames, fps)
    pins = {
        pin.frame: replace(pin, lower_body=None) for sides in pins_by_window.values() for side in sides for pin in side
    }
    for window in leg_windows:
        sides = pins_by_window.get(window) or read_pins_outside_window(window)
        pins |= {pin.frame: pin for side in sides for pin in side}
    motion_windows = [[speech.frame_to_seconds(frame) * FPS for frame in window] for window in windows]
    user_pins = [
        replace(pin, frame=first, hold_frames=last - first)
        for start, end in motion_windows
        for pin in job.direction.pins
        if (first := max(pin.frame, round(start) + 1)) <= (last := min(pin.frame + pin.hold_frames, round(end) - 1))
    ]
    direction = replace(job.direction, performer_seed=take.performer_seed, pins=(*user_pins, *pins.values()))
    boundaries = [frame for window in (*windows, *leg_windows) for frame in window]
    keying = replace(plan.target.keying, pinned_frames=(*plan.target.keying.pinned_frames, *boundaries))
    target = replace(plan.target, keying=keying)
    store_layers = partial(_apply_take_update, armature, scene, replace(update, leg_windows=leg_windows))
    return replace(plan, target=target, store_layers=store_layers), replace(job, direction=direction, target=target)


def _do_stances_differ(sides: Sequence[Sequence[Pin]]) -> bool:
    """Compare the feet of the first pin of each side. A take starts and ends in the neutral stance."""
    first, second = (
        NEUTRAL_LOWER_BODY if not pins or pins[0].lower_body is None else pins[0].lower_body for pins in sides
    )
    return bool(np.linalg.norm((first - second)[[*ANKLES, *TOES]], axis=1).max() > _MAX_FOOT_OFFSET_M)


def _apply_take_update(
    armature: Object, scene: Scene, update: _TakeUpdate, patches: Sequence[DraftLayer]
) -> tuple[Action, list[str]]:
    """Move the keys, markers and pins, and splice `patches` into the windows. Return the take's action and notes."""
    take, recut = generate.get_take_by_id(armature, update.take_id), update.recut
    assert take.action
    if editing.measure_take_frame_range(armature, take) != recut.old_frames:
        raise CospeechError(f"The keys of '{take.name}' were moved during the update. Nothing was changed.")
    with takes.edit_take_and_activate(armature, scene, take, "update" if update.windows else "") as transaction:
        take, removed_count = transaction.active_take, 0
        assert take
        for stack in list_character_nla_stacks(armature):
            if layer := stack.find_animation_layer_of_take(take):
                removed_count += _move_layer_keys(layer, recut)
                _splice_patch_into_layer(layer, draft.find_draft_layer(stack, patches), update)
        action = take.action
        assert action
        annotations.move_take_annotations(action, recut.list_frame_offsets)
        for window in update.windows:
            annotations.replace_annotations_in_frame_range(action, patches[0].action, window)
        draft.write_timed_words_to_action(action, update.words)
        speech_records.write_speech_record(action, update.record)
        take.settings = update.settings.to_json()
        transaction.notes += _describe_take_update(take.name, update, removed_count)
    return action, transaction.notes + move_directions_with_speech(armature, scene, update.speech_edit)


def _move_layer_keys(layer: Layer, recut: Recut) -> int:
    """Return the number of the user's keys that were on removed frames."""
    start, end = layer.measure_layer_keyframe_extent().frames
    # The record follows the armature's keys. The user may have slid those without the face's, or the reverse.
    lag = start - recut.old_frames[0] if start - recut.old_frames[0] == end - recut.old_frames[1] else 0
    if offset := (recut.ranges[0].offset if recut.is_plain_move else 0) - lag:
        keyframes.shift_action_keyframes(layer.action, offset)
    if recut.is_plain_move:
        return 0
    easing.remove_ease_keyframes(layer.list_generated_fcurves())
    return sum(
        splicing.rearrange_fcurve_keys(fcurve, recut.ranges, recut.old_frames, recut.frames)
        for fcurve in layer.list_generated_fcurves()
    )


def _splice_patch_into_layer(layer: Layer, patch: DraftLayer | None, update: _TakeUpdate) -> None:
    (first, last), fps = update.recut.frames, update.record.fps
    if update.windows:
        easing.remove_ease_keyframes(layer.list_generated_fcurves())
    patched_paths = {path for path, kind in patch.kinds.items() if kind != "switch"} if patch else set[str]()
    for is_legs, windows in ((False, update.windows), (True, update.leg_windows)):
        paths = {path for path, kind in layer.kinds.items() if (kind == "legs") == is_legs}
        for start, end in windows:
            if patch:
                # Both ends of the take lie outside these frames, so that they take their pose from the patch.
                kept_frames = (min(end, last - 0.5) if start == first else start, last - 0.5)
                splicing.replace_action_keys_in_frame_range(
                    layer.action, patch.action, paths & patched_paths, (start, end), kept_frames, fps
                )
            for fcurve in layer.list_generated_fcurves():  # such as legs that the user has since animated
                if fcurve.data_path in paths and fcurve.data_path not in patched_paths:
                    splicing.remove_generated_keys_in_range(layer.action, fcurve, (start, end))


def _describe_take_update(take_name: str, update: _TakeUpdate, removed_count: int) -> list[str]:
    if not update.windows:
        offset = update.recut.ranges[0].offset
        return [f"Moved '{take_name}' by {offset} frames." if offset else f"'{take_name}' is up to date."]
    frame_count = sum(end - start for start, end in update.windows)
    notes = [f"Updated '{take_name}'. New motion on {frame_count} frames, from frame {update.windows[0][0]}."]
    if removed_count:
        notes.append("Some of your edits were on speech that is gone. The previous version in the list has them.")
    return notes
