"""Convert a `Voice` to model input: decoded audio, timed words, and the frames in which the character listens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.alignment.word_timing import align_transcript_to_audio, align_transcripts_to_audio_batch
from ..core.audio.decoding import read_audio
from ..core.conditioning.conditions import convert_time_to_frame, expand_track_to_frames
from ..core.errors import CospeechError
from ..core.skeleton import FPS
from ..core.speech import SAMPLE_RATE, Cue, Speech
from ..core.text.files import parse_subtitle_cues, read_subtitle_cues_from_file
from ..core.text.markup import split_cues_by_speaker
from ..core.text.timestamps import remove_broadcast_timecode_offset, shift_time_intervals
from ..core.text.words import parse_spoken_text
from ..core.types import Array, Progress
from . import serialization
from .jobs import AudioClip, AudioSource, Voice
from .mixing import compute_audio_source_cache_key, mix_audio_clips

_SILENCE_PEAK = 1e-4
"""Three 16-bit quantization steps, which dither alone can reach."""
_ACTIVITY_THRESHOLD = 0.12
"""A fraction of the track's typical speech level."""
_WORD_GAP_FRAMES = 3
_MAX_CACHED_SAMPLES = 30 * 60 * SAMPLE_RATE
_sample_cache: dict[str, Array] = {}


@dataclass(frozen=True, eq=False)
class PreparedSpeech:
    """The speech of one character, with its turns in a dialogue."""

    speech: Speech
    speaking: Array | None = None
    """For each frame, 1 if the character speaks and 0 if it listens. None if there is no other speaker."""


def load_cached_audio_samples(audio: AudioSource) -> Array:
    """Decode or mix `audio`. Results are kept in an LRU cache, so that another take needs no decoding."""
    if isinstance(audio, np.ndarray):
        return audio
    key = serialization.hash_content(
        compute_audio_source_cache_key(audio)
        if isinstance(audio, Path)
        else [(compute_audio_source_cache_key(clip.source), replace(clip, source=b"")) for clip in audio]
    )
    samples = _sample_cache.pop(key, None)
    while sum(map(len, _sample_cache.values())) > _MAX_CACHED_SAMPLES:
        del _sample_cache[next(iter(_sample_cache))]
    if samples is None:
        samples = read_audio(audio) if isinstance(audio, Path) else mix_audio_clips(audio)
    if len(samples) > _MAX_CACHED_SAMPLES:
        _sample_cache.clear()
    _sample_cache[key] = samples
    return samples


def load_non_silent_audio_samples(audio: AudioSource) -> Array:
    """Like `load_cached_audio_samples`, but raise `CospeechError` if the audio is silent."""
    samples = load_cached_audio_samples(audio)
    if _compute_peak_amplitude(samples) < _SILENCE_PEAK:
        name = f"The strip '{audio[0].name}'" if isinstance(audio, tuple) else "The audio"
        raise CospeechError(f"{audio if isinstance(audio, Path) else name} is silent. Choose the voice's recording.")
    return samples


def _compute_peak_amplitude(samples: Array) -> float:
    return max(samples.max(initial=0), -samples.min(initial=0))


def load_subtitle_cues_for_voice(voice: Voice) -> tuple[Cue, ...]:
    """Return the cues in the audio's time. For timeline clips, omit text that is trimmed or on other strips."""
    return _load_subtitle_cues_with_warnings(voice)[0]


def _load_subtitle_cues_with_warnings(voice: Voice) -> tuple[tuple[Cue, ...], list[str]]:
    """A text that has no cues gives one empty cue, so that the transcription that replaces it is reported."""
    cues, notes = voice.cues, list[str]()
    if not isinstance(cues, tuple):
        cues = (read_subtitle_cues_from_file(cues) if isinstance(cues, Path) else parse_subtitle_cues(cues)) or (
            Cue(""),
        )
    if not (isinstance(voice.cues, tuple) and isinstance(voice.audio, tuple)):  # Text strips are placed by the user.
        end_s = len(load_cached_audio_samples(voice.audio)) / SAMPLE_RATE - voice.cues_start_s
        cues, notes = remove_broadcast_timecode_offset(cues, -voice.cues_start_s, end_s)
    if not isinstance(voice.audio, tuple):
        return cues, notes
    voice_cues = _select_cues_overlapping_audio_clips(cues, voice, voice.audio)
    if _do_cues_have_spoken_words(cues) and not _do_cues_have_spoken_words(voice_cues):
        notes.append("None of the text's times lie on this voice's sound, so the text was not used.")
    return voice_cues, notes


