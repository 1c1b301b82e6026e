from dataclasses import replace

import numpy as np
import pytest
from cospeech.core.errors import CospeechError
from cospeech.core.motion import Motion
from cospeech.retarget.curves import KeyingOptions
from cospeech.retarget.keyframes import builder
from cospeech.retarget.keyframes.builder import make_curves
from cospeech.retarget.reference_rig import build_reference_rig
from cospeech.tests.retarget.synthetic import (
    combine_arm_vectors,
    make_gesture_motion,
    make_left_arm_vectors,
    make_random_rig,
    make_skinned_rig,
    transform_bone_subtree,
)


def index_curves_by_bone(curves):
    return {curve.bone: curve for curve in curves.curves}


@pytest.mark.parametrize("fps", [24000 / 1001, 24, 25, 30000 / 1001, 60])
def test_stroke_peak_keeps_its_time_at_any_frame_rate(fps):
    bend = 30 + 60 * np.exp(-(((np.arange(9100) - 9000) / 3) ** 2))
    motion, start = Motion(make_left_arm_vectors(bend=bend, count=len(bend))), 100.4
    peak = start + 600 * fps
    keying = KeyingOptions(fps, start, (int(peak) - 40, int(peak) + 40), tolerance=0)
    forearm = index_curves_by_bone(make_curves(motion, *build_reference_rig(), keying))["LeftForeArm"]
    assert abs(forearm.frames[forearm.values[:, 0].argmin()] - peak) <= 0.5


def test_keys_are_placed_on_extremes_and_hold_boundaries():
    eased = np.sin(np.linspace(0, np.pi / 2, 11)) ** 2
    bend = 20 + 70 * np.concatenate([np.zeros(30), eased, eased[-2::-1], np.zeros(30)])
    forearm = index_curves_by_bone(
        make_curves(Motion(make_left_arm_vectors(bend=bend, count=81)), *build_reference_rig(), KeyingOptions(15, 0))
    )["LeftForeArm"]
    assert [frame for frame in forearm.frames if 25 < frame < 55] == [30, 40, 50]
    assert len(forearm.frames) <= 7


def test_limb_bones_have_common_key_frames_and_higher_tolerance_gives_fewer_keys():
    key_counts = []
    for tolerance in (0, 0.005, 0.02, 0.15):
        curves = index_curves_by_bone(
            make_curves(make_gesture_motion(seconds=10), *build_reference_rig(), KeyingOptions(tolerance=tolerance))
        )
        limb_frames = [curves[f"Left{bone}"].frames for bone in ("Shoulder", "Arm", "ForeArm", "Hand")]
        assert all(np.array_equal(frames, limb_frames[0]) and frames.dtype.kind == "i" for frames in limb_frames)
        key_counts.append(len(limb_frames[0]))
        assert not tolerance or len(curves["LeftHandIndex1"].frames) < key_counts[-1]
    assert key_counts[0] == 241
    assert key_counts[0] > key_counts[1] > key_counts[2] > key_counts[3]
    assert key_counts[2] <= 40


@pytest.mark.parametrize("seed", range(3))
def test_channels_are_continuous_across_block_boundaries(seed, monkeypatch):
    motion, rig = make_gesture_motion(seed, 8), make_random_rig(seed)
    single_block = index_curves_by_bone(make_curves(motion, *rig, KeyingOptions(tolerance=0)))
    monkeypatch.setattr(builder, "_BLOCK_DURATION_S", 3)
    for bone, curve in index_curves_by_bone(make_curves(motion, *rig, KeyingOptions(tolerance=0))).items():
        assert np.array_equal(curve.frames, single_block[bone].frames)
        steps = [np.abs(np.diff(c.values, axis=0)) for c in (curve, single_block[bone])]
        np.testing.assert_allclose(*steps, atol=1e-4)
        assert steps[0].max() < (2 if curve.attribute == "rotation_euler" else 0.5)


