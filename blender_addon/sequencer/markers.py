"""Timeline markers: those with which the animator requests a gesture, and those that label a take's gestures."""

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence

from bpy.types import Action, Object, Scene, TimelineMarker

from ...core.gestures import AIMING_TAGS, HEAD_TAGS, TAGS, TARGETED_TAGS
from ...core.motion import Motion
from ...core.settings import Settings
from ...core.speech import Tag
from ..properties import get_armature_addon_properties
from .strips import get_scene_fps

_REQUEST_PATTERN = re.compile(r"(?:(?P<character>.+?)\s*:)?\s*\[\s*(?P<gesture>\w+)(?:\s+(?P<target>.*?))?\s*\]\s*")
_LABEL_PATTERN = re.compile(r'\w+ ".*"')
_TAG_DURATION_S = 0.3
"""About the duration of one word."""
_GESTURES_KEY = "cospeech_gestures"
"""The custom property of a take's action that lists, as JSON, the name and the frame of each gesture's marker."""

GestureMarker = tuple[str, int]
"""The name and the scene frame of a marker that labels a gesture."""


def read_gesture_tags_from_markers(
    armature: Object, scene: Scene, speaker: str, frame_to_seconds: Callable[[float], float], end_s: float
) -> list[Tag]:
    """Return a tag for each marker such as `[shrug]`, or `Ann: [shrug]` if Ann is `armature` or `speaker`.

    `[rest]` lasts until the next marker that is not for the head alone, or else until `end_s`.
    """
    character_names = _list_character_marker_prefixes(armature, speaker)
    matches = [(marker, _match_request_marker_name(marker.name)) for marker in scene.timeline_markers]
    matches = [
        (marker, match)
        for marker, match in matches
        if not match or (match["character"] or "").casefold() in character_names
    ]
    boundary_frames = [
        marker.frame
        for marker, match in matches
        if not (match["gesture"].lower() in HEAD_TAGS if match else _LABEL_PATTERN.fullmatch(marker.name))
    ]
    tags: list[Tag] = []
    for marker, match in matches:
        if match and (name := match["gesture"].lower()) in TAGS + AIMING_TAGS:
            start_s = frame_to_seconds(marker.frame)
            if name == "rest":
                later_frames = (frame for frame in boundary_frames if frame > marker.frame)
                tag_end_s = min(map(frame_to_seconds, later_frames), default=end_s)
            else:
                tag_end_s = start_s + _TAG_DURATION_S
            tags.append(Tag(name, start_s, tag_end_s, match["target"] or ""))
    return tags


def list_request_markers_for_character(
    armature: Object, scene: Scene, speaker: str
) -> list[tuple[TimelineMarker, bool]]:
    """Return the markers that request a known gesture of `armature`, each with whether it is for all characters."""
    return [
        (marker, not match["character"])
        for marker in scene.timeline_markers
        if (match := _match_request_marker_name(marker.name))
        and match["gesture"].lower() in TAGS + AIMING_TAGS
        and (match["character"] or "").casefold() in _list_character_marker_prefixes(armature, speaker)
    ]


def _list_character_marker_prefixes(armature: Object, speaker: str) -> tuple[str, ...]:
    return "", armature.name.casefold(), speaker.casefold()


def _match_request_marker_name(name: str) -> re.Match[str] | None:
    """Several words in brackets are a request only if the first takes a target. Otherwise they are the user's note."""
    match = _REQUEST_PATTERN.fullmatch(name)
    return match if match and (not match["target"] or match["gesture"].lower() in TARGETED_TAGS) else None


def list_performed_gesture_markers(
    motion: Motion, requests: Sequence[Tag], seconds_to_frame: Callable[[float], float], frames: Sequence[int]
) -> list[GestureMarker]:
    """Return a marker for each gesture in the range `frames` that the model reports, or that `requests` made it do.

    The model reports gestures by word, so it omits a requested one that lies in a pause.
    """
    word_midpoints_s = [(word.start_s + word.end_s) / 2 for word in motion.words]
    unreported_requests = [
        request
        for request in requests
        if request.name not in ("rest", *AIMING_TAGS)
        and not _find_later_overlapping_gesture_tag(request, requests)
        and not any(
            tag.name == request.name and tag.start_s < request.end_s and request.start_s < tag.end_s
            for tag in motion.gestures
        )
    ]
    entries: list[GestureMarker] = []
    for gesture in (*motion.gestures, *unreported_requests):
        start, end = (bisect_left(word_midpoints_s, time_s) for time_s in (gesture.start_s, gesture.end_s))
        first_word = motion.words[start].text if start < end else ""
        if frames[0] <= (frame := round(seconds_to_frame(gesture.start_s))) <= frames[1]:
            entries.append((f'{gesture.name} "{first_word}"', frame))
    return entries


