"""Measure the face on speakers that training never heard.

python benchmarks/lip_sync.py SPEECH_DIRECTORY [--tables accuracy blinks speed] [--rhubarb EXECUTABLE]

SPEECH_DIRECTORY is a library in the layout of docs/composer.md. docs/face-model.md defines the figures.
"""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from cospeech.benchmarks import lip_sync_rhubarb as rhubarb
from cospeech.benchmarks.face_sheet import SCENE_FPS
from cospeech.benchmarks.lip_sync_character import (
    concatenate_face_motions,
    count_scene_frames,
    evaluate_face_on_mannequin,
)
from cospeech.benchmarks.timings.trimodal import TrimodalGenerator
from cospeech.core.direction import Direction
from cospeech.core.face import VISEME_CHANNELS, FaceMotion
from cospeech.core.models.face.generation import generate_facial_animation
from cospeech.core.models.face.mouth import MOUTH_LEAD_S
from cospeech.core.models.face.network import MEL_RATE_HZ, compute_mel_power, normalize_mel_power
from cospeech.core.models.face.sounds import SOUND_INDEX
from cospeech.core.models.face.tracks import FACE_FPS, find_true_run_ranges
from cospeech.core.models.generation import generate_motions
from cospeech.core.models.loading import load_model
from cospeech.core.motion import Motion
from cospeech.core.skeleton import NEUTRAL_POSE
from cospeech.core.speech import SAMPLE_RATE, Speech, Word
from cospeech.core.types import Array
from cospeech.training.composer.passages import read_speech_library, synthesize_music
from cospeech.training.face.augmentation import add_reverberation
from cospeech.training.face.teacher import PhoneAligner
from scipy.signal import butter, lfilter, sosfilt

_TOLERANCE_S, _MIN_PAUSE_S = 0.05, 0.5
_MAX_RECORDING_S, _RHUBARB_EXCERPT_S = 120, 4
_WORD_TIME_ERROR_S = 0.05
_LOUDNESS_LEVEL_COUNT = 20
_UNLABELLED = -1
_VISEME_BY_SOUND = np.array([*range(len(VISEME_CHANNELS)), SOUND_INDEX["aa"]])
_TELEPHONE_FILTER = butter(4, (300, 3400), "bandpass", fs=SAMPLE_RATE, output="sos")

Degradation = Callable[[Array, np.random.Generator], Array]
Outcomes = dict[str, Array]
"""Whether each trial of each figure succeeded."""


def mix_background_at_10_db_snr(samples: Array, background: Array) -> Array:
    """Add `background` with a tenth of the power of `samples`."""
    return samples + background * (samples.std() / background.std() / 10**0.5)


DEGRADATIONS: dict[str, Degradation] = {
    "Clean": lambda samples, rng: samples,
    "Noise at 10 dB": lambda samples, rng: mix_background_at_10_db_snr(
        samples, lfilter([1], [1, -0.9], rng.normal(size=len(samples)))
    ),
    "Music at 10 dB": lambda samples, rng: mix_background_at_10_db_snr(samples, synthesize_music(len(samples), rng)),
    "Reverb of 0.6 s": lambda samples, rng: add_reverberation(samples, 0.6, 0.6, rng),
    "Telephone": lambda samples, rng: sosfilt(_TELEPHONE_FILTER, samples),
}


@dataclass(frozen=True, eq=False)
class LabelledRecording:
    """A recording with the teacher's sound class at `MEL_RATE_HZ`: `_UNLABELLED` where the teacher has none."""

    speech: Speech
    sounds: Array

    def crop_to_duration(self, duration_s: float) -> "LabelledRecording":
        """Return the first `duration_s`."""
        return LabelledRecording(crop_speech(self.speech, duration_s), self.sounds[: round(duration_s * MEL_RATE_HZ)])


def crop_speech(speech: Speech, duration_s: float) -> Speech:
    """Return the first `duration_s`, with the words that end in it."""
    words = tuple(word for word in speech.words if word.end_s <= duration_s)
    return Speech(speech.samples[: round(duration_s * SAMPLE_RATE)], words)


