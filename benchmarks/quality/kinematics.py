"""Checks of wrist kinematics and of synchrony with the voice, on speech from half a second to ten minutes long.

Distances are in arm lengths, and speeds in arm lengths per second.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from cospeech.core.direction import Direction
from cospeech.core.models.generation import generate_motions
from cospeech.core.skeleton import FPS, JOINT_INDEX
from cospeech.core.types import Array
from cospeech.training.metrics.body_range import UPPER_BODY_RANGES, compute_upper_body_statistics
from cospeech.training.metrics.human_range import (
    HUMAN_RANGE,
    compute_derivative_norms,
    compute_excess_over_human_range,
    compute_wrist_statistics,
    compute_wrist_trajectories,
    correlate_hand_speed_with_loudness,
)
from cospeech.training.posture.statistics import LOWER_BODY_RANGES, compute_lower_body_statistics
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

from .harness import (
    CheckResult,
    QualityBenchmark,
    compute_nod_range_deg,
    compute_wrist_speeds,
    convert_time_range_to_frame_slice,
    summarize_pass_rate,
)
from .inputs import (
    LONG_RECORDINGS,
    concatenate_speech,
    insert_pause_into_speech,
    mix_synthetic_music_into_speech,
    normalize_loudness,
    slice_speech_to_time_range,
)

_MAX_SPEED = HUMAN_RANGE["top"][1]
_MAX_MEAN_JERK = HUMAN_RANGE["speed"][1] * HUMAN_RANGE["roughness"][1]
_MINUTE_FRAMES = 60 * FPS


def _compute_max_human_range_excess(statistics: dict[str, float]) -> float:
    return max(compute_excess_over_human_range(name, value) for name, value in statistics.items())


def check_wrist_motion_in_human_range(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """The default style must be inside the human range, and each other style within 40% of it."""
    speeches = [slice_speech_to_time_range(benchmark.inputs.recordings[name], 0, 90) for name in LONG_RECORDINGS]
    for style_index, style in enumerate(benchmark.model.pack.styles):
        takes = [
            compute_wrist_statistics(motion)
            for motion in benchmark.generate_motions_for_all_seeds(speeches, Direction(style))
        ]
        medians = {name: float(np.median([take[name] for take in takes])) for name in HUMAN_RANGE}
        allowed_excess, target = (0.4, "at most 40% outside") if style_index else (0, "in the human range")
        measured = ", ".join(f"{name} {value:.3g}" for name, value in medians.items())
        yield CheckResult(
            f"{style}, median take", measured, target, _compute_max_human_range_excess(medians) <= allowed_excess
        )

        pass_count = sum(_compute_max_human_range_excess(take) <= allowed_excess for take in takes)
        measured = f"{pass_count} of {len(takes)}"
        max_excess, name, take_index = max(
            (compute_excess_over_human_range(name, take[name]), name, index)
            for index, take in enumerate(takes)
            for name in take
        )
        if max_excess > 0:
            recording_name = LONG_RECORDINGS[take_index % len(LONG_RECORDINGS)]
            measured += f"; furthest outside: {name} {takes[take_index][name]:.3g} ({recording_name})"
        yield CheckResult(f"{style}, each take", measured, target, pass_count == len(takes))


def check_body_motion_in_human_range(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """In the default style, chest, head, shoulders, hands and legs must move as much as recorded speakers'."""
    speeches = [slice_speech_to_time_range(benchmark.inputs.recordings[name], 0, 90) for name in LONG_RECORDINGS]
    takes = [
        compute_upper_body_statistics(motion.vectors) | compute_lower_body_statistics(motion.lower_body)
        for motion in benchmark.generate_motions_for_all_seeds(speeches)
        if motion.lower_body is not None
    ]
    for name, (low, high) in (UPPER_BODY_RANGES | LOWER_BODY_RANGES).items():
        lowest, highest = min(take[name] for take in takes), max(take[name] for take in takes)
        yield CheckResult(name, f"{lowest:.3g} to {highest:.3g}", f"{low} to {high}", low <= lowest <= highest <= high)


