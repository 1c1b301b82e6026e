"""Decides which objects a take needs as targets: those of its markers and its text, and its addressees."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from bpy.types import Object, Scene

from ...core.aiming.addressees import (
    compute_addressee_bearings_rad,
    ease_bearings_to_pinned_headings,
    plan_addressee_changes,
)
from ...core.aiming.aims import select_aiming_tags_in_take
from ...core.direction import AddresseeChange, Direction, Staging
from ...core.errors import CospeechError
from ...core.gestures import HEAD_TAGS, TARGETED_TAGS
from ...core.settings import Settings
from ...core.skeleton import FPS
from ...core.speech import Cue, Tag
from ...core.text.markup import split_cues_by_speaker, strip_subtitle_formatting
from ...core.text.words import list_tag_target_names, parse_spoken_text
from ...engine.requests import ReadCuesRequest
from ...engine.voice_activity import VoiceActivityRequest
from ...retarget.rig import BoneMap
from .. import properties
from ..animation.blocking import is_any_bone_rotated_by_user
from ..engine.client import submit_and_await_engine_reply
from ..sequencer.speech_input import SpeechInput, read_speech_from_sequencer_strips
from ..task_runner import SteppedTask
from .scene_sampling import StagingSampler
from .target_names import TargetReference, find_target_reference, require_target_reference

_TARGETED_TAG_PREFIX = re.compile(rf"\[\s*(?:{'|'.join(TARGETED_TAGS)})".encode(), re.IGNORECASE)
_POINT_MARGINS_S = (1.0, 2.5)
"""The time before and after a point's marker in which the point can aim."""


def add_scene_staging_to_direction(
    direction: Direction, armature: Object, scene: Scene, settings: Settings, speech: SpeechInput, bone_map: BoneMap
) -> SteppedTask[Direction]:
    """Return `direction` with its `staging` and its turn to the addressees, if it has any target.

    It also gets a `staging` if the arms must avoid a torso that the user has bent.

    Raises CospeechError if a marker or Talks To names an object that is not in the scene.
    """
    duration_s = speech.frame_to_seconds(speech.frame_end)
    frame_count = math.ceil(duration_s * FPS) + 1
    references: dict[str, TargetReference] = {}
    tags = list(direction.tags)
    for tag in select_aiming_tags_in_take(direction.tags, duration_s):
        if tag.target:
            source = f"The marker [{tag.name} {tag.target}] on frame {round(speech.seconds_to_frame(tag.start_s))}"
            reference = require_target_reference(scene, tag.target, source)
            if reference.object_name != armature.name:
                references[tag.target] = reference
            else:  # A marker for all characters has this one as its target, which then only ends its previous look.
                tags.remove(tag)
                tags += [replace(tag, target="")] if tag.name == "look" else []
    text_names = yield from list_target_names_in_text(speech.voice.cues)
    tags += _list_head_tags_of_wordless_cues(armature, scene, settings, speech)
    references |= _resolve_target_names(armature, scene, text_names)

    if settings.addressee and settings.addressee not in scene.objects:
        raise CospeechError(
            f"'{armature.name}' talks to '{settings.addressee}', which is not in the scene. Change Talks To."
        )
    addressees = yield from _plan_conversation_addressees(armature, scene, settings, speech, frame_count)
    references |= {change.target: TargetReference(change.target) for change in addressees}
    direction = replace(direction, tags=tuple(tags))
    is_torso_bent = settings.collisions and is_any_bone_rotated_by_user(armature, bone_map.spine)
    if not (references or text_names or is_torso_bent):
        return direction
    # The times of the text's tags are not known until the engine has aligned its words.
    intervals_s = [(0.0, duration_s)] if text_names else _list_aiming_intervals_s(tags, duration_s)
    staging = yield from StagingSampler(armature, scene, bone_map, references).sample_staging_over_take(
        speech, intervals_s, is_torso_bent
    )
    staging = replace(staging, addressees=addressees)
    if addressees:
        bearings_rad = compute_addressee_bearings_rad(staging, frame_count)
        direction = replace(direction, turn_rad=ease_bearings_to_pinned_headings(bearings_rad, direction.pins))
    return replace(direction, staging=staging)


def list_target_names_in_text(text: Path | str | tuple[Cue, ...]) -> SteppedTask[tuple[str, ...]]:
    """Return the distinct targets of the tags in `Voice.cues`. Only a file that has such a tag is parsed."""
    cues = text if isinstance(text, tuple) else (Cue(text),) if isinstance(text, str) else ()
    with suppress(OSError):  # The engine reports an unreadable file when it generates the take.
        # Without their null bytes, UTF-16 and UTF-32 spell the prefix as all other encodings do.
        if isinstance(text, Path) and _TARGETED_TAG_PREFIX.search(text.read_bytes().replace(b"\0", b"")):
            cues = yield from submit_and_await_engine_reply(ReadCuesRequest(text))
    names = (name for cue in cues for name in list_tag_target_names(strip_subtitle_formatting(cue.text)))
    return tuple(dict.fromkeys(names))