def explain_unperformed_gesture_markers(
    armature: Object, scene: Scene, speaker: str, frames: Sequence[float], covered_ranges: Sequence[Sequence[float]]
) -> list[str]:
    """Return a note for each request marker in the range `frames` that a take cannot perform.

    `covered_ranges` are the frames of the new take and of the character's other playing takes.
    """
    fps, own_names = get_scene_fps(scene), _list_character_marker_prefixes(armature, speaker)
    armatures = [obj for obj in scene.objects if obj.type == "ARMATURE"]
    known_names = {
        name.casefold() for obj in armatures for name in (obj.name, get_armature_addon_properties(obj).speaker)
    }
    requests = read_gesture_tags_from_markers(armature, scene, speaker, lambda frame: frame / fps, 0)
    notes: list[str] = []
    for marker in scene.timeline_markers:
        if not (frames[0] <= marker.frame <= frames[1] and (match := _match_request_marker_name(marker.name))):
            continue
        character_name, name = (match["character"] or "").casefold(), match["gesture"].lower()
        request = next((tag for tag in requests if (tag.name, tag.start_s) == (name, marker.frame / fps)), None)
        if character_name not in own_names:
            reason = "" if character_name in known_names else f"no character is named '{match['character']}'"
        elif not request:
            reason = f"there is no gesture '{name}'"
        elif name in ("rest", "look"):  # Both last beyond their marker.
            reason = ""
        elif not any(start <= marker.frame <= end for start, end in covered_ranges):
            reason = "it is outside the speech"
        else:
            other = _find_later_overlapping_gesture_tag(request, requests)
            reason = f"[{other.name}] is too close to it" if other else ""
        if reason:
            notes.append(f"The marker '{marker.name}' on frame {marker.frame} was not performed: {reason}.")
    return notes


def update_gesture_markers(armature: Object, scene: Scene) -> None:
    """Recreate the markers of the playing takes whose `markers` setting is on. Markers that the user edited stay."""
    character, markers = get_armature_addon_properties(armature), scene.timeline_markers
    # A duplicate lists the markers of its original, which must keep them.
    others = (obj for obj in scene.objects if obj.type == "ARMATURE" and obj != armature)
    surplus_counts = Counter((marker.name, marker.frame) for marker in markers)
    surplus_counts.subtract(entry for other in others for entry in _read_displayed_gesture_markers(other))
    removal_counts = Counter(_read_displayed_gesture_markers(armature)) & surplus_counts
    for marker in list(markers):
        if removal_counts[entry := (marker.name, marker.frame)] > 0:
            removal_counts[entry] -= 1
            markers.remove(marker)
    entries: list[GestureMarker] = []
    for take in character.takes:
        if take.is_playing and take.action and Settings.from_json(take.settings).markers:
            for name, frame in read_gesture_markers_from_action(take.action):
                marker = markers.new(name, frame=frame)
                marker.select = False
                entries.append((marker.name, frame))
    character.gesture_markers_json = json.dumps(entries)


def read_gesture_markers_from_action(action: Action) -> list[GestureMarker]:
    """Return the gestures of a take's action."""
    return [(name, frame) for name, frame in json.loads(action.get(_GESTURES_KEY, "[]"))]


def write_gesture_markers_to_action(action: Action, gestures: Sequence[GestureMarker]) -> None:
    """Replace the gestures of a take's action."""
    action[_GESTURES_KEY] = json.dumps(gestures)


def _read_displayed_gesture_markers(armature: Object) -> list[GestureMarker]:
    return [
        (name, frame)
        for name, frame in json.loads(get_armature_addon_properties(armature).gesture_markers_json or "[]")
    ]


def _find_later_overlapping_gesture_tag(request: Tag, requests: Sequence[Tag]) -> Tag | None:
    """Return a later entry of `requests` that overwrites most of the frames of `request` in the model's tag track."""
    if request.name in AIMING_TAGS:
        return None
    compatible_names = ("rest", request.name, *AIMING_TAGS)
    later_requests = [tag for tag in requests[requests.index(request) + 1 :] if tag.name not in compatible_names]
    return next((tag for tag in later_requests if abs(tag.start_s - request.start_s) < _TAG_DURATION_S / 2), None)
