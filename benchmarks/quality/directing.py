"""Checks that each field of a Direction has its intended effect on the motion."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from cospeech.core.direction import Direction, Pin
from cospeech.core.motion import Motion
from cospeech.core.skeleton import ARM_VECTORS, FPS, MIRROR_SCALE, NEUTRAL_POSE, normalize_vectors
from cospeech.core.speech import Tag
from cospeech.core.types import Array
from cospeech.training.losses import compute_bone_angle_errors_deg
from cospeech.training.metrics.human_range import HUMAN_RANGE, compute_wrist_trajectories

from .harness import (
    CheckResult,
    QualityBenchmark,
    compute_nod_range_deg,
    compute_wrist_speeds,
    convert_time_range_to_frame_slice,
    generate_uncorrected_vectors,
)
from .inputs import insert_pause_into_speech, slice_speech_to_time_range

_RECORDING_NAMES = ("chat", "French")
_DURATION_S = 30


def _average_metric_over_takes(
    benchmark: QualityBenchmark, direction: Direction, metric: Callable[[Motion], float]
) -> float:
    speeches = [
        slice_speech_to_time_range(benchmark.inputs.recordings[name], 0, _DURATION_S) for name in _RECORDING_NAMES
    ]
    return float(np.mean([metric(motion) for motion in benchmark.generate_motions_for_all_seeds(speeches, direction)]))


def _compute_mean_wrist_speed(motion: Motion) -> float:
    return compute_wrist_speeds(motion).mean()


def _compute_wrist_midline_distance(motion: Motion) -> float:
    """In arm lengths. A shoulder is a third of an arm length from the midline."""
    return (compute_wrist_trajectories(motion)[..., 0] * [1, -1] + 1 / 3).mean()


def _compute_right_hand_speed_fraction(motion: Motion) -> float:
    speeds = compute_wrist_speeds(motion)
    return speeds[:, 1].sum() / speeds.sum()


def check_sliders_change_motion_metrics(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """Each slider, a keyed slider and a style blend must change their metric monotonically."""
    for name, description, metric in (
        ("energy", "wrist speed", _compute_mean_wrist_speed),
        ("width", "wrist distance from the midline", _compute_wrist_midline_distance),
        ("handedness", "right hand's fraction of the movement", _compute_right_hand_speed_fraction),
    ):
        directions = (replace(Direction(), **{name: value}) for value in (-1, 0, 1))
        low, middle, high = (_average_metric_over_takes(benchmark, direction, metric) for direction in directions)
        label, measured = f"{name.title()} -1, 0, 1: {description}", f"{low:.2f}, {middle:.2f}, {high:.2f}"
        yield CheckResult(label, measured, "increasing, x 1.25", low < middle < high > 1.25 * low)

    energy_track = np.repeat([-1.0, 1.0], _DURATION_S * FPS // 2)

    def compute_second_half_wrist_speed(motion: Motion) -> float:
        return compute_wrist_speeds(motion)[len(energy_track) // 2 :].mean()

    directions = (Direction(energy=sign * energy_track) for sign in (-1, 1))
    low, high = (
        _average_metric_over_takes(benchmark, direction, compute_second_half_wrist_speed) for direction in directions
    )
    label = "Energy keyed down or up halfway: wrist speed afterwards"
    yield CheckResult(label, f"{low:.2f}, {high:.2f}", "x 1.25", high > 1.25 * low)

    styles = benchmark.model.pack.styles
    speeds = {
        style: _average_metric_over_takes(benchmark, Direction(style), _compute_mean_wrist_speed) for style in styles
    }
    slowest, fastest = min(speeds, key=speeds.__getitem__), max(speeds, key=speeds.__getitem__)
    blend_speed = _average_metric_over_takes(benchmark, Direction(slowest, fastest, 0.5), _compute_mean_wrist_speed)
    yield CheckResult(
        f"{slowest}, equal blend, {fastest}: wrist speed",
        f"{speeds[slowest]:.2f}, {blend_speed:.2f}, {speeds[fastest]:.2f}",
        "increasing",
        speeds[slowest] < blend_speed < speeds[fastest],
    )


def check_hands_stop_at_rest_or_listening(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """The hands must stop under a `rest` tag and while listening, and a listener's head must still move."""

    def compute_rest_interval_wrist_speed(motion: Motion) -> float:
        return compute_wrist_speeds(motion)[convert_time_range_to_frame_slice(11, 19.5)].mean()

    listening = Direction(speaking=0.0)
    speaking_speed = _average_metric_over_takes(benchmark, Direction(), compute_rest_interval_wrist_speed)
    for name, direction in (("[rest]", Direction(tags=(Tag("rest", 10, 20),))), ("Listening", listening)):
        ratio = _average_metric_over_takes(benchmark, direction, compute_rest_interval_wrist_speed) / speaking_speed
        yield CheckResult(f"{name}: wrist speed relative to speaking", f"{ratio:.2f}", "under 0.25", ratio < 0.25)
    nod_deg = _average_metric_over_takes(benchmark, listening, compute_nod_range_deg)
    yield CheckResult(f"Listening: head pitch range in {_DURATION_S} s", f"{nod_deg:.1f}°", "over 4°", nod_deg > 4)


