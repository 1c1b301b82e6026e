"""Matches the speakers of the text to the scene's characters, by setting their `speaker`.

The panel imports this module, so the engine's modules are imported on use.
"""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from bpy.types import Object, Scene

from ...core.errors import CospeechError
from ..properties import get_armature_addon_properties, require_editable_armature
from ..task_runner import SteppedTask, TaskResult
from . import subtitles

if TYPE_CHECKING:
    from ...core.speech import Cue

_NAME_DECORATION_PATTERN = re.compile(r"\.\d{3}$|(?<![^\W_])(?:rig|armature|skeleton)(?![^\W_])")


def list_scene_armatures(scene: Scene) -> list[Object]:
    """Return the objects that can be characters."""
    return [obj for obj in scene.objects if obj.type == "ARMATURE"]


def find_characters_of_speaker(scene: Scene, speaker: str) -> list[Object]:
    """Return the armatures whose `speaker` setting is `speaker`, ignoring case."""
    return [
        armature
        for armature in list_scene_armatures(scene)
        if get_armature_addon_properties(armature).speaker.strip().casefold() == speaker.casefold()
    ]


def cast_characters_by_name(scene: Scene, speakers: Iterable[str]) -> list[str]:
    """Give each of `speakers` that has no character to the armature of the same name. Returns a note for each.

    An exact name has priority over one such as "RIG-Anna" or "Anna.001", which must be the only match.
    """
    notes: list[str] = []
    for speaker in dict.fromkeys(filter(None, speakers)):
        armatures = list_scene_armatures(scene)
        matches = [obj for obj in armatures if obj.name.casefold() == speaker.casefold()] or [
            obj for obj in armatures if _normalize_character_name(obj.name) == _normalize_character_name(speaker) != ""
        ]
        if len(matches) == 1 and matches[0].is_editable and not find_characters_of_speaker(scene, speaker):
            character = get_armature_addon_properties(matches[0])
            if not character.speaker:
                character.speaker = speaker
                notes.append(f"'{matches[0].name}' performs the lines of {speaker}.")
    return notes


def _normalize_character_name(name: str) -> str:
    return re.sub(r"[\W_]", "", _NAME_DECORATION_PATTERN.sub("", unicodedata.normalize("NFKC", name).casefold()))


def run_task_with_characters_cast_by_name(
    scene: Scene, text: str | None, task: SteppedTask[TaskResult]
) -> SteppedTask[TaskResult]:
    """Apply `cast_characters_by_name` to the speakers of `text`, by default of each character's own text, and run
    `task`. If `task` fails or is cancelled, clear each `speaker` that this set and that still has that value."""
    speakers: list[str] = []
    uncast = _list_armatures_without_speaker(scene)
    for source in dict.fromkeys(get_armature_addon_properties(obj).text if text is None else text for obj in uncast):
        with suppress(CospeechError):  # Generating reports an unreadable text, if it uses that text.
            speakers += yield from _list_speakers_of_text(scene, source)
    uncast = _list_armatures_without_speaker(scene)  # The user may have edited the scene between steps.
    cast_characters_by_name(scene, speakers)
    assignments = [(obj, speaker) for obj in uncast if (speaker := get_armature_addon_properties(obj).speaker)]
    try:
        return (yield from task)
    except BaseException:  # Cancellation raises GeneratorExit.
        for armature, speaker in assignments:
            with suppress(ReferenceError):  # The armature was deleted between steps.
                if (character := get_armature_addon_properties(armature)).speaker == speaker:
                    character.speaker = ""
        raise


def _list_armatures_without_speaker(scene: Scene) -> list[Object]:
    return [obj for obj in list_scene_armatures(scene) if not get_armature_addon_properties(obj).speaker]


def _list_speakers_of_text(scene: Scene, text: str) -> SteppedTask[list[str]]:
    from ...core.speech import Cue
    from ...core.text.markup import split_cues_by_speaker
    from ...engine.requests import ReadCuesRequest
    from ..engine.client import submit_and_await_engine_reply

    source = subtitles.read_transcript_source(scene, text)
    if isinstance(source, list):
        cues = subtitles.merge_subtitle_cues_of_channels(source)
    elif isinstance(source, str):
        cues = split_cues_by_speaker([Cue(source)])
    else:
        cues = split_cues_by_speaker((yield from submit_and_await_engine_reply(ReadCuesRequest(source))))
    return list_speakers_with_spoken_words(cues)


def list_speakers_with_spoken_words(cues: "Iterable[Cue]") -> list[str]:
    """Omit a name that has only tags, as in `Ben: [nod]`: its character may speak the lines that have no name."""
    from ...core.text.words import parse_spoken_text

    return [cue.speaker for cue in cues if cue.speaker and parse_spoken_text(cue.text).words]


def cast_character_as_speaker(scene: Scene, armature_name: str, speaker: str) -> None:
    """Give `speaker` to the armature. The character that had it gets the armature's previous speaker in exchange."""
    if not (armature := scene.objects.get(armature_name)):
        raise CospeechError(f"The scene has no armature '{armature_name}'.")
    previous_characters = find_characters_of_speaker(scene, speaker)
    for obj in (armature, *previous_characters):
        require_editable_armature(obj)
    character = get_armature_addon_properties(armature)
    for obj in previous_characters:
        get_armature_addon_properties(obj).speaker = character.speaker
    character.speaker = speaker


def reset_text_setting_of_characters(scene: Scene, text: str) -> None:
    """Make the characters whose `text` setting is `text` read all text strips, which are now on several channels."""
    for armature in list_scene_armatures(scene):
        if text and armature.is_editable and get_armature_addon_properties(armature).text == text:
            get_armature_addon_properties(armature).text = ""