def label_recording_with_teacher(aligner: PhoneAligner, speech: Speech) -> LabelledRecording:
    """Label step `i` with the sound at time `i / MEL_RATE_HZ`."""
    times_s = np.arange(int(speech.duration_s * MEL_RATE_HZ)) / MEL_RATE_HZ
    sounds = np.full(len(times_s), _UNLABELLED)
    for clip in aligner.split_speech_and_align_phones(speech):
        steps = slice(*np.searchsorted(times_s, (clip.offset_s, clip.offset_s + clip.duration_s)))
        sounds[steps] = clip.get_sound_classes_at_times(times_s[steps] - clip.offset_s)
    return LabelledRecording(speech, sounds)


def perturb_word_times(words: Sequence[Word], rng: np.random.Generator) -> tuple[Word, ...]:
    """Add Gaussian errors to the boundaries, as an aligner would. Adjacent words stay adjacent."""
    times_s, indices = np.unique([(word.start_s, word.end_s) for word in words], return_inverse=True)
    spans_s = np.sort(rng.normal(times_s, _WORD_TIME_ERROR_S))[indices].reshape(-1, 2).tolist()
    return tuple(Word(word.text, *span_s) for word, span_s in zip(words, spans_s, strict=True))


def degrade_recordings(recordings: Sequence[LabelledRecording], name: str, has_words: bool = False) -> list[Speech]:
    """Return the model's input under the degradation `name`."""
    audio_rng, word_rng = np.random.default_rng(0).spawn(2)
    return [
        Speech(
            DEGRADATIONS[name](recording.speech.samples, audio_rng).astype(np.float32),
            perturb_word_times(recording.speech.words, word_rng) if has_words else (),
        )
        for recording in recordings
    ]


def generate_face_on_still_body(speech: Speech) -> FaceMotion:
    """Generate with the default settings."""
    motion = Motion(np.broadcast_to(NEUTRAL_POSE, (speech.frame_count, *NEUTRAL_POSE.shape)))
    return generate_facial_animation(speech, motion, Direction())


def find_strongest_visemes(face: FaceMotion, step_count: int) -> Array:
    """Return the index of the viseme with the largest weight for each step of the sound, or 0 at rest."""
    frames = np.round((np.arange(step_count) / MEL_RATE_HZ - MOUTH_LEAD_S) * FACE_FPS).astype(int)
    weights = face.values[frames.clip(0, len(face.values) - 1), 1 : len(VISEME_CHANNELS)]
    return np.where(weights.any(1), 1 + weights.argmax(1), 0)


def score_loudness_baseline(levels: Array, is_correct: Array) -> Array:
    """Score the best mapping from loudness quantiles to classes, fitted to `is_correct`, steps x classes, itself."""
    bins = np.digitize(levels, np.quantile(levels, np.linspace(0, 1, _LOUDNESS_LEVEL_COUNT + 1)[1:-1]))
    best_classes = np.array([is_correct[bins == index].sum(0).argmax() for index in range(_LOUDNESS_LEVEL_COUNT)])
    return is_correct[np.arange(len(bins)), best_classes[bins]]


def measure_loudness_levels(speech: Speech, step_count: int) -> Array:
    """Return the power of each step, relative to the local peak."""
    return normalize_mel_power(compute_mel_power(speech.samples)).sum(1)[:step_count]


def mark_frames_near_bilabials(sounds: Array, times_s: Array) -> tuple[Array, Array]:
    """Return two masks of bilabials x `times_s`: within `_TOLERANCE_S` of the phone, and of its centre."""
    starts_s, ends_s = (find_true_run_ranges(sounds == SOUND_INDEX["PP"]).T[..., None] - 0.5) / MEL_RATE_HZ
    is_near = (times_s >= starts_s - _TOLERANCE_S) & (times_s <= ends_s + _TOLERANCE_S)
    return is_near, np.abs(times_s - (starts_s + ends_s) / 2) <= _TOLERANCE_S


