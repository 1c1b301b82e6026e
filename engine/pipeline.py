"""The pipeline from a voice to motion and curves, used by the panel, the commands and the Python API."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from ..core.aiming.performance import perform_aiming_tags
from ..core.aiming.planning import KeyedParts
from ..core.alignment import word_timing
from ..core.conditioning.conditions import convert_time_to_frame, expand_track_to_frames
from ..core.direction import Direction
from ..core.errors import CospeechError
from ..core.face import GAZE_CHANNELS
from ..core.models.face.generation import generate_facial_animation
from ..core.models.generation import generate_motions
from ..core.models.loading import load_model, select_torch_device
from ..core.models.pack import Pack
from ..core.speech import SAMPLE_RATE, Cue, Speech, Tag, Word
from ..core.types import Progress, ignore_progress
from . import speech_preparation
from .bisection import run_jobs_isolating_failures
from .gpu_check import verify_gpu_output_matches_cpu
from .ipc import AVOID_GPU_VARIABLE
from .jobs import Job, JobResult, RigTarget, Voice

_MAX_GROUP_DURATION_S = 15 * 60
"""A group of jobs is closed once its audio reaches this duration, which bounds the memory of a model call."""

ResultT = TypeVar("ResultT")


def run(jobs: Sequence[Job], device: str = "auto", progress: Progress = ignore_progress) -> list[JobResult]:
    """Return one result per job, in order. A failed job has its message in `error` and does not stop the others."""
    results: dict[Job, JobResult] = {}

    def report_overall_progress(group_size: int, stage: str, progress_fraction: float) -> None:
        progress(stage, min((len(results) + progress_fraction * group_size) / len(jobs), 1))

    for group in _group_jobs_by_model(jobs, partial(report_overall_progress, 0)):
        run_group = partial(_run_jobs_sharing_model, group, partial(report_overall_progress, len(group)))
        group_results, notes = _run_with_cpu_fallback(run_group, device)
        for job, result in zip(group, group_results, strict=True):
            results[job] = replace(result, notes=(*notes, *result.notes))
    return [results[job] for job in jobs]


def _group_jobs_by_model(jobs: Sequence[Job], progress: Progress) -> Iterator[list[Job]]:
    """Yield groups of jobs that use the same model. A job that fails validation forms its own group."""
    for model in dict.fromkeys(job.model for job in jobs):
        group: list[Job] = []
        duration_s = 0.0
        for job in (job for job in jobs if job.model == model):
            progress("Reading the sound", 0)
            try:
                duration_s += _validate_job_and_get_duration_s(job)
            except CospeechError:
                yield [job]
                continue
            group.append(job)
            if duration_s >= _MAX_GROUP_DURATION_S:
                yield group
                group, duration_s = [], 0.0
        if group:
            yield group


def _validate_job_and_get_duration_s(job: Job) -> float:
    """Check the model, styles and audio, and return the audio duration in seconds."""
    pack = Pack.load_model_pack_manifest(job.model)
    pack.get_style_index(job.direction.style)
    pack.get_style_index(job.direction.blend_style)
    return len(speech_preparation.load_non_silent_audio_samples(job.voice.audio)) / SAMPLE_RATE


def _run_jobs_sharing_model(jobs: Sequence[Job], progress: Progress, device: str) -> list[JobResult]:
    """Retries after a failure are cheap, because decoded audio and word times are cached."""
    return run_jobs_isolating_failures(
        jobs, lambda subset: _generate_motion_for_jobs(subset, progress, device), (CospeechError,)
    )


def _generate_motion_for_jobs(jobs: Sequence[Job], progress: Progress, device: str) -> list[JobResult]:
    _validate_job_and_get_duration_s(jobs[0])
    progress("Loading the model", 0)
    model = load_model(jobs[0].model, device)
    if device == "cuda":
        verify_gpu_output_matches_cpu(jobs[0].model)
    unpadded_voices = speech_preparation.prepare_speech([job.voice for job in jobs], device, progress)
    voices = [
        speech_preparation.pad_speech_with_silence(voice, job.lead_in_s, job.tail_s)
        for voice, job in zip(unpadded_voices, jobs, strict=True)
    ]
    directions = [
        _apply_speaking_mask_to_controls(job.direction, voice) for voice, job in zip(voices, jobs, strict=True)
    ]
    progress("Listening", 0)
    motions = generate_motions(model, [voice.speech for voice in voices], directions, progress)
    results: list[JobResult] = []

    def report_keyframing_progress(stage: str, progress_fraction: float) -> None:
        progress(stage, (len(results) + progress_fraction) / len(jobs))

    for job, voice, direction, motion in zip(jobs, voices, directions, motions, strict=True):
        aimed = perform_aiming_tags(motion, voice.speech.tags, direction, _list_keyed_body_parts(job.target))
        motion = aimed.motion
        if not job.target or "face" in job.target.keying.parts:
            face = generate_facial_animation(voice.speech, motion, direction, aimed.gaze_directions, aimed.fixation)
            motion = replace(motion, face=face)
        curves = job.target and job.target.retarget_motion_to_keyframe_curves(
            motion, report_keyframing_progress, aimed.plan
        )
        results.append(JobResult(motion, curves, (*voice.speech.notes, *aimed.notes)))
    return results


def _list_keyed_body_parts(target: RigTarget | None) -> KeyedParts:
    if not target:
        return KeyedParts()
    parts, controls = target.keying.parts, target.face.controls if target.face else ()
    has_eyes = "face" in parts and any(name in GAZE_CHANNELS for control in controls for name in control.weights)
    return KeyedParts(("left_arm" in parts, "right_arm" in parts), "torso" in parts, "head" in parts, has_eyes)


def _apply_speaking_mask_to_controls(direction: Direction, prepared: speech_preparation.PreparedSpeech) -> Direction:
    if prepared.speaking is None:
        return direction
    return replace(
        direction, speaking=prepared.speaking * expand_track_to_frames(direction.speaking, len(prepared.speaking))
    )


def _run_with_cpu_fallback(compute: Callable[[str], ResultT], device: str) -> tuple[ResultT, tuple[str, ...]]:
    """Return `compute(device)` and notes for the user. If the GPU fails, retry on the CPU and add a note."""
    if device != "cpu" and os.environ.get(AVOID_GPU_VARIABLE):
        return compute("cpu"), (
            "Used the CPU, since the engine failed on the GPU. Restart Blender to try the GPU again.",
        )
    device = select_torch_device(device).type
    try:
        return compute(device), ()
    except RuntimeError as error:
        if device == "cpu":
            raise
        cause = "ran out of memory" if "out of memory" in str(error) else f"failed ({str(error).splitlines()[0]})"
    gc.collect()  # Frees the tensors that the traceback referenced.
    with suppress(RuntimeError):
        torch.cuda.empty_cache()
    return compute("cpu"), (f"Used the CPU, since the GPU {cause}.",)


def download_speech_models(model: str, progress: Progress = ignore_progress) -> None:
    """Download the published models that `model` depends on. Call this only with the user's consent."""
    for download in Pack.load_model_pack_manifest(model).downloads:
        download.download_missing_model_files(progress)