def read_static_staging_for_clip(
    armature: Object, scene: Scene, bone_map: BoneMap, target_names: tuple[str, ...]
) -> Staging | None:
    """Return the targets as they are placed now, or None without `target_names`."""
    if not target_names:
        return None
    return StagingSampler(
        armature, scene, bone_map, _resolve_target_names(armature, scene, target_names)
    ).sample_static_staging()


def list_target_offsets_by_name(staging: Staging | None) -> dict[str, list[float] | None]:
    """Return each target's first position relative to the character. A clip is out of date if one changes."""
    if not staging:
        return {}
    return {
        f"targets[{name!r}]": staging.sample_target_positions(name, np.zeros(1))[0].tolist() for name in staging.targets
    }


def _resolve_target_names(armature: Object, scene: Scene, names: Iterable[str]) -> dict[str, TargetReference]:
    """Omit unknown names and `armature` itself. The engine rejects them if they are in this speaker's lines."""
    references = {name: find_target_reference(scene, name) for name in names}
    return {
        name: reference
        for name, reference in references.items()
        if reference and reference.object_name != armature.name
    }


def _list_head_tags_of_wordless_cues(
    armature: Object, scene: Scene, settings: Settings, speech: SpeechInput
) -> list[Tag]:
    """Return the nods, shakes and looks of the character's own text strips that have no words.

    The engine discards the text on which only another character's track is audible, which is where a listener has them.
    """
    if not isinstance(speech.voice.cues, tuple) or not speech.voice.others:
        return []
    others = (obj for obj in properties.list_armatures_with_assigned_speech(scene) if obj != armature)
    has_own_text = settings.text not in ("", *(properties.get_armature_addon_properties(obj).text for obj in others))
    own_names = {armature.name.casefold(), settings.speaker.strip().casefold()} - {""}
    tags: list[Tag] = []
    for cue in split_cues_by_speaker(speech.voice.cues):
        is_own = cue.speaker.casefold() in own_names if cue.speaker else has_own_text
        if is_own and cue.start_s is not None and not (parsed := parse_spoken_text(cue.text)).words:
            start_s = cue.start_s + speech.voice.cues_start_s
            tags += [
                Tag(span.name, start_s, start_s, span.target) for span in parsed.tag_spans if span.name in HEAD_TAGS
            ]
    return tags


def _list_aiming_intervals_s(tags: Iterable[Tag], duration_s: float) -> list[tuple[float, float]]:
    """Return the intervals in which the markers' tags need an exact aim."""
    intervals_s: list[tuple[float, float]] = []
    look_end_s = duration_s
    for tag in sorted(tags, key=lambda tag: -tag.start_s):
        if tag.name in ("point", "you") or tag.target:
            end_s = look_end_s if tag.name == "look" else tag.start_s
            intervals_s.append((tag.start_s - _POINT_MARGINS_S[0], end_s + _POINT_MARGINS_S[1]))
        if tag.name == "look":
            look_end_s = tag.start_s
    return intervals_s


def _plan_conversation_addressees(
    armature: Object, scene: Scene, settings: Settings, speech: SpeechInput, frame_count: int
) -> SteppedTask[tuple[AddresseeChange, ...]]:
    """Among three or more voices, follow the speaker. Otherwise only Talks To applies."""
    own_key = settings.sound, settings.speaker.strip().casefold()
    partners: dict[tuple[str, str], tuple[str, Settings]] = {}
    for other in properties.list_armatures_with_assigned_speech(scene):
        other_settings = properties.read_character_settings(other)
        key = other_settings.sound, other_settings.speaker.strip().casefold()
        if other != armature and key != own_key:
            partners.setdefault(key, (other.name, other_settings))
    if len(partners) < 2 or not any(own_key):
        return (AddresseeChange(settings.addressee, 0.0),) if settings.addressee else ()

    speeches = {armature.name: speech}
    for name, other_settings in partners.values():
        with suppress(CospeechError):  # A character whose sound is missing or muted does not speak.
            speeches[name] = yield from read_speech_from_sequencer_strips(
                scene, other_settings.sound, other_settings.text, other_settings.speaker
            )
    tracks = yield from submit_and_await_engine_reply(
        VoiceActivityRequest(tuple(item.voice for item in speeches.values()), settings.device)
    )
    activities = np.zeros((len(speeches), frame_count))
    for activity, item, track in zip(activities, speeches.values(), tracks, strict=True):
        if len(track):
            frames = speech.frame_to_seconds(item.frame_start) * FPS + np.arange(len(track))
            activity[:] = np.interp(np.arange(frame_count), frames, track, 0, 0)
    return plan_addressee_changes(activities, list(speeches)[1:], settings.addressee)