def _make_symmetric_arm_pose(upper_arm: tuple[float, float, float], forearm: tuple[float, float, float]) -> Array:
    """The arguments are the left arm's directions."""
    vectors, left_arm = NEUTRAL_POSE.copy(), normalize_vectors(np.array([upper_arm, forearm]))
    vectors[ARM_VECTORS] = left_arm, left_arm * MIRROR_SCALE
    return vectors


def check_pinned_and_rest_poses_reached(benchmark: QualityBenchmark) -> Iterator[CheckResult]:
    """The motion must pass through a pin at a human speed, and return to a custom rest pose in a pause."""
    pin = Pin(10 * FPS, _make_symmetric_arm_pose((0.8, -0.3, -0.4), (0.3, -0.5, 0.8)))

    def compute_pinned_pose_error_deg(motion: Motion) -> float:
        return np.degrees(np.linalg.norm(motion.vectors[pin.frame] - pin.vectors, axis=-1).max())

    def compute_peak_wrist_speed_near_pin(motion: Motion) -> float:
        return compute_wrist_speeds(motion)[pin.frame - FPS : pin.frame + FPS].max()

    error_deg = _average_metric_over_takes(benchmark, Direction(pins=(pin,)), compute_pinned_pose_error_deg)
    peak_speed = _average_metric_over_takes(benchmark, Direction(pins=(pin,)), compute_peak_wrist_speed_near_pin)
    yield CheckResult(
        "Pin with raised arms: error; peak wrist speed",
        f"{error_deg:.2f}°; {peak_speed:.1f}",
        "under 1°; up to 9",
        error_deg < 1 and peak_speed < HUMAN_RANGE["top"][1],
    )

    speech = slice_speech_to_time_range(benchmark.inputs.recordings["chat"], 0, _DURATION_S)
    pin_frames = np.arange(2, _DURATION_S - 1, 3) * FPS
    pinned_deg, free_deg = (
        compute_bone_angle_errors_deg(
            torch.from_numpy(generate_uncorrected_vectors(benchmark.model, speech, Direction(pins=pins))[pin_frames]),
            torch.from_numpy(pin.vectors[None]),
        )["arms_deg"]
        for pins in (tuple(Pin(int(frame), pin.vectors) for frame in pin_frames), ())
    )
    measured = f"{pinned_deg:.1f}°; {free_deg:.1f}° if not pinned"
    yield CheckResult("The network's own arm error at that pin, before correction", measured)

    speech, pause_start_s = insert_pause_into_speech(benchmark.inputs.recordings["chat"], 4)
    frames = convert_time_range_to_frame_slice(pause_start_s + 2, pause_start_s + 3.3)
    for name, rest_pose in (
        ("on the hips", _make_symmetric_arm_pose((0.6, 0.3, -0.75), (-0.6, -0.45, -0.65))),
        ("on a desk", _make_symmetric_arm_pose((0.15, -0.4, -0.9), (-0.15, -1, 0))),
    ):
        expected_wrists, distances = compute_wrist_trajectories(Motion(rest_pose[None])), list[float]()
        for direction in (Direction(rest_pose=rest_pose), Direction()):
            wrists = [
                compute_wrist_trajectories(take)[frames]
                for take in benchmark.generate_motions_for_all_seeds([speech], direction)
            ]
            distances.append(np.linalg.norm(np.array(wrists) - expected_wrists, axis=-1).mean())
        yield CheckResult(
            f"Rest pose with hands {name}: wrist distance from it in a pause",
            f"{distances[0]:.2f}; {distances[1]:.2f} if not set",
            "under 0.08",
            distances[0] < 0.08,
        )
