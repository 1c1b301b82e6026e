"""Operators that add text strips and assign them to speakers. Modules that need numpy are imported on use."""

# The stubs declare a callback's `context` and `event` as optional, but Blender always passes them.
# pyright: reportIncompatibleMethodOverride=false

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import bpy
from bpy.props import EnumProperty, IntProperty, StringProperty
from bpy.types import Context, Event, Scene

from ...core.errors import CospeechError
from .. import compat, properties, status
from ..compat import OperatorResult
from ..sequencer import casting, subtitles
from ..sequencer.sound import explain_missing_sound, find_sound_strips
from ..sequencer.sound_links import RecordingSpan, assign_ids_to_audible_sound_strips
from ..sequencer.strips import get_scene_fps
from ..task_runner import SteppedTask, TaskOperator
from .base import HIDDEN_OPTIONS, FileBrowserMixin, PollMessageMixin

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ...core.speech import Cue
    from ..sequencer.speech_input import SpeechInput

_TEXT_FILE_GLOB = "*.srt;*.vtt;*.ass;*.ssa;*.sbv;*.ttml;*.dfxp;*.itt;*.xml;*.scc;*.json;*.TextGrid;*.csv;*.tsv;*.txt"
_MIN_PROGRAMME_FRAMES = 25_000
"""Without sound, subtitles are expected within this many frames, even if the scene is still shorter."""
_armature_enum_items: list[tuple[str, str, str]] = []
"""Keeps the strings of a dynamic enum referenced, since Blender does not own them."""


def import_subtitles(scene: Scene, path: Path, sound: str = "", device: str = "auto") -> SteppedTask[None]:
    """Add the cues of a subtitle file as text strips. A script without times is first aligned to `sound`."""
    from ...core.text.timestamps import remove_broadcast_timecode_offset
    from ...engine.requests import ReadCuesRequest, TranscribeRequest
    from ..engine.client import submit_and_await_engine_reply
    from ..sequencer.speech_input import read_speech_from_sequencer_strips

    cues = yield from submit_and_await_engine_reply(ReadCuesRequest(path))
    if not cues:
        raise CospeechError(f"{path} contains no text.")
    needs_alignment = any(cue.start_s is None for cue in cues)
    spans: list[RecordingSpan] = []
    if missing_sound_reason := explain_missing_sound(scene, sound):
        if needs_alignment:
            raise CospeechError(f"{path.name} has no times, so it needs the sound. {missing_sound_reason}")
        frame_start, frames = (
            scene.frame_start,
            (scene.frame_start, max(scene.frame_end, scene.frame_start + _MIN_PROGRAMME_FRAMES)),
        )
    else:
        speech_input = yield from read_speech_from_sequencer_strips(scene, sound, subtitles.NO_TEXT)
        frame_start = speech_input.frame_start if needs_alignment else speech_input.text_frame_start
        frames = speech_input.frame_start, speech_input.frame_end
        if needs_alignment:
            cues = yield from submit_and_await_engine_reply(
                TranscribeRequest(replace(speech_input.voice, cues=cues), device)
            )
            spans = _assign_ids_to_voice_sound_strips(scene, sound, speech_input)
    cues, notes = remove_broadcast_timecode_offset(
        cues, *((frame - frame_start) / get_scene_fps(scene) for frame in frames)
    )
    scene_name = subtitles.add_text_strips(scene, cues, frame_start, str(path.resolve()), spans)
    status.set_status_notes(
        *notes,
        f"Added {len(cues)} text strips to the timeline of '{scene_name}'.",
        *casting.cast_characters_by_name(scene, casting.list_speakers_with_spoken_words(cues)),
    )


def _assign_ids_to_voice_sound_strips(scene: Scene, sound: str, speech_input: "SpeechInput") -> list[RecordingSpan]:
    """Return the spans of the strips that `speech_input` was mixed from, which excludes music."""
    audio = speech_input.voice.audio
    names = {clip.name for clip in audio} if isinstance(audio, tuple) else set()
    return assign_ids_to_audible_sound_strips(
        resolved for resolved in find_sound_strips(scene, sound) if resolved.strip.name in names
    )


