"""Points, looks, nods and shakes on the reference body, measured on the joint positions of the result."""

from dataclasses import replace

import numpy as np
import pytest
from cospeech.core.aiming.addressees import plan_addressee_changes
from cospeech.core.aiming.performance import perform_aiming_tags
from cospeech.core.aiming.planning import KeyedParts
from cospeech.core.direction import AddresseeChange, Direction, Pin, Staging, Target
from cospeech.core.errors import CospeechError
from cospeech.core.models.holds import apply_moving_holds
from cospeech.core.motion import Motion
from cospeech.core.skeleton import (
    ARM_VECTORS,
    FPS,
    JOINT_INDEX,
    NEUTRAL_POSE,
    compute_chest_rotation_matrices,
    compute_head_rotation_matrices,
    normalize_vectors,
)
from cospeech.core.speech import Tag

STANDING = Motion(np.tile(NEUTRAL_POSE, (8 * FPS, 1, 1)).astype(np.float32))
SPINE_POSITION = np.array([0, 0, 1.17])
POSITIONS = {
    "Left": (3, -0.5, 1.5),
    "Right": (-3, -1, 0.3),
    "Ahead": (0, -3, 2.5),
    "Zenith": (0, 0, 5),
    "Nadir": (0.3, 0, 0),
    "Near": (0.25, -0.7, 1.3),
    "Left Rear": (2, 2, 1.5),
    "Behind": (0.2, 3, 1.5),
}
STAGING = Staging({name: Target(np.array([position], float)) for name, position in POSITIONS.items()})
ALL_PARTS = KeyedParts()


def perform_tags(*requests, parts=ALL_PARTS, motion=STANDING, **direction):
    tags = [Tag(name, time_s, time_s + 0.3, target) for name, target, time_s in requests]
    return perform_aiming_tags(motion, tags, Direction(**{"staging": STAGING} | direction), parts)


def compute_angles_deg(first, second):
    return np.degrees(np.arccos((normalize_vectors(first) * normalize_vectors(second)).sum(-1).clip(-1, 1)))


def measure_finger_errors_deg(motion, target, side, finger="index"):
    knuckle, tip = (motion.positions[:, JOINT_INDEX[f"{finger}{number}.{side}"]] for number in (1, 3))
    return compute_angles_deg(tip - knuckle, POSITIONS[target] - SPINE_POSITION - knuckle)


def measure_head_errors_deg(motion, target):
    eyes = motion.positions[:, [JOINT_INDEX["eye.L"], JOINT_INDEX["eye.R"]]].mean(1)
    forward = -compute_head_rotation_matrices(motion.vectors)[..., 1]
    return compute_angles_deg(forward, POSITIONS[target] - SPINE_POSITION - eyes)


def measure_max_frame_step_deg(motion):
    return compute_angles_deg(motion.vectors[1:], motion.vectors[:-1]).max(0)


@pytest.mark.parametrize(
    ("target", "side"),
    [("Left", "L"), ("Right", "R"), ("Ahead", "R"), ("Zenith", "R"), ("Nadir", "L"), ("Near", "L"), ("Left Rear", "L")],
)
def test_nearer_hand_lands_on_the_word_holds_with_a_soft_elbow_and_retracts(target, side):
    motion = perform_tags(("point", target, 2)).motion
    hold = slice(2 * FPS, 2 * FPS + 7)
    assert measure_finger_errors_deg(motion, target, side)[hold].max() < 6
    upper_arm, forearm = motion.vectors[hold, ARM_VECTORS["LR".index(side)]].swapaxes(0, 1)
    assert compute_angles_deg(upper_arm, forearm).min() > 15
    assert compute_angles_deg(motion.vectors[[5, 5 * FPS]], NEUTRAL_POSE).max() < 0.1
    assert measure_max_frame_step_deg(motion)[ARM_VECTORS].max() < 55


def test_eyes_then_head_then_chest_then_hand_lead_a_point():
    aimed = perform_tags(("point", "Left", 2))
    vectors = aimed.motion.vectors
    tracks = (
        aimed.gaze_directions,
        compute_head_rotation_matrices(vectors)[..., 1],
        compute_chest_rotation_matrices(vectors)[..., 1],
        vectors[:, ARM_VECTORS[0, 0]],
    )
    remaining_fractions = [
        compute_angles_deg(track, track[33]) / compute_angles_deg(track[0], track[33]) for track in tracks
    ]
    mean_fractions = [fractions[15:30].mean() for fractions in remaining_fractions]
    assert mean_fractions == sorted(mean_fractions)


def test_hanging_hand_stays_beside_the_thigh_when_the_chest_turns():
    wrists = perform_tags(("point", "Left Rear", 2)).motion.positions[:, JOINT_INDEX["wrist.R"]]
    assert np.linalg.norm(wrists - wrists[0], axis=1).max() < 0.08


def test_target_behind_gets_a_thumb_over_the_shoulder():
    motion = perform_tags(("point", "Behind", 2)).motion
    assert measure_finger_errors_deg(motion, "Behind", "L", "thumb")[30:37].max() < 6
    assert motion.positions[33, JOINT_INDEX["thumb3.L"], 2] > motion.positions[33, JOINT_INDEX["shoulder.L"], 2]


def test_only_free_hand_points_across_the_body():
    motion = perform_tags(("point", "Left", 2), parts=KeyedParts(arms=(False, True))).motion
    assert measure_finger_errors_deg(motion, "Left", "R")[30:37].max() < 6


def test_points_that_are_too_close_are_both_held_and_the_delay_is_reported():
    aimed = perform_tags(("point", "Left", 2), ("point", "Near", 2.2))
    for target in ("Left", "Near"):
        assert (measure_finger_errors_deg(aimed.motion, target, "L") < 6).sum() >= 7
    assert aimed.notes == ("[point Near] at 2.2 s lands 0.5 s late, after the previous point.",)


