"""Build `Speech` from samples and cues: the time of each word, and the gesture tags in the text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..downloads import ALIGNER_MODEL
from ..speech import ENGLISH, SAMPLE_RATE, Cue, Speech
from ..text.language import detect_language
from ..text.markup import split_cues_by_speaker
from ..text.words import group_words_into_cues
from ..types import Array, Progress, ignore_progress
from .aligner import WordAligner
from .pronunciation import look_up_pronunciation
from .script import AlignmentWindow, ScriptAlignment
from .transcription import transcribe_recordings, transcribe_recordings_without_times
from .verification import (
    does_alignment_prove_text_is_spoken,
    does_audio_raise_text_probability,
    does_transcript_confirm_script,
)
from .viseme_alignment import Confidence, align_clip_to_visemes

AudioWithCues = tuple[Array, Sequence[Cue]]

_MIN_FOREIGN_TRANSCRIPT_WORDS = 15
"""Whisper may transcribe a short, strongly accented English sentence in another language."""


class _ScriptWindow(NamedTuple):
    script: ScriptAlignment
    window: AlignmentWindow

    @property
    def clip(self) -> Array:
        return self.script.get_audio_samples_in_interval(self.window.start_s, self.window.end_s)

    @property
    def texts(self) -> list[str]:
        return self.script.texts[self.window.first : self.window.stop]


def align_transcript_to_audio(
    samples: Array,
    cues: Sequence[Cue] = (),
    *,
    transcribe: bool = True,
    language: str | None = None,
    device: str = "cpu",
    speaker: str = "",
    progress: Progress = ignore_progress,
) -> Speech:
    """Time the words of `cues`. Word times that the cues already have are used unchanged.

    If the cues have no words and `transcribe` is true, the audio is transcribed. With `speaker`, all words are aligned
    and only that speaker's are returned. Without Whisper, only clear English is aligned, and a note says so.
    """
    return _build_word_alignments([(samples, cues)], transcribe, language, device, progress)[
        0
    ].build_speech_for_speaker(speaker)


def align_transcripts_to_audio_batch(
    recordings: Sequence[AudioWithCues],
    *,
    transcribe: bool = True,
    language: str | None = None,
    device: str = "cpu",
    progress: Progress = ignore_progress,
) -> list[Speech]:
    """Apply `align_transcript_to_audio` to each of `recordings`. On a GPU their clips are aligned in shared batches."""
    return [
        script.build_speech_for_speaker()
        for script in _build_word_alignments(recordings, transcribe, language, device, progress)
    ]


def align_subtitle_cues_to_audio(
    samples: Array,
    cues: Sequence[Cue] = (),
    *,
    language: str | None = None,
    device: str = "cpu",
    progress: Progress = ignore_progress,
) -> tuple[Cue, ...]:
    """Return subtitle cues with word times. If `cues` is empty, transcribe, which requires the aligner model."""
    if not cues:
        ALIGNER_MODEL.require_downloaded_model_directory()
    return _build_word_alignments([(samples, cues)], True, language, device, progress)[0].build_timed_subtitle_cues()


def warm_up_aligner(device: str = "cpu") -> None:
    """Load the dictionary and, if it is downloaded, Whisper, and run that once to initialize its kernels."""
    look_up_pronunciation("a")
    if model_directory := ALIGNER_MODEL.find_local_directory():
        model = WordAligner(model_directory, device, None, ignore_progress).load_model()
        model.compute_cross_attention([np.zeros(SAMPLE_RATE, np.float32)], [["a"]], 100, None)


def _build_word_alignments(
    recordings: Sequence[AudioWithCues], transcribe: bool, language: str | None, device: str, progress: Progress
) -> list[ScriptAlignment]:
    scripts = [ScriptAlignment(samples, split_cues_by_speaker(cues), language) for samples, cues in recordings]
    for script, (_, cues) in zip(scripts, recordings, strict=True):
        if cues and transcribe and not script.texts and (script.notes or not script.has_tags):
            script.notes.append("The text has no spoken words for this recording, so it was not used.")
    scripts_without_text = [script for script in scripts if transcribe and not script.texts]
    if not scripts_without_text and not any(script.segments for script in scripts):
        return scripts
    for script in scripts:
        script.locate_script_passages_with_visemes(progress)
    if model_directory := ALIGNER_MODEL.find_local_directory():
        aligner = WordAligner(model_directory, device, language, progress)
        transcripts = transcribe_recordings([script.samples for script in scripts_without_text], aligner)
        for script, words in zip(scripts_without_text, transcripts, strict=True):
            script.append_words_of_subtitle_cues(group_words_into_cues(words))
            if not words:
                script.notes.append("No words were detected, so the gestures follow only the audio's rhythm.")
        _omit_unspoken_words(scripts, aligner)
        _align_and_verify_windows_with_whisper(_align_windows_with_visemes(scripts, language, progress), aligner)
        return scripts
    _align_windows_with_visemes(scripts, language, progress)
    for script in scripts:
        if script.segments or script in scripts_without_text:
            outcome = "the words' times are estimates" if script.texts else "the gestures follow only the rhythm"
            if script.segments and not script.pending_segments:
                outcome = "only clear English text, such as this one, is aligned"
            script.notes.append(
                f"{ALIGNER_MODEL.title} is not downloaded, so {outcome}. {ALIGNER_MODEL.download_instructions}"
            )
    return scripts


def _omit_unspoken_words(scripts: list[ScriptAlignment], aligner: WordAligner) -> None:
    """Apply Whisper to the parts of scripts that the viseme aligner could not follow."""
    for script in scripts:
        script.split_long_transcript_segments(aligner)
    windows = [_ScriptWindow(script, each) for script in scripts for each in script.list_unchecked_alignment_windows()]
    for (script, window), rows in zip(windows, _force_align_windows(windows, aligner), strict=True):
        script.omit_unspoken_script_passages(window, rows, aligner)


def _align_windows_with_visemes(
    scripts: list[ScriptAlignment], language: str | None, progress: Progress
) -> list[tuple[_ScriptWindow, bool]]:
    """Apply the confirmed word times. Return each other window, and whether its text is known to be spoken."""
    windows = [_ScriptWindow(script, each) for script in scripts for each in script.iter_forced_alignment_windows()]
    unconfirmed: list[tuple[_ScriptWindow, bool]] = []
    for index, item in enumerate(windows):
        progress("Timing the words", index / len(windows))
        passage = align_clip_to_visemes(item.clip, item.texts, language)
        if passage.confidence == Confidence.CONFIRMED:
            item.script.apply_aligned_word_times(item.window, np.array(passage.word_times), True)
        else:
            unconfirmed.append((item, passage.confidence == Confidence.PLAUSIBLE))
    return unconfirmed


def _align_and_verify_windows_with_whisper(windows: list[tuple[_ScriptWindow, bool]], aligner: WordAligner) -> None:
    """A window whose text is not known to be spoken, and which aligns poorly, is transcribed and compared."""
    uncertain: list[tuple[_ScriptWindow, Array]] = []
    alignments = _force_align_windows([item for item, _ in windows], aligner)
    for (item, is_spoken), rows in zip(windows, alignments, strict=True):
        if is_spoken or does_alignment_prove_text_is_spoken(rows):
            item.script.apply_aligned_word_times(item.window, rows, True)
        else:
            uncertain.append((item, rows))
    transcripts = transcribe_recordings_without_times([item.clip for item, _ in uncertain], aligner)
    for (item, rows), transcript in zip(uncertain, transcripts, strict=True):
        is_spoken = does_transcript_confirm_script(item.texts, rows, transcript)
        is_spoken = is_spoken or _is_english_text_audible(item, transcript, aligner)
        item.script.apply_aligned_word_times(item.window, rows, is_spoken)


def _is_english_text_audible(item: _ScriptWindow, transcript: Sequence[str], aligner: WordAligner) -> bool:
    """Compare the clip with silence, with the language set to English, because an accent misleads its detection.

    Whisper then also finds an English translation probable, so a long `transcript` in another language returns False.
    """
    is_foreign_speech = len(transcript) >= _MIN_FOREIGN_TRANSCRIPT_WORDS and detect_language(transcript) != ENGLISH
    if is_foreign_speech or (aligner.language or detect_language(item.texts)) != ENGLISH:
        return False
    english_aligner, clips = replace(aligner, language=ENGLISH), [item.clip, np.zeros_like(item.clip)]
    return does_audio_raise_text_probability(*english_aligner.align_words_to_audio_clips(clips, [item.texts] * 2))


def _force_align_windows(windows: list[_ScriptWindow], aligner: WordAligner) -> list[Array]:
    return aligner.align_words_to_audio_clips([item.clip for item in windows], [item.texts for item in windows])