def check_wrist_speed_follows_loudness(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """Wrist speed must correlate with loudness, and more than under 95% of time shifts of the audio."""
    names = (*LONG_RECORDINGS, "radio")
    originals = [slice_speech_to_time_range(benchmark.inputs.recordings[name], 0, 90) for name in names]
    variants = {
        "with text": originals,
        "without text": [replace(speech, words=()) for speech in originals],
        "with music 15 dB below the voice": [mix_synthetic_music_into_speech(speech, 15) for speech in originals],
    }
    for variant_name, speeches in variants.items():
        takes = zip(benchmark.generate_motions_for_all_seeds(speeches), speeches * len(benchmark.seeds), strict=True)
        scores, percentiles = np.array(
            [correlate_hand_speed_with_loudness(take, speech.samples) for take, speech in takes]
        ).T
        passes = (scores >= 0.25) & (scores <= 0.6) & (percentiles >= 0.95)
        means = zip(names, scores.reshape(-1, len(names)).mean(0), strict=True)
        measured = f"{', '.join(f'{name} {mean:.2f}' for name, mean in means)}; {passes.sum()} of {len(passes)} takes"
        yield CheckResult(f"Synchrony {variant_name}", measured, "0.25 to 0.6, above 95% of shifts", passes.all())


def check_short_speech_gets_gesture(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """A line of 0.5 to 3 s must get a visible, smooth movement that returns to its starting pose."""
    lines = [speech for _, speech in benchmark.inputs.scripts["test"][::5]]
    for name in ("address", "chat"):
        speech = benchmark.inputs.recordings[name]
        for line_index, word_index in enumerate(range(0, 150, 10)):
            first_word, last_word = speech.words[word_index], speech.words[word_index + 1 + line_index % 5]
            lines.append(slice_speech_to_time_range(speech, first_word.start_s, last_word.end_s))
    is_visible, is_smooth, is_complete = [], [], []
    for motion in benchmark.generate_motions_for_all_seeds([line for line in lines if 0.5 <= line.duration_s <= 3]):
        wrists, speeds = compute_wrist_trajectories(motion), compute_wrist_speeds(motion)
        extent = np.linalg.norm(np.ptp(wrists, axis=0), axis=-1).max()
        is_visible.append(extent > 0.15 or compute_nod_range_deg(motion) > 3)
        is_smooth.append(speeds.max() <= _MAX_SPEED and compute_derivative_norms(wrists, 3).mean() <= _MAX_MEAN_JERK)
        is_complete.append(speeds[[0, -1]].max() < 1 and np.linalg.norm(wrists[-1] - wrists[0], axis=-1).max() < 0.15)
    yield summarize_pass_rate("Lines of 0.5 to 3 s: a wrist travels 0.15, or the head nods 3°", is_visible, 0.95)
    yield summarize_pass_rate("Lines of 0.5 to 3 s: peak speed and jerk are in the human range", is_smooth, 0.98)
    yield summarize_pass_rate("Lines of 0.5 to 3 s: the hands start and end still, in one pose", is_complete, 0.95)


def check_hands_settle_during_pauses(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """In 3 s of room tone the hands must settle within a second, and the shoulders must keep moving."""
    paused = [insert_pause_into_speech(benchmark.inputs.recordings[name], 3) for name in LONG_RECORDINGS]
    takes = benchmark.generate_motions_for_all_seeds([speech for speech, _ in paused])
    settled_ratios, overall_ratios, shoulder_travels_mm = [], [], []
    for motion, (_, start_s) in zip(takes, paused * len(benchmark.seeds), strict=True):
        speeds = compute_wrist_speeds(motion).mean(1)
        pause, settled = (
            convert_time_range_to_frame_slice(start_s, start_s + 3),
            convert_time_range_to_frame_slice(start_s + 1, start_s + 2.9),
        )
        speaking_speed = np.delete(speeds, pause).mean()
        settled_ratios.append(speeds[settled].mean() / speaking_speed)
        overall_ratios.append(speeds[pause].mean() / speaking_speed)
        shoulder_positions = motion.positions[settled, JOINT_INDEX["shoulder.L"]]
        shoulder_travels_mm.append(1000 * np.linalg.norm(np.ptp(shoulder_positions, axis=0)))
    yield CheckResult(
        "Wrist speed from 1 s into a 3 s pause, relative to speaking",
        f"median {np.median(settled_ratios):.2f}, maximum {max(settled_ratios):.2f}; "
        f"over the whole pause {np.median(overall_ratios):.2f}",
        "under 0.25",
        max(settled_ratios) < 0.25,
    )
    measured = f"{min(shoulder_travels_mm):.1f} to {max(shoulder_travels_mm):.1f} mm"
    yield CheckResult("Shoulder travel in that interval", measured, "over 1 mm", min(shoulder_travels_mm) > 1)


def check_long_motion_for_artifacts(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """Check ten minutes for discontinuities, seams, drift and loops. The first and last minute have the same audio."""
    recordings, scripts = benchmark.inputs.recordings, benchmark.inputs.scripts
    segments = [speech for name, speech in recordings.items() if name not in ("chat", "radio")]
    segments += [speech for _, speech in scripts["test"]]
    outer = normalize_loudness(slice_speech_to_time_range(recordings["chat"], 0, 60))
    inner = slice_speech_to_time_range(concatenate_speech(*map(normalize_loudness, segments)), 0, 480)
    [motion] = generate_motions(benchmark.model, [concatenate_speech(outer, inner, outer)], [Direction()])
    wrists, peak_speed = compute_wrist_trajectories(motion), compute_wrist_speeds(motion).max()
    peak_rotation_deg = np.degrees(2 * np.arcsin(compute_derivative_norms(motion.vectors).max() / FPS / 2))
    yield CheckResult(
        f"{motion.duration_s / 60:.0f} minutes: peak wrist speed; largest bone rotation in one frame",
        f"{peak_speed:.1f}; {peak_rotation_deg:.0f}°",
        "up to 9; up to 90°",
        peak_speed <= _MAX_SPEED and peak_rotation_deg <= 90,
    )
    yield _measure_window_boundary_jerk(wrists)
    yield _measure_wrist_drift_over_take(wrists)
    yield _measure_motion_repetition(wrists[:-_MINUTE_FRAMES])


def _measure_window_boundary_jerk(wrists: Array) -> CheckResult:
    """Fold the jerk by every period of 2 to 64 frames. Window boundaries show as a peak at one phase."""
    jerk = compute_derivative_norms(wrists, 3).mean(1)
    folds = {period: jerk[: len(jerk) // period * period].reshape(-1, period).mean(0) for period in range(2, 65)}
    peaks = {period: fold.max() / fold.mean() for period, fold in folds.items()}
    # The shortest period near the maximum is the fundamental; the others are its multiples.
    period = next(period for period, peak in peaks.items() if peak > 0.9 * max(peaks.values()))
    measured = f"{peaks[period]:.2f} x the mean ({period} frames)"
    return CheckResult("Seams: jerk at the worst phase of any period", measured, "under 1.5", peaks[period] < 1.5)


def _measure_wrist_drift_over_take(wrists: Array) -> CheckResult:
    first, last = wrists[:_MINUTE_FRAMES], wrists[-_MINUTE_FRAMES:]
    offset = np.linalg.norm(first.mean(0) - last.mean(0), axis=-1).max()
    speed_ratio = compute_derivative_norms(last).mean() / compute_derivative_norms(first).mean()
    return CheckResult(
        "Drift from the first minute to the last: mean wrist position; speed",
        f"{offset:.2f}; x {speed_ratio:.2f}",
        "under 0.15; within 25%",
        offset < 0.15 and 0.75 < speed_ratio < 1.25,
    )


def _measure_motion_repetition(wrists: Array) -> CheckResult:
    """Find the nearest non-overlapping neighbor of 4 s windows with more than the median movement."""
    windows = sliding_window_view(wrists.reshape(-1, 6), 4 * FPS, axis=0)[::2]
    windows = (windows - windows.mean(-1, keepdims=True)).reshape(len(windows), -1)
    queries = np.flatnonzero(windows.std(1) > np.median(windows.std(1)))[::10]
    distances = cdist(windows[queries], windows) / np.linalg.norm(windows[queries], axis=1, keepdims=True)
    nearest_distances = np.where(abs(queries[:, None] - np.arange(len(windows))) < 2 * FPS, np.inf, distances).min(1)
    loop_rate = np.mean(nearest_distances < 0.2)
    measured = f"{loop_rate:.0%}; the closest pair differs by {nearest_distances.min():.0%}"
    return CheckResult("Loops: active 4 s windows that recur within 20%", measured, "under 2%", loop_rate < 0.02)


def check_seeds_give_distinct_motion(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """Any two of four seeds must give clearly different wrist tracks."""
    speech = benchmark.inputs.recordings["chat"]
    for name, performer_seed in (("new performer", None), ("same performer", 0)):
        directions = [Direction(seed=seed, performer_seed=performer_seed) for seed in range(4)]
        motions = generate_motions(benchmark.model, [speech] * 4, directions)
        wrists = np.array([compute_wrist_trajectories(motion) for motion in motions])
        min_distance = np.linalg.norm(wrists[:, None] - wrists, axis=-1).mean((2, 3))[np.triu_indices(4, 1)].min()
        label = f"Wrist distance between the closest two of 4 seeds, {name}"
        yield CheckResult(label, f"{min_distance:.2f}", "at least 0.15", min_distance >= 0.15)