def test_point_on_the_last_word_is_held_before_the_take_ends():
    assert measure_finger_errors_deg(perform_tags(("point", "Left", 7.9)).motion, "Left", "L")[-7:].max() < 6


def test_look_lasts_until_the_next_look_and_resumes_after_a_point():
    motion = perform_tags(("look", "Left", -4), ("point", "Ahead", 2), ("look", "Right", 5), ("look", "", 6.5)).motion
    for target, frames in (("Left", [0, 12, 58, 64]), ("Ahead", [30, 40]), ("Right", [81, 96])):
        assert measure_head_errors_deg(motion, target)[frames].max() < 4
    assert compute_angles_deg(motion.vectors[-1], NEUTRAL_POSE).max() < 0.1


def test_look_placed_with_a_point_keeps_the_gaze():
    motion = perform_tags(("look", "Right", 1.5), ("point", "Left", 2)).motion
    assert measure_head_errors_deg(motion, "Right")[30:].max() < 4
    assert measure_finger_errors_deg(motion, "Left", "L")[30:37].max() < 6


def test_head_does_not_snap_when_its_target_passes_behind():
    staging = Staging({"Fly": Target(np.array([[3, 1, 1.6], [-3, 1, 1.6]]))}, frames=np.array([0, 8 * FPS]))
    motion = perform_tags(("look", "Fly", -1), staging=staging).motion
    assert measure_max_frame_step_deg(motion).max() < 20
    assert np.sign(motion.positions[[0, -1], JOINT_INDEX["nose"], 0]).tolist() == [1, -1]


@pytest.mark.parametrize(("name", "moving_axis", "still_axis"), [("nod", 2, 0), ("shake", 0, 2)])
def test_head_gesture_needs_no_scene_and_moves_about_its_own_axis(name, moving_axis, still_axis):
    forward = -compute_head_rotation_matrices(perform_tags((name, "", 2), staging=None).motion.vectors)[..., 1]
    assert np.ptp(forward[:, moving_axis]) > np.sin(np.radians(15))
    assert np.ptp(forward[:, still_axis]) < 1e-4
    assert abs(forward[[20, 50], moving_axis]).max() < 1e-4


def test_reported_you_points_at_the_current_addressee_unless_rest_is_requested():
    staging = replace(STAGING, addressees=(AddresseeChange("Ahead", 0), AddresseeChange("Right", 3)))
    motion = replace(STANDING, gestures=(Tag("you", 2, 2.3), Tag("you", 4, 4.3), Tag("you", 7, 7.2)))
    aimed = perform_tags(("rest", "", 7), motion=motion, staging=staging).motion
    for target, frame in (("Ahead", 30), ("Right", 60)):
        assert min(measure_finger_errors_deg(aimed, target, side)[frame : frame + 7].max() for side in "LR") < 6
    assert compute_angles_deg(aimed.vectors[107], NEUTRAL_POSE).max() < 0.1


@pytest.mark.parametrize(
    ("request_", "keywords", "message"),
    [
        (("point", "Left", 2), {"staging": None}, "needs a Blender scene"),
        (("point", "", 2), {}, "names no object"),
        (("point", "Left", 2), {"parts": KeyedParts(arms=(False, False))}, "both arms are off"),
        (("point", "Left", 2), {"pins": (Pin(32, NEUTRAL_POSE),)}, "a pin is too close"),
        (("nod", "", 2), {"parts": KeyedParts(head=False)}, "Head is off"),
        (("look", "Behind", 2), {}, "beyond the range of the gaze"),
    ],
)
def test_tag_that_cannot_be_performed_is_reported(request_, keywords, message):
    (note,) = perform_tags(request_, **keywords).notes
    assert message in note


def test_unknown_target_is_an_error_that_names_it():
    with pytest.raises(CospeechError, match="'Desk Lamp'"):
        perform_tags(("point", "Desk Lamp", 2))


def test_held_pin_overrides_an_earlier_look_but_not_a_point_within_it():
    pins = (Pin(30, NEUTRAL_POSE, hold_frames=80),)
    assert (
        compute_angles_deg(perform_tags(("look", "Left", 1), pins=pins).motion.vectors[30:111], NEUTRAL_POSE).max()
        < 0.1
    )
    assert measure_finger_errors_deg(perform_tags(("point", "Left", 4), pins=pins).motion, "Left", "L")[60:67].max() < 6


def test_moving_hold_is_exact_at_its_ends_and_drifts_slightly_between_them():
    raised = NEUTRAL_POSE.copy()
    raised[ARM_VECTORS[0, 1]] = (0, -1, 0)
    drift = np.sin(np.arange(8 * FPS)[:, None] / 8 + np.arange(12))
    vectors = apply_moving_holds(STANDING.vectors, [Pin(30, raised, hold_frames=45)], drift)
    errors_deg = compute_angles_deg(vectors, raised).max(1)
    assert errors_deg[[30, 75]].max() < 0.1
    assert 1 < errors_deg[30:76].max() < 4
    assert errors_deg[[20, 85]].min() > 60


@pytest.mark.parametrize(
    ("own_addressee", "expected"), [("", ["Ben", "Cy"]), ("Cy", ["Ben", "Cy"]), ("Ben", ["Ben", "Cy", "Ben"])]
)
def test_listener_attends_to_each_speaker_and_ignores_a_cough(own_addressee, expected):
    activities = np.zeros((3, 120))
    activities[1, :30] = activities[2, 35:70] = activities[0, 90:] = 1
    activities[1, 80] = 1
    assert [change.target for change in plan_addressee_changes(activities, ["Ben", "Cy"], own_addressee)] == expected
