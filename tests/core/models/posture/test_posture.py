"""The posture model, measured on world positions. benchmarks/posture.py measures it with real voices and gestures."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from cospeech.core.direction import Direction, Pin
from cospeech.core.errors import CospeechError
from cospeech.core.lower_body import (
    ANKLES,
    HIPS,
    KNEES,
    LEG_JOINTS,
    NEUTRAL_LOWER_BODY,
    TOES,
    compute_heading_rad,
    compute_knee_flexion_rad,
    rotate_about_z,
)
from cospeech.core.models.generation import generate_motions
from cospeech.core.models.loading import load_model
from cospeech.core.models.posture.pack import BUNDLED_POSTURE_DIRECTORY, load_posture_clips_and_styles
from cospeech.core.models.posture.planning import find_phrase_boundaries
from cospeech.core.skeleton import (
    ARM_VECTORS,
    FPS,
    JOINT_INDEX,
    NEUTRAL_POSE,
    compute_chest_rotation_matrices,
    compute_head_rotation_matrices,
)
from cospeech.core.speech import Word
from cospeech.training.posture.statistics import LOWER_BODY_RANGES, compute_lower_body_statistics
from scipy.interpolate import CubicHermiteSpline

STYLES = ("Conversational", "Presenter", "Calm", "Energetic", "Assertive", "Shy")
FEET = LEG_JOINTS[:, 2:]


def compute_world_positions(motion):
    root = motion.lower_body.root_transforms
    return motion.positions @ root[:, :3, :3].swapaxes(1, 2) + root[:, None, :3, 3]


def count_steps(motion):
    return (np.diff(motion.lower_body.foot_contacts.astype(int), axis=0) < 0).sum()


def assert_valid_legs(motion, max_slide_m=1e-9):
    positions, contacts = motion.lower_body.positions, motion.lower_body.foot_contacts
    lengths = np.linalg.norm(np.diff(positions[:, LEG_JOINTS], axis=2), axis=-1)
    assert np.abs(lengths - np.linalg.norm(np.diff(NEUTRAL_LOWER_BODY[LEG_JOINTS], axis=1), axis=-1)).max() < 1e-6
    assert np.abs(np.linalg.norm(positions[:, HIPS[0]] - positions[:, HIPS[1]], axis=-1) - 0.18).max() < 1e-4
    movements = np.linalg.norm(np.diff(positions[:, FEET], axis=0), axis=-1).max(-1)
    assert movements[contacts[1:] & contacts[:-1]].max(initial=0) < max_slide_m
    assert positions[:, TOES, 2].min() > 0.02 - 1e-6
    bends = positions[:, KNEES] - (positions[:, HIPS] + positions[:, ANKLES]) / 2
    assert ((bends * (positions[:, TOES] - positions[:, ANKLES]))[..., :2].sum(-1) > 0).all()


@pytest.mark.parametrize("duration_s", [40, 60])
def test_default_style_is_inside_the_recorded_ranges_for_every_seed(generate_take, duration_s):
    for seed in range(10):
        for name, value in compute_lower_body_statistics(generate_take(duration_s, seed=seed).lower_body).items():
            low, high = LOWER_BODY_RANGES[name]
            assert 1.2 * low <= value <= 0.8 * high, (seed, name)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("energy", [-1.0, 1.0])
def test_feet_are_locked_or_lifted_and_the_body_is_balanced(generate_take, style, energy):
    for seed in range(2):
        motion = generate_take(60, style, energy, seed=seed)
        assert_valid_legs(motion)
        positions, contacts = motion.lower_body.positions, motion.lower_body.foot_contacts
        assert contacts.any(1).all()
        assert np.degrees(compute_knee_flexion_rad(positions)).min() > 3
        is_travelling = np.linalg.norm(np.diff(positions[:, TOES, :2], axis=0), axis=-1) > 0.003
        assert ((positions[1:, TOES, 2] + positions[:-1, TOES, 2])[is_travelling] / 2 > 0.025).all()

        upper_body = compute_world_positions(motion)
        trunk = (positions[:, 0] + upper_body[:, JOINT_INDEX["neck"]]) / 2
        mass_center = 0.6 * trunk + 0.08 * upper_body[:, JOINT_INDEX["ear.L"] :].mean(1)
        mass_center += 0.32 * positions[:, LEG_JOINTS[:, :3]].transpose(0, 1, 3, 2).mean(1) @ [0.35, 0.45, 0.2]
        feet = np.where(contacts[:, :, None, None], positions[:, FEET, :2], np.nan)
        assert (mass_center[:, :2] > np.nanmin(feet, (1, 2)) - 0.06).all()
        assert (mass_center[:, :2] < np.nanmax(feet, (1, 2)) + 0.06).all()


@pytest.mark.parametrize("duration_s", [2 / FPS, 0.3, 1, 3, 7.2, 20])
def test_every_take_starts_and_ends_in_one_stance(generate_take, duration_s):
    expected = generate_take(1).lower_body.positions[0]
    np.testing.assert_allclose(expected[FEET], NEUTRAL_LOWER_BODY[FEET], atol=1e-9)
    for seed, style in enumerate(STYLES):
        motion = generate_take(duration_s, style, seed=seed)
        assert_valid_legs(motion)
        assert np.abs(motion.lower_body.positions[[0, -1]] - expected).max() < 1e-6
        assert np.abs(motion.vectors[[0, -1]] - NEUTRAL_POSE).max() < 1e-6
        assert duration_s > 7 or not count_steps(motion)
        assert duration_s < 3 or np.ptp(motion.lower_body.positions[:, 0], axis=0).max() > 0.008


def test_weight_shifts_follow_phrase_boundaries(generate_take):
    boundaries = np.arange(50, 1800, 70)
    for offset in (0, 35):
        sway = generate_take(120, boundaries=boundaries + offset).lower_body.positions[:, 0, 0]
        frames = boundaries[:-1] + offset
        across, between = (np.abs(sway[frames + end] - sway[frames + end - 30]).mean() for end in (24, 59))
        assert across > 2.5 * between


def test_pauses_and_punctuation_are_phrase_boundaries():
    words = (Word("so", 0, 0.2), Word('well,"', 0.2, 0.4))
    assert find_phrase_boundaries(np.repeat([1, 0, 1], 10), words).tolist() == [6, 10]


def test_styles_differ_below_the_neck_and_blend(generate_take):
    def measure_style(style):
        """Use several performers, since each has its own stance."""
        positions = np.concatenate(
            [generate_take(20, style, seed=seed).lower_body.positions[75:-60] for seed in range(6)]
        )
        width_m, stagger_m = np.abs(positions[:, ANKLES[0], :2] - positions[:, ANKLES[1], :2]).mean(0)
        return np.array([width_m, stagger_m, np.median(compute_knee_flexion_rad(positions).min(1)) / 4])

    measured = {style: measure_style(style) for style in STYLES}
    assert all(np.abs(first - second).max() > 0.03 for first, second in combinations(measured.values(), 2))
    blended = measure_style({"Conversational": 0.5, "assertive": 0.5})
    np.testing.assert_allclose(blended, (measured["Conversational"] + measured["Assertive"]) / 2, atol=0.02)
    assert np.array_equal(measure_style("Unknown"), measured["Conversational"])


def measure_stances(motion):
    """Return frames x (width, stagger, angle between the feet in degrees)."""
    positions = motion.lower_body.positions
    headings = np.degrees(compute_heading_rad(positions[:, TOES] - positions[:, ANKLES]))
    return np.column_stack([positions[:, ANKLES[0], :2] - positions[:, ANKLES[1], :2], -np.diff(headings)])


def test_steps_are_rare_and_mostly_in_the_livelier_styles(generate_take):
    calm, default, energetic = (count_steps(generate_take(240, style)) for style in ("Calm", "", "Energetic"))
    assert calm <= 2 < 6 < default < 14 < energetic < 32
    assert not any(count_steps(generate_take(14, seed=seed)) for seed in range(5))
    assert count_steps(generate_take(240, "Energetic", speaking=0.0)) == 2


def test_the_performer_selects_the_stance(generate_take):
    def measure_first_stance(**seeds):
        return measure_stances(generate_take(16, speaking=0.0, **seeds))[120]

    stances = np.array([measure_first_stance(seed=seed) for seed in range(12)])
    assert (np.ptp(stances, axis=0) > (0.04, 0.05, 8)).all()
    assert np.median(stances[:, 2]) > 8, "the feet are turned out"
    np.testing.assert_allclose(measure_first_stance(seed=20, performer_seed=3), stances[3], atol=1e-9)


@pytest.mark.parametrize("style", ["Conversational", "Energetic"])
def test_small_steps_precede_a_shift_onto_that_foot_and_do_not_wander(generate_take, style):
    motion = generate_take(600, style)
    positions, contacts = motion.lower_body.positions, motion.lower_body.foot_contacts
    frames, sides = (indices[1:-2] for indices in np.nonzero(np.diff(contacts.astype(int), axis=0) > 0))
    sway_m = positions[:, 0, 0] - positions[:, ANKLES, 0].mean(1)
    assert len(frames) > 12
    assert np.mean(sway_m[frames + 20] * (1 - 2 * sides) > 0) > 0.85
    assert len(np.unique(measure_stances(motion)[frames + 1].round(2), axis=0)) > 0.8 * len(frames)
    assert np.abs(positions[:, ANKLES, :2].mean(1)).max() < 0.2
    assert (positions[:, FEET[0], 0] - positions[:, FEET[1], 0]).min() > 0.12


def test_the_unloaded_knee_relaxes_in_some_weight_shifts_only(generate_take):
    positions = generate_take(240, speaking=0.0).lower_body.positions
    sway_m = positions[:, 0, 0] - positions[:, ANKLES, 0].mean(1)
    relaxation_deg = np.degrees(np.diff(compute_knee_flexion_rad(positions))[:, 0]) * np.sign(sway_m)
    low_deg, high_deg = np.percentile(relaxation_deg[np.abs(sway_m) > 0.05], [30, 90])
    assert -2 < low_deg < 3
    assert high_deg > 8


def test_seed_energy_and_listening_apply(generate_take):
    def measure_speed(**options):
        return compute_lower_body_statistics(generate_take(**options).lower_body)["pelvis_speed_leg_lengths_s"]

    first, repeated, other = (
        generate_take(seed=seed, boundaries=np.arange(0, 600, 40)).lower_body.positions for seed in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert np.abs(first - other)[:, 0].max() > 0.04
    assert measure_speed(energy=1.0) > 1.5 * measure_speed(energy=-1.0)
    listener = generate_take(speaking=0.0, boundaries=np.zeros(0, int))
    assert np.ptp(listener.lower_body.positions[:, 0, 0]) > 0.1
    assert measure_speed(speaking=0.0) < measure_speed()


def test_a_large_stroke_moves_the_hips_slightly(generate_take):
    vectors = np.tile(NEUTRAL_POSE, (150, 1, 1))
    vectors[70:80, ARM_VECTORS[0]] = (0, -1, 0)
    still, moving = (generate_take(10, vectors=item).lower_body.positions[:, 0] for item in (None, vectors))
    distances = np.linalg.norm(moving - still, axis=-1)
    assert 0.004 < distances[65:85].max() < 0.03
    assert distances[:30].max() < 0.001


def test_two_keys_a_second_represent_the_hips(generate_take):
    hips = generate_take(60).lower_body.positions[:, HIPS]
    keys = np.arange(0, len(hips), 8)
    curve = CubicHermiteSpline(keys, hips[keys], np.gradient(hips, axis=0)[keys])
    assert np.linalg.norm(curve(np.arange(keys[-1])) - hips[: keys[-1]], axis=-1).max() < 0.005 * 1.75  # of the height


def test_head_chest_and_hanging_arms_compensate_for_the_pelvis(generate_take):
    motion = generate_take(60)
    rotations = motion.lower_body.root_transforms[:, :3, :3]
    assert np.degrees(np.abs(rotations[:, 2, 0]).max()) > 4
    world = (motion.vectors @ rotations.swapaxes(1, 2))[25:-25]
    assert np.abs(compute_head_rotation_matrices(world) - np.eye(3)).max() < 1e-4
    assert np.degrees(np.arccos(compute_chest_rotation_matrices(world)[:, 2, 2])).mean() < 5
    assert np.abs(world[:, ARM_VECTORS, 2] - NEUTRAL_POSE[ARM_VECTORS, 2]).max() < 0.05
    wrist_offsets = np.abs(motion.positions[:, [JOINT_INDEX["wrist.L"], JOINT_INDEX["wrist.R"]], 0])
    assert wrist_offsets.min() > 0.24 - 0.015


def test_a_redone_range_passes_through_pins_from_any_frames_of_another_take(generate_take):
    original = generate_take(40, "Energetic", seed=3).lower_body
    lifted = np.flatnonzero(~original.foot_contacts.all(1))
    rng = np.random.default_rng(0)
    for seed in range(40):
        sources = [rng.choice(lifted) if rng.random() < 0.4 else rng.integers(600) for _ in range(2)]
        frame_count = rng.choice([2, 12, 40, 75, 200])
        frames = [0, frame_count - 1] if seed % 2 else sorted(rng.choice(frame_count, 2, replace=False))
        poses = original.positions[sources]
        pins = tuple(Pin(frame, NEUTRAL_POSE, pose) for frame, pose in zip(frames, poses, strict=True))
        motion = generate_take(frame_count / FPS, STYLES[seed % 6], seed=seed, pins=pins)
        assert np.abs(motion.lower_body.positions[frames] - poses).max() < 1e-3
        assert_valid_legs(motion, max_slide_m=0.004)
        if frames[1] - frames[0] >= 74:
            assert np.abs(np.diff(motion.lower_body.positions[:, HIPS], axis=0)).max() * FPS < 0.7


def test_a_turned_straight_legged_pin_is_reached_by_stepping(generate_take):
    pose = rotate_about_z(NEUTRAL_LOWER_BODY, 0.7) + np.array([0.2, 0, 0])
    motion = generate_take(10, pins=(Pin(75, NEUTRAL_POSE, pose),))
    assert np.abs(motion.lower_body.positions[75] - pose).max() < 0.011  # The knee is turned forwards.
    assert_valid_legs(motion)
    assert count_steps(motion) == 4


@pytest.mark.parametrize("pose", [np.zeros((8, 3)), np.full((9, 3), np.nan)])
def test_an_invalid_pin_is_rejected(generate_take, pose):
    with pytest.raises(CospeechError, match="frame 5 needs a lower_body of 9 x 3 finite"):
        generate_take(2, pins=(Pin(5, NEUTRAL_POSE, pose),))


def test_a_gesture_pack_gets_a_lower_body_unless_it_is_turned_off(line):
    directions = [Direction(), Direction(lower_body=False)]
    full, upper = generate_motions(load_model("seeg", "cpu"), [line, line], directions)
    assert upper.lower_body is None
    assert_valid_legs(full)
    world = full.vectors @ full.lower_body.root_transforms[:, :3, :3].swapaxes(1, 2)
    assert (
        np.abs(compute_head_rotation_matrices(world) - compute_head_rotation_matrices(upper.vectors))[25:-25].max()
        < 0.01
    )


def test_a_damaged_posture_file_is_reported(tmp_path):
    (tmp_path / "posture.safetensors").write_bytes(b"damaged")
    with pytest.raises(CospeechError, match=r"posture\.safetensors is missing or damaged"):
        load_posture_clips_and_styles(tmp_path)
    content = json.loads((BUNDLED_POSTURE_DIRECTORY / "posture.json").read_bytes())
    content["styles"]["Calm"]["stance_width_m"] = 2
    clips = load_posture_clips_and_styles().matcher.clips
    replace(clips, step_offsets=np.zeros((0, 3))).save_posture_clips_file(tmp_path / "posture.safetensors")
    with pytest.raises(CospeechError, match="step_offsets needs rows of 3 finite values"):
        load_posture_clips_and_styles(tmp_path)
    for text, reason in (
        (json.dumps(content), "stance_width_m=2 is outside"),
        ('{"format": 2}', "newer"),
        ("{}", "key"),
    ):
        (tmp_path / "posture.json").write_text(text)
        with pytest.raises(CospeechError, match=reason):
            load_posture_clips_and_styles(tmp_path)