def _do_cues_have_spoken_words(cues: Sequence[Cue]) -> bool:
    return any(parse_spoken_text(cue.text).words for cue in cues)


def _select_cues_overlapping_audio_clips(
    cues: Sequence[Cue], voice: Voice, clips: tuple[AudioClip, ...]
) -> tuple[Cue, ...]:
    spans = np.array([(clip.start_s, clip.end_s) for clip in clips])

    def does_interval_overlap_audio_clip(start_s: float, end_s: float) -> bool:
        return bool(((spans[:, 0] < end_s) & (start_s < spans[:, 1])).any())

    tracks = [load_cached_audio_samples(audio) for audio in (voice.audio, voice.others)] if voice.others else []

    def is_other_speaker(start_s: float, end_s: float) -> bool:
        """Compare levels: a track that spans the whole dialogue is silent during the other speakers' lines."""
        interval = slice(max(round(start_s * SAMPLE_RATE), 0), round(end_s * SAMPLE_RATE))
        return bool(tracks) and np.abs(tracks[0][interval]).sum() < np.abs(tracks[1][interval]).sum() / 8

    voice_cues: list[Cue] = []
    for cue in cues:
        if cue.start_s is None or cue.end_s is None:
            voice_cues.append(cue)
            continue
        start_s, end_s = cue.start_s + voice.cues_start_s, cue.end_s + voice.cues_start_s
        if does_interval_overlap_audio_clip(start_s, end_s) and not is_other_speaker(start_s, end_s):
            words = tuple(
                word
                for word in shift_time_intervals(cue.words, voice.cues_start_s)
                if does_interval_overlap_audio_clip(word.start_s, word.end_s)
            )
            voice_cues.append(replace(cue, start_s=max(start_s, 0), end_s=end_s, words=words))
    return tuple(voice_cues)


def prepare_speech(voices: Sequence[Voice], device: str, progress: Progress) -> list[PreparedSpeech]:
    """Return one result per voice. Voices without a `speaker` filter are aligned in one batch per language."""
    prepared: dict[Voice, PreparedSpeech] = {}
    texts = {voice: _load_subtitle_cues_with_warnings(voice) for voice in dict.fromkeys(voices)}
    for language in {voice.language for voice in voices}:
        batch = [voice for voice in dict.fromkeys(voices) if voice.language == language and not voice.speaker]
        recordings = [(load_non_silent_audio_samples(voice.audio), texts[voice][0]) for voice in batch]
        speeches = align_transcripts_to_audio_batch(recordings, language=language, device=device, progress=progress)
        prepared |= zip(batch, map(PreparedSpeech, speeches), strict=True)
    prepared |= {
        voice: _prepare_speech_of_named_speaker(voice, texts[voice][0], device, progress)
        for voice in texts
        if voice.speaker
    }
    for voice, (_, notes) in texts.items():
        speech = prepared[voice].speech
        prepared[voice] = replace(prepared[voice], speech=replace(speech, notes=(*notes, *speech.notes)))
    return [
        _mix_in_other_speakers(prepared[voice], load_cached_audio_samples(voice.others))
        if voice.others
        else prepared[voice]
        for voice in voices
    ]


def _prepare_speech_of_named_speaker(
    voice: Voice, cues: Sequence[Cue], device: str, progress: Progress
) -> PreparedSpeech:
    samples, cues = load_non_silent_audio_samples(voice.audio), split_cues_by_speaker(cues)
    names = sorted({cue.speaker for cue in cues if cue.speaker})
    speaker = next((name for name in names if name.casefold() == voice.speaker.strip().casefold()), None)
    if not speaker:
        remedy = f"Choose one of: {', '.join(names)}." if names else "Start their lines with the name and a colon."
        raise CospeechError(f"The text has no speaker '{voice.speaker}'. {remedy}")
    options: dict[str, Any] = {"language": voice.language, "device": device, "progress": progress}
    speech = align_transcript_to_audio(samples, cues, speaker=speaker, **options)
    all_words = align_transcript_to_audio(samples, cues, **options).words
    own_activity, other_activity = np.zeros((2, speech.frame_count), bool)
    for track, track_words in ((own_activity, speech.words), (other_activity, set(all_words) - set(speech.words))):
        for word in track_words:
            track[max(int(word.start_s * FPS), 0) : int(word.end_s * FPS) + 1] = True
    return PreparedSpeech(speech, _compute_speaking_vs_listening_mask(own_activity, other_activity))