def test_part_mask_omits_curves_without_changing_the_others():
    motion, rig = make_gesture_motion(), build_reference_rig()
    all_curves = index_curves_by_bone(make_curves(motion, *rig, KeyingOptions(tolerance=0)))
    masked = make_curves(motion, *rig, KeyingOptions(tolerance=0, parts=("left_arm", "fingers", "head")))
    assert set(index_curves_by_bone(masked)) == {bone for bone in all_curves if bone.startswith("Left")} | {
        "Neck",
        "Head",
    }
    assert all(np.allclose(curve.values, all_curves[curve.bone].values, atol=1e-4) for curve in masked.curves)
    assert (
        len(index_curves_by_bone(make_curves(motion, *rig, KeyingOptions(parts=("left_arm",))))["LeftArm"].frames) <= 12
    )


def test_legs_and_their_ancestors_are_not_keyed():
    rig, bone_map = build_reference_rig()
    parents = rig.parents.copy()
    parents[[rig.names.index("LeftUpLeg"), rig.names.index("RightUpLeg")]] = rig.names.index("Spine")
    keyed = index_curves_by_bone(make_curves(make_gesture_motion(), replace(rig, parents=parents), bone_map))
    assert not [bone for bone in keyed if bone in ("Hips", "Spine") or "Leg" in bone or "Foot" in bone]
    assert {bone for bone, curve in keyed.items() if curve.is_additive} == {"Spine1", "Spine2", "Neck", "Head"}


def test_straightening_elbow_causes_no_hyperextension_or_roll():
    bend = np.concatenate([np.linspace(40, -6, 20), np.linspace(-6, 40, 20)])
    rig, bone_map = build_reference_rig()
    curves = index_curves_by_bone(
        make_curves(
            Motion(combine_arm_vectors(make_left_arm_vectors(bend=bend, count=40))),
            rig,
            bone_map,
            KeyingOptions(15, tolerance=0),
        )
    )
    assert np.ptp(curves["LeftArm"].values, axis=0).max() < 0.03
    assert curves["LeftForeArm"].values[:, 3].max() < 1e-3  # The reference elbow bends about -Z.
    assert np.abs(curves["LeftForeArm"].values[:, 2]).max() < 0.02


@pytest.mark.parametrize("frame_count", [1, 2, 3])
def test_motions_of_one_to_three_frames_are_keyed(frame_count):
    curves = make_curves(Motion(make_gesture_motion().vectors[:frame_count]), *make_skinned_rig())
    for curve in curves.curves:
        assert (curve.frames[0], curve.frames[-1]) == (curves.frame_start, curves.frame_end)
        assert np.isfinite(curve.compute_bezier_points(0)).all()


def test_arbitrary_unit_vectors_give_finite_keys():
    noise = np.random.default_rng(0).normal(size=(20, 42, 3))
    motion = Motion(
        np.concatenate([noise / np.linalg.norm(noise, axis=-1, keepdims=True), np.tile((0, 0, 1.0), (5, 42, 1))])
    )
    assert all(np.isfinite(curve.values).all() for curve in make_curves(motion, *make_skinned_rig()).curves)


def test_invalid_bone_map_is_rejected_with_the_reason():
    rig, bone_map = build_reference_rig()
    with pytest.raises(CospeechError, match="no bone named Skull"):
        make_curves(make_gesture_motion(), rig, replace(bone_map, head="Skull"))
    with pytest.raises(CospeechError, match="must be at distinct positions"):
        make_curves(make_gesture_motion(), transform_bone_subtree(rig, "RightArm", shift=(0.36, 0, 0)), bone_map)


def test_pinned_frame_is_keyed_exactly_at_any_tolerance():
    motion, rig = make_gesture_motion(), build_reference_rig()
    dense = index_curves_by_bone(make_curves(motion, *rig, KeyingOptions(tolerance=0)))
    for curve in make_curves(motion, *rig, KeyingOptions(tolerance=0.15, pinned_frames=(33, 500))).curves:
        np.testing.assert_allclose(curve.values[curve.frames == 33], dense[curve.bone].values[32:33], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (KeyingOptions(fps=0), "fps=0"),
        (KeyingOptions(tolerance=-1), "tolerance=-1"),
        (KeyingOptions(frame_range=(9, 3)), "ends on frame 3"),
    ],
)
def test_invalid_option_is_rejected_with_its_value(options, expected_message):
    with pytest.raises(CospeechError, match=expected_message):
        make_curves(make_gesture_motion(), *build_reference_rig(), options)