def transcribe_to_text_strips(scene: Scene, sound: str = "", device: str = "auto") -> SteppedTask[None]:
    """Transcribe `sound` and add the result as text strips. Raises CospeechError if no word is recognized."""
    from ...engine.requests import TranscribeRequest
    from ..engine.client import submit_and_await_engine_reply
    from ..sequencer.speech_input import read_speech_from_sequencer_strips

    speech_input = yield from read_speech_from_sequencer_strips(scene, sound, subtitles.NO_TEXT)
    cues = yield from submit_and_await_engine_reply(TranscribeRequest(speech_input.voice, device))
    status.set_status_notes(*speech_input.notes, _add_transcript_text_strips(scene, sound, speech_input, cues))


def _add_transcript_text_strips(scene: Scene, sound: str, speech_input: "SpeechInput", cues: "Sequence[Cue]") -> str:
    """Replace the unedited strips of an earlier transcription of `sound`, and return a note for the user."""
    if not cues:
        raise CospeechError("No words were recognized. Choose the voice under Speech.")
    source = subtitles.TRANSCRIPT_SOURCE_PREFIX + sound
    spans = _assign_ids_to_voice_sound_strips(scene, sound, speech_input)
    scene_name = subtitles.add_text_strips(scene, cues, speech_input.frame_start, source, spans)
    return f"Added {len(cues)} text strips to the timeline of '{scene_name}'."


def detect_speakers(
    scene: Scene, speaker_count: int, sound: str = "", text: str = "", device: str = "auto"
) -> SteppedTask[None]:
    """Move each text strip to the channel of its speaker. Speech without text strips is transcribed."""
    from ...engine.requests import DetectSpeakersRequest, TranscribeDialogueRequest
    from ..engine.client import submit_and_await_engine_reply
    from ..sequencer import speaker_channels
    from ..sequencer.speech_input import read_speech_from_sequencer_strips

    speech_input = yield from read_speech_from_sequencer_strips(scene, sound, subtitles.NO_TEXT)
    audio, notes = speech_input.voice.audio, list(speech_input.notes)
    if lines := speaker_channels.read_spoken_lines(scene, text, speech_input):
        request = DetectSpeakersRequest(audio, tuple(line.cue for line in lines), speaker_count)
        indices = yield from submit_and_await_engine_reply(request)
        if lines != speaker_channels.read_spoken_lines(scene, text, speech_input):
            raise CospeechError("The text strips were edited while the speakers were detected. Nothing was changed.")
        names = speaker_channels.move_text_strips_to_speaker_channels(scene, lines, indices)
    else:
        cues = yield from submit_and_await_engine_reply(TranscribeDialogueRequest(audio, speaker_count, device))
        names = list(dict.fromkeys(cue.speaker for cue in cues))
        notes.append(_add_transcript_text_strips(scene, sound, speech_input, cues))
    casting.reset_text_setting_of_characters(scene, text)
    notes += casting.cast_characters_by_name(scene, names)
    if len(names) < speaker_count:
        notes.append(f"Only {len(names)} of {speaker_count} speakers have a line.")
    status.set_status_notes(
        *notes,
        f"Each speaker has a channel: {', '.join(names)}. To correct a line, drag its strip to another channel.",
    )


def _resolve_sound_and_compute_device(context: Context, sound: str) -> tuple[str, str]:
    """Return `sound`, defaulting to the active character's, and that character's device."""
    armature = properties.get_active_armature(context)
    if not armature:
        return sound, "auto"
    settings = properties.read_character_settings(armature)
    return sound or settings.sound, settings.device


class _SoundPropertyMixin:
    if TYPE_CHECKING:
        sound: str
    else:
        sound: StringProperty(
            name="Speech", description="The sound strip or channel. If empty, the character's", options={"SKIP_SAVE"}
        )