def _mix_in_other_speakers(prepared: PreparedSpeech, others: Array) -> PreparedSpeech:
    """Add the samples `others` to the frames in which the character listens, scaled to its own speech level."""
    sample_count = max(len(prepared.speech.samples), len(others))
    speech = replace(
        prepared.speech, samples=np.pad(prepared.speech.samples, (0, sample_count - len(prepared.speech.samples)))
    )
    others = np.pad(others, (0, sample_count - len(others)))
    own_envelope, own_level = compute_normalized_audio_envelope(speech.samples, speech.frame_count)
    other_envelope, other_level = compute_normalized_audio_envelope(others, speech.frame_count)
    # The second condition rejects microphone bleed from the other speaker.
    own_activity = (own_envelope > _ACTIVITY_THRESHOLD) & (own_envelope > other_envelope / 2)
    speaking = _compute_speaking_vs_listening_mask(own_activity, other_envelope > _ACTIVITY_THRESHOLD)
    if prepared.speaking is not None:
        speaking *= expand_track_to_frames(prepared.speaking, len(speaking))
    edges = np.flatnonzero(np.diff(speaking, prepend=1, append=1)) * SAMPLE_RATE // FPS
    for start, end in edges.reshape(-1, 2):
        speech.samples[start:end] += others[start:end] * (own_level / other_level)
    tags = tuple(tag for tag in speech.tags if speaking[convert_time_to_frame(tag.start_s, len(speaking))])
    return PreparedSpeech(replace(speech, tags=tags), speaking)


def compute_normalized_audio_envelope(samples: Array, frame_count: int) -> tuple[Array, float]:
    """Return each frame's peak divided by the typical speech level, and that level."""
    starts = (np.arange(frame_count) * SAMPLE_RATE // FPS).clip(max=len(samples) - 1)
    peaks = np.maximum.reduceat(samples, starts).clip(0)
    level = max(float(np.percentile(peaks[peaks >= peaks.max() / 20], 80)), _SILENCE_PEAK)
    return peaks / level, level


def _compute_speaking_vs_listening_mask(own_activity: Array, other_activity: Array) -> Array:
    """Return 1 for the frames whose nearest speech is the character's own, else 0. Overlapping speech gives 1."""
    frame_count = len(own_activity)
    if not other_activity.any():
        return np.ones(frame_count, np.float32)
    # Dilate, so that gaps between the character's words are not assigned to an overlapping speaker.
    own_activity = np.convolve(own_activity, np.ones(2 * _WORD_GAP_FRAMES + 1))[_WORD_GAP_FRAMES:][:frame_count] > 0
    active_frames = np.flatnonzero(own_activity | other_activity)
    return np.interp(np.arange(frame_count), active_frames, own_activity[active_frames]).round().astype(np.float32)


def pad_speech_with_silence(prepared: PreparedSpeech, lead_in_s: float, tail_s: float) -> PreparedSpeech:
    """Add silence at both ends, and shift the words, tags and speaking track by `lead_in_s`."""
    if not (lead_in_s or tail_s):
        return prepared
    speech = prepared.speech
    samples = np.pad(speech.samples, (round(lead_in_s * SAMPLE_RATE), round(tail_s * SAMPLE_RATE)))
    speaking = None if prepared.speaking is None else np.pad(prepared.speaking, (round(lead_in_s * FPS), 0), "edge")
    words, tags = shift_time_intervals(speech.words, lead_in_s), shift_time_intervals(speech.tags, lead_in_s)
    return PreparedSpeech(replace(speech, samples=samples, words=words, tags=tags), speaking)