def warm_up_models(
    model: str, device: str = "auto", voice: Voice | None = None, progress: Progress = ignore_progress
) -> None:
    """Load and run the model and the aligner once, and prepare `voice`, to shorten the first generation."""

    def preload_model_and_align_speech(device: str) -> None:
        silence = Speech(np.zeros(SAMPLE_RATE, np.float32))
        [motion] = generate_motions(load_model(model, device), [silence], [Direction()], progress)
        generate_facial_animation(silence, motion, Direction())
        progress("Loading the word aligner", 0)
        word_timing.warm_up_aligner(device)
        if voice:
            speech_preparation.prepare_speech([voice], device, progress)

    _run_with_cpu_fallback(preload_model_and_align_speech, device)


def align_or_transcribe_voice(
    voice: Voice, device: str = "auto", progress: Progress = ignore_progress
) -> tuple[Cue, ...]:
    """Return the voice's text as timed cues, or a transcription if it has no text."""
    samples, cues = (
        speech_preparation.load_non_silent_audio_samples(voice.audio),
        speech_preparation.load_subtitle_cues_for_voice(voice),
    )

    def align_subtitle_cues_to_audio(device: str) -> tuple[Cue, ...]:
        return word_timing.align_subtitle_cues_to_audio(
            samples, cues, language=voice.language, device=device, progress=progress
        )

    return _run_with_cpu_fallback(align_subtitle_cues_to_audio, device)[0]


def find_spoken_words_and_tags(
    voice: Voice, device: str = "auto", progress: Progress = ignore_progress
) -> tuple[tuple[Word, ...], tuple[Tag, ...]]:
    """Return the timed words that a take of `voice` would perform, and the tags of its text."""
    [prepared], _ = _run_with_cpu_fallback(
        lambda device: speech_preparation.prepare_speech([voice], device, progress), device
    )
    speech, speaking = prepared.speech, prepared.speaking
    words = tuple(
        word
        for word in speech.words
        if speaking is None or speaking[convert_time_to_frame(word.start_s, len(speaking))] > 0.5
    )
    return words, speech.tags
