"""Reads one character's speech, with its text and the other characters' audio, from the timeline."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, compress

from bpy.types import Scene

from ...core.errors import CospeechError
from ...core.settings import Settings
from ...engine.jobs import AudioClip, Voice
from ...engine.requests import DetectSpeechRequest
from ..engine.client import submit_and_await_engine_reply
from ..task_runner import SteppedTask
from . import subtitles
from .sound import (
    convert_sound_strip_groups_in_steps,
    convert_sound_strips_to_audio_clips,
    explain_silent_strip,
    find_sound_strips,
    require_sound_strips,
)

_MAX_VOCALIZATION_DURATION_S = 5.0
"""A shorter clip on a channel that has speech is kept, since it may be a grunt or a laugh."""
_MAX_LISTED_CLIP_COUNT = 3


@dataclass(frozen=True, eq=False)
class SpeechInput:
    """A voice for the engine, and its position on the scene's timeline."""

    voice: Voice
    frame_start: float
    """The scene frame of the voice's time 0."""
    frame_end: float
    fps: float
    text_frame_start: float
    """The scene frame of a subtitle file's time 0."""
    notes: tuple[str, ...] = ()

    def frame_to_seconds(self, frame: float) -> float:
        """Convert a scene frame to the voice's time."""
        return (frame - self.frame_start) / self.fps

    def seconds_to_frame(self, time_s: float) -> float:
        """Convert the voice's time to a fractional scene frame."""
        return self.frame_start + time_s * self.fps


def read_speech_from_sequencer_strips(
    scene: Scene, sound: str = "", text: str = "", speaker: str = "", other_sounds: Sequence[str] = ()
) -> SteppedTask[SpeechInput]:
    """Read the strips that the settings `sound` and `text` select. `other_sounds` are the other characters' `sound`.

    With an empty `sound`, the engine classifies the clips, and music and noise are excluded. No strip is referenced
    after a yield, so the scene may change meanwhile.
    """
    selected_strips = require_sound_strips(scene, sound)
    audible_strips = [resolved for resolved in selected_strips if not explain_silent_strip(resolved)]
    channels = [resolved.view.channel for resolved in audible_strips]
    fps = audible_strips[0].view.fps
    other_strips = [
        resolved
        for other_sound in other_sounds
        if other_sound and other_sound != sound
        for resolved in find_sound_strips(scene, other_sound)
        if not explain_silent_strip(resolved) and resolved not in audible_strips
    ]
    text_source, scene_frame_start = subtitles.read_transcript_source(scene, text), scene.frame_start
    clips, other_clips = yield from convert_sound_strip_groups_in_steps(audible_strips, other_strips)

    notes: list[str] = []
    if not sound and (len(audible_strips) < len(selected_strips) or len({clip.stream_key for clip in clips}) > 1):
        speech_flags = yield from submit_and_await_engine_reply(DetectSpeechRequest(tuple(clips)))
        if any(speech_flags):
            clips, notes = _keep_audio_clips_of_voice(clips, channels, speech_flags)
        elif reason := (yield from _explain_inaudible_speech_strip(scene)):
            raise CospeechError(f"None of the sound that plays is speech. {reason}")
        else:
            notes = ["No sound is clearly speech, so all of it was used. Choose under Speech to decide yourself."]

    start_s = min(clip.start_s for clip in (*clips, *other_clips))
    end_s = max(clip.end_s for clip in (*clips, *other_clips))
    # Subtitle times are relative to the recording. If there are several, or its pieces were moved apart, they are
    # relative to the scene's first frame.
    origins = {(clip.source, round(clip.origin_s, 3)) for clip in clips}
    text_start_s = clips[0].origin_s if len(origins) == 1 else scene_frame_start / fps
    voice = Voice(
        _shift_audio_clip_times(clips, -start_s), speaker=speaker, others=_shift_audio_clip_times(other_clips, -start_s)
    )
    if isinstance(text_source, list):
        voice = replace(voice, cues=subtitles.merge_subtitle_cues_of_channels(text_source), cues_start_s=-start_s)
    else:
        voice = replace(voice, cues=text_source, cues_start_s=text_start_s - start_s)
    return SpeechInput(voice, round(start_s * fps, 4), round(end_s * fps, 4), fps, text_start_s * fps, tuple(notes))


def describe_characters_sharing_speech(scene: Scene, settings_by_name: Mapping[str, Settings]) -> list[str]:
    """Return a note for each two characters that perform the same lines: no Speaker divides a sound that they share."""
    strips_by_name = {
        name: {
            resolved.strip
            for resolved in find_sound_strips(scene, settings.sound)
            if not explain_silent_strip(resolved)
        }
        for name, settings in settings_by_name.items()
    }
    notes: list[str] = []
    for first, second in combinations(settings_by_name, 2):
        speakers = {settings_by_name[name].speaker.strip().casefold() for name in (first, second)}
        if strips_by_name[first] & strips_by_name[second] and (len(speakers) == 1 or "" in speakers):
            notes.append(
                f"'{first}' and '{second}' share the same speech, so both perform its lines. "
                "Give each its own Speaker or Speech."
            )
    return notes


def _explain_inaudible_speech_strip(scene: Scene) -> SteppedTask[str]:
    """Return why the first inaudible strip that contains speech does not play, or "" if there is none."""
    silent_strips = [resolved for resolved in require_sound_strips(scene, "") if explain_silent_strip(resolved)]
    reasons = [explain_silent_strip(resolved) for resolved in silent_strips]
    with suppress(CospeechError):  # a muted strip's file may be missing
        speech_flags = yield from submit_and_await_engine_reply(
            DetectSpeechRequest(tuple(convert_sound_strips_to_audio_clips(silent_strips)))
        )
        return next(compress(reasons, speech_flags), "")
    return ""


def _keep_audio_clips_of_voice(
    clips: list[AudioClip], channels: list[int], speech_flags: Sequence[bool]
) -> tuple[list[AudioClip], list[str]]:
    """Return the clips that belong to the voice, and a note that names the excluded ones, if any."""
    speech_channels = set(compress(channels, speech_flags))
    speech_clips = [
        clip
        for clip, channel, is_speech in zip(clips, channels, speech_flags, strict=True)
        if is_speech or (channel in speech_channels and clip.end_s - clip.start_s < _MAX_VOCALIZATION_DURATION_S)
    ]
    excluded_names = [f"'{clip.name}'" for clip in clips if clip not in speech_clips]
    if not excluded_names:
        return speech_clips, []
    summary = ", ".join(excluded_names[:_MAX_LISTED_CLIP_COUNT])
    if len(excluded_names) > _MAX_LISTED_CLIP_COUNT:
        summary += f" and {len(excluded_names) - _MAX_LISTED_CLIP_COUNT} more"
    return speech_clips, [f"Left out as music or noise: {summary}. Choose under Speech to decide yourself."]


def _shift_audio_clip_times(clips: Sequence[AudioClip], offset_s: float) -> tuple[AudioClip, ...]:
    return tuple(clip.shift_audio_clip_in_time(offset_s) for clip in clips)