class COSPEECH_OT_import_subtitles(_SoundPropertyMixin, FileBrowserMixin, TaskOperator):
    """Add subtitles or a script to the timeline as text strips: SRT, WebVTT, ASS, TTML, CSV, Whisper JSON and more"""

    bl_idname = "cospeech.import_subtitles"
    bl_label = "Import Subtitles"
    path_property_name = "filepath"

    if TYPE_CHECKING:
        filepath: str
    else:
        filepath: StringProperty(subtype="FILE_PATH", options={"SKIP_SAVE"})
        filter_glob: StringProperty(default=_TEXT_FILE_GLOB, options={"HIDDEN"})

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        path = Path(bpy.path.abspath(self.filepath)).absolute()
        sound, device = _resolve_sound_and_compute_device(context, self.sound)
        return import_subtitles(compat.get_context_scene(context), path, sound, device)


class _SoundRequiredMixin(PollMessageMixin):
    @classmethod
    def get_operator_disabled_reason(cls, context: Context) -> str:
        return explain_missing_sound(compat.get_context_scene(context))


class COSPEECH_OT_transcribe(_SoundRequiredMixin, _SoundPropertyMixin, TaskOperator):
    """Transcribe the speech to text strips, which you can then correct"""

    bl_idname = "cospeech.transcribe"
    bl_label = "Transcribe"

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        sound, device = _resolve_sound_and_compute_device(context, self.sound)
        return transcribe_to_text_strips(compat.get_context_scene(context), sound, device)


class COSPEECH_OT_detect_speakers(_SoundRequiredMixin, _SoundPropertyMixin, TaskOperator):
    """Tell the voices of one recording apart, and put each speaker's lines on a channel of text strips"""

    bl_idname = "cospeech.detect_speakers"
    bl_label = "Detect Speakers"

    if TYPE_CHECKING:
        speaker_count: int
    else:
        speaker_count: IntProperty(
            name="Speakers", description="How many people speak in the recording", default=2, min=1, max=16
        )

    def invoke(self, context: Context, event: Event) -> OperatorResult:
        if self.arguments.is_property_set("speaker_count", ghost=False):
            return self.execute(context)
        return compat.get_context_window_manager(context).invoke_props_dialog(self, confirm_text="Detect")

    def draw(self, context: Context) -> None:
        assert self.layout
        self.layout.prop(self, "speaker_count")

    def create_operator_task(self, context: Context) -> SteppedTask[None]:
        sound, device = _resolve_sound_and_compute_device(context, self.sound)
        armature = properties.get_active_armature(context)
        text = properties.get_armature_addon_properties(armature).text if armature else ""
        return detect_speakers(compat.get_context_scene(context), self.speaker_count, sound, text, device)


def _list_armature_enum_items(_operator: object, context: Context | None) -> list[tuple[str, str, str]]:
    armatures = casting.list_scene_armatures(compat.get_context_scene(context))
    _armature_enum_items[:] = [(armature.name, armature.name, "") for armature in armatures]
    return _armature_enum_items


class COSPEECH_OT_cast_speaker(bpy.types.Operator):
    """Make this character perform the speaker's lines, and listen during the others"""

    bl_idname = "cospeech.cast_speaker"
    bl_label = "Cast Speaker"
    bl_options = {"UNDO", "INTERNAL"}  # noqa: RUF012

    if TYPE_CHECKING:
        speaker: str
        armature: str
    else:
        speaker: StringProperty(options=HIDDEN_OPTIONS)
        armature: EnumProperty(name="Character", items=_list_armature_enum_items, options={"SKIP_SAVE"})

    def execute(self, context: Context) -> OperatorResult:
        try:
            casting.cast_character_as_speaker(compat.get_context_scene(context), self.armature, self.speaker)
        except CospeechError as error:
            return status.report_operator_error(self, str(error))
        return {"FINISHED"}


register, unregister = compat.create_registration_functions(
    (COSPEECH_OT_import_subtitles, COSPEECH_OT_transcribe, COSPEECH_OT_detect_speakers, COSPEECH_OT_cast_speaker)
)