def score_lip_closures(sounds: Array, is_closed: Array, rate_hz: float) -> Outcomes:
    """Compare the frames of `is_closed` with the bilabials in `sounds`. Closures on unlabelled audio are ignored."""
    times_s = np.arange(len(is_closed)) / rate_hz
    is_near, is_central = mark_frames_near_bilabials(sounds, times_s)
    is_labelled = sounds[np.minimum((times_s * MEL_RATE_HZ).astype(int), len(sounds) - 1)] != _UNLABELLED
    closures = find_true_run_ranges(is_closed & is_labelled)
    return {
        "p, b, m closed": (is_near & is_closed).any(1),
        "p, b, m closed at centre": (is_central & is_closed).any(1),
        "Closures on p, b, m": np.array([is_near[:, start:stop].any() for start, stop in closures]),
    }


def measure_lip_sync_accuracy(recordings: Sequence[LabelledRecording], speeches: Sequence[Speech]) -> Outcomes:
    """Score the faces of `speeches`, which are degraded `recordings`, played in sequence as one take."""
    face, offsets_s = concatenate_face_motions([generate_face_on_still_body(speech) for speech in speeches])
    times_s = np.arange(count_scene_frames(face)) / SCENE_FPS
    sounds = np.full(len(face.values) * MEL_RATE_HZ // FACE_FPS + MEL_RATE_HZ, _UNLABELLED)
    levels, is_pause = np.zeros(len(sounds)), np.zeros(len(times_s), bool)
    for recording, speech, offset_s in zip(recordings, speeches, offsets_s, strict=True):
        steps = round(offset_s * MEL_RATE_HZ) + np.arange(len(recording.sounds))
        sounds[steps], levels[steps] = recording.sounds, measure_loudness_levels(speech, len(steps))
        for before, after in pairwise(recording.speech.words):
            if after.start_s - before.end_s > _MIN_PAUSE_S:
                is_pause |= (times_s >= offset_s + before.end_s) & (times_s < offset_s + after.start_s)
    expected = _VISEME_BY_SOUND[sounds[sounds > 0]]
    # Only the frames that can affect a figure are evaluated.
    may_close = np.interp(times_s * FACE_FPS, np.arange(len(face.values)), face.get_face_channel_weights("viseme_PP"))
    evaluated = evaluate_face_on_mannequin(face, np.flatnonzero(is_pause | (may_close > 0)).tolist())
    return {
        **score_lip_closures(sounds, evaluated.are_lips_pressed, SCENE_FPS),
        "At rest in pauses": evaluated.is_mouth_at_rest[is_pause],
        "Visemes": find_strongest_visemes(face, len(sounds))[sounds > 0] == expected,
        "Visemes, loudness only": score_loudness_baseline(
            levels[sounds > 0], np.eye(len(VISEME_CHANNELS), dtype=bool)[expected]
        ),
    }


def compare_with_rhubarb(recordings: Sequence[LabelledRecording], executable: Path) -> dict[str, Outcomes]:
    """Return a row for each system, on the joined starts of `recordings`."""
    excerpts = [
        recording.crop_to_duration(_RHUBARB_EXCERPT_S)
        for recording in recordings
        if recording.speech.duration_s >= _RHUBARB_EXCERPT_S
    ]
    samples = [excerpt.speech.samples / np.abs(excerpt.speech.samples).max() for excerpt in excerpts]
    speech, sounds = Speech(np.concatenate(samples)), np.concatenate([excerpt.sounds for excerpt in excerpts])
    shapes_by_system = {
        "cospeech": rhubarb.SHAPE_BY_VISEME[find_strongest_visemes(generate_face_on_still_body(speech), len(sounds))],
        "Rhubarb": rhubarb.recognize_shapes_with_rhubarb(executable, speech.samples),
    }
    levels, is_speech = measure_loudness_levels(speech, len(sounds)), sounds > 0
    baseline = score_loudness_baseline(levels[is_speech], rhubarb.IS_SHAPE_ACCEPTED[sounds[is_speech]])
    rows: dict[str, Outcomes] = {}
    for system, unshifted in shapes_by_system.items():
        shapes = rhubarb.shift_shapes_to_best_agreement(unshifted, sounds.clip(0))
        rows[system] = {
            "Mouth shapes": rhubarb.IS_SHAPE_ACCEPTED[sounds, shapes][is_speech],
            "Mouth shapes, loudness only": baseline,
            **score_lip_closures(sounds, shapes == rhubarb.SHAPES.index("A"), rhubarb.SHAPE_RATE_HZ),
        }
    return rows


def print_outcome_table(outcomes_by_row: Mapping[str, Outcomes]) -> None:
    """Print the success rates in Markdown, then the first row's numbers of trials."""
    first = next(iter(outcomes_by_row.values()))
    print(f"| | {' | '.join(first)} |\n{'|---' * (len(first) + 1)}|")
    for name, outcomes in outcomes_by_row.items():
        print(f"| {name} | {' | '.join(f'{trials.mean():.1%}' for trials in outcomes.values())} |")
    print(f"| Trials of the first row | {' | '.join(str(len(trials)) for trials in first.values())} |\n", flush=True)


def print_blink_statistics(speeches: Sequence[Speech]) -> None:
    """Print the rate and the intervals of the mannequin's full blinks, for faces generated on SEEG's bodies."""
    directions = [Direction(seed=seed) for seed in range(len(speeches))]
    motions = generate_motions(load_model("seeg", "cpu"), speeches, directions)
    face, offsets_s = concatenate_face_motions(list(map(generate_facial_animation, speeches, motions, directions)))
    is_closed = evaluate_face_on_mannequin(face, range(count_scene_frames(face))).is_eye_closed
    times_s, minutes = find_true_run_ranges(is_closed)[:, 0] / SCENE_FPS, len(is_closed) / SCENE_FPS / 60
    intervals_s = np.diff(times_s)[np.diff(np.searchsorted(offsets_s, times_s)) == 0]
    print(f"Blinks per minute: {len(times_s) / minutes:.1f} in {minutes:.1f} minutes")
    print(f"Blink intervals: mean {intervals_s.mean():.1f} s, standard deviation {intervals_s.std():.1f} s", flush=True)


def print_relative_cpu_time(speech: Speech) -> None:
    """Print the median CPU time that the face adds to a body, relative to the baseline of benchmarks/speed.py."""
    model, baseline = load_model("seeg", "cpu"), TrimodalGenerator().eval()
    durations_s: list[Array] = []
    for gain in (0.99, 0.98, 0.97, 0.96):  # other samples in each run, so that no earlier analysis is reused
        scaled = Speech(gain * speech.samples, speech.words)
        [motion] = generate_motions(model, [scaled], [Direction()])
        start_s = time.process_time()
        generate_facial_animation(scaled, motion, Direction())
        face_end_s = time.process_time()
        baseline.generate_poses_window_by_window(torch.from_numpy(scaled.samples))
        durations_s.append(np.diff([start_s, face_end_s, time.process_time()]))
    face_s, baseline_s = np.median(durations_s[1:], 0)
    print(f"CPU time for {speech.duration_s:.0f} s: face {face_s:.3f} s, {face_s / baseline_s:.1%} of the baseline")


def main() -> None:
    """Print the chosen figures for one split."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--split", choices=("test", "validation"), default="test", help="tune only on validation")
    tables = ("accuracy", "blinks", "speed")
    parser.add_argument("--tables", nargs="*", choices=tables, default=tables)
    parser.add_argument("--rhubarb", type=Path, metavar="EXECUTABLE", help="also compare with Rhubarb Lip Sync")
    arguments = parser.parse_args()
    utterances = (row for row in read_speech_library(arguments.speech) if row.split == arguments.split)
    speeches, aligner = [crop_speech(row.speech, _MAX_RECORDING_S) for row in utterances], PhoneAligner({})
    recordings = [label_recording_with_teacher(aligner, speech) for speech in speeches]
    if "accuracy" in arguments.tables:
        conditions = [(name, True) for name in list(DEGRADATIONS)[:2]] + [(name, False) for name in DEGRADATIONS]
        print_outcome_table({
            f"{name}, {'with words' if has_words else 'audio only'}": measure_lip_sync_accuracy(
                recordings, degrade_recordings(recordings, name, has_words)
            )
            for name, has_words in conditions
        })  # fmt: skip
    if "blinks" in arguments.tables:
        print_blink_statistics(speeches)
    if "speed" in arguments.tables:
        print_relative_cpu_time(crop_speech(max(speeches, key=lambda speech: speech.duration_s), 60))
    if arguments.rhubarb:
        print_outcome_table(compare_with_rhubarb(recordings, arguments.rhubarb))


if __name__ == "__main__":
    main()
